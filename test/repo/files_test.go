package repo

import (
	"io/fs"
	"os"
	"strings"
	"testing"
)

const root = "../.."

// files returns the text of every file with the suffix, by its path from root.
func files(t *testing.T, suffix string) map[string]string {
	t.Helper()
	tree, found := os.DirFS(root), map[string]string{}
	err := fs.WalkDir(tree, ".", func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && (path == ".git" || path == "bin"):
			return fs.SkipDir
		case entry.IsDir() || !strings.HasSuffix(path, suffix):
			return nil
		}
		text, err := fs.ReadFile(tree, path)
		found[path] = string(text)
		return err
	})
	if err != nil || len(found) == 0 {
		t.Fatalf("found %d %s files: %v", len(found), suffix, err)
	}
	return found
}
