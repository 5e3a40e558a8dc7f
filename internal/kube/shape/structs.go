package shape

import (
	"encoding"
	"reflect"
	"slices"
	"strings"
	"sync"

	"github.com/go-json-experiment/json"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

var (
	versionPath      = []string{"metadata", "resourceVersion"}
	unstructuredType = reflect.TypeFor[unstructured.Unstructured]()
)

// A selection names the members to keep of a JSON object, and what to keep of
// each. The nil selection keeps everything. Keeping too much is only slower.
type selection map[string]selection

func (s selection) member(name []byte) (selection, bool) {
	sub, ok := s[string(name)]
	return sub, ok || s == nil
}

// reaches reports whether the value at path is kept.
func (s selection) reaches(path []string) bool {
	for _, name := range path {
		var ok bool
		if s, ok = s.member([]byte(name)); !ok {
			return false
		}
	}
	return true
}

// plans maps a struct type to its plan. The program's types bound its size.
var plans sync.Map

func planOf(t reflect.Type) *plan {
	cached, _ := plans.Load(t)
	p, ok := cached.(*plan)
	if !ok {
		p = &plan{}
		if t != unstructuredType {
			p.keep, p.hidesVersion = selectionOf(t, nil), hides(t, versionPath)
			p.hasStatus = fieldOf(t, "status") != nil
			p.onlyMetadata = p.keep != nil && !slices.ContainsFunc(jsonFields(t, nil), func(f reflect.StructField) bool { return !inMetadata(jsonName(f)) })
		}
		plans.Store(t, p)
	}
	return p
}

func selectionOf(t reflect.Type, enclosing []reflect.Type) selection {
	t = pointee(t)
	if t.Kind() != reflect.Struct || decodesItself(t) || slices.Contains(enclosing, t) {
		return nil
	}
	keep := selection{}
	for _, f := range jsonFields(t, nil) {
		sub := selectionOf(f.Type, append(enclosing, t))
		// A decoder falls back on the Go name when it dislikes the tag.
		for _, name := range slices.Compact([]string{jsonName(f), f.Name}) {
			if _, contested := keep[name]; contested {
				keep[name] = nil
			} else {
				keep[name] = sub
			}
		}
	}
	if _, isAddress := keep[knativeCerts]; isAddress {
		keep[usualCerts] = nil
	}
	return keep
}

// hides reports whether the JSON value at path passes through a type's own
// unmarshal method, which may put it anywhere.
func hides(t reflect.Type, path []string) bool {
	t = pointee(t)
	switch {
	case len(path) == 0:
		return false
	case decodesItself(t):
		return true
	case t.Kind() == reflect.Map:
		return t.Key().Kind() != reflect.String || decodesItself(t.Key()) || hides(t.Elem(), path[1:])
	case t.Kind() == reflect.Struct:
		return slices.ContainsFunc(jsonFields(t, nil), func(f reflect.StructField) bool {
			return jsonName(f) == path[0] && (!f.IsExported() || hides(f.Type, path[1:]))
		})
	}
	return false
}

// jsonFields returns the fields of t that JSON members can fill, including
// those of embedded structs.
func jsonFields(t reflect.Type, enclosing []reflect.Type) []reflect.StructField {
	if slices.Contains(enclosing, t) {
		return nil
	}
	var fields []reflect.StructField
	for f := range t.Fields() {
		switch {
		case f.Tag.Get("json") == "-":
		case isInlined(f):
			fields = append(fields, jsonFields(pointee(f.Type), append(enclosing, t))...)
		case f.IsExported() || f.Anonymous:
			fields = append(fields, f)
		}
	}
	return fields
}

func tagName(f reflect.StructField) string {
	name, _, _ := strings.Cut(f.Tag.Get("json"), ",")
	return name
}

func jsonName(f reflect.StructField) string {
	if name := tagName(f); name != "" {
		return name
	}
	return f.Name
}

func isInlined(f reflect.StructField) bool {
	return f.Anonymous && tagName(f) == "" && pointee(f.Type).Kind() == reflect.Struct
}

func pointee(t reflect.Type) reflect.Type {
	for t.Kind() == reflect.Pointer && t.Elem() != t {
		t = t.Elem()
	}
	return t
}

func decodesItself(t reflect.Type) bool {
	p := reflect.PointerTo(t)
	return p.Implements(reflect.TypeFor[json.Unmarshaler]()) ||
		p.Implements(reflect.TypeFor[json.UnmarshalerFrom]()) ||
		p.Implements(reflect.TypeFor[encoding.TextUnmarshaler]())
}

// withoutVersion returns a copy of a struct shape's value that lacks the
// resourceVersion, and shares all that does not enclose it.
func withoutVersion(value any) any {
	if u, ok := value.(*unstructured.Unstructured); ok {
		value = u.Object
	}
	v := reflect.ValueOf(&value).Elem()
	erase(v, versionPath)
	return value
}

// erase zeroes what v holds at a JSON path. It writes to v alone, and replaces
// whatever v points to on the way by a copy, since readers share the original.
func erase(v reflect.Value, path []string) {
	if len(path) == 0 {
		v.SetZero()
		return
	}
	erased := func(original reflect.Value, path []string) reflect.Value {
		c := reflect.New(original.Type()).Elem()
		c.Set(original)
		erase(c, path)
		return c
	}
	switch kind := v.Kind(); {
	case kind == reflect.Struct:
		for f, field := range v.Fields() {
			switch {
			case isInlined(f):
				erase(field, path)
			case f.IsExported() && jsonName(f) == path[0]:
				erase(field, path[1:])
			}
		}
	case !v.CanSet() || v.IsZero():
	case kind == reflect.Pointer:
		v.Set(erased(v.Elem(), path).Addr())
	case kind == reflect.Interface:
		v.Set(erased(v.Elem(), path))
	case kind == reflect.Map:
		c := reflect.MakeMapWithSize(v.Type(), v.Len())
		for key, value := range v.Seq2() {
			if key.String() == path[0] {
				value = erased(value, path[1:])
			}
			c.SetMapIndex(key, value)
		}
		v.Set(c)
	}
}
