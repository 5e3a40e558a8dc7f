package envbinding

import (
	"context"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	kubeclient "knative.dev/pkg/client/injection/kube/client"
	"knative.dev/pkg/configmap"
	"knative.dev/pkg/controller"
	"knative.dev/pkg/injection"
	"knative.dev/pkg/injection/clients/dynamicclient"
	"knative.dev/pkg/logging"

	"github.com/duckwatch/duckwatch/pkg/apis/duckwatch/v1alpha1"
	"github.com/duckwatch/duckwatch/pkg/client/injection/client"
	bindinginformer "github.com/duckwatch/duckwatch/pkg/client/injection/informers/duckwatch/v1alpha1/envbinding"
	bindingreconciler "github.com/duckwatch/duckwatch/pkg/client/injection/reconciler/duckwatch/v1alpha1/envbinding"
	"github.com/duckwatch/duckwatch/pkg/duck"
	"github.com/duckwatch/duckwatch/pkg/reconciler"
	"github.com/duckwatch/duckwatch/pkg/reconciler/children"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

// Settings are what a cluster's admin decides.
type Settings struct {
	// AllowSecretKeys lets secretKey name any Secret of the EnvBinding's namespace.
	// Otherwise it can name only those that the EnvBinding's account may read.
	AllowSecretKeys bool
	// RequireServiceAccount refuses an EnvBinding that names no account.
	RequireServiceAccount bool
}

type settingsKey struct{}

// WithSettings returns a context for [NewController].
func WithSettings(ctx context.Context, settings Settings) context.Context {
	return context.WithValue(ctx, settingsKey{}, settings)
}

// NewController returns the EnvBinding controller, for sharedmain.
func NewController(ctx context.Context, _ configmap.Watcher) *controller.Impl {
	impl, _, err := newController(ctx)
	if err != nil {
		logging.FromContext(ctx).Fatalw("Cannot build the EnvBinding controller", zap.Error(err))
	}
	_ = bindinginformer.Get(ctx).Informer().SetTransform(dropManagedFields) // one that already runs just keeps them
	return impl
}

// dropManagedFields saves memory. The server keeps them when an update leaves them out.
func dropManagedFields(object any) (any, error) {
	if binding, ok := object.(*v1alpha1.EnvBinding); ok && binding.ManagedFields != nil {
		binding.ManagedFields = nil
	}
	return object, nil
}

func newController(ctx context.Context, options ...children.Option) (*controller.Impl, *binder, error) {
	impersonating, err := newImpersonatingClient(injection.GetConfig(ctx))
	if err != nil {
		return nil, nil, err
	}
	factory, err := duck.GetInformerFactory(ctx)
	if err != nil {
		return nil, nil, err
	}
	b := &binder{
		client: client.Get(ctx), kube: kubeclient.Get(ctx), dynamic: dynamicclient.Get(ctx), impersonating: impersonating,
		factory: factory, bindings: bindinginformer.Get(ctx).Lister(), brakes: newBrakes(),
	}
	b.settings, _ = ctx.Value(settingsKey{}).(Settings)
	impl := bindingreconciler.NewImpl(ctx, b, func(*controller.Impl) controller.Options {
		return controller.Options{FinalizerName: finalizer, SkipStatusUpdates: true} // see pass.store
	})
	// Knative names the leases after this, and by default after the Go type. The replicas of
	// two releases must compete for the same leases during an upgrade, or both would lead.
	impl.Name = "github.com.duckwatch.duckwatch.pkg.reconciler.envbinding.binder"
	informer := bindinginformer.Get(ctx).Informer()
	reconciler.Attach(ctx, impl, informer, reconciler.WithTrackerOptions(tracker.WithOwnNamespaceOnly(), tracker.WithWait(answerWait)))

	b.configMaps, err = children.New[published](ctx, impl, informer, children.Config{
		Name:   childKey,
		Parent: new(v1alpha1.EnvBinding).GetGroupVersionKind(),
		Child:  corev1.SchemeGroupVersion.WithKind("ConfigMap"),
	}, append(options, children.WithParentFinalizer(finalizer), children.WithOrphanCleanup(b.unbindOrphan))...)
	return impl, b, err
}
