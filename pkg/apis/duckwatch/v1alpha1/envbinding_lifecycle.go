package v1alpha1

import (
	"k8s.io/apimachinery/pkg/runtime/schema"
	"knative.dev/pkg/apis"
	duckv1 "knative.dev/pkg/apis/duck/v1"
	"knative.dev/pkg/kmeta"
)

// The conditions of an EnvBinding. Ready is true when both of these are, and
// otherwise repeats the first that is false.
const (
	// ConditionSourcesResolved is true when every variable has a value.
	ConditionSourcesResolved apis.ConditionType = "SourcesResolved"
	// ConditionSubjectBound is true when every subject, and no former one, uses
	// the ConfigMap of the last good values.
	ConditionSubjectBound apis.ConditionType = "SubjectBound"
)

var conditionSet = apis.NewLivingConditionSet(ConditionSourcesResolved, ConditionSubjectBound)

var (
	_ duckv1.KRShaped    = (*EnvBinding)(nil)
	_ kmeta.OwnerRefable = (*EnvBinding)(nil)
)

// GetGroupVersionKind returns the kind, even when TypeMeta is empty.
func (*EnvBinding) GetGroupVersionKind() schema.GroupVersionKind {
	return SchemeGroupVersion.WithKind("EnvBinding")
}

// GetConditionSet returns the conditions that make up Ready.
func (*EnvBinding) GetConditionSet() apis.ConditionSet { return conditionSet }

// GetStatus returns the part of the status that all Knative resources share.
func (b *EnvBinding) GetStatus() *duckv1.Status { return &b.Status.Status }

// IsReady reports whether Ready is true for the current spec.
func (b *EnvBinding) IsReady() bool {
	return b.Status.ObservedGeneration == b.Generation && b.Status.GetCondition(apis.ConditionReady).IsTrue()
}
