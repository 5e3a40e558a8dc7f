package tracker_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"knative.dev/pkg/controller"
	knativetracker "knative.dev/pkg/tracker"

	"github.com/duckwatch/duckwatch/pkg/duck/fake"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

var webPod = &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: web.Namespace, Name: web.Name}}

func TestAnInvalidReferenceHasKnativesMessage(t *testing.T) {
	ctx, _ := fake.With(t.Context())
	ours, theirs := tracker.New(ctx, ignore), knativetracker.New(ignore, time.Hour)
	for _, ref := range []tracker.Reference{
		{},
		{APIVersion: "a/b/c", Kind: "Thing", Name: "a"},
		{APIVersion: "v1", Name: "a"},
		{APIVersion: "v1", Kind: "Thing"},
		{APIVersion: "v1", Kind: "Thing", Namespace: "Upper", Name: "a/b"},
		{APIVersion: "v1", Kind: "Thing", Name: "a", Selector: &metav1.LabelSelector{}},
		{APIVersion: "v1", Kind: "Thing", Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"a b": "c"}}},
	} {
		if got, want := ours.TrackReference(ref, webPod), theirs.TrackReference(ref, webPod); !errors.Is(got, tracker.ErrInvalidReference) || got.Error() != want.Error() {
			t.Errorf("%+v: got %v, want %v", ref, got, want)
		}
	}
}

func TestALeaseEndsWhenKnativesDoes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, _ := fake.With(controller.WithResyncPeriod(t.Context(), time.Second))
		ref := configMap("a")
		ref.Namespace = web.Namespace
		object, lease := put(ctx, "a", nil), controller.GetTrackerLease(ctx)
		var wakes [2]int
		trackers := []knativetracker.Interface{
			tracker.New(ctx, func(types.NamespacedName) { wakes[0]++ }), knativetracker.New(func(types.NamespacedName) { wakes[1]++ }, lease),
		}
		track := func(tr knativetracker.Interface) { _ = tr.TrackReference(ref, webPod) }
		report := func(tr knativetracker.Interface) { tr.OnChanged(object) }
		for i, step := range []struct {
			after time.Duration
			do    func(knativetracker.Interface)
		}{
			{0, track}, {lease - time.Millisecond, report}, {2 * time.Millisecond, report},
			{0, track}, {lease / 2, track}, {lease - time.Millisecond, report}, {2 * time.Millisecond, track},
		} {
			time.Sleep(step.after)
			for _, tr := range trackers {
				step.do(tr)
			}
			if wakes[0] != wakes[1] || len(trackers[0].GetObservers(object)) != len(trackers[1].GetObservers(object)) {
				t.Fatalf("after step %d we have woken %d times, and Knative %d", i, wakes[0], wakes[1])
			}
		}
	})
}

func TestAPassThatAsksForARequeueReplacesItsReferences(t *testing.T) {
	ctx, cluster := fake.With(t.Context())
	tr := tracker.New(ctx, ignore)
	for _, pass := range []func(context.Context) error{reading(nil, configMap("old")), reading(controller.NewRequeueAfter(time.Minute), configMap("new"))} {
		_ = tr.Observe(ctx, web, pass)
	}
	if got := cluster.Tracked(web); len(got) != 1 || got[0].Name != "new" {
		t.Errorf("the references are %+v", got)
	}
}
