package apply

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"strings"
	"sync"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	clientscheme "k8s.io/client-go/kubernetes/scheme"
)

// This file converts between callers' objects and their JSON.

// content is an object, or a part of one, as unstructured.Unstructured holds it.
type content = map[string]any

// definitions has the one type of Kubernetes' own that sets often hold and client-go's scheme lacks.
var definitions = sync.OnceValue(func() *runtime.Scheme {
	scheme := runtime.NewScheme()
	_ = apiextensionsv1.AddToScheme(scheme) // it cannot fail on an empty scheme
	return scheme
})

func isNil(o Object) bool {
	value := reflect.ValueOf(o)
	return o == nil || value.Kind() == reflect.Pointer && value.IsNil()
}

// kindOf takes the host's scheme, which may be nil.
func kindOf(o Object, scheme *runtime.Scheme) (schema.GroupVersionKind, error) {
	if kind := o.GetObjectKind().GroupVersionKind(); kind.Kind != "" && kind.Version != "" {
		return kind, nil
	}
	if _, untyped := o.(runtime.Unstructured); untyped {
		return schema.GroupVersionKind{}, errors.New("it needs a kind, and an apiVersion such as v1 or apps/v1")
	}
	if knative, ok := o.(interface {
		GetGroupVersionKind() schema.GroupVersionKind
	}); ok {
		return knative.GetGroupVersionKind(), nil
	}
	for _, each := range []*runtime.Scheme{scheme, clientscheme.Scheme, definitions()} {
		if each == nil {
			continue
		}
		if kinds, _, _ := each.ObjectKinds(o); len(kinds) == 1 {
			return kinds[0], nil
		}
	}
	return schema.GroupVersionKind{}, fmt.Errorf("no scheme knows the one kind of a %T; set its APIVersion and Kind", o)
}

// contentOf returns a copy that shares nothing with the object.
func contentOf(o Object) (content, error) {
	if untyped, ok := o.(runtime.Unstructured); ok {
		return throughJSON(untyped.UnstructuredContent())
	}
	c, err := throughJSON(o)
	dropUnset(reflect.ValueOf(o), c)
	return c, err
}

// throughJSON returns a copy of a value that has only the types of JSON, and is not nil. People put
// ints and typed maps into unstructured objects, and apimachinery's converter leaves unsigned
// integers as they are. A deep copy panics on any of those.
func throughJSON(value any) (content, error) {
	text, err := json.Marshal(value)
	if err != nil {
		return nil, err
	}
	var c content
	if err = utiljson.Unmarshal(text, &c); c == nil {
		c = content{}
	}
	return c, err
}

// dropUnset removes from a value's JSON what only shows that a field was left out: nulls, and the
// zero of a struct that is written as a scalar, as a Service's targetPort is. An apply would own those.
func dropUnset(v reflect.Value, encoded any) {
	if v = reflect.Indirect(v); !v.IsValid() || reflect.PointerTo(v.Type()).Implements(reflect.TypeFor[json.Marshaler]()) {
		return
	}
	members, _ := encoded.(content)
	switch items, _ := encoded.([]any); {
	case v.Kind() == reflect.Slice && v.Len() == len(items):
		for i, item := range items {
			dropUnset(v.Index(i), item)
		}
	case v.Kind() == reflect.Map && v.Type().Key().Kind() == reflect.String:
		for name, value := range v.Seq2() {
			dropUnset(value, members[name.String()])
		}
	case v.Kind() == reflect.Struct && members != nil:
		maps.DeleteFunc(members, func(_ string, member any) bool { return member == nil })
		for field, value := range v.Fields() {
			name, options, _ := strings.Cut(field.Tag.Get("json"), ",")
			member, present := members[name]
			_, isObject := member.(content)
			switch {
			case name == "" && field.Anonymous:
				dropUnset(value, members)
			case !present:
			case !isObject && value.Kind() == reflect.Struct && strings.Contains(options, "omitempty") && value.IsZero():
				delete(members, name)
			default:
				dropUnset(value, member)
			}
		}
	}
}

// replace leaves the object of a JSON document in o. It changes nothing that o points to.
func replace(o Object, document []byte) error {
	if untyped, ok := o.(runtime.Unstructured); ok {
		var c content
		err := utiljson.Unmarshal(document, &c)
		untyped.SetUnstructuredContent(c)
		return err
	}
	target := reflect.ValueOf(o).Elem()
	decoded := reflect.New(target.Type())
	if err := utiljson.Unmarshal(document, decoded.Interface()); err != nil {
		return err
	}
	target.Set(decoded.Elem())
	return nil
}

// Annotate replaces the value of an annotation with what edit makes of it. It copies the map, which children often share.
func Annotate(o Object, key string, edit func(string) string) {
	if untyped, ok := o.(runtime.Unstructured); ok {
		// Its accessors see nothing in metadata of another Go type. Apply says what is wrong with any that is malformed.
		c := untyped.UnstructuredContent()
		metadata, err := throughJSON(c["metadata"])
		if _, _, malformed := unstructured.NestedNullCoercingStringMap(metadata, "annotations"); err != nil || malformed != nil {
			return
		}
		c["metadata"] = metadata
		untyped.SetUnstructuredContent(c)
	}
	annotations := o.GetAnnotations()
	o.SetAnnotations(labels.Merge(annotations, labels.Set{key: edit(annotations[key])}))
}
