// Package deployer runs the image of whichever build a Deployer names. It knows
// no build kind, and sets up no watch for one.
package deployer

import (
	"context"

	"knative.dev/pkg/apis"
	"knative.dev/pkg/configmap"
	"knative.dev/pkg/controller"
	pkgreconciler "knative.dev/pkg/reconciler"

	"github.com/duckwatch/duckwatch/examples/knative/apis/deploy/v1alpha1"
	ducks "github.com/duckwatch/duckwatch/examples/knative/apis/duck"
	deployerinformer "github.com/duckwatch/duckwatch/examples/knative/client/injection/informers/deploy/v1alpha1/deployer"
	deployerreconciler "github.com/duckwatch/duckwatch/examples/knative/client/injection/reconciler/deploy/v1alpha1/deployer"
	"github.com/duckwatch/duckwatch/pkg/conditions"
	"github.com/duckwatch/duckwatch/pkg/reconciler"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

// A Reconciler reconciles Deployers.
type Reconciler struct{}

// NewController is the constructor for duckmain.
func NewController(ctx context.Context, _ configmap.Watcher) *controller.Impl {
	impl := deployerreconciler.NewImpl(ctx, &Reconciler{})
	reconciler.Attach(ctx, impl, deployerinformer.Get(ctx).Informer())
	return impl
}

// ReconcileKind deploys the build's image.
func (r *Reconciler) ReconcileKind(ctx context.Context, d *v1alpha1.Deployer) pkgreconciler.Event {
	build, err := tracker.Get[ducks.Build](ctx, d.Spec.Build) // any kind; reading subscribes
	if err != nil {
		return conditions.Mark(d, apis.ConditionReady, err) // no retry: d is woken when the answer changes
	}
	return conditions.Mark(d, apis.ConditionReady, deploy(ctx, d, build.Status.Image))
}
