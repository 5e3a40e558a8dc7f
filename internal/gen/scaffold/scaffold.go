// Package scaffold writes a new module that holds a working controller. It is "duck-gen init".
package scaffold

import (
	"bytes"
	"context"
	"embed"
	"errors"
	"fmt"
	"go/format"
	"io"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"text/template"
)

// Options say what to write.
type Options struct {
	Module, Group, Kind string
	// Replace is a checkout of duckwatch to use. Without one, the module requires Version.
	Replace, Version string
}

//go:embed module
var templates embed.FS

const script = "hack/update-codegen.sh"

// generated is what the script deletes and writes, beside the deep copies in pkg/apis.
var generated = []string{"pkg/client", "config/crd", "config/ducks", "config/rbac"}

// Files returns the module's hand-written files by path, but for go.mod.
func Files(o Options) (map[string][]byte, error) {
	n, err := namesOf(o)
	if err != nil {
		return nil, err
	}
	files, paths := map[string][]byte{}, strings.NewReplacer("module/", "", ".tmpl", "", "GROUP", n.GroupDir, "KIND", n.Lower)
	return files, fs.WalkDir(templates, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		var text bytes.Buffer
		if err := template.Must(template.ParseFS(templates, name)).Execute(&text, n); err != nil {
			return err
		}
		path := paths.Replace(name)
		if files[path] = text.Bytes(); strings.HasSuffix(path, ".go") {
			files[path], err = format.Source(text.Bytes())
		}
		return err
	})
}

// Write writes the module's hand-written files into dir. It checks everything first, so that
// bad options, or a file that is in the way, leave dir as it was.
func Write(dir string, o Options) error {
	files, err := Files(o)
	if err != nil {
		return err
	}
	goMod, err := goModFor(dir, o)
	if err != nil {
		return err
	}
	paths := slices.Sorted(maps.Keys(files))
	taken := slices.DeleteFunc(slices.Concat(paths, generated, []string{"pkg/apis"}), func(path string) bool {
		_, err := os.Lstat(filepath.Join(dir, path))
		return errors.Is(err, fs.ErrNotExist)
	})
	if len(taken) > 0 {
		return fmt.Errorf("nothing was written, since these are in the way: %s; use an empty folder", strings.Join(taken, ", "))
	}

	files["go.mod"] = goMod
	for _, path := range append(paths, "go.mod") {
		mode := fs.FileMode(0o666)
		if path == script {
			mode = 0o777
		}
		target := filepath.Join(dir, path)
		if err := errors.Join(os.MkdirAll(filepath.Dir(target), 0o777), os.WriteFile(target, files[path], mode)); err != nil {
			return err
		}
	}
	return nil
}

// Generate runs the module's own generators, and shows their output.
func Generate(ctx context.Context, dir string, output io.Writer) error {
	command := exec.CommandContext(ctx, "bash", script)
	command.Dir, command.Stdout, command.Stderr = dir, output, output
	if err := command.Run(); err != nil {
		return fmt.Errorf("the files are written, but generating code failed (%w); cure that, and run %s", err, script)
	}
	return nil
}
