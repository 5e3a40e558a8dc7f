package adoption_test

import (
	"context"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/duckwatch/duckwatch/pkg/ctrlruntime"
	"github.com/duckwatch/duckwatch/pkg/reconciler/children"
)

func TestChildrenThatAreAskedForAfterTheStartSaySo(t *testing.T) {
	t.Parallel()
	o := newOperator(t, nil)
	adapter, seen := o.reading(func(context.Context) (string, error) { return "ran", nil })
	o.start()
	becomes(t, "the pass", "ran", seen)

	pods := ctrlruntime.Children[corev1.Pod](adapter, children.Config{
		Name: "example.com/pod", Parent: o.parents.crd.GVK(), Child: corev1.SchemeGroupVersion.WithKind("Pod"),
	})
	ctx, pod := t.Context(), &corev1.Pod{}
	_, listErr := pods.List(pod)
	for i, err := range []error{
		listErr, pods.Claim(ctx, pod, pod), pods.Keep(ctx, pod), pods.Release(ctx, pod), pods.MarkDone(ctx, pod),
		pods.Delete(ctx, pod), pods.DeleteAfter(ctx, pod, -1), pods.Drain(ctx),
	} {
		if err == nil || !strings.Contains(err.Error(), "before the manager starts") {
			t.Errorf("call %d gave %v", i, err)
		}
	}
}
