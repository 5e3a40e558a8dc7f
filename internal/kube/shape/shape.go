// Package shape decodes objects from the wire into what a reader sees of them:
// metadata only, a Go struct, or one field path.
//
// An object is first read only as far as its identity and labels, which gives a
// [Raw]. For each shape that is wanted, a second pass copies the members that
// the shape names into a small document. Only that is decoded into Go values.
//
// No other package may import github.com/go-json-experiment/json, which
// promises no stable API.
package shape

import (
	"reflect"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/util/jsonpath"

	"github.com/duckwatch/duckwatch/internal/failure"
)

// A Shape says what is kept of each object. Equal shapes compare equal with ==,
// and the zero Shape is Metadata.
type Shape struct {
	structType reflect.Type
	path       string
	decoding   *Decoding
}

// A Decoding makes a struct's values what a host framework's own cache would hold.
type Decoding struct {
	// ManagedFields keeps them.
	ManagedFields bool
	// AnyCase matches members to fields whatever their case, as encoding/json does.
	AnyCase bool
	// Transform, if set, is given each value, and returns what is kept instead.
	Transform func(any) (any, error)
	// Decode, if set, makes each value from the object's whole JSON, which it must not keep.
	Decode func(document []byte) (any, error)
}

// Decoded returns the shape whose values are pointers to the struct type t. Shapes
// are equal only if they have the same pointer for d.
func Decoded(t reflect.Type, d *Decoding) Shape { return Shape{structType: t, decoding: d} }

// KeepsManagedFields reports whether a value of the shape has them.
func (s Shape) KeepsManagedFields() bool { return s.decoding != nil && s.decoding.ManagedFields }
func (s Shape) decodesItself() bool      { return s.decoding != nil && s.decoding.Decode != nil }
func (s Shape) matchesAnyCase() bool     { return s.decoding != nil && s.decoding.AnyCase }

// readsLoosely is false for the objects of a client, which may be written back.
func (s Shape) readsLoosely() bool { return s.decoding == nil || s.decoding.AnyCase }

// Metadata keeps identity and labels.
var Metadata = Shape{}

// Struct returns the shape whose values are of type *T.
func Struct[T any]() (Shape, error) {
	t := reflect.TypeFor[T]()
	if t.Kind() == reflect.Struct {
		return Shape{structType: t}, nil
	}
	cure := "a struct type or unstructured.Unstructured"
	if t.Kind() == reflect.Pointer && t.Elem().Kind() == reflect.Struct {
		cure = t.Elem().String()
	}
	return Shape{}, failure.New(failure.InvalidReference, "cannot read an object as %s, which is not a struct; use %s", t, cure)
}

// Field returns the shape whose values are what a field path matches.
func Field(path string) (Shape, error) {
	if _, err := compilePath(path); err != nil {
		return Shape{}, err
	}
	return Shape{path: path}, nil
}

// String describes the shape to an operator.
func (s Shape) String() string {
	switch {
	case s.structType != nil:
		return s.structType.String()
	case s.path != "":
		return "field " + s.path
	}
	return "metadata"
}

// OnlyMetadata reports whether the shape can be read from an object's metadata.
func (s Shape) OnlyMetadata() bool { return s.plan().onlyMetadata }

// NeedsServer reports whether the shape must have objects just as the server sends them. Another's
// informer may have stripped their managedFields, or have a selector.
func (s Shape) NeedsServer() bool { return s.decodesItself() }

// Native reports whether the shape is the Go type that Kubernetes itself has for
// a kind, and so can be read from protobuf.
func (s Shape) Native(kind schema.GroupVersionKind) bool {
	// Programs add types of their own to the scheme, which have no protobuf.
	return s.structType != nil && strings.HasPrefix(s.structType.PkgPath(), "k8s.io/api/") &&
		scheme.Scheme.AllKnownTypes()[kind] == s.structType
}

// A plan is what decoding needs to know of a shape. It is immutable.
type plan struct {
	keep selection
	// steps are those of a field path as client-go reads it, and lenient those that are tried
	// if they match nothing. Either may be nil.
	steps, lenient []jsonpath.Node
	// hidesVersion says that a value may hold the resourceVersion where
	// withoutVersion cannot find it.
	hidesVersion bool
	onlyMetadata bool
	// hasStatus says that a struct may have the standard fields of a status.
	hasStatus bool
}

var (
	metadataPlan = &plan{keep: selection{}, onlyMetadata: true}
	// wholePlan keeps everything, for the shapes that a selection by exact names cannot serve.
	wholePlan = &plan{hasStatus: true}
)

func (s Shape) plan() *plan {
	switch {
	case s.matchesAnyCase(), s.decodesItself():
		return wholePlan
	case s.structType != nil:
		return planOf(s.structType)
	case s.path != "":
		p, _ := compilePath(s.path) // Field has accepted it
		return p
	}
	return metadataPlan
}

// inMetadata reports whether a top-level member is known from metadata alone.
func inMetadata(member string) bool {
	return member == "metadata" || member == "apiVersion" || member == "kind"
}

// typeName spares the reader of an error the fields of an unnamed struct.
func typeName(t reflect.Type) string {
	if name, _, unnamed := strings.Cut(t.String(), "struct {"); unnamed && t.Name() == "" {
		return name + "struct"
	}
	return t.String()
}
