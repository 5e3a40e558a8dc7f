// Package shape decodes objects from the wire straight into what a reader
// sees of them: metadata only, a Go struct, or one field path.
//
// JSON is read in one pass that picks out the object's identity and copies the
// members that the shape names into a small document. Only that document is
// decoded into Go values.
//
// No other package may import github.com/go-json-experiment/json, which
// promises no stable API.
package shape

import (
	"reflect"
	"strings"

	"github.com/duckwatch/duckwatch/internal/failure"
)

// A Shape says what is kept of each object. Equal shapes compare equal with ==,
// and the zero Shape is Metadata.
type Shape struct {
	structType reflect.Type
	path       string
}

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

const (
	mediaJSON     = "application/json"
	mediaProtobuf = "application/vnd.kubernetes.protobuf"

	partialKind     = "PartialObjectMetadata"
	partialListKind = "PartialObjectMetadataList"

	asPartial     = ";as=" + partialKind + ";g=meta.k8s.io;v=v1,"
	asPartialList = ";as=" + partialListKind + ";g=meta.k8s.io;v=v1,"
)

// Accept returns the Accept header of a request for the shape. A watch, with
// or without initial events, is no list: each of its frames holds one object.
func (s Shape) Accept(list bool) string {
	switch {
	case s != Metadata:
		return mediaJSON
	case list:
		return mediaProtobuf + asPartialList + mediaJSON + asPartialList + mediaJSON
	}
	return mediaProtobuf + asPartial + mediaJSON + asPartial + mediaJSON
}

// typeName spares the reader of an error the fields of an unnamed struct.
func typeName(t reflect.Type) string {
	if name, _, unnamed := strings.Cut(t.String(), "struct {"); unnamed && t.Name() == "" {
		return name + "struct"
	}
	return t.String()
}
