package repo

import (
	"go/parser"
	"go/token"
	"path"
	"slices"
	"strings"
	"testing"
)

// layers are the folders of internal/, from the top down.
var layers = []string{"testenv", "gen", "envbinding", "host", "apply", "engine", "kube", "failure"}

func TestImportsPointDownTheLayersOfInternal(t *testing.T) {
	layerOf := func(name string) int {
		_, rest, _ := strings.Cut(name, "internal/")
		folder, _, _ := strings.Cut(rest, "/")
		return slices.Index(layers, folder)
	}
	for name, text := range files(t, ".go") {
		if !strings.HasPrefix(name, "internal/") || strings.HasSuffix(name, "_test.go") || strings.Contains(name, "/testdata/") {
			continue
		}
		layer := layerOf(name)
		if layer < 0 {
			t.Errorf("%s is in none of the layers %q", path.Dir(name), layers)
		}
		file, err := parser.ParseFile(token.NewFileSet(), name, text, parser.ImportsOnly)
		if err != nil {
			t.Fatal(err)
		}
		for _, each := range file.Imports {
			_, imported, ours := strings.Cut(strings.Trim(each.Path.Value, `"`), "/duckwatch/")
			// The layers above host are programs, which use the library as any other does.
			public := !strings.HasPrefix(imported, "internal/")
			if ours && (public && layer >= slices.Index(layers, "host") || !public && layerOf(imported) < layer) {
				t.Errorf("%s imports %s, which is above it", name, imported)
			}
		}
	}
}
