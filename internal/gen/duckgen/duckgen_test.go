package duckgen

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	rbacv1 "k8s.io/api/rbac/v1"
	"sigs.k8s.io/yaml"
)

// No test here is parallel: gengo's parser writes to package-level types.

func options(root string) Options {
	return Options{
		OutputDir:   filepath.Join(root, "ducks"),
		OutputPkg:   "example.com/op/ducks",
		RBACDir:     filepath.Join(root, "rbac"),
		LabelDomain: "duck.example.com",
	}
}

func readTree(t *testing.T, root string) map[string]string {
	t.Helper()
	files := map[string]string{}
	tree := os.DirFS(root)
	err := fs.WalkDir(tree, ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		text, err := fs.ReadFile(tree, path)
		files[path] = string(text)
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return files
}

func TestEachMarkedTypeGetsAPackageAFakeAndARole(t *testing.T) {
	root := t.TempDir()
	o := options(root)
	o.Labels = map[string]string{"Scaled": "scale.example.org/ok"}
	if err := Run(o, []string{"./testdata/good"}); err != nil {
		t.Fatal(err)
	}
	files := readTree(t, root)

	want := []string{
		"ducks/built/doc.go", "ducks/built/fake/doc.go", "ducks/built/fake/reader.go", "ducks/built/reader.go",
		"ducks/scaled/doc.go", "ducks/scaled/fake/doc.go", "ducks/scaled/fake/reader.go", "ducks/scaled/reader.go",
		"rbac/built-role.yaml", "rbac/kustomization.yaml", "rbac/scaled-role.yaml",
	}
	if diff := cmp.Diff(want, slices.Sorted(maps.Keys(files))); diff != "" {
		t.Fatalf("files (-want +got):\n%s", diff)
	}
	for file, text := range map[string]string{
		"ducks/built/reader.go":      "typed.Reader[ducktype.Built]",
		"ducks/scaled/reader.go":     "typed.Reader[ducktype.WithScale]",
		"ducks/built/fake/reader.go": `"example.com/op/ducks/built"`,
		"rbac/kustomization.yaml":    "- built-role.yaml\n- scaled-role.yaml\n",
	} {
		if !strings.Contains(files[file], text) {
			t.Errorf("%s lacks %q:\n%s", file, text, files[file])
		}
	}
	for name, label := range map[string]string{"built": "duck.example.com/built", "scaled": "scale.example.org/ok"} {
		var role rbacv1.ClusterRole
		if err := yaml.UnmarshalStrict([]byte(files["rbac/"+name+"-role.yaml"]), &role); err != nil {
			t.Fatal(err)
		}
		selected := role.AggregationRule.ClusterRoleSelectors[0].MatchLabels
		if role.Name != "duck.example.com:"+name || !maps.Equal(selected, map[string]string{label: "true"}) {
			t.Errorf("role %s selects %v, want %s", role.Name, selected, label)
		}
	}

	if err := Run(o, []string{"./testdata/none", "./testdata/good"}); err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(files, readTree(t, root)); diff != "" {
		t.Errorf("a second run differs:\n%s", diff)
	}
}

func TestEveryUnfitTypeIsReportedWithFileAndLineAndNothingIsWritten(t *testing.T) {
	root := t.TempDir()
	err := Run(options(root), []string{"./testdata/bad"})
	if err == nil {
		t.Fatal("no error")
	}
	reports := strings.Split(err.Error(), "\n")

	next := 0
	for i, line := range strings.Split(readTree(t, "testdata/bad")["bad.go"], "\n") {
		_, want, ok := strings.Cut(line, "// want: ")
		if !ok {
			continue
		}
		at := fmt.Sprintf("bad.go:%d:", i+1)
		if next >= len(reports) || !strings.Contains(reports[next], at) || !strings.Contains(reports[next], want) {
			t.Fatalf("report %d should say %q at %s\n%v", next, want, at, err)
		}
		next++
	}
	if next != len(reports) {
		t.Errorf("%d reports, want %d:\n%v", len(reports), next, err)
	}
	if files := readTree(t, root); len(files) > 0 {
		t.Errorf("wrote %v", slices.Sorted(maps.Keys(files)))
	}
}

func TestBadInvocationsNameTheCauseAndWriteNothing(t *testing.T) {
	const clash = "./testdata/clash"
	for _, tc := range []struct {
		want     string
		patterns []string
		edit     func(*Options)
	}{
		{want: "name at least one package"},
		{want: "are required", patterns: []string{clash}, edit: func(o *Options) { o.OutputPkg = "" }},
		{want: "give its import path", patterns: []string{clash}, edit: func(o *Options) { o.OutputPkg = "./ducks" }},
		{want: "needs --label-domain", patterns: []string{clash}, edit: func(o *Options) { o.LabelDomain = "" }},
		{want: `the label "a b/built"`, patterns: []string{clash}, edit: func(o *Options) { o.LabelDomain = "a b" }},
		{want: "--role-prefix", patterns: []string{clash}, edit: func(o *Options) { o.RolePrefix = "a/" }},
		{want: "--go-header-file", patterns: []string{clash}, edit: func(o *Options) { o.HeaderFile = "absent.txt" }},
		{want: "a flag names Bilt", patterns: []string{clash}, edit: func(o *Options) { o.Types = []string{"Bilt"} }},
		{want: "no type is marked", patterns: []string{"./testdata/none"}},
		{want: "absent", patterns: []string{"./testdata/absent"}},
		{want: "package main cannot be imported", patterns: []string{"./testdata/program"}},
		{want: "its package built is taken", patterns: []string{clash, "./testdata/good"}},
	} {
		t.Run(tc.want, func(t *testing.T) {
			root := t.TempDir()
			o := options(root)
			if tc.edit != nil {
				tc.edit(&o)
			}
			if err := Run(o, tc.patterns); err == nil || !strings.Contains(err.Error(), tc.want) {
				t.Errorf("got %v", err)
			}
			if files := readTree(t, root); len(files) > 0 {
				t.Errorf("wrote %v", slices.Sorted(maps.Keys(files)))
			}
		})
	}
}

func TestAUsersKustomizationIsNeverReplaced(t *testing.T) {
	root := t.TempDir()
	o := options(root)
	o.RBACDir = root
	want := map[string]string{kustomizationFile: "resources: [mine.yaml]\n"}
	if err := os.WriteFile(filepath.Join(root, kustomizationFile), []byte(want[kustomizationFile]), 0o600); err != nil {
		t.Fatal(err)
	}
	if err := Run(o, []string{"./testdata/clash"}); err == nil || !strings.Contains(err.Error(), "a directory of its own") {
		t.Errorf("got %v", err)
	}
	if diff := cmp.Diff(want, readTree(t, root)); diff != "" {
		t.Error(diff)
	}
}

// Clusters hold roles with these labels and bindings to these names.
func TestShippedRolesKeepTheirNamesAndLabels(t *testing.T) {
	got := map[string]map[string]string{}
	for file, text := range readTree(t, "../../../config/ducks") {
		if file == kustomizationFile {
			continue
		}
		var role rbacv1.ClusterRole
		if err := yaml.UnmarshalStrict([]byte(text), &role); err != nil {
			t.Fatal(err)
		}
		got[role.Name] = role.AggregationRule.ClusterRoleSelectors[0].MatchLabels
	}
	want := map[string]map[string]string{
		"duckwatch-addressable": {"duck.knative.dev/addressable": "true"},
		"duckwatch-podspecable": {"duck.knative.dev/podspecable": "true"},
		"duckwatch-source":      {"duck.knative.dev/source": "true"},
		"duckwatch-kresource":   {"duckwatch.dev/kresource": "true"},
		"duckwatch-authstatus":  {"duckwatch.dev/authstatus": "true"},
		"duckwatch-cronjob":     {"duckwatch.dev/cronjob": "true"},
		"duckwatch-conditioned": {"duckwatch.dev/conditioned": "true"},
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}
