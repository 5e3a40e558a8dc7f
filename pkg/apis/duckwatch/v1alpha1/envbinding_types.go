package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	duckv1 "knative.dev/pkg/apis/duck/v1"
)

// One stored object that does not decode would stop the typed informer for
// every tenant, so the schema must be at least as strict as these Go types.

// An EnvBinding feeds fields of any resources into the environment of
// workloads, and rolls the workloads when the fields change.
//
// +genclient
// +genreconciler
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Reason",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`
// +kubebuilder:printcolumn:name="ConfigMap",type=string,JSONPath=`.status.configMapName`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type EnvBinding struct {
	metav1.TypeMeta `json:",inline"`
	// +optional
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Spec says which values go to which workloads.
	Spec EnvBindingSpec `json:"spec"`
	// Status is written by the controller.
	// +optional
	Status EnvBindingStatus `json:"status,omitzero"`
}

// EnvBindingSpec says which values go to which workloads.
type EnvBindingSpec struct {
	// Subject is the workloads to bind, of any kind with a pod template at
	// spec.template.
	Subject Subject `json:"subject"`

	// Env lists the variables that every container of a subject gets.
	// +listType=map
	// +listMapKey=name
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=256
	Env []EnvVar `json:"env"`

	// RetainFor is how long a superseded ConfigMap stays after the last subject
	// has moved off it, such as 90s or 1h30m. The default is 10m.
	// +optional
	// +kubebuilder:default="10m"
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule="duration(self) >= duration('0s')",message="must be a duration that is not negative, such as 90s or 1h30m"
	RetainFor *metav1.Duration `json:"retainFor,omitempty"`
}

// A Subject picks workloads of one kind, by name or by labels.
//
// +kubebuilder:validation:XValidation:rule="has(self.name) != has(self.selector)",message="exactly one of name and selector must be set"
type Subject struct {
	// APIVersion is the group and version of the workloads, such as apps/v1.
	// +kubebuilder:validation:MaxLength=317
	// +kubebuilder:validation:Pattern=`^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[a-z0-9]([-a-z0-9]*[a-z0-9])?$`
	APIVersion string `json:"apiVersion"`

	// Kind is the kind of the workloads, such as Deployment.
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[A-Za-z]([-A-Za-z0-9]*[A-Za-z0-9])?$`
	Kind string `json:"kind"`

	// Namespace can only be the EnvBinding's own. Any other is Refused.
	// +optional
	// +kubebuilder:validation:MaxLength=63
	Namespace string `json:"namespace,omitempty"`

	// Name picks one workload.
	// +optional
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:XValidation:rule="self != '.' && self != '..' && !self.contains('/') && !self.contains('%')",message="must not be . or .., nor contain / or %"
	Name string `json:"name,omitempty"`

	// Selector picks workloads by their own labels, not their pods'. An empty
	// one picks every workload of the kind in the namespace.
	// +optional
	// +kubebuilder:validation:XValidation:rule="!has(self.matchExpressions) || self.matchExpressions.all(e, e.operator in (has(e.values) && size(e.values) > 0 ? ['In', 'NotIn'] : ['Exists', 'DoesNotExist']))",message="each operator must be In or NotIn with values, or Exists or DoesNotExist without"
	Selector *metav1.LabelSelector `json:"selector,omitempty"`
}

// An EnvVar is one environment variable and the field that it comes from.
type EnvVar struct {
	// Name is the name of the variable.
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:Pattern=`^[A-Za-z_][-._A-Za-z0-9]*$`
	Name string `json:"name"`

	// From is the object to read. Secrets and cluster-scoped kinds are Refused.
	From Source `json:"from"`

	// FieldPath is a JSONPath as in a CRD's printer columns, such as
	// .status.endpoint. Without it the value is the object's Addressable URL, or
	// a core Service's cluster URL.
	// +optional
	// +kubebuilder:validation:MaxLength=1024
	FieldPath string `json:"fieldPath,omitempty"`
}

// A Source names the object that a value is read from.
type Source struct {
	// APIVersion is the group and version of the object.
	// +kubebuilder:validation:MaxLength=317
	// +kubebuilder:validation:Pattern=`^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[a-z0-9]([-a-z0-9]*[a-z0-9])?$`
	APIVersion string `json:"apiVersion"`

	// Kind is the kind of the object.
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[A-Za-z]([-A-Za-z0-9]*[A-Za-z0-9])?$`
	Kind string `json:"kind"`

	// Namespace can only be the EnvBinding's own. Any other is Refused.
	// +optional
	// +kubebuilder:validation:MaxLength=63
	Namespace string `json:"namespace,omitempty"`

	// Name is the name of the object.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:XValidation:rule="self != '.' && self != '..' && !self.contains('/') && !self.contains('%')",message="must not be . or .., nor contain / or %"
	Name string `json:"name"`
}

// EnvBindingStatus is what the controller has done for an EnvBinding.
//
// +kubebuilder:validation:XValidation:rule="!has(self.conditions) || self.conditions.all(c, !has(c.lastTransitionTime) || type(timestamp(c.lastTransitionTime)) == google.protobuf.Timestamp)",message="each lastTransitionTime must be an RFC 3339 time"
type EnvBindingStatus struct {
	duckv1.Status `json:",inline"`

	// ConfigMapName names the ConfigMap that holds the last good values.
	// +optional
	ConfigMapName string `json:"configMapName,omitempty"`

	// SubjectKinds says where bound workloads may be. An entry is stored before
	// a workload is patched and stays until none is bound there, so that each
	// can be found again whatever becomes of the spec.
	// +optional
	// +listType=atomic
	SubjectKinds []SubjectKind `json:"subjectKinds,omitempty"`
}

// A SubjectKind is a kind that may have bound workloads.
type SubjectKind struct {
	// APIVersion is the one that they were patched in. Once it is no longer
	// served, the group's preferred version stands in.
	APIVersion string `json:"apiVersion"`
	// Kind is the kind of the workloads.
	Kind string `json:"kind"`
	// Name narrows the entry to one workload. It is empty for a selector.
	// +optional
	Name string `json:"name,omitempty"`
}

// EnvBindingList is a list of EnvBindings.
//
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object
// +kubebuilder:object:root=true
type EnvBindingList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []EnvBinding `json:"items"`
}
