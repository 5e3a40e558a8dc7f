// Package after is package before on a manager from ctrlruntime.NewManager. Reconcile
// is the same, and it caches only the Secrets that Deployments name.
package after

import (
	"context"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/duckwatch/duckwatch/pkg/ctrlruntime"
)

// Annotation names the Secret.
const Annotation = "deploy.example.com/secret"

// A Reconciler reconciles Deployments.
type Reconciler struct {
	client.Client
}

// SetupWithManager registers r.
func (r *Reconciler) SetupWithManager(mgr ctrl.Manager) error {
	tracked := ctrlruntime.Attach(mgr, &appsv1.Deployment{}, r)
	return ctrl.NewControllerManagedBy(mgr).Named("restarter").For(&appsv1.Deployment{}).
		WatchesRawSource(tracked).
		Complete(tracked)
}

// Reconcile records the Secret's version in the pod template.
func (r *Reconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	var d appsv1.Deployment
	if err := r.Get(ctx, req.NamespacedName, &d); err != nil || d.Annotations[Annotation] == "" {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	var secret corev1.Secret
	if err := r.Get(ctx, client.ObjectKey{Namespace: d.Namespace, Name: d.Annotations[Annotation]}, &secret); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	version := string(secret.UID) + "/" + secret.ResourceVersion
	if d.Spec.Template.Annotations[Annotation] == version {
		return ctrl.Result{}, nil
	}
	metav1.SetMetaDataAnnotation(&d.Spec.Template.ObjectMeta, Annotation, version)
	return ctrl.Result{}, r.Update(ctx, &d)
}
