// Package duckgen is the generator behind cmd/duck-gen.
package duckgen

import (
	"cmp"
	"errors"
	"fmt"
	"go/token"
	"maps"
	"slices"
	"strings"

	"k8s.io/gengo/v2"
	"k8s.io/gengo/v2/generator"
	"k8s.io/gengo/v2/namer"
	"k8s.io/gengo/v2/parser"
	"k8s.io/gengo/v2/types"
)

// Options are duck-gen's flags.
type Options struct {
	OutputDir, OutputPkg string
	HeaderFile           string
	Types                []string

	RBACDir     string
	LabelDomain string
	Labels      map[string]string // by the name of the marked type
	RolePrefix  string
}

// A duck is one marked type that passed every check.
type duck struct {
	// Name is the marked type's, and Package is its lower case.
	Name, Package string
	// Full is the type of a whole object, which reads return.
	Full types.Name
	at   token.Position
}

// Run generates for the packages that the patterns match. It writes nothing
// unless every marked type can be a duck.
func Run(o Options, patterns []string) error {
	if err := o.validate(patterns); err != nil {
		return err
	}
	header, err := gengo.GoBoilerplate(o.HeaderFile, "", "// "+generatedBy)
	if err != nil {
		return fmt.Errorf("--go-header-file: %w", err)
	}

	p := parser.NewWithOptions(parser.Options{BuildTags: []string{gengo.StdBuildTag}})
	if err := p.LoadPackages(patterns...); err != nil {
		return err
	}
	c, err := generator.NewContext(p, namer.NameSystems{"raw": namer.NewRawNamer("", nil)}, "raw")
	if err != nil {
		return err
	}
	ducks, err := o.findDucks(c)
	if err != nil {
		return err
	}
	manifests, err := o.manifests(ducks)
	if err != nil {
		return err
	}

	var targets []generator.Target
	for _, d := range ducks {
		targets = append(targets, o.readerTarget(d, header), o.fakeTarget(d, header))
	}
	if err := c.ExecuteTargets(targets); err != nil {
		return err
	}
	return o.writeManifests(manifests)
}

func (o Options) validate(patterns []string) error {
	switch {
	case len(patterns) == 0:
		return errors.New("name at least one package that holds +genduck types, such as ./apis/duck")
	case o.OutputDir == "" || o.OutputPkg == "":
		return errors.New("--output-dir and --output-pkg are required")
	case strings.HasPrefix(o.OutputPkg, ".") || strings.HasPrefix(o.OutputPkg, "/"):
		return fmt.Errorf("--output-pkg %q is a directory; give its import path", o.OutputPkg)
	case o.RBACDir != "" && o.LabelDomain == "":
		return errors.New("--rbac-dir needs --label-domain, such as duck.example.com")
	}
	return nil
}

// findDucks returns the ducks sorted by package name, or all that is wrong.
func (o Options) findDucks(c *generator.Context) ([]duck, error) {
	var errs []error
	ducks := map[string]duck{}
	marked := map[string]bool{}
	for _, path := range c.Inputs {
		pkg := c.Universe.Package(path)
		declarations, err := findMarked(pkg.Dir)
		if err != nil {
			return nil, err
		}
		for _, decl := range declarations {
			if len(o.Types) > 0 && !slices.Contains(o.Types, decl.name) {
				continue
			}
			marked[decl.name] = true
			d, err := check(pkg, decl)
			if other, taken := ducks[d.Package]; err == nil && taken {
				err = fmt.Errorf("its package %s is taken by the type at %s; use another --output-dir for one of them", d.Package, other.at)
			}
			if err != nil {
				errs = append(errs, fmt.Errorf("%s: %s cannot be a duck type: %w", decl.at, decl.name, err))
				continue
			}
			ducks[d.Package] = d
		}
	}

	inputs := strings.Join(c.Inputs, ", ")
	for _, name := range slices.Concat(o.Types, slices.Sorted(maps.Keys(o.Labels))) {
		if !marked[name] {
			errs = append(errs, fmt.Errorf("a flag names %s, which is not among the +genduck types taken from %s", name, inputs))
		}
	}
	if len(marked) == 0 && len(errs) == 0 {
		errs = append(errs, fmt.Errorf("no type is marked +genduck in %s", inputs))
	}
	byPackage := func(a, b duck) int { return cmp.Compare(a.Package, b.Package) }
	return slices.SortedFunc(maps.Values(ducks), byPackage), errors.Join(errs...)
}
