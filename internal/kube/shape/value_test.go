package shape

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	duckv1 "knative.dev/pkg/apis/duck/v1"

	"github.com/duckwatch/duckwatch/internal/failure"
)

type sized struct {
	Spec struct {
		Size string `json:"size"`
	} `json:"spec"`
}

type withMeta[M any] struct {
	sized
	Metadata M `json:"metadata"`
}

type ownMeta struct {
	Version *string `json:"resourceVersion"`
}

// flattened keeps the version where only its own method knows.
type flattened struct{ summary string }

func (f *flattened) UnmarshalJSON(data []byte) error {
	var whole withMeta[json.RawMessage]
	err := json.Unmarshal(data, &whole)
	f.summary = fmt.Sprintf("%s %s", whole.Spec.Size, whole.Metadata)
	return err
}

type panicky struct{}

func (*panicky) UnmarshalJSON([]byte) error { panic("secret") }

// everyHome has a shape for each place that a value can keep metadata in.
func everyHome() []Shape {
	return []Shape{
		structOf[withMeta[metav1.ObjectMeta]](),
		structOf[withMeta[*metav1.ObjectMeta]](),
		structOf[struct{ withMeta[ownMeta] }](),
		structOf[withMeta[struct{ ownMeta }]](),
		structOf[withMeta[map[string]any]](),
		structOf[withMeta[map[string]json.RawMessage]](),
		structOf[withMeta[any]](),
		structOf[withMeta[json.RawMessage]](),
		structOf[flattened](),
		structOf[unstructured.Unstructured](),
		must(Field(".*")),
	}
}

func TestOnlyStructsAreShapes(t *testing.T) {
	for want, shape := range map[string]func() (Shape, error){
		"use shape.sized":         Struct[*sized],
		"map[string]interface {}": Struct[map[string]any],
		"as interface {}":         Struct[any],
		"as string":               Struct[string],
	} {
		if _, err := shape(); !errors.Is(err, failure.ErrInvalidReference) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an invalid reference that says %q", err, want)
		}
	}
}

func TestResourceVersionAloneIsNoChange(t *testing.T) {
	for _, s := range append(everyHome(), must(Field(".metadata")), must(Field(".metadata.resourceVersion"))) {
		const spec = `"spec":{"size":"big"}`
		old, current := decode(t, s, widget("71", spec)), decode(t, s, widget("72", spec))
		if !s.Same(old, current) {
			t.Errorf("%v: a new resourceVersion is a change", s)
		}
		if reflect.DeepEqual(old.Value, current.Value) {
			t.Errorf("%v: the value does not hold the newest version", s)
		}
		if !reflect.DeepEqual(current.Value, decode(t, s, widget("72", spec)).Value) {
			t.Errorf("%v: Same wrote to a shared value", s)
		}
	}
}

func TestAChangedValueIsAChangeWhateverTheVersions(t *testing.T) {
	for _, s := range append(everyHome(), structOf[sized](), must(Field(".spec.size"))) {
		old := decode(t, s, widget("1", `"spec":{"size":"1"}`))
		for _, version := range []string{"1", "2"} {
			if s.Same(old, decode(t, s, widget(version, `"spec":{"size":"2"}`))) {
				t.Errorf("%v: missed a change at version %s", s, version)
			}
		}
	}
}

func TestSameComparesWhatAReaderSees(t *testing.T) {
	size := must(Field(".spec.size"))
	for _, test := range []struct {
		shape        Shape
		old, current string
		same         bool
	}{
		{Metadata, widget("1", ""), widget("1", ""), true},
		{Metadata, widget("1", ""), widget("2", ""), false},
		{structOf[sized](), widget("1", `"spec":{"other":1}`), widget("2", `"spec":{"other":2}`), true},
		{structOf[sized](), widget("1", `"spec":{"size":1}`), widget("2", `"spec":{"size":2}`), true},
		{structOf[sized](), widget("1", `"spec":{"size":1}`), widget("2", `"spec":[]`), false},
		{structOf[sized](), widget("1", `"spec":{"size":1}`), widget("2", ""), false},
		{structOf[duckv1.KResource](), widget("1", ""), strings.Replace(widget("2", ""), "web", "db", 1), false},
		{structOf[duckv1.KResource](), widget("1", ""), strings.Replace(widget("2", ""), "kubectl", "helm", 1), true},
		{size, widget("1", ""), widget("2", `"spec":{"size":null}`), true},
		{size, widget("1", ""), widget("2", `"spec":{"size":0}`), false},
		{size, widget("1", `"spec":{"size":{"resourceVersion":"1"}}`), widget("2", `"spec":{"size":{"resourceVersion":"2"}}`), false},
	} {
		if got := test.shape.Same(decode(t, test.shape, test.old), decode(t, test.shape, test.current)); got != test.same {
			t.Errorf("%v: Same(%s, %s) = %t", test.shape, test.old, test.current, got)
		}
	}
}

func TestManagedFieldsAreNeverKept(t *testing.T) {
	for _, s := range everyHome() {
		o := decode(t, s, widget("1", ""))
		if text := fmt.Sprintf("%s %v", must(json.Marshal(o.Value)), o.Value); o.Err != nil || strings.Contains(text, "kubectl") {
			t.Errorf("%v: got %s, %v", s, text, o.Err)
		}
	}
	if o := decode(t, must(Field(".metadata.managedFields")), widget("1", "")); !errors.Is(o.Err, failure.ErrFieldMissing) {
		t.Errorf("got %v, %v", o.Value, o.Err)
	}
}

func TestObjectsShareNothingWithTheirInput(t *testing.T) {
	text := widget("1", `"spec":{"size":"big"}`)
	for _, s := range append(everyHome(), Metadata) {
		data := []byte(text)
		got := must(objectAs(s, data))
		if string(data) != text {
			t.Fatalf("%v: the input was changed to %s", s, data)
		}
		clear(data)
		decode(t, s, strings.NewReplacer("big", "odd", `"w"`, `"x"`, "web", "api").Replace(text)) // reuses the scratch
		if !reflect.DeepEqual(got.Value, decode(t, s, text).Value) || identityOf(got) != "shop/w u1 1 map[app:web]" {
			t.Errorf("%v: got %s, %+v", s, identityOf(got), got.Value)
		}
	}
}

func TestAMissingKindIsFilledIn(t *testing.T) {
	bare := strings.Replace(widget("1", ""), `"apiVersion":"example.com/v1","kind":"Widget",`, "", 1)
	for _, s := range []Shape{structOf[duckv1.KResource](), structOf[unstructured.Unstructured](), must(Field(".kind")), must(Field(".apiVersion"))} {
		if got, want := decode(t, s, bare), decode(t, s, widget("1", "")); got.Err != nil || !reflect.DeepEqual(got.Value, want.Value) {
			t.Errorf("%v: got %+v, %v, want %+v", s, got.Value, got.Err, want.Value)
		}
	}
}

// sloppy is refused by the fast decoder, and tolerated by apimachinery's.
type sloppy struct {
	Spec struct {
		Size string `json:"size,omitEmpty"` //nolint:staticcheck // the mistake is the point
	} `json:"spec"`
}

func TestASloppyDeclarationStillDecodes(t *testing.T) {
	o := decode(t, structOf[sloppy](), widget("1", `"spec":{"size":"big"}`))
	if value, ok := o.Value.(*sloppy); !ok || value.Spec.Size != "big" {
		t.Errorf("got %+v, %v", o.Value, o.Err)
	}
}

func TestAMisfitNamesTheObjectAndTheFieldButNoValue(t *testing.T) {
	addressable := structOf[duckv1.AddressableType]()
	for _, test := range []struct {
		shape         Shape
		members, want string
	}{
		{structOf[sized](), `"spec":{"size":["secret"]}`, "field .spec.size holds an array that is not a valid string"},
		{structOf[sized](), `"spec":"secret"`, "field .spec holds a string"},
		{structOf[sloppy](), `"spec":{"size":["secret"]}`, "field .spec.size is not a valid string"},
		{addressable, `"status":{"address":{"url":"://secret"}}`, "field .status.address.url holds a string that is not a valid apis.URL"},
		{addressable, `"status":{"addresses":[{},{"name":7}]}`, "field .status.addresses[1].name holds a number"},
		{structOf[unstructured.Unstructured](), `"spec":{"a.b":1e999}`, `field .spec.a\.b holds a number`},
		{structOf[panicky](), "", "panicked"},
	} {
		o := decode(t, test.shape, widget("1", test.members))
		if _, bare := o.Err.(*failure.Error); !bare || !errors.Is(o.Err, failure.ErrMisfit) || o.Value != nil { //nolint:errorlint // it must be bare
			t.Fatalf("%s: got %v, %v", test.members, o.Value, o.Err)
		}
		if got := o.Err.Error(); !strings.Contains(got, `Widget "shop/w"`) || !strings.Contains(got, test.want) || strings.Contains(got, "secret") {
			t.Errorf("%s: got %q, want %q", test.members, got, test.want)
		}
	}
}

func TestOnlyUnusableMetadataFailsDecoding(t *testing.T) {
	for _, text := range []string{
		"", "null", "[]", "{}", `{"metadata":null}`, `{"metadata":{"name":1}}`, `{"metadata":{"Name":"w"}}`,
		`{"metadata":{"name":"w","labels":{"a":1}}}`, `{"metadata":{"name":"w"}`, `{"metadata":{"name":"w"}}{}`, `{"metadata":{"name":"w"},"a":tru}`,
	} {
		for _, s := range []Shape{Metadata, structOf[duckv1.KResource](), must(Field(".a"))} {
			if o, err := objectAs(s, []byte(text)); !errors.Is(err, ErrGarbled) {
				t.Errorf("%v: Object(%s) = %v, %v", s, text, o, err)
			}
		}
	}
}
