// Package before restarts an annotated Deployment when its Secret changes, with
// controller-runtime alone. It caches every Secret of the cluster.
package before

import (
	"context"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
)

// Annotation names the Secret.
const Annotation = "deploy.example.com/secret"

// A Reconciler reconciles Deployments.
type Reconciler struct {
	client.Client
}

const secretIndex = "secret"

// SetupWithManager registers r.
func (r *Reconciler) SetupWithManager(mgr ctrl.Manager) error {
	err := mgr.GetFieldIndexer().IndexField(context.Background(), &appsv1.Deployment{}, secretIndex, func(d client.Object) []string {
		if name := d.GetAnnotations()[Annotation]; name != "" {
			return []string{name}
		}
		return nil
	})
	if err != nil {
		return err
	}
	return ctrl.NewControllerManagedBy(mgr).Named("restarter").For(&appsv1.Deployment{}).
		Watches(&corev1.Secret{}, handler.EnqueueRequestsFromMapFunc(r.deploymentsOf)).
		Complete(r)
}

func (r *Reconciler) deploymentsOf(ctx context.Context, secret client.Object) []ctrl.Request {
	var deployments appsv1.DeploymentList
	if err := r.List(ctx, &deployments, client.InNamespace(secret.GetNamespace()), client.MatchingFields{secretIndex: secret.GetName()}); err != nil {
		ctrl.LoggerFrom(ctx).Error(err, "Cannot find the Deployments of a Secret")
		return nil
	}
	requests := make([]ctrl.Request, len(deployments.Items))
	for i := range deployments.Items {
		requests[i].NamespacedName = client.ObjectKeyFromObject(&deployments.Items[i])
	}
	return requests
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
