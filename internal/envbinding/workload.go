package envbinding

import (
	"encoding/json"
	"regexp"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// A workload is the part of a subject that binding needs. Unbinding reads this shape too,
// so that it works whatever has become of the rest of the template.
type workload struct {
	metav1.TypeMeta

	Metadata struct {
		Name            string            `json:"name"`
		UID             types.UID         `json:"uid"`
		Labels          map[string]string `json:"labels"`
		Generation      int64             `json:"generation"`
		ResourceVersion string            `json:"resourceVersion"`
	} `json:"metadata"`
	Spec struct {
		Paused      lenient[bool] `json:"paused"`
		Template    podTemplate   `json:"template"`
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
		// Active is read only so that a CronJob's new Job wakes the binding.
		Active lenient[[]corev1.LocalObjectReference] `json:"active"`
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

// A lenient field is zero in a kind that gives its name another type.
type lenient[T any] struct{ Value T }

func (l *lenient[T]) UnmarshalJSON(text []byte) error {
	_ = json.Unmarshal(text, &l.Value)
	return nil
}

type podTemplate struct {
	Metadata *podMetadata `json:"metadata"`
	Spec     podSpec      `json:"spec"`
}

type podSpec struct {
	InitContainers []container `json:"initContainers"`
	Containers     []container `json:"containers"`
}

func (s podSpec) containers() []container { return slices.Concat(s.Containers, s.InitContainers) }

type container struct {
	Name    string                 `json:"name"`
	EnvFrom []corev1.EnvFromSource `json:"envFrom"`
	Env     []envEntry             `json:"env"`
}

type envEntry struct {
	Name      string              `json:"name"`
	Value     expansions          `json:"value,omitempty"`
	ValueFrom corev1.EnvVarSource `json:"valueFrom"`
}

// expansions are all that is kept of a literal value: each $(NAME) in it, one after another.
type expansions string

var expansionOrEscape = regexp.MustCompile(`\$\$|\$\([^)]*\)`)

func (e *expansions) UnmarshalJSON(text []byte) error {
	var value string
	_ = json.Unmarshal(text, &value) // a custom kind's need not be a string
	found := slices.DeleteFunc(expansionOrEscape.FindAllString(value, -1), func(match string) bool { return match == "$$" })
	*e = expansions(strings.Clone(strings.Join(found, "")))
	return nil
}

func (e envEntry) expands(variable string) bool {
	return strings.Contains(string(e.Value), "$("+variable+")")
}

func (e envEntry) isLiteral() bool { return e.ValueFrom == corev1.EnvVarSource{} }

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
	return template.Spec.containers()
}

// mayHaveOldPods reports whether the status shows pods of an earlier template, or has pods
// and is about an earlier one. A paused workload that has no pods would scale up an earlier one.
func (w *workload) mayHaveOldPods() bool {
	status := w.Status
	all, updated := status.Replicas, status.UpdatedReplicas
	if status.CurrentNumberScheduled.reported {
		all, updated = status.CurrentNumberScheduled, status.UpdatedNumberScheduled
	}
	if all.n == 0 {
		return w.Spec.Paused.Value
	}
	return w.countsUpdatedPods() && all.n > updated.n || status.ObservedGeneration.reported && status.ObservedGeneration.n < w.Metadata.Generation
}

// countsUpdatedPods holds for all of Kubernetes' apps, which leave out a zero.
func (w *workload) countsUpdatedPods() bool {
	return w.Status.UpdatedReplicas.reported || w.Status.UpdatedNumberScheduled.reported || w.GroupVersionKind().Group == "apps"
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

// ownership returns the test of whether an env entry of one of w's containers is the binding's.
func (w *workload) ownership(names naming) func(container string, entry envEntry) bool {
	record, _ := w.secretsRecord(names)
	return func(container string, e envEntry) bool {
		if ref := e.ValueFrom.ConfigMapKeyRef; ref != nil {
			return names.owns(ref.Name) && ref.Key == keyOf(e.Name)
		}
		return e.secret() != "" && (e.secret() == record.Containers[container][e.Name] || names.secretEntries.Has(hashOf(w, container, e)))
	}
}

// secretEntries returns the hashes of the binding's secretKeyRefs in w.
func (w *workload) secretEntries(names naming) (hashes []string) {
	isOurs := w.ownership(names)
	for _, c := range w.containers() {
		for _, entry := range c.Env {
			if entry.secret() != "" && isOurs(c.Name, entry) {
				hashes = append(hashes, hashOf(w, c.Name, entry))
			}
		}
	}
	return hashes
}

func (w *workload) isBound(names naming) bool {
	return len(w.configMaps(names)) > 0 || len(w.secretEntries(names)) > 0
}

// configMaps returns the binding's ConfigMaps that w uses, without repeats.
func (w *workload) configMaps(names naming) []string {
	used := configMapsOf(w.containers(), names)
	if record, _ := w.secretsRecord(names); names.owns(record.ConfigMap) && !slices.Contains(used, record.ConfigMap) {
		used = append(used, record.ConfigMap)
	}
	return used
}

// configMapsOf returns the binding's ConfigMaps that some containers need to start, without repeats.
func configMapsOf(containers []container, names naming) (used []string) {
	note := func(name string) {
		if names.owns(name) && !slices.Contains(used, name) {
			used = append(used, name)
		}
	}
	for _, c := range containers {
		for _, i := range c.envFromEntries(names) {
			note(c.EnvFrom[i].ConfigMapRef.Name)
		}
		for _, entry := range c.Env {
			if ref := entry.ValueFrom.ConfigMapKeyRef; ref != nil {
				note(ref.Name)
			}
		}
	}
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
