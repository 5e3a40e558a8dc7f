package repo

import (
	"go/ast"
	"go/doc"
	"go/parser"
	"go/token"
	"os"
	"os/exec"
	"path"
	"regexp"
	"strings"
	"testing"

	"golang.org/x/mod/modfile"
	"golang.org/x/mod/semver"
)

func TestHandWrittenExportedPackagesHaveADocFileAndAnExample(t *testing.T) {
	type contents struct{ handWritten, documented, example bool }
	packages := map[string]contents{}
	for name, text := range files(t, ".go") {
		if !strings.HasPrefix(name, "pkg/") || strings.Contains(name, "/internal/") || strings.Contains(name, "/testdata/") {
			continue
		}
		file, err := parser.ParseFile(token.NewFileSet(), name, text, parser.ParseComments)
		if err != nil {
			t.Fatal(err)
		}
		p := packages[path.Dir(name)]
		if strings.HasSuffix(name, "_test.go") {
			p.example = p.example || len(doc.Examples(file)) > 0
		} else {
			p.handWritten = p.handWritten || !ast.IsGenerated(file)
			p.documented = p.documented || path.Base(name) == "doc.go" && file.Doc != nil
		}
		packages[path.Dir(name)] = p
	}
	if !packages["pkg/tracker"].handWritten {
		t.Error("did not find pkg/tracker")
	}
	for dir, p := range packages {
		if p.handWritten && !p.documented {
			t.Errorf("%s has no doc.go with a package comment", dir)
		}
		if p.handWritten && !p.example {
			t.Errorf("%s has no Example", dir)
		}
	}
}

func TestCorePackagesLinkNeitherControllerRuntimeNorGenerators(t *testing.T) {
	unwanted := regexp.MustCompile(`(?m)^(sigs\.k8s\.io/controller-(runtime|tools)|k8s\.io/(code-generator|gengo)|` +
		`knative\.dev/pkg/codegen|golang\.org/x/tools|.*/duckwatch/internal/(gen|testenv)).*$`)
	for pkg, want := range map[string]bool{
		"./pkg/duck": false, "./pkg/tracker": false, "./pkg/reconciler": false,
		// These two show that the check can tell.
		"./cmd/duck-gen": true, "./internal/testenv": true,
	} {
		cmd := exec.CommandContext(t.Context(), "go", "list", "-deps", pkg)
		cmd.Dir = root
		output, err := cmd.CombinedOutput()
		if err != nil {
			t.Fatalf("go list %s: %v\n%s", pkg, err, output)
		}
		if found := unwanted.FindAllString(string(output), 3); (len(found) > 0) != want {
			t.Errorf("%s links %q; want any: %v", pkg, found, want)
		}
	}
}

// go install refuses a module that has one.
func TestRootModuleHasNoReplace(t *testing.T) {
	if directive := regexp.MustCompile(`(?m)^(replace|exclude)\b.*`).FindString(files(t, "go.mod")["go.mod"]); directive != "" {
		t.Errorf("go.mod has %q", directive)
	}
}

func TestNoModuleIsRequiredNewerThanTheFrameworksRequireIt(t *testing.T) {
	requirements := func(name, text string) map[string]string {
		file, err := modfile.ParseLax(name, []byte(text), nil)
		if err != nil {
			t.Fatal(err)
		}
		versions := map[string]string{}
		for _, r := range file.Require {
			versions[r.Mod.Path] = r.Mod.Version
		}
		return versions
	}
	cmd := exec.CommandContext(t.Context(), "go", "list", "-m", "-f", "{{.GoMod}}", "knative.dev/pkg", "sigs.k8s.io/controller-runtime")
	cmd.Dir = root
	output, err := cmd.Output()
	if err != nil {
		t.Fatal(err)
	}
	theirs := map[string]string{}
	for name := range strings.Lines(string(output)) {
		text, err := os.ReadFile(strings.TrimSpace(name))
		if err != nil {
			t.Fatal(err)
		}
		for module, version := range requirements(name, string(text)) {
			if semver.Compare(version, theirs[module]) > 0 {
				theirs[module] = version
			}
		}
	}
	if theirs["k8s.io/client-go"] == "" {
		t.Error("found no requirement of client-go")
	}
	for module, version := range requirements("go.mod", files(t, "go.mod")["go.mod"]) {
		if theirs[module] != "" && semver.Compare(version, theirs[module]) > 0 {
			t.Errorf("go.mod requires %s %s, and Knative and controller-runtime only %s", module, version, theirs[module])
		}
	}
}
