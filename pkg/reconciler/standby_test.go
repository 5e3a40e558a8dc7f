package reconciler

import (
	"context"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/tools/cache"
	"knative.dev/pkg/controller"
	"knative.dev/pkg/leaderelection"
	"knative.dev/pkg/logging"

	"github.com/duckwatch/duckwatch/internal/host/intercept"
	duckfake "github.com/duckwatch/duckwatch/pkg/duck/fake"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

type unaware struct{ t *testing.T }

func (u unaware) Reconcile(context.Context, string) error {
	u.t.Error("a standby reconciled")
	return nil
}

func TestAStandbyForgetsTheObjectsThatWereDeleted(t *testing.T) {
	ctx, _ := duckfake.With(leaderelection.WithStandardLeaderElectorBuilder(t.Context(), fake.NewClientset(), leaderelection.ComponentConfig{}))
	impl := controller.NewContext(ctx, unaware{t}, controller.ControllerOptions{Logger: logging.FromContext(ctx)})
	defer impl.WorkQueue().ShutDown()
	a := &attachment{impl: impl, wrapper: intercept.For(ctx, impl, cache.NewStore(cache.MetaNamespaceKeyFunc)), deletions: newDeletionQueue(ctx, impl)}
	a.tracker = tracker.New(ctx, a.enqueue)
	a.wrapper.AddOutermost(a, a.enqueue)

	a.removed(&corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web"}})
	if err := impl.Reconciler.Reconcile(ctx, "shop/web"); !controller.IsSkipKey(err) {
		t.Errorf("got %v", err)
	}
	for key := range a.deleted.Range {
		t.Errorf("%v is still remembered", key)
	}
}
