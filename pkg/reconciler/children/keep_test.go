package children_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/duckwatch/duckwatch/pkg/reconciler/children"
)

func TestKeepDoubtsAChildThatTheWatchDeliversAfterItsDeletion(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, children.WithWorkers(0))
		r.cluster.Hold(config.Child.GroupKind())
		pod := r.create("late", r.parent)
		must(r.pass(func(ctx context.Context) error { return r.pods.Delete(ctx, pod) }))
		r.settle()
		r.wantState(pod, "gone")

		// Writes to the client's tracker wake nobody, so the index ends up with the
		// child as it was created, and the server with none.
		pods := corev1.SchemeGroupVersion.WithResource("pods")
		must(r.client.Tracker().Create(pods, toUnstructured(pod), pod.Namespace))
		r.cluster.Resume(config.Child.GroupKind())
		must(r.client.Tracker().Delete(pods, pod.Namespace, pod.Name))

		if err := r.pass(func(ctx context.Context) error { return r.pods.Keep(ctx, pod) }); !errors.Is(err, children.ErrGone) {
			t.Errorf("Keep = %v, want ErrGone", err)
		}
	})
}

func TestTheParentsFinalizerHoldsBackAForegroundDeletion(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const unbind = "example.dev/unbind"
		r := newRig(t, children.WithWorkers(0), children.WithParentFinalizer(unbind))
		pod := r.create("in-use", r.parent)
		parentHas := func(finalizers ...string) {
			parent := r.parent.DeepCopy()
			parent.DeletionTimestamp, parent.Finalizers = new(metav1.Now()), finalizers
			must(r.informer.GetStore().Update(parent))
		}

		parentHas(metav1.FinalizerDeleteDependents, unbind)
		r.patch(pod.Name, `{"metadata":{"deletionTimestamp":"2030-01-02T03:04:05Z"}}`)
		r.wantWrites()

		parentHas(metav1.FinalizerDeleteDependents)
		r.patch(pod.Name, `{"metadata":{"annotations":{"touched":"yes"}}}`) // this informer sends no events
		r.wantWrites("patch")
		r.wantState(pod, "active")
	})
}
