package v1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// +genduck

// Conditioned is any object that reports standard Kubernetes conditions, as
// kubebuilder's kinds do. Knative's conditions are read with its KResource.
type Conditioned struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Status ConditionedStatus `json:"status,omitempty"`
}

// ConditionedStatus is the part of a status that Conditioned sees.
type ConditionedStatus struct {
	// ObservedGeneration is zero for a kind that reports it only in each
	// condition.
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`
	// Conditions can be searched with apimachinery's meta.FindStatusCondition.
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}
