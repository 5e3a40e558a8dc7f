package resolver_test

import (
	"context"
	"encoding/json"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"
	"knative.dev/pkg/apis"
	duckv1 "knative.dev/pkg/apis/duck/v1"
	knativeaddressable "knative.dev/pkg/client/injection/ducks/duck/v1/addressable"
	fakedynamicclient "knative.dev/pkg/injection/clients/dynamicclient/fake"
	_ "knative.dev/pkg/reconciler/testing" // lets Knative's informers sync on a fake client
	knativeresolver "knative.dev/pkg/resolver"
	knativetracker "knative.dev/pkg/tracker"

	"github.com/duckwatch/duckwatch/internal/failure"
	duckfake "github.com/duckwatch/duckwatch/pkg/duck/fake"
	"github.com/duckwatch/duckwatch/pkg/resolver"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

var (
	parent   = &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web"}}
	observer = types.NamespacedName{Namespace: "shop", Name: "web"}

	statuses = map[string]string{
		"empty":    `{}`,
		"single":   `{"address": {"url": "http://single.example/base/"}}`,
		"secured":  `{"address": {"url": "https://secured.example", "CACerts": "theirs", "audience": "them"}}`,
		"nourl":    `{"address": {"name": "https"}}`,
		"hostless": `{"address": {"url": "/path"}}`,
		"several": `{"address": {"url": "http://old.example"}, "addresses": [
			{"url": "http://unnamed.example/a/b"}, {"name": "https", "url": "https://first.example", "CACerts": "theirs"},
			{"name": "https", "url": "https://second.example"}, {"name": "nourl"}]}`,
	}
)

func sink(t *testing.T, name, status string) *unstructured.Unstructured {
	t.Helper()
	o := &unstructured.Unstructured{}
	if err := json.Unmarshal([]byte(`{"apiVersion": "example.com/v1", "kind": "Service",
		"metadata": {"namespace": "shop", "name": "`+name+`"}, "status": `+status+`}`), o); err != nil {
		t.Fatal(err)
	}
	return o
}

func resolve(ctx context.Context, t *tracker.Tracker, dest duckv1.Destination) (address *duckv1.Addressable, err error) {
	err = t.Observe(ctx, observer, func(ctx context.Context) error {
		address, err = resolver.Resolve(ctx, dest)
		return err
	})
	return address, err
}

// destinations returns every combination of the inputs that either resolver
// branches on.
func destinations() []duckv1.Destination {
	targets := []duckv1.KReference{
		{APIVersion: "v1", Name: "core"}, {APIVersion: "v1", Name: "absent"}, {APIVersion: "example.com/v1", Name: "absent"},
	}
	for name := range statuses {
		targets = append(targets, duckv1.KReference{APIVersion: "example.com/v1", Name: name})
	}
	refs := []*duckv1.KReference{nil}
	for _, ref := range targets {
		ref.Kind, ref.Namespace = "Service", "shop"
		for _, address := range []*string{nil, new(""), new("https"), new("nourl"), new("other")} {
			ref.Address = address
			refs = append(refs, ref.DeepCopy())
		}
	}

	var all []duckv1.Destination
	texts := []*string{nil, new(""), new("ours")}
	for _, ref := range refs {
		for _, uri := range []*apis.URL{
			nil, {}, {Path: "/abs"}, {Path: "../rel", RawQuery: "q=1"}, {Host: "elsewhere.example"},
			{Scheme: "https"}, apis.HTTPS("direct.example"),
		} {
			for _, certs := range texts {
				for _, audience := range texts {
					all = append(all, duckv1.Destination{Ref: ref, URI: uri, CACerts: certs, Audience: audience})
				}
			}
		}
	}
	return all
}

func TestEveryDestinationResolvesAsWithKnativesResolver(t *testing.T) {
	objects := []runtime.Object{&corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "core"}}}
	for name, status := range statuses {
		objects = append(objects, sink(t, name, status))
	}
	ctx, _ := fakedynamicclient.With(t.Context(), scheme.Scheme, objects...)
	ctx, _ = duckfake.With(ctx)
	ours := tracker.New(ctx, func(types.NamespacedName) {})
	theirs := knativeresolver.NewURIResolverFromTracker(knativeaddressable.WithDuck(ctx), knativetracker.New(func(types.NamespacedName) {}, time.Hour))

	outcomes := map[string]int{}
	for _, dest := range destinations() {
		want, wantErr := theirs.AddressableFromDestinationV1(ctx, *dest.DeepCopy(), parent)
		got, err := resolve(ctx, ours, dest)
		outcomes[tracker.Reason(err)]++

		text, _ := json.Marshal(dest)
		// With two faults at once, Knative reports the referent's and we the
		// destination's, which saves a watch.
		twoFaults := dest.Ref != nil && dest.URI != nil && dest.URI.Scheme != ""
		if (err == nil) != (wantErr == nil) || err != nil && !twoFaults &&
			(err.Error() != wantErr.Error() || apierrors.ReasonForError(err) != apierrors.ReasonForError(wantErr)) {
			t.Fatalf("%s: got error %v, Knative's is %v", text, err, wantErr)
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Fatalf("%s (-Knative +ours):\n%s", text, diff)
		}
		if err != nil && !failure.AllTracked(err) {
			t.Fatalf("%s: %v would be retried", text, err)
		}
		live, liveErr := resolver.ResolveLive(ctx, dest)
		if !cmp.Equal(got, live) || tracker.Reason(liveErr) != tracker.Reason(err) || failure.AllTracked(liveErr) {
			t.Fatalf("%s: live, it gives %v, %v", text, live, liveErr)
		}
	}
	for _, reason := range []string{"", "NotFound", "FieldMissing", "InvalidReference"} {
		if outcomes[reason] == 0 {
			t.Errorf("no destination ended with the reason %q: %v", reason, outcomes)
		}
	}
}

func TestAnAddressThatAppearsWakesAndIsTheCallersToModify(t *testing.T) {
	ctx, client := fakedynamicclient.With(t.Context(), runtime.NewScheme(), sink(t, "late", statuses["empty"]))
	ctx, cluster := duckfake.With(ctx)
	tr := tracker.New(ctx, func(types.NamespacedName) {})
	dest := duckv1.Destination{Ref: &duckv1.KReference{Group: "example.com", Kind: "Service", Name: "late"}, CACerts: new("ours")}

	if _, err := resolve(ctx, tr, dest); tracker.Reason(err) != "FieldMissing" {
		t.Fatalf("got %v", err)
	}
	services := client.Resource(schema.GroupVersionResource{Group: "example.com", Version: "v1", Resource: "services"}).Namespace("shop")
	if _, err := services.Update(ctx, sink(t, "late", statuses["single"]), metav1.UpdateOptions{}); err != nil {
		t.Fatal(err)
	}
	if woken := cluster.Woken(); len(woken) != 1 {
		t.Errorf("woken: %v", woken)
	}
	address, err := resolve(ctx, tr, dest)
	if err != nil || address.URL.Host != "single.example" {
		t.Fatalf("got %v, %v", address, err)
	}
	*address.CACerts = "changed"
	if *dest.CACerts != "ours" {
		t.Error("the address shares memory with the destination")
	}
}
