package deployer

import (
	"context"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/duckwatch/duckwatch/examples/knative/apis/deploy/v1alpha1"
	"github.com/duckwatch/duckwatch/pkg/apply"
	"github.com/duckwatch/duckwatch/pkg/conditions"
)

// deploy keeps d's Deployment applied, and records its image in d's status once that has rolled
// out. The garbage collector deletes the Deployment along with d, so there is no FinalizeKind.
func deploy(ctx context.Context, d *v1alpha1.Deployer, image string) error {
	if image == "" {
		return conditions.Wait("Building", "the build has no status.image yet")
	}
	if err := apply.NewSet(ctx, "deploy.example.com/deployer", d).Sync(ctx, deployment(d, image)); err != nil {
		return err // includes "not ready yet": d is woken when that changes
	}
	d.Status.Image = image
	return nil
}

func deployment(d *v1alpha1.Deployer, image string) *appsv1.Deployment {
	labels := map[string]string{"deploy.example.com/deployer": string(d.UID)}
	return &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Name: d.Name},
		Spec: appsv1.DeploymentSpec{
			Selector: &metav1.LabelSelector{MatchLabels: labels},
			Template: corev1.PodTemplateSpec{
				ObjectMeta: metav1.ObjectMeta{Labels: labels},
				Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "app", Image: image}}},
			},
		},
	}
}
