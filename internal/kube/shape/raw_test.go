package shape

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	duckv1 "knative.dev/pkg/apis/duck/v1"

	"github.com/duckwatch/duckwatch/internal/failure"
)

var secretKind = corev1.SchemeGroupVersion.WithKind("Secret")

func TestOnlyAShapeThatStaysInMetadataIsReadFromIt(t *testing.T) {
	type ownerOnly struct {
		Metadata struct{ OwnerReferences []metav1.OwnerReference } `json:"metadata"`
	}
	for s, want := range map[Shape]bool{
		Metadata: true, structOf[metav1.PartialObjectMetadata](): true, structOf[ownerOnly](): true, must(Field(".metadata.labels.app")): true,
		structOf[duckv1.KResource](): false, structOf[unstructured.Unstructured](): false, must(Field(".*.name")): false, must(Field(".spec.metadata")): false,
	} {
		inBothEncodings(t, func(t *testing.T, e wire) {
			var o *Object
			err := NewDecoder(OnlyMetadata, widgetKind).Single(bytes.NewReader(e.object(partial("w", "5"))), e.contentType, keepAs(s, &o))
			if s.OnlyMetadata() != want || errors.Is(err, ErrOnlyMetadata) == want || want && o.Err != nil {
				t.Errorf("%v: OnlyMetadata is %v, and reading gave %+v, %v", s, s.OnlyMetadata(), o, err)
			}
		})
	}
}

func TestMetadataIsReadWithItsObjectsKindAndNoManagedFields(t *testing.T) {
	inBothEncodings(t, func(t *testing.T, e wire) {
		want := partial("w", "5")
		o := must(single(structOf[metav1.PartialObjectMetadata](), bytes.NewReader(e.object(want)), e.contentType))
		want.ManagedFields = nil
		want.SetGroupVersionKind(widgetKind)
		if diff := cmp.Diff(want, o.Value); diff != "" {
			t.Errorf("(-want +got):\n%s", diff)
		}
	})
}

func TestANativeShapeIsTheSameFromProtobufAndFromJSON(t *testing.T) {
	secret := &corev1.Secret{ObjectMeta: partial("w", "5").ObjectMeta, Data: map[string][]byte{"key": {0, 1, 2}}}
	secret.SetGroupVersionKind(secretKind)
	read := func(e wire, s Shape) (o *Object, err error) {
		err = NewDecoder(Protobuf, secretKind).Single(bytes.NewReader(e.object(secret)), e.contentType, keepAs(s, &o))
		return o, err
	}
	native := structOf[corev1.Secret]()
	if diff := cmp.Diff(must(read(asJSON, native)).Value, must(read(asProtobuf, native)).Value); diff != "" {
		t.Errorf("(-JSON +protobuf):\n%s", diff)
	}
	for _, s := range []Shape{structOf[corev1.ConfigMap](), structOf[sized](), must(Field(".data"))} {
		if _, err := read(asProtobuf, s); !errors.Is(err, ErrNeedsJSON) || s.Native(secretKind) {
			t.Errorf("%v: got %v", s, err)
		}
	}
}

// withRaw gives use the Raw of a widget that has some members.
func withRaw(t *testing.T, members string, use func(*Raw)) {
	t.Helper()
	err := decoderFor(must(Field(".status"))).Single(strings.NewReader(widget("1", members)), "application/json", func(raw *Raw) error {
		use(raw)
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
}

func TestManyPathsToOneLargeValueAreRefusedAndSmallFieldsAreNot(t *testing.T) {
	withRaw(t, `"status":{"small":"x","items":["`+strings.Repeat("x", 1<<20)+`"]}`, func(raw *Raw) {
		for i := range 20 {
			o := must(raw.As(must(Field(fmt.Sprintf(".status.items[0:%d]", i+1)))))
			if refused := errors.Is(o.Err, failure.ErrRefused); refused != (i >= 8) || refused != (o.Value == nil) {
				t.Errorf("path %d gets the error %v", i, o.Err)
			}
		}
		if o := must(raw.As(must(Field(".status.small")))); o.Value != "x" || raw.Kept() > 9<<20 {
			t.Errorf("the small field is %v (%v), and %d bytes are kept", o.Value, o.Err, raw.Kept())
		}
	})
}

func TestAFieldOfManyShortValuesCountsAsWhatItDecodesTo(t *testing.T) {
	withRaw(t, `"status":[`+strings.Repeat(`{"a":1},`, 1000)+`{}]`, func(raw *Raw) {
		if must(raw.As(must(Field(".status")))); raw.Kept() < 1000*300 { // Go gives a map room for eight members
			t.Errorf("%d bytes are counted", raw.Kept())
		}
	})
}
