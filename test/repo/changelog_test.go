package repo

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func TestABreakPassesOnlyIfTheUnreleasedSectionNamesIt(t *testing.T) {
	changelog := filepath.Join(t.TempDir(), "CHANGELOG.md")
	text := "## Unreleased\n### API\n- `pkg/a/gone`, `b.Removed`, `b.Generic.Method` and b.Bare\n## v1\n- `b.Earlier`\n"
	if err := os.WriteFile(changelog, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	for change, named := range map[string]bool{
		"- package example.com/m/pkg/a/gone: removed":                           true,
		"- ./pkg/a/b.Removed: removed":                                          true,
		"- ./pkg/a/b.(*Generic[T]).Method: changed from func() to func(x/y.Z) ": true,
		"- package example.com/m/pkg/a: removed":                                false,
		"- ./pkg/a/b.Remove: removed":                                           false,
		"- ./pkg/a/c.Removed: removed":                                          false,
		"- ./pkg/a/b.(*Generic[T]).Other: removed":                              false,
		"- ./pkg/a/b.Bare: removed":                                             false,
		"- ./pkg/a/b.Earlier: removed":                                          false,
	} {
		cmd := exec.CommandContext(t.Context(), filepath.Join(root, "hack/unnamed-breaks.sh"), changelog)
		cmd.Stdin = strings.NewReader(change + "\n")
		if output, err := cmd.CombinedOutput(); err != nil || (len(output) == 0) != named {
			t.Errorf("%s: got %q, %v; want it to pass: %v", change, output, err, named)
		}
	}
}
