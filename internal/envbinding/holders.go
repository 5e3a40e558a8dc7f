package envbinding

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/duckwatch/duckwatch/pkg/apis/duckwatch/v1alpha1"
	"github.com/duckwatch/duckwatch/pkg/duck"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

// A holder has a copy of a subject's template, from which it may start containers long after
// the subject has moved on: a Job, a Knative Revision, a pod, or a workload that an operator made.
type holder struct {
	metav1.TypeMeta
	Metadata struct {
		Name string    `json:"name"`
		UID  types.UID `json:"uid"`
	} `json:"metadata"`
	Spec struct {
		InitContainers []container `json:"initContainers"`
		Containers     []container `json:"containers"`
		Template       struct {
			Spec podSpec `json:"spec"`
		} `json:"template"`
	} `json:"spec"`
	Status struct {
		Phase      corev1.PodPhase   `json:"phase"`
		Conditions []holderCondition `json:"conditions"`
	} `json:"status"`
}

type holderCondition struct {
	Type   string                 `json:"type"`
	Status corev1.ConditionStatus `json:"status"`
}

func (h *holder) finished() bool {
	return h.Status.Phase == corev1.PodSucceeded || h.Status.Phase == corev1.PodFailed ||
		h.Kind == "Job" && slices.ContainsFunc(h.Status.Conditions, func(c holderCondition) bool {
			return (c.Type == "Complete" || c.Type == "Failed") && c.Status == corev1.ConditionTrue
		})
}

var jobKind = metav1.TypeMeta{APIVersion: "batch/v1", Kind: "Job"}

// holderKinds returns where the old templates of a kind of subject may be. There are none to look
// for if the statuses of its workloads count their old pods.
func holderKinds(kind schema.GroupKind, workloads []*workload) []metav1.TypeMeta {
	workloads = slices.DeleteFunc(slices.Clone(workloads), func(w *workload) bool { return w.GroupVersionKind().GroupKind() != kind })
	switch {
	case kind.Group == "batch":
		return []metav1.TypeMeta{jobKind}
	case kind.Group == "serving.knative.dev":
		return []metav1.TypeMeta{{APIVersion: "serving.knative.dev/v1", Kind: "Revision"}}
	case kind.Group == "apps", len(workloads) > 0 && !slices.ContainsFunc(workloads, func(w *workload) bool { return !w.countsUpdatedPods() }):
		return nil
	}
	// The others may have no pod for the moment.
	return []metav1.TypeMeta{{APIVersion: "v1", Kind: "Pod"}, jobKind, {APIVersion: "apps/v1", Kind: "Deployment"}, {APIVersion: "apps/v1", Kind: "StatefulSet"}}
}

// findHolders returns, by ConfigMap, the unfinished holders that some kinds of subject, or the
// spec's, may have made. It returns those that it has found even if it fails.
func (p *pass) findHolders(ctx context.Context, recorded []v1alpha1.SubjectKind, subjects []*workload) (map[string][]*holder, error) {
	var kinds []metav1.TypeMeta
	// A kind is no longer recorded once its last subject has gone, which a Job may outlive.
	spec := p.binding.Spec.Subject
	for _, entry := range append(slices.Clone(recorded), v1alpha1.SubjectKind{APIVersion: spec.APIVersion, Kind: spec.Kind}) {
		for _, kind := range holderKinds(schema.FromAPIVersionAndKind(entry.APIVersion, entry.Kind).GroupKind(), subjects) {
			if entry.Kind != "" && !slices.Contains(kinds, kind) {
				kinds = append(kinds, kind)
			}
		}
	}

	holders := map[string][]*holder{}
	var forbidden error
	for _, kind := range kinds {
		found, err := tracker.ListLive[holder](p.asAccount(ctx), tracker.Reference{
			APIVersion: kind.APIVersion, Kind: kind.Kind, Namespace: p.binding.Namespace, Selector: &metav1.LabelSelector{},
		})
		switch {
		case errors.Is(err, duck.ErrForbidden):
			forbidden = err
		case err != nil && !errors.Is(err, duck.ErrMisfit) && !errors.Is(err, duck.ErrUnknownKind):
			return holders, fmt.Errorf("cannot look for old templates: %w", err)
		}
		for _, h := range slices.DeleteFunc(found, (*holder).finished) {
			for _, name := range configMapsOf(slices.Concat(h.Spec.InitContainers, h.Spec.Containers, h.Spec.Template.Spec.containers()), p.names) {
				holders[name] = append(holders[name], h)
			}
		}
	}
	return holders, forbidden
}

// findLastingHolders is findHolders for a binding that is going, which no missing right holds up.
// It leaves out the workloads that an operator has made, since they follow the subject.
func (p *pass) findLastingHolders(ctx context.Context, recorded []v1alpha1.SubjectKind) (map[string][]*holder, error) {
	holders, err := p.findHolders(ctx, recorded, nil)
	if err != nil && !errors.Is(err, duck.ErrForbidden) {
		return nil, err
	}
	for name := range holders {
		holders[name] = slices.DeleteFunc(holders[name], func(h *holder) bool { return h.APIVersion == "apps/v1" })
	}
	return holders, nil
}
