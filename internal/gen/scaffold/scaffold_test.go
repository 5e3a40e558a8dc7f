package scaffold_test

// hack/test-outside.sh generates, tests and runs the module that is written.

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/duckwatch/duckwatch/internal/gen/scaffold"
)

const duckwatch = "github.com/duckwatch/duckwatch"

func shop() scaffold.Options {
	return scaffold.Options{Module: "example.com/shop", Group: "shop.example.com", Kind: "Order", Version: "v0.2.0"}
}

func read(t *testing.T, path ...string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(path...))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func put(t *testing.T, dir, path, text string) {
	t.Helper()
	path = filepath.Join(dir, path)
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o600)); err != nil {
		t.Fatal(err)
	}
}

func TestBadOptionsAreExplainedAndWriteNothing(t *testing.T) {
	type options = scaffold.Options
	for want, spoil := range map[string]func(*options){
		"--module needs a module path": func(o *options) { o.Module = "https://example.com/shop" },
		"missing dot":                  func(o *options) { o.Module = "shop" },
		"is duckwatch itself":          func(o *options) { o.Module = duckwatch },
		"at least one dot":             func(o *options) { o.Group = "shop" },
		"in lower case":                func(o *options) { o.Group = "Shop.example.com" },
		"no version":                   func(o *options) { o.Group = "shop.example.com/v1" },
		"keeps for itself":             func(o *options) { o.Group = "shop.k8s.io" },
		"such as PurchaseOrder":        func(o *options) { o.Kind = "purchase-order" },
		"such as Order":                func(o *options) { o.Kind = "" },
		"must not end in List":         func(o *options) { o.Kind = "PriceList" },
		"as in ShopPackage":            func(o *options) { o.Kind = "Package" },
		"as in ShopVendor":             func(o *options) { o.Kind = "Vendor" },
		"as in ShopContext":            func(o *options) { o.Kind = "Context" },
		"2 to 59 characters":           func(o *options) { o.Kind = strings.Repeat("A", 60) },
		"is not a checkout":            func(o *options) { o.Replace = "../../../test/bench" },
		"pass --replace":               func(o *options) { o.Version = "(devel)" },
		"built from a checkout":        func(o *options) { o.Version = "v0.2.1-0.20260101000000-0123456789ab+dirty" },
	} {
		dir, o := t.TempDir(), shop()
		spoil(&o)
		err := scaffold.Write(dir, o)
		if left, _ := os.ReadDir(dir); err == nil || !strings.Contains(err.Error(), want) || len(left) > 0 {
			t.Errorf("%+v gave %v and wrote %v; want %q", o, err, left, want)
		}
	}
}

func TestNothingIsOverwritten(t *testing.T) {
	for path, text := range map[string]string{
		"Makefile": "mine", "pkg/client/mine.go": "mine", "config/crd/mine.yaml": "mine", "pkg/apis/other/zz_generated.mine.go": "mine",
		"hack": "a file, where a folder is needed", "go.mod": "module example.com/shop\n",
	} {
		dir := t.TempDir()
		put(t, dir, path, text)
		err := scaffold.Write(dir, shop())
		top, _, _ := strings.Cut(path, "/")
		if left, _ := os.ReadDir(dir); err == nil || !strings.Contains(err.Error(), top) || len(left) != 1 || read(t, dir, path) != text {
			t.Errorf("with %s there: %v, and the folder has %v", path, err, left)
		}
	}
}

func TestGoModHasTheVersionOrTheCheckoutAndKeepsWhatItHad(t *testing.T) {
	checkout, err := filepath.Abs("../../..")
	if err != nil {
		t.Fatal(err)
	}
	goLine := "\ngo " + strings.Fields(strings.SplitN(read(t, checkout, "go.mod"), "\ngo ", 2)[1])[0] + "\n"
	for _, c := range []struct{ replace, had, want string }{
		{want: duckwatch + " v0.2.0"},
		{want: goLine},
		{want: "sigs.k8s.io/controller-tools " + strings.Fields(strings.SplitN(read(t, checkout, "hack/controller-gen.sh"), "controller-gen@", 2)[1])[0]},
		{replace: "../../..", want: checkout},
		{had: "// mine\nmodule example.com/shop\n\nrequire " + duckwatch + " v0.1.0\n", want: "// mine\nmodule example.com/shop\n\nrequire (\n\t" + duckwatch + " v0.1.0\n"},
	} {
		dir, o := t.TempDir(), shop()
		if o.Replace = c.replace; c.had != "" {
			put(t, dir, "go.mod", c.had)
		}
		if err := scaffold.Write(dir, o); err != nil {
			t.Fatal(err)
		}
		if text := read(t, dir, "go.mod"); !strings.Contains(text, c.want) || !strings.Contains(text, "cmd/duck-gen") {
			t.Errorf("%+v gave:\n%s", c, text)
		}
	}
}

func TestAnyGroupGetsAPackageThatGoAccepts(t *testing.T) {
	for group, want := range map[string]string{
		"shop.example.com": "shop", "web-shop.example.com": "webshop", "3scale.net": "api3scale", "go.example.com": "apigo", "duck.example.com": "apiduck",
	} {
		o := shop()
		o.Group = " " + group + "\n" // as pasted
		if files, err := scaffold.Files(o); err != nil || files["pkg/apis/"+want+"/v1alpha1/types.go"] == nil {
			t.Errorf("%q has no package %s: %v", group, want, err)
		}
	}
}

func TestTheControllerGetsNoNamespaceOfKubernetes(t *testing.T) {
	o := shop()
	o.Group = "kube.example.com"
	if files, err := scaffold.Files(o); err != nil || strings.Contains(string(files["config/account.yaml"]), "kube-system") {
		t.Errorf("%v, and the account is:\n%s", err, files["config/account.yaml"])
	}
}
