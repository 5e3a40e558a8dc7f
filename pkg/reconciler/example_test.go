package reconciler_test

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/tools/cache"
	"knative.dev/pkg/controller"
	fakedynamicclient "knative.dev/pkg/injection/clients/dynamicclient/fake"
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

// A finalizer is retried until it has cleaned up, or what it needs is confirmed gone.
func Example_finalizer() {
	type account struct {
		Data struct {
			ID int `json:"id"`
		} `json:"data"`
	}
	finalize := func(ctx context.Context, ref corev1.ObjectReference) pkgreconciler.Event {
		return tracker.Finalize(ctx, ref, func(found *account) error {
			return closeAccount(ctx, found.Data.ID)
		})
	}

	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	ctx, _ = fakedynamicclient.With(ctx, scheme.Scheme,
		&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "fits"}},
		&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "misfit"}, Data: map[string]string{"id": "seven"}})
	ctx, cluster := duckfake.With(ctx)
	cluster.Revoke(schema.GroupKind{Kind: "Secret"}, "shop")
	cluster.Break(schema.GroupKind{Kind: "Service"})
	t := tracker.New(ctx, func(types.NamespacedName) {}, tracker.WithOwnNamespaceOnly())
	for _, ref := range []corev1.ObjectReference{
		{Kind: "ConfigMap", Name: "fits"}, {Kind: "ConfigMap", Name: "gone"}, {Kind: "Account", Name: "unknown"},
		{Kind: "Secret", Name: "forbidden"}, {Kind: "ConfigMap", Name: "in/valid"}, {Kind: "ConfigMap", Namespace: "bank", Name: "refused"},
		{Kind: "ConfigMap", Name: "misfit"}, {Kind: "Service", Name: "unavailable"},
	} {
		ref.APIVersion = "v1"
		err := t.Observe(ctx, types.NamespacedName{Namespace: "shop", Name: "web"}, func(ctx context.Context) error { return finalize(ctx, ref) })
		fmt.Println(ref.Name, "finishes:", err == nil)
	}
	// Output:
	// closing 0
	// fits finishes: true
	// gone finishes: true
	// unknown finishes: true
	// forbidden finishes: false
	// in/valid finishes: false
	// refused finishes: false
	// misfit finishes: false
	// unavailable finishes: false
}

func closeAccount(_ context.Context, id int) error {
	_, err := fmt.Println("closing", id)
	return err
}
