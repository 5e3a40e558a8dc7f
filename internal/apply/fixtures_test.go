package apply

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/yaml"
)

var shopKind = schema.GroupVersionKind{Group: "example.com", Version: "v1", Kind: "Shop"}

// shop is the set of all these tests.
var shop, _ = newIdentity("example.com/shop", shopKind, &metav1.ObjectMeta{Namespace: "prod", Name: "books", UID: "parent-uid"})

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func expect[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func toJSON(t *testing.T, text string) []byte {
	t.Helper()
	converted, err := yaml.YAMLToJSON([]byte(text))
	must(t, err)
	return converted
}

func parse(t *testing.T, text string) (c content) {
	t.Helper()
	must(t, utiljson.Unmarshal(toJSON(t, text), &c))
	return c
}

func manifest(t *testing.T, text string) *unstructured.Unstructured {
	t.Helper()
	return &unstructured.Unstructured{Object: parse(t, text)}
}

func mustDeclare(t *testing.T, o Object) *declared {
	t.Helper()
	d, err := declare(shop, o, nil)
	must(t, err)
	d.namespace = "prod"
	d.finish(shop)
	return d
}
