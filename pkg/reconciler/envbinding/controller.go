package envbinding

import (
	"context"
	"errors"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	kubeclient "knative.dev/pkg/client/injection/kube/client"
	"knative.dev/pkg/configmap"
	"knative.dev/pkg/controller"
	"knative.dev/pkg/injection/clients/dynamicclient"
	"knative.dev/pkg/logging"

	"github.com/duckwatch/duckwatch/pkg/apis/duckwatch/v1alpha1"
	"github.com/duckwatch/duckwatch/pkg/client/injection/client"
	"github.com/duckwatch/duckwatch/pkg/client/injection/ducks/podspecable"
	bindinginformer "github.com/duckwatch/duckwatch/pkg/client/injection/informers/duckwatch/v1alpha1/envbinding"
	bindingreconciler "github.com/duckwatch/duckwatch/pkg/client/injection/reconciler/duckwatch/v1alpha1/envbinding"
	"github.com/duckwatch/duckwatch/pkg/reconciler"
	"github.com/duckwatch/duckwatch/pkg/reconciler/children"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

// NewController returns the EnvBinding controller, for sharedmain.
func NewController(ctx context.Context, _ configmap.Watcher) *controller.Impl {
	impl, _, err := newController(ctx)
	if err != nil {
		logging.FromContext(ctx).Fatalw("Cannot build the EnvBinding controller", zap.Error(err))
	}
	return impl
}

func newController(ctx context.Context, options ...children.Option) (*controller.Impl, *binder, error) {
	b := &binder{
		client:    client.Get(ctx),
		kube:      kubeclient.Get(ctx),
		dynamic:   dynamicclient.Get(ctx),
		workloads: podspecable.Get(ctx),
	}
	impl := bindingreconciler.NewImpl(ctx, b, func(*controller.Impl) controller.Options {
		return controller.Options{FinalizerName: finalizer, SkipStatusUpdates: true} // see pass.store
	})
	informer := bindinginformer.Get(ctx).Informer()
	reconciler.Attach(ctx, impl, informer,
		reconciler.WithTrackerOptions(tracker.WithOwnNamespaceOnly(), tracker.WithPolicy(refuseSecrets)))

	var err error
	b.configMaps, err = children.New[corev1.ConfigMap](ctx, impl, informer, children.Config{
		Name:   childKey,
		Parent: new(v1alpha1.EnvBinding).GetGroupVersionKind(),
		Child:  corev1.SchemeGroupVersion.WithKind("ConfigMap"),
	}, append(options, children.WithParentFinalizer(finalizer))...)
	return impl, b, err
}

// refuseSecrets holds even where the controller has been granted Secrets.
func refuseSecrets(request tracker.Request) error {
	if request.Kind == (schema.GroupKind{Kind: "Secret"}) {
		return errors.New("a Secret's values must not be copied into a ConfigMap; use secretKeyRef in the workload")
	}
	return nil
}
