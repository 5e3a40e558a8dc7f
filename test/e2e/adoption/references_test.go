package adoption_test

import (
	"context"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	duckv1 "knative.dev/pkg/apis/duck/v1"

	"github.com/duckwatch/duckwatch/pkg/resolver"
	"github.com/duckwatch/duckwatch/pkg/tracker"
	"github.com/duckwatch/duckwatch/pkg/tracker/typed"
)

func TestTypedReferencesNameAGroupAndNoVersion(t *testing.T) {
	conform(t, func(_ *testing.T, w *world) {
		builds := w.builds()
		builds.create("app", image("home"))
		builds.in(w.away).create("app", image("away"))
		local := corev1.TypedLocalObjectReference{APIGroup: &builds.crd.Group, Kind: "Build", Name: "app"}
		w.observer(getImage(local)).reads("home")
		w.observer(getImage(&corev1.TypedObjectReference{APIGroup: local.APIGroup, Kind: "Build", Name: "app"})).reads("home")
		w.observer(getImage(corev1.TypedObjectReference{APIGroup: local.APIGroup, Kind: "Build", Name: "app", Namespace: &w.away}), tracker.WithNamespaces(w.away)).reads("away")
		w.observer(getImage((*corev1.TypedLocalObjectReference)(nil))).reads("InvalidReference")
		for _, core := range []*string{nil, new("")} {
			w.observer(getImage(&corev1.TypedLocalObjectReference{APIGroup: core, Kind: "Build", Name: "app"})).reads("UnknownKind").says("the core group")
		}
	})
}

func TestAReferenceWithAUIDMeansThatObjectAlone(t *testing.T) {
	conform(t, func(t *testing.T, w *world) {
		builds := w.builds()
		create := func(uid string) types.UID { // a server chooses its own
			builds.create("app", `"metadata": {"uid": "`+uid+`"}, `+image(uid))
			created, err := builds.resource().Get(t.Context(), "app", metav1.GetOptions{})
			must(t, err)
			return created.GetUID()
		}
		owner := metav1.OwnerReference{APIVersion: builds.crd.APIVersion(), Kind: "Build", Name: "app", UID: create("first")}
		ref := corev1.ObjectReference{APIVersion: owner.APIVersion, Kind: "Build", Name: "app", UID: owner.UID}
		live := func(ctx context.Context) (string, error) {
			_, err := typed.Reader[build]{}.GetLiveObjectReference(ctx, &ref)
			return "live", err
		}
		anyUID := ref
		anyUID.UID = ""
		byOwner, checked, unchecked := w.observer(getImage(owner)).reads("first"), w.observer(getImage(ref)).reads("first"), w.observer(getImage(anyUID)).reads("first")
		w.observer(live).reads("live")

		builds.delete("app")
		create("second")
		unchecked.wakesTo("second")
		byOwner.reads("NotFound").says("another UID")
		checked.reads("NotFound").says("another UID")
		w.observer(live).reads("liveNotFound")
	})
}

func TestResolveReadsAnySpellingAndWakesOnlyForItsAddress(t *testing.T) {
	conform(t, func(t *testing.T, w *world) {
		sinks := w.builds()
		addresses := func(first, second string) string {
			return `"status": {"addresses": [{"url": "http://` + first + `", "caCerts": "pem"}, {"url": "http://` + second + `"}]}`
		}
		sinks.create("app", addresses("one", "other"))
		o := w.observer(func(ctx context.Context) (string, error) {
			found, err := resolver.Resolve(ctx, duckv1.Destination{Ref: &duckv1.KReference{APIVersion: sinks.crd.APIVersion(), Kind: "Build", Name: "app"}})
			if err != nil {
				return "", err
			}
			return found.URL.Host + " " + ptr.Deref(found.CACerts, ""), nil
		}).reads("one pem")
		before := o.wakes.Load()
		sinks.patch("app", `"metadata": {"annotations": {"a": "b"}}`)
		sinks.patch("app", addresses("one", "another"))
		sinks.patch("app", addresses("two", "another"))
		o.wakesTo("two pem")
		if got := o.wakes.Load() - before; got != 1 {
			t.Errorf("%d wakes for one change of address", got)
		}
	})
}
