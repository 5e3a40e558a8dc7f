package shipped

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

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

// ConfigMaps returns those that a container's variables come from.
func ConfigMaps(container corev1.Container) (names []string) {
	for _, source := range container.EnvFrom {
		if source.ConfigMapRef != nil {
			names = append(names, source.ConfigMapRef.Name)
		}
	}
	for _, variable := range container.Env {
		if from := variable.ValueFrom; from != nil && from.ConfigMapKeyRef != nil {
			names = append(names, from.ConfigMapKeyRef.Name)
		}
	}
	return names
}

// CheckEnvironment returns an error unless each container of pod would get exactly want.
func (in *Installation) CheckEnvironment(ctx context.Context, namespace string, pod corev1.PodSpec, want map[string]string) error {
	for _, container := range slices.Concat(pod.InitContainers, pod.Containers) {
		got, err := in.Environment(ctx, namespace, container)
		if err != nil {
			return err
		}
		if !maps.Equal(got, want) {
			return fmt.Errorf("container %s gets %v, want %v", container.Name, got, want)
		}
	}
	return nil
}

// Environment does the kubelet's work on a container's env, and on the ConfigMaps of its envFrom.
func (in *Installation) Environment(ctx context.Context, namespace string, container corev1.Container) (map[string]string, error) {
	core, got := in.env.Kube.CoreV1(), map[string]string{}
	for _, source := range container.EnvFrom {
		if source.ConfigMapRef != nil {
			configMap, err := core.ConfigMaps(namespace).Get(ctx, source.ConfigMapRef.Name, metav1.GetOptions{})
			if err != nil {
				return nil, err
			}
			maps.Copy(got, configMap.Data)
		}
	}
	for _, variable := range container.Env {
		switch from := variable.ValueFrom; {
		case from == nil:
			got[variable.Name] = expand(variable.Value, got)
		case from.ConfigMapKeyRef != nil:
			configMap, err := core.ConfigMaps(namespace).Get(ctx, from.ConfigMapKeyRef.Name, metav1.GetOptions{})
			if err != nil {
				return nil, err
			}
			got[variable.Name] = configMap.Data[from.ConfigMapKeyRef.Key]
		case from.SecretKeyRef != nil:
			if secret, err := core.Secrets(namespace).Get(ctx, from.SecretKeyRef.Name, metav1.GetOptions{}); err == nil {
				got[variable.Name] = string(secret.Data[from.SecretKeyRef.Key])
			} else if from.SecretKeyRef.Optional == nil {
				return nil, err
			}
		}
	}
	return got, nil
}

// expand replaces each $(NAME) whose variable is set already.
func expand(value string, set map[string]string) string {
	pairs := []string{"$$", "$"}
	for name, text := range set {
		pairs = append(pairs, "$("+name+")", text)
	}
	return strings.NewReplacer(pairs...).Replace(value)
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
