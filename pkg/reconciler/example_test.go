package reconciler_test

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
	"knative.dev/pkg/controller"
	"knative.dev/pkg/logging"
	pkgreconciler "knative.dev/pkg/reconciler"

	duckfake "github.com/duckwatch/duckwatch/pkg/duck/fake"
	"github.com/duckwatch/duckwatch/pkg/reconciler"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

// greeter stands in for a generated reconciler.
type greeter struct{}

func (greeter) Reconcile(ctx context.Context, _ string) error {
	_, err := tracker.Get[corev1.ConfigMap](ctx, corev1.ObjectReference{APIVersion: "v1", Kind: "ConfigMap", Name: "greeting"})
	return err
}

func ExampleAttach() {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	ctx, _ = duckfake.With(ctx) // sharedmain provides the real factory
	informer := cache.NewSharedInformer(&cache.ListWatch{}, &corev1.Service{}, 0)
	impl := controller.NewContext(ctx, greeter{}, controller.ControllerOptions{Logger: logging.FromContext(ctx)})
	defer impl.WorkQueue().ShutDown()

	t := reconciler.Attach(ctx, impl, informer,
		reconciler.WithTrackerOptions(tracker.WithOwnNamespaceOnly()),
		reconciler.WithFilter(func(o metav1.Object) bool { return o.GetLabels()["greet"] != "no" }))

	err := impl.Reconciler.Reconcile(ctx, "shop/web")
	fmt.Println(tracker.Reason(err), "retried:", !controller.IsSkipKey(err))
	fmt.Println("waiting to be woken:", t.Observers())
	// Output:
	// NotFound retried: false
	// waiting to be woken: [shop/web]
}

// A finalizer reads live, and takes every way of being absent as its answer.
func Example_finalizer() {
	finalize := func(ctx context.Context, ref corev1.ObjectReference) pkgreconciler.Event {
		account, err := tracker.GetLive[corev1.ConfigMap](ctx, ref)
		switch tracker.Reason(err) {
		case "":
			return closeAccount(ctx, account)
		case "NotFound", "UnknownKind", "Forbidden":
			return nil // the object, its kind or our right to it went first
		default:
			return err // retried with backoff
		}
	}

	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	ctx, _ = duckfake.With(ctx)
	fmt.Println(finalize(ctx, corev1.ObjectReference{APIVersion: "v1", Kind: "ConfigMap", Namespace: "shop", Name: "account"}))
	// Output: <nil>
}

func closeAccount(_ context.Context, account *corev1.ConfigMap) error {
	_, err := fmt.Println("closing", account.Data["id"])
	return err
}
