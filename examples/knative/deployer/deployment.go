package deployer

import (
	"context"

	appsv1 "k8s.io/api/apps/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	apps "k8s.io/client-go/applyconfigurations/apps/v1"
	core "k8s.io/client-go/applyconfigurations/core/v1"
	meta "k8s.io/client-go/applyconfigurations/meta/v1"

	"github.com/duckwatch/duckwatch/examples/knative/apis/deploy/v1alpha1"
	"github.com/duckwatch/duckwatch/pkg/conditions"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

// deploy applies d's Deployment, and records its image in d's status.
func (r *Reconciler) deploy(ctx context.Context, d *v1alpha1.Deployer, image string) error {
	if image == "" {
		return conditions.Wait("Building", "the build has no status.image yet")
	}
	// This brings back a Deployment that somebody edits or deletes.
	existing, err := tracker.Get[appsv1.Deployment](ctx, tracker.Reference{APIVersion: "apps/v1", Kind: "Deployment", Name: d.Name})
	if err == nil && !metav1.IsControlledBy(existing, d) {
		return conditions.Wait("NotOwned", "a Deployment %s exists, and is not this Deployer's", d.Name)
	}
	if err == nil || apierrors.IsNotFound(err) {
		_, err = r.kube.AppsV1().Deployments(d.Namespace).Apply(ctx, deployment(d, image),
			metav1.ApplyOptions{FieldManager: "deployer", Force: true})
	}
	if err != nil {
		return err
	}
	d.Status.Image = image
	return nil
}

func deployment(d *v1alpha1.Deployer, image string) *apps.DeploymentApplyConfiguration {
	labels := map[string]string{"deploy.example.com/deployer": string(d.UID)}
	owner := meta.OwnerReference().WithController(true).
		WithAPIVersion(v1alpha1.SchemeGroupVersion.String()).WithKind("Deployer").WithName(d.Name).WithUID(d.UID)
	pod := core.PodSpec().WithContainers(core.Container().WithName("app").WithImage(image))

	return apps.Deployment(d.Name, d.Namespace).WithOwnerReferences(owner).WithSpec(apps.DeploymentSpec().
		WithSelector(meta.LabelSelector().WithMatchLabels(labels)).
		WithTemplate(core.PodTemplateSpec().WithLabels(labels).WithSpec(pod)))
}
