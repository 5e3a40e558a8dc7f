package duckgen

import (
	"cmp"
	"errors"
	"fmt"
	"go/token"
	gotypes "go/types"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"k8s.io/gengo/v2/types"
)

var (
	portableName = regexp.MustCompile(`^[a-z][a-z0-9]*$`)
	// The go command gives these package or directory names a meaning.
	reservedNames = []string{"main", "init", "internal", "testdata", "vendor", "documentation"}
)

// check returns the duck that decl declares, or why it cannot be one.
func check(pkg *types.Package, decl declaration) (duck, error) {
	name := strings.ToLower(decl.name)
	full := cmp.Or(decl.fullType, decl.name)
	switch {
	case pkg.Name == "main":
		return duck{}, errors.New("package main cannot be imported")
	case !token.IsExported(decl.name):
		return duck{}, errors.New("it is not exported")
	case decl.alias:
		return duck{}, errors.New(`it is an alias; drop the "=" or mark the type that it names`)
	case decl.generic:
		return duck{}, errors.New("it has type parameters")
	case !portableName.MatchString(name) || token.IsKeyword(name) || slices.Contains(reservedNames, name):
		return duck{}, fmt.Errorf("%q cannot name its package; rename the type", name)
	case decl.hasFullType && (!token.IsExported(decl.fullType) || !pkg.Has(full)):
		return duck{}, errors.New(`its GetFullType method must be just "return &X{}", for an exported X of the same package`)
	}

	t := pkg.Type(full)
	fields, ok := t.GoType.Underlying().(*gotypes.Struct)
	if !ok {
		return duck{}, fmt.Errorf("%s is not a struct", full)
	}
	w := walker{home: pkg.Path, seen: map[gotypes.Type]bool{}}
	if !hasMethod(t.GoType, "UnmarshalJSON") {
		if err := w.fields(fields, full); err != nil {
			return duck{}, err
		}
		if w.decoded == 0 {
			return duck{}, errors.New("it has no field that JSON fills; to follow an object without reading it, use tracker.Track")
		}
	}
	return duck{Name: decl.name, Package: name, Full: t.Name, at: decl.at}, nil
}

// A walker looks for a field that JSON cannot fill.
type walker struct {
	home    string // the duck's package
	seen    map[gotypes.Type]bool
	decoded int
}

func (w *walker) fields(s *gotypes.Struct, path string) error {
	for i := range s.NumFields() {
		field, tag := s.Field(i), reflect.StructTag(s.Tag(i)).Get("json")
		if tag == "-" || !field.Exported() && !field.Embedded() {
			continue
		}
		w.decoded++
		fieldPath := path + "." + field.Name()
		name, _, _ := strings.Cut(tag, ",")
		// Kubernetes matches keys by case, so an untagged Status stays empty
		// without a word. Other packages' types are taken as meant.
		if name == "" && !field.Embedded() && field.Pkg().Path() == w.home {
			return fmt.Errorf("field %s has no json name, and keys are matched by case", fieldPath)
		}
		if err := w.value(field.Type(), fieldPath); err != nil {
			return err
		}
	}
	return nil
}

func (w *walker) value(t gotypes.Type, path string) error {
	if w.seen[t] || hasMethod(t, "UnmarshalJSON") || hasMethod(t, "UnmarshalText") {
		return nil
	}
	w.seen[t] = true

	switch u := t.Underlying().(type) {
	case *gotypes.Struct:
		return w.fields(u, path)
	case *gotypes.Pointer:
		return w.value(u.Elem(), path)
	case *gotypes.Slice:
		return w.value(u.Elem(), path+"[]")
	case *gotypes.Array:
		return w.value(u.Elem(), path+"[]")
	case *gotypes.Map:
		if isBasic(u.Key(), gotypes.IsString|gotypes.IsInteger) || hasMethod(u.Key(), "UnmarshalText") {
			return w.value(u.Elem(), path+"[]")
		}
	case *gotypes.Interface:
		if u.Empty() {
			return nil
		}
	case *gotypes.Basic:
		if u.Kind() == gotypes.Invalid {
			return fmt.Errorf("the type of field %s does not compile", path)
		}
		if isBasic(u, gotypes.IsBoolean|gotypes.IsString|gotypes.IsInteger|gotypes.IsFloat) {
			return nil
		}
	}
	return fmt.Errorf("JSON cannot fill field %s of type %s", path, gotypes.TypeString(t, (*gotypes.Package).Name))
}

func isBasic(t gotypes.Type, class gotypes.BasicInfo) bool {
	basic, ok := t.Underlying().(*gotypes.Basic)
	return ok && basic.Info()&class != 0
}

func hasMethod(t gotypes.Type, name string) bool {
	return gotypes.NewMethodSet(gotypes.NewPointer(t)).Lookup(nil, name) != nil
}
