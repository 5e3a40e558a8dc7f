package shipped

import (
	"context"
	"fmt"
	"maps"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"knative.dev/pkg/apis"
)

// Deployment returns a valid Deployment with one container.
func Deployment(name string) *appsv1.Deployment {
	pods := map[string]string{"app": name}
	return &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: appsv1.DeploymentSpec{
			Selector: &metav1.LabelSelector{MatchLabels: pods},
			Template: corev1.PodTemplateSpec{
				ObjectMeta: metav1.ObjectMeta{Labels: pods},
				Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "app", Image: "example.com/app"}}},
			},
		},
	}
}

// CheckEnvironment returns an error unless each container of pod would get
// exactly want from the ConfigMaps in its envFrom.
func (in *Installation) CheckEnvironment(ctx context.Context, namespace string, pod corev1.PodSpec, want map[string]string) error {
	for _, container := range slices.Concat(pod.InitContainers, pod.Containers) {
		got := map[string]string{}
		for _, source := range container.EnvFrom {
			if source.ConfigMapRef == nil {
				continue
			}
			configMap, err := in.env.Kube.CoreV1().ConfigMaps(namespace).Get(ctx, source.ConfigMapRef.Name, metav1.GetOptions{})
			if err != nil {
				return err
			}
			maps.Copy(got, configMap.Data)
		}
		if !maps.Equal(got, want) {
			return fmt.Errorf("container %s gets %v, want %v", container.Name, got, want)
		}
	}
	return nil
}

// CheckReady returns an EnvBinding's Ready condition, with an error unless that
// is about the current spec and is false for the reason, or true for "".
func (in *Installation) CheckReady(ctx context.Context, namespace, name, reason string) (*apis.Condition, error) {
	binding, err := in.Client.DuckwatchV1alpha1().EnvBindings(namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	ready := binding.Status.GetCondition(apis.ConditionReady)
	if binding.Status.ObservedGeneration != binding.Generation || ready.GetReason() != reason ||
		ready.IsTrue() != (reason == "") || ready.IsUnknown() {
		return ready, fmt.Errorf("EnvBinding %s at generation %d has %+v, want the reason %q", name, binding.Generation, binding.Status, reason)
	}
	return ready, nil
}
