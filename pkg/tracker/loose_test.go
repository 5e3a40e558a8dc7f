package tracker_test

import (
	"context"
	"errors"
	"fmt"
	goruntime "runtime"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	"knative.dev/pkg/apis"
	duckv1 "knative.dev/pkg/apis/duck/v1"
	fakedynamicclient "knative.dev/pkg/injection/clients/dynamicclient/fake"

	ducks "github.com/duckwatch/duckwatch/pkg/apis/duck/v1"
	"github.com/duckwatch/duckwatch/pkg/duck"
	duckfake "github.com/duckwatch/duckwatch/pkg/duck/fake"
	"github.com/duckwatch/duckwatch/pkg/resolver"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

var orders = duckv1.KReference{APIVersion: "db.example.com/v1", Kind: "Database", Name: "orders"}

// inPass runs reads beside a Database with a status, a ConfigMap and a Service.
func inPass(t *testing.T, status string, reads func(context.Context)) {
	t.Helper()
	var objects []runtime.Object
	for _, members := range []string{`"apiVersion": "db.example.com/v1", "kind": "Database", "status": ` + status, `"apiVersion": "v1", "kind": "ConfigMap"`, `"apiVersion": "v1", "kind": "Service"`} {
		object := &unstructured.Unstructured{}
		if err := object.UnmarshalJSON([]byte(`{"metadata": {"namespace": "shop", "name": "orders"}, ` + members + `}`)); err != nil {
			t.Fatal(err)
		}
		objects = append(objects, object)
	}
	ctx, _ := fakedynamicclient.With(t.Context(), runtime.NewScheme(), objects...)
	ctx, _ = duckfake.With(ctx)
	_ = tracker.New(ctx, func(types.NamespacedName) {}).Observe(ctx, types.NamespacedName{Namespace: "shop", Name: "web"}, func(ctx context.Context) error {
		reads(ctx)
		return nil
	})
}

func TestALooseStatusDoesNotHideReady(t *testing.T) {
	ready := func(members string) string {
		return `{"observedGeneration": 1, "conditions": [{"type": "Ready", "status": "True", ` + members + `}]}`
	}
	for _, status := range []string{
		`{"observedGeneration": "1", "conditions": [{"type": "Ready", "status": "True"}]}`,
		`{"observedGeneration": " 1.0", "conditions": [{"type": "Ready", "status": true}]}`,
		`{"observedGeneration": 1, "conditions": [{"type": "Ready", "status": "true"}]}`,
		`{"observedGeneration": 1, "conditions": [{"type": "Ready", "status": "TRUE"}, {"type": "Other", "status": 7, "reason": 404}]}`,
		`{"observedGeneration": 1, "conditions": {"Ready": {"status": "True"}, "Other": {"status": "False"}}}`,
		`{"observedGeneration": 1, "conditions": {"Ready": true}}`,
		`{"observedGeneration": 1, "conditions": {"type": "Ready", "status": "True"}}`,
		`{"observedGeneration": 1, "annotations": {"retries": 3}, "conditions": [{"type": "Ready", "status": "True"}]}`,
		ready(`"observedGeneration": "1"`), ready(`"observedGeneration": ""`), ready(`"lastTransitionTime": ""`), ready(`"lastTransitionTime": "yesterday"`),
		ready(`"lastTransitionTime": {}`), ready(`"message": ["a", "b"]`), ready(`"severity": 0`),
	} {
		inPass(t, status, func(ctx context.Context) {
			if k, err := tracker.Get[duckv1.KResource](ctx, orders); err != nil || k.Status.ObservedGeneration != 1 || !k.Status.GetCondition(apis.ConditionReady).IsTrue() {
				t.Errorf("%s is the KResource %+v, %v", status, k, err)
			}
			if c, err := tracker.Get[ducks.Conditioned](ctx, orders); err != nil || c.Status.ObservedGeneration != 1 || !meta.IsStatusConditionTrue(c.Status.Conditions, "Ready") {
				t.Errorf("%s is the Conditioned %+v, %v", status, c, err)
			}
		})
	}
}

func TestAConditionsTimeIsReadIfItHasOneMeaning(t *testing.T) {
	instant := time.Date(2030, 1, 2, 3, 4, 5, 0, time.UTC)
	for text, want := range map[string]time.Time{
		`"2030-01-02 03:04:05 +0000 UTC"`: instant, `"2030-01-02 04:04:05+01:00"`: instant, `"2030-01-02T03:04:05+0000"`: instant,
		`"Wed, 02 Jan 2030 03:04:05 GMT"`: instant, fmt.Sprint(instant.Unix()): instant, fmt.Sprint(instant.UnixMilli()): instant,
		`"2030-01-02T03:04:05"`: {}, `"01/02/2030"`: {}, `12`: {},
	} {
		inPass(t, `{"conditions": [{"type": "Ready", "lastTransitionTime": `+text+`}]}`, func(ctx context.Context) {
			if c, err := tracker.Get[ducks.Conditioned](ctx, orders); err != nil || !c.Status.Conditions[0].LastTransitionTime.Time.Equal(want) {
				t.Errorf("%s gave %+v, %v", text, c, err)
			}
		})
	}
}

func TestAnAmbiguousStatusIsAMisfitThatNamesTheField(t *testing.T) {
	type everything struct {
		Status struct {
			duckv1.Status
			duckv1.AddressStatus
		} `json:"status"`
	}
	for status, field := range map[string]string{
		`{"observedGeneration": "5d8f7c"}`:                   ".status.observedGeneration",
		`{"observedGeneration": 1.5}`:                        ".status.observedGeneration",
		`{"observedGeneration": "1", "conditions": "Ready"}`: ".status.conditions",
		`{"conditions": [{"type": "Ready", "status": 1}]}`:   ".status.conditions[0].status",
		`{"conditions": ["Ready"]}`:                          ".status.conditions[0]",
		`{"address": "10.0.0.1"}`:                            ".status.address",
	} {
		inPass(t, status, func(ctx context.Context) {
			if _, err := tracker.Get[everything](ctx, orders); !errors.Is(err, duck.ErrMisfit) || !strings.Contains(err.Error(), "field "+field+" ") {
				t.Errorf("%s gave %v", status, err)
			}
		})
	}
}

func TestAStructThatTakesALooseValueAsItIsGetsItUnchanged(t *testing.T) {
	type own struct {
		Status struct {
			ObservedGeneration string `json:"observedGeneration"`
			Conditions         []struct {
				Status             string `json:"status"`
				LastTransitionTime string `json:"lastTransitionTime"`
				Reason             string `json:"reason"`
			} `json:"conditions"`
		} `json:"status"`
	}
	inPass(t, `{"observedGeneration": "01", "conditions": [{"status": "true", "lastTransitionTime": "yesterday", "reason": 404}]}`, func(ctx context.Context) {
		if got, err := tracker.Get[own](ctx, orders); fmt.Sprint(got) != "&{{01 [{true yesterday 404}]}}" {
			t.Errorf("got %v, %v", got, err)
		}
	})
}

func TestAnAddressIsReadHoweverItIsSpelled(t *testing.T) {
	for status, want := range map[string]string{
		`{"address": {"url": "https://db", "caCerts": "pem"}}`: "pem",
		`{"address": "https://db"}`:                            "",
	} {
		inPass(t, status, func(ctx context.Context) {
			read, err := tracker.Get[duckv1.AddressableType](ctx, orders)
			resolved, resolveErr := resolver.Resolve(ctx, duckv1.Destination{Ref: &orders})
			if err := errors.Join(err, resolveErr); err != nil {
				t.Fatalf("%s gave %v", status, err)
			}
			for _, address := range []*duckv1.Addressable{read.Status.Address, resolved} {
				if address.URL.String() != "https://db" || ptr.Deref(address.CACerts, "") != want {
					t.Errorf("%s gave %+v", status, address)
				}
			}
		})
	}
}

func TestACoreKindNeedsNoVersion(t *testing.T) {
	inPass(t, "{}", func(ctx context.Context) {
		errs := []error{errorOf(tracker.Get[corev1.ConfigMap](ctx, corev1.ObjectReference{Kind: "ConfigMap", Name: "orders"}))}
		for _, ref := range []duckv1.KReference{{}, {Group: "core"}, {Group: "core", APIVersion: "v1"}, {APIVersion: "core/v1"}} {
			ref.Kind, ref.Name = "ConfigMap", "orders"
			errs = append(errs, errorOf(tracker.Get[corev1.ConfigMap](ctx, ref)),
				errorOf(tracker.Get[corev1.ConfigMap](ctx, corev1.TypedLocalObjectReference{APIGroup: &ref.Group, Kind: ref.Kind, Name: ref.Name})))
			ref.Kind = "Service"
			if address, err := resolver.Resolve(ctx, duckv1.Destination{Ref: &ref}); err != nil || address.URL.Host != "orders.shop.svc.cluster.local" {
				t.Errorf("%+v resolves to %v, %v", ref, address, err)
			}
		}
		if err := errors.Join(errs...); err != nil {
			t.Error(err)
		}
	})
}

func errorOf[T any](_ T, err error) error { return err }

func TestAReferencePastALimitIsRefusedAtOnceAndEveryErrorIsShort(t *testing.T) {
	text := func(n int) string { return strings.Repeat("x", n) }
	named := func(name string) tracker.Reference {
		return tracker.Reference{APIVersion: "v1", Kind: "ConfigMap", Name: name}
	}
	selecting := func(key string, values int, value string) tracker.Reference {
		ref := named("")
		ref.Selector = &metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{{Key: key, Operator: "In", Values: slices.Repeat([]string{value}, values)}}}
		return ref
	}
	for i, c := range []struct {
		ref    tracker.Reference
		reason string
	}{
		{named(text(4096)), "NotFound"},
		{named(text(4097)), "InvalidReference"},
		{named(text(1_200_000)), "InvalidReference"},
		{named(text(4000) + "/"), "InvalidReference"},
		{tracker.Reference{APIVersion: "v1", Kind: text(253), Name: "a"}, "UnknownKind"},
		{tracker.Reference{APIVersion: "v1", Kind: text(1 << 20), Name: "a"}, "InvalidReference"},
		{tracker.Reference{APIVersion: text(1 << 20), Kind: "K", Name: "a"}, "InvalidReference"},
		{tracker.Reference{APIVersion: "v1", Kind: "K", Namespace: text(1 << 20), Name: "a"}, "InvalidReference"},
		{selecting(text(63), 1023, text(63)), ""},
		{selecting(text(63), 1024, text(63)), "InvalidReference"},
		{selecting("id", 100_000, "1"), "InvalidReference"},
		{selecting("id", 100_000, ""), "InvalidReference"},
		{selecting("id", 20_000, "!"), "InvalidReference"},
	} {
		inPass(t, "{}", func(ctx context.Context) {
			var err error
			var before, after goruntime.MemStats
			goruntime.ReadMemStats(&before)
			if c.ref.Selector == nil {
				_, err = tracker.Get[corev1.ConfigMap](ctx, c.ref)
			} else {
				_, err = tracker.List[corev1.ConfigMap](ctx, c.ref)
			}
			goruntime.ReadMemStats(&after)
			message, bytes := fmt.Sprint(err), after.TotalAlloc-before.TotalAlloc
			if tracker.Reason(err) != c.reason || len(message) > 2048 || c.reason == "InvalidReference" && bytes > 1<<20 {
				t.Errorf("case %d took %d bytes and gave an error of %d: %.200s", i, bytes, len(message), message)
			}
			err = tracker.New(ctx, func(types.NamespacedName) {}).TrackReference(c.ref, &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web"}})
			if message := fmt.Sprint(err); len(message) > 2048 {
				t.Errorf("case %d gave TrackReference an error of %d bytes", i, len(message))
			}
		})
	}
}
