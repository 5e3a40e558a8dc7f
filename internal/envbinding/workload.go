package envbinding

import (
	"encoding/json"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// A workload is the part of a subject that binding needs. Unbinding reads this shape too,
// so that it works whatever has become of the rest of the template.
type workload struct {
	metav1.TypeMeta

	Metadata struct {
		Name            string            `json:"name"`
		Labels          map[string]string `json:"labels"`
		Generation      int64             `json:"generation"`
		ResourceVersion string            `json:"resourceVersion"`
	} `json:"metadata"`
	Spec struct {
		Template    podTemplate `json:"template"`
		JobTemplate struct {
			Spec struct {
				Template podTemplate `json:"template"`
			} `json:"spec"`
		} `json:"jobTemplate"`
	} `json:"spec"`
	Status struct {
		ObservedGeneration     count `json:"observedGeneration"`
		Replicas               count `json:"replicas"`
		UpdatedReplicas        count `json:"updatedReplicas"`
		CurrentNumberScheduled count `json:"currentNumberScheduled"`
		UpdatedNumberScheduled count `json:"updatedNumberScheduled"`
	} `json:"status"`
}

type podMetadata struct {
	Annotations map[string]annotation `json:"annotations"`
}

// An annotation of a custom kind's template need not be a string. One that is not reads as empty.
type annotation string

func (a *annotation) UnmarshalJSON(text []byte) error {
	_ = json.Unmarshal(text, (*string)(a))
	return nil
}

type podTemplate struct {
	Metadata *podMetadata `json:"metadata"`
	Spec     struct {
		InitContainers []container `json:"initContainers"`
		Containers     []container `json:"containers"`
	} `json:"spec"`
}

type container struct {
	Name    string                 `json:"name"`
	EnvFrom []corev1.EnvFromSource `json:"envFrom"`
	Env     []envEntry             `json:"env"`
}

// An envEntry leaves out literal values, which are never the controller's.
type envEntry struct {
	Name      string              `json:"name"`
	ValueFrom corev1.EnvVarSource `json:"valueFrom"`
}

// A count is a number of a status. Kinds disagree on its type, and one that is not a number
// counts as not reported.
type count struct {
	n        int64
	reported bool
}

func (c *count) UnmarshalJSON(text []byte) error {
	n, err := strconv.ParseInt(strings.Trim(string(text), `"`), 10, 64)
	*c = count{n, err == nil}
	return nil
}

// template returns the pod template, and the JSON pointer to it.
func (w *workload) template() (*podTemplate, string) {
	if inJob := &w.Spec.JobTemplate.Spec.Template; len(inJob.Spec.Containers) > 0 && len(w.Spec.Template.Spec.Containers) == 0 {
		return inJob, "/spec/jobTemplate/spec/template"
	}
	return &w.Spec.Template, "/spec/template"
}

func (w *workload) containers() []container {
	template, _ := w.template()
	return slices.Concat(template.Spec.Containers, template.Spec.InitContainers)
}

// mayHaveOldPods reports whether the status shows pods of an earlier template, or has pods
// and is about an earlier one.
func (w *workload) mayHaveOldPods() bool {
	status := w.Status
	all, updated := status.Replicas, status.UpdatedReplicas
	if status.CurrentNumberScheduled.reported {
		all, updated = status.CurrentNumberScheduled, status.UpdatedNumberScheduled
	}
	// Kubernetes' own kinds leave out a zero. Another may not count updated pods at all.
	counts := updated.reported || w.GroupVersionKind().Group == "apps"
	return counts && all.n > updated.n || all.n > 0 && status.ObservedGeneration.reported && status.ObservedGeneration.n < w.Metadata.Generation
}

// secretsRecord is the annotation that tells the binding's secretKeyRefs from the user's. It
// names the ConfigMap, whose name changes with a Secret's version, so that a rotation rolls.
type secretsRecord struct {
	ConfigMap string `json:"configMap"`
	// Containers holds "secret/key" by container and variable.
	Containers map[string]map[string]string `json:"containers"`
}

func (w *workload) secretsRecord(names naming) (record secretsRecord, text string) {
	if template, _ := w.template(); template.Metadata != nil {
		text = string(template.Metadata.Annotations[names.secretsKey()])
		_ = json.Unmarshal([]byte(text), &record) // one that is absent or garbled lists nothing
	}
	return record, text
}

// configMaps returns the binding's ConfigMaps that w uses, without repeats.
func (w *workload) configMaps(names naming) (used []string) {
	note := func(name string) {
		if names.owns(name) && !slices.Contains(used, name) {
			used = append(used, name)
		}
	}
	for _, c := range w.containers() {
		for _, i := range c.envFromEntries(names) {
			note(c.EnvFrom[i].ConfigMapRef.Name)
		}
		for _, entry := range c.Env {
			if ref := entry.ValueFrom.ConfigMapKeyRef; ref != nil {
				note(ref.Name)
			}
		}
	}
	record, _ := w.secretsRecord(names)
	note(record.ConfigMap)
	return used
}

// envFromEntries returns the indexes of the binding's entries in envFrom.
func (c container) envFromEntries(names naming) (indexes []int) {
	for i, source := range c.EnvFrom {
		if source.ConfigMapRef != nil && names.owns(source.ConfigMapRef.Name) {
			indexes = append(indexes, i)
		}
	}
	return indexes
}
