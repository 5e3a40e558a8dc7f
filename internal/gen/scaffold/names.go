package scaffold

import (
	"errors"
	"fmt"
	"go/token"
	gotypes "go/types"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/mod/module"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/gengo/v2/namer"
	"k8s.io/gengo/v2/types"
)

// names are what the templates are filled with.
type names struct {
	Module, Duckwatch string
	// GroupDir is the group's folder and package, and GroupGoName its name in the clientset.
	Group, GroupDir, GroupGoName string
	Kind, Lower                  string
	// Plural is the resource, and GoPlural its name in the clientset.
	Plural, GoPlural string
	Namespace        string
}

var (
	camelCase = regexp.MustCompile(`^[A-Z][A-Za-z0-9]*$`)
	notAWord  = regexp.MustCompile(`[^A-Za-z0-9]+`)
	reserved  = regexp.MustCompile(`(^|\.)(k8s|kubernetes)\.io$`)
)

// maxKind leaves room for "List" or a plural in a name of 63 characters.
const maxKind = 59

func namesOf(o Options) (names, error) {
	n := names{Module: strings.TrimSpace(o.Module), Duckwatch: duckwatch, Group: strings.TrimSpace(o.Group), Kind: strings.TrimSpace(o.Kind)}
	if err := errors.Join(checkModule(n.Module), checkGroup(n.Group), checkKind(n.Kind)); err != nil {
		return n, err
	}
	label, _, _ := strings.Cut(n.Group, ".")
	if n.Namespace = fmt.Sprintf("%.56s-system", label); label == "kube" || label == "duckwatch" {
		n.Namespace = label + "-operator-system" // the other is taken
	}
	if n.GroupDir = strings.ReplaceAll(label, "-", ""); !canNamePackage(n.GroupDir) || n.GroupDir == "duck" {
		n.GroupDir = "api" + n.GroupDir
	}
	n.GroupGoName, n.Lower = namer.IC(n.GroupDir), strings.ToLower(n.Kind)

	// These are the plurals that Kubernetes' generators use.
	kind, exceptions := &types.Type{Name: types.Name{Name: n.Kind}}, map[string]string{"Endpoints": "Endpoints"}
	n.GoPlural = namer.NewPublicPluralNamer(exceptions).Name(kind)
	n.Plural = strings.ToLower(n.GoPlural)
	return n, nil
}

func checkModule(path string) error {
	if path == duckwatch {
		return fmt.Errorf("--module %q is duckwatch itself; give the path of your own module", path)
	}
	if err := module.CheckPath(path); err != nil {
		return fmt.Errorf("--module needs a module path such as example.com/shop: %w", err)
	}
	return nil
}

func checkGroup(group string) error {
	switch {
	case strings.Contains(group, "/"):
		return fmt.Errorf("--group %q must have no slash and no version, as in shop.example.com; the version is v1alpha1", group)
	case len(validation.IsDNS1123Subdomain(group)) > 0 || !strings.Contains(group, ".") || len(group) > validation.DNS1123SubdomainMaxLength-maxKind-4:
		return fmt.Errorf("--group %q must be a domain in lower case with at least one dot, such as shop.example.com, and of at most 190 characters", group)
	case reserved.MatchString(group):
		return fmt.Errorf("--group %q is in a domain that Kubernetes keeps for itself; use one of your own", group)
	}
	return nil
}

func checkKind(kind string) error {
	switch {
	case !camelCase.MatchString(kind):
		suggestion := ""
		for _, word := range notAWord.Split(kind, -1) {
			suggestion += namer.IC(word)
		}
		if !camelCase.MatchString(suggestion) {
			suggestion = "Order"
		}
		return fmt.Errorf("--kind %q must be ASCII letters and digits that start with a capital, such as %s", kind, suggestion)
	case len(kind) > maxKind || len(kind) < 2:
		return fmt.Errorf("--kind %q must have 2 to %d characters", kind, maxKind)
	case strings.HasSuffix(kind, "List"):
		return fmt.Errorf("--kind %q must not end in List, which Kubernetes keeps for the kinds of lists", kind)
	case !canNamePackage(strings.ToLower(kind)) || slices.Contains([]string{"Resource", "SchemeGroupVersion", "AddToScheme"}, kind):
		return fmt.Errorf("--kind %q would give the generated code a name that Go or that code already uses; add a word, as in Shop%s", kind, kind)
	}
	return nil
}

// canNamePackage reports whether generated code can use a word for a folder, a package and a variable.
func canNamePackage(word string) bool {
	return token.IsIdentifier(word) && gotypes.Universe.Lookup(word) == nil &&
		!slices.Contains([]string{"main", "init", "internal", "vendor", "testdata"}, word) &&
		// The generators find no name for an import that is called like the package that they write.
		!slices.Contains([]string{"context", "errors", "fmt", "reflect", "strings", "sync", "time"}, word)
}
