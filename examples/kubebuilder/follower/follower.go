// Package follower keeps the first container of an annotated Deployment on the
// image of a build:
//
//	annotations:
//	  deploy.example.com/build: '{"apiVersion": "build.example.com/v1", "kind": "KanikoBuild", "name": "app"}'
package follower

import (
	"context"
	"encoding/json"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/duckwatch/duckwatch/pkg/ctrlruntime"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

// Annotation holds the reference to the build.
const Annotation = "deploy.example.com/build"

// Build is any kind that publishes the image it has built.
type Build struct {
	Status struct {
		Image string `json:"image"`
	} `json:"status"`
}

// A Reconciler reconciles Deployments.
type Reconciler struct {
	client.Client
}

// SetupWithManager registers r. It names no build kind.
func (r *Reconciler) SetupWithManager(mgr ctrl.Manager) error {
	tracked := ctrlruntime.Attach(mgr, &appsv1.Deployment{}, r)
	return ctrl.NewControllerManagedBy(mgr).For(&appsv1.Deployment{}).WatchesRawSource(tracked).Complete(tracked)
}

// Reconcile copies the build's image.
func (r *Reconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	var d appsv1.Deployment
	if err := r.Get(ctx, req.NamespacedName, &d); err != nil || d.Annotations[Annotation] == "" {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	var ref tracker.Reference
	if err := json.Unmarshal([]byte(d.Annotations[Annotation]), &ref); err != nil {
		return ctrl.Result{}, reconcile.TerminalError(fmt.Errorf("annotation %s: %w", Annotation, err))
	}

	build, err := tracker.Get[Build](ctx, ref)
	if err != nil {
		return ctrl.Result{}, err // no retry: d is woken when the answer changes
	}
	container := &d.Spec.Template.Spec.Containers[0]
	if build.Status.Image == "" || build.Status.Image == container.Image {
		return ctrl.Result{}, nil
	}
	container.Image = build.Status.Image
	return ctrl.Result{}, r.Update(ctx, &d)
}
