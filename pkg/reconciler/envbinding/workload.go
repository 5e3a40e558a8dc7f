package envbinding

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	duckv1 "knative.dev/pkg/apis/duck/v1"
)

// A workload is the part of a PodSpecable that binding touches. Unbinding reads
// this shape, so that it works whatever has become of the rest of the template.
type workload struct {
	metav1.ObjectMeta `json:"metadata"`

	Spec struct {
		Template struct {
			Spec struct {
				InitContainers []container `json:"initContainers"`
				Containers     []container `json:"containers"`
			} `json:"spec"`
		} `json:"template"`
	} `json:"spec"`
}

type container struct {
	EnvFrom []corev1.EnvFromSource `json:"envFrom"`
}

func workloadOf(full *duckv1.WithPod) *workload {
	w := &workload{ObjectMeta: full.ObjectMeta}
	pod := &w.Spec.Template.Spec
	for _, c := range full.Spec.Template.Spec.InitContainers {
		pod.InitContainers = append(pod.InitContainers, container{c.EnvFrom})
	}
	for _, c := range full.Spec.Template.Spec.Containers {
		pod.Containers = append(pod.Containers, container{c.EnvFrom})
	}
	return w
}

// configMaps returns the binding's ConfigMaps that w uses, without repeats.
func (w *workload) configMaps(names naming) []string {
	var used []string
	pod := w.Spec.Template.Spec
	for _, c := range slices.Concat(pod.Containers, pod.InitContainers) {
		for _, i := range c.entries(names) {
			if name := c.EnvFrom[i].ConfigMapRef.Name; !slices.Contains(used, name) {
				used = append(used, name)
			}
		}
	}
	return used
}

// entries returns the indexes of the binding's entries in envFrom.
func (c container) entries(names naming) []int {
	var indexes []int
	for i, source := range c.EnvFrom {
		if source.ConfigMapRef != nil && names.owns(source.ConfigMapRef.Name) {
			indexes = append(indexes, i)
		}
	}
	return indexes
}

// An operation is one step of a JSON patch. That is the only kind of patch that
// edits one item of a list in built-in and custom kinds alike.
type operation struct {
	Op    string `json:"op"`
	Path  string `json:"path"`
	Value any    `json:"value,omitempty"`
}

// pointAt returns the operations that leave each container with one entry of the
// binding's, for configMap, or with none if that is empty.
func (w *workload) pointAt(names naming, configMap string) []operation {
	var operations []operation
	edit := func(field string, containers []container) {
		for i, c := range containers {
			path := fmt.Sprintf("/spec/template/spec/%s/%d/envFrom", field, i)
			operations = append(operations, c.pointAt(path, names, configMap)...)
		}
	}
	edit("initContainers", w.Spec.Template.Spec.InitContainers)
	edit("containers", w.Spec.Template.Spec.Containers)
	return operations
}

func (c container) pointAt(path string, names naming, configMap string) []operation {
	surplus := c.entries(names)
	entry := corev1.EnvFromSource{ConfigMapRef: &corev1.ConfigMapEnvSource{
		LocalObjectReference: corev1.LocalObjectReference{Name: configMap},
	}}

	var operations []operation
	switch {
	case configMap == "":
		if len(surplus) > 0 && len(surplus) == len(c.EnvFrom) {
			return []operation{{Op: "remove", Path: path}} // a custom kind would keep an empty list
		}
	case len(c.EnvFrom) == 0:
		return []operation{{"add", path, []corev1.EnvFromSource{entry}}}
	case len(surplus) == 0:
		return []operation{{"add", path + "/-", entry}}
	default:
		// The entry keeps its place, which decides who wins a clash of names.
		if first := surplus[0]; c.EnvFrom[first].ConfigMapRef.Name != configMap {
			operations = append(operations, operation{"replace", fmt.Sprintf("%s/%d/configMapRef/name", path, first), configMap})
		}
		surplus = surplus[1:]
	}
	for _, i := range slices.Backward(surplus) {
		operations = append(operations, operation{Op: "remove", Path: fmt.Sprintf("%s/%d", path, i)})
	}
	return operations
}
