package shape

import (
	"encoding/json"
	"fmt"
	"maps"
	"math/rand"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/diff"
	"k8s.io/apimachinery/pkg/util/intstr"
	kjson "k8s.io/apimachinery/pkg/util/json"
	"knative.dev/pkg/apis"
	duckv1 "knative.dev/pkg/apis/duck/v1"
	duckv1alpha1 "knative.dev/pkg/apis/duck/v1alpha1"
	duckv1beta1 "knative.dev/pkg/apis/duck/v1beta1"
	"sigs.k8s.io/randfill"
)

type inner struct {
	Shadowed string `json:"shadowed"`
	Promoted int8   `json:"promoted"`
}

// Tree is recursive, and exported so that a pointer to it can be embedded.
type Tree struct {
	Left *Tree  `json:"left"`
	Leaf uint16 `json:"leaf"`
}

// quirky has the declarations on which JSON decoders tend to differ.
type quirky struct {
	inner
	*Tree
	Shadowed struct{ A, B string } `json:"shadowed"`
	Untagged float32
	Ignored  string               `json:"-"`
	Quoted   int64                `json:"quoted,string"`
	Named    inner                `json:",inline"`
	Bytes    []byte               `json:"bytes"`
	Array    [2]int               `json:"array"`
	Duration time.Duration        `json:"duration"`
	ByNumber map[int]bool         `json:"byNumber"`
	Any      any                  `json:"any"`
	AnyMap   map[string]any       `json:"anyMap"`
	Raw      runtime.RawExtension `json:"raw"`
}

func filler(seed int64) *randfill.Filler {
	return randfill.NewWithSeed(seed).NilChance(0.2).NumElements(0, 2).MaxDepth(16).Funcs(
		func(u *apis.URL, c randfill.Continue) {
			*u = apis.URL{Scheme: "https", Host: fmt.Sprint("host", c.Intn(100)), Path: "/" + c.String(0)}
		},
		func(q *resource.Quantity, c randfill.Continue) {
			*q = *resource.NewMilliQuantity(c.Int63n(1e6), resource.DecimalSI)
		},
		func(v *intstr.IntOrString, c randfill.Continue) {
			*v = intstr.Parse(fmt.Sprint(c.Intn(9), c.String(2)))
		},
		func(f *metav1.FieldsV1, _ randfill.Continue) { _ = f.UnmarshalJSON([]byte(`{"f:spec":{}}`)) },
		func(r *runtime.RawExtension, _ randfill.Continue) { r.Raw = []byte(`{"a":[1,"b"]}`) },
		func(v *any, c randfill.Continue) { *v = oddValues[c.Intn(len(oddValues))] },
	)
}

var oddValues = []any{
	nil, true, "", "text", "12", "://", "2020-01-02T03:04:05Z", "aGk=", json.Number("0"), json.Number("-7"), json.Number("1.0"),
	json.Number("1e2"), json.Number("2.5"), json.Number("9007199254740993"), json.Number("99999999999999999999"),
	[]any{}, []any{1, 2, 3}, []any{nil}, map[string]any{}, map[string]any{"a": []any{1, 2.5}},
}

// mutate spoils a few members of a JSON value: their case, their type or their
// presence.
func mutate(r *rand.Rand, value any, odds int) {
	switch value := value.(type) {
	case []any:
		for _, element := range value {
			mutate(r, element, odds)
		}
	case map[string]any:
		for _, name := range slices.Sorted(maps.Keys(value)) {
			switch member := value[name]; r.Intn(odds) {
			case 0:
				delete(value, name)
				value[strings.ToUpper(name)] = member
			case 1:
				value[name] = oddValues[r.Intn(len(oddValues))]
			case 2:
				value[name+"Unknown"] = oddValues[r.Intn(len(oddValues))]
			default:
				mutate(r, member, odds)
			}
		}
	}
}

// randomObject returns the JSON of a random From, with and without its
// managedFields. Every other one is spoiled.
func randomObject[From any](seed int64) (full, stripped []byte) {
	var from From
	var meta metav1.ObjectMeta
	filler(seed).Fill(&from)
	filler(seed).Fill(&meta)
	meta.Name = "w"
	var content, metadata map[string]any
	must(0, kjson.Unmarshal(must(json.Marshal(&from)), &content))
	must(0, kjson.Unmarshal(must(json.Marshal(&meta)), &metadata))
	if r := rand.New(rand.NewSource(seed)); seed%2 == 1 {
		mutate(r, content, 5<<r.Intn(8))
	}
	content["apiVersion"], content["kind"], content["metadata"] = "example.com/v1", "Widget", metadata
	full = must(json.Marshal(content))
	delete(metadata, "managedFields")
	return full, must(json.Marshal(content))
}

func agrees[T, From any](t *testing.T) {
	t.Run(reflect.TypeFor[T]().String()+" from "+reflect.TypeFor[From]().String(), func(t *testing.T) {
		t.Parallel()
		fits := 0
		const seeds = 60
		for seed := range int64(seeds) {
			full, stripped := randomObject[From](seed)
			want := new(T)
			wantErr := kjson.Unmarshal(stripped, want)
			got := decode(t, structOf[T](), string(full))
			if _, loose := tighten(stripped, reflect.TypeFor[T]()); loose && wantErr != nil {
				continue
			}
			if (got.Err != nil) != (wantErr != nil) {
				t.Fatalf("seed %d: got error %v, want %v, for %s", seed, got.Err, wantErr, full)
			}
			if wantErr != nil {
				continue
			}
			fits++
			if !reflect.DeepEqual(got.Value, want) {
				t.Fatalf("seed %d: (-want +got)\n%s", seed, diff.Diff(want, got.Value))
			}
		}
		if fits < seeds/2 {
			t.Errorf("only %d of %d objects fit, so little was compared", fits, seeds)
		}
	})
}

func agreesOnItself[T any](t *testing.T) { agrees[T, T](t) }

func TestDecoderAgreesWithAPIMachinery(t *testing.T) {
	agreesOnItself[duckv1.AddressableType](t)
	agreesOnItself[duckv1.AuthenticatableType](t)
	agreesOnItself[duckv1.Binding](t)
	agreesOnItself[duckv1.CronJob](t)
	agreesOnItself[duckv1.KResource](t)
	agreesOnItself[duckv1.Pod](t)
	agreesOnItself[duckv1.Source](t)
	agreesOnItself[duckv1.WithPod](t)
	agreesOnItself[duckv1beta1.AddressableType](t)
	agreesOnItself[duckv1beta1.Binding](t)
	agreesOnItself[duckv1beta1.KResource](t)
	agreesOnItself[duckv1beta1.Source](t)
	agreesOnItself[duckv1alpha1.AddressableType](t)
	agreesOnItself[duckv1alpha1.Binding](t)
	agreesOnItself[duckv1alpha1.LegacyTarget](t)
	agreesOnItself[duckv1alpha1.Target](t)
	agreesOnItself[corev1.Secret](t)
	agreesOnItself[quirky](t)
	agrees[duckv1.KResource, corev1.Pod](t)
	agrees[duckv1.AddressableType, duckv1.Source](t)
	agrees[unstructured.Unstructured, quirky](t)
	agrees[unstructured.Unstructured, duckv1.Source](t)
}
