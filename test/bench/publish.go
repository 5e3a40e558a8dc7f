package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
)

// published names the files that hold the figures, by their format, from the top of the repository.
var published = map[string]string{"json": "test/bench/figures.json", "md": "test/bench/README.md", "svg": "docs/performance.svg"}

// publish merges results into those stored in dir, and rewrites from them the
// chart and the marked sections of the page.
func publish(dir string, measured results) error {
	path := func(extension string) string { return filepath.Join(dir, published[extension]) }
	all := results{}
	stored, err := os.ReadFile(path("json"))
	if err == nil {
		err = json.Unmarshal(stored, &all)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("reading %s: %w", path("json"), err)
	}
	maps.Copy(all, measured)
	if stored, err = json.MarshalIndent(all, "", "  "); err != nil {
		return err
	}

	page, err := os.ReadFile(path("md"))
	if err != nil {
		return err
	}
	text := string(page)
	for _, s := range sections(all, fullSize) {
		begin, end := "<!-- begin "+s.name+" -->\n", "<!-- end "+s.name+" -->"
		before, rest, _ := strings.Cut(text, begin)
		_, after, found := strings.Cut(rest, end)
		if !found {
			return fmt.Errorf("%s lacks the lines %q and %q", path("md"), strings.TrimSpace(begin), end)
		}
		text = before + begin + "\n" + cmp.Or(s.text, "Not measured.\n") + "\n" + end + after
	}
	for extension, content := range map[string]string{"json": string(stored) + "\n", "md": text, "svg": chart(all)} {
		if err := os.WriteFile(path(extension), []byte(content), 0o644); err != nil {
			return err
		}
	}
	return nil
}
