package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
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
// +kubebuilder:printcolumn:name="Bound",type=integer,JSONPath=`.status.boundSubjects`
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
//
// +kubebuilder:validation:XValidation:rule="!has(self.inject) || self.inject == 'Env' || self.env.all(e, has(e.secretKey) || e.name.matches('^[-._A-Za-z0-9]+$') && e.name != '.' && !e.name.startsWith('..'))",message="a name that cannot be a ConfigMap's key needs inject: Env; a key has letters, digits, '-', '_' and '.', and does not start with '..'"
type EnvBindingSpec struct {
	// Subject is the workloads to bind, of any kind with a pod template at
	// spec.template, or as in a CronJob at spec.jobTemplate.spec.template.
	Subject Subject `json:"subject"`

	// Containers names the containers and init containers that get the variables.
	// The default is all of them.
	// +optional
	// +listType=set
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=64
	// +kubebuilder:validation:items:MaxLength=63
	// +kubebuilder:validation:items:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?$`
	Containers []string `json:"containers,omitempty"`

	// Inject is Env for one env entry for each variable, which server-side apply leaves
	// alone, or EnvFrom for one envFrom entry in each container. The default is Env, except
	// where leaving envFrom would itself roll a workload, or change one of its variables.
	// +optional
	Inject Injection `json:"inject,omitempty"`

	// ServiceAccountName is the account of this namespace as which the sources are
	// read and the subjects patched. The default is the controller's own.
	// +optional
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$`
	ServiceAccountName string `json:"serviceAccountName,omitempty"`

	// Env lists the variables.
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

// An Injection is how variables get into a container.
//
// +kubebuilder:validation:Enum=EnvFrom;Env
type Injection string

// The ways to inject. The empty Injection prefers InjectEnv.
const (
	InjectEnvFrom Injection = "EnvFrom"
	InjectEnv     Injection = "Env"
)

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
//
// +kubebuilder:validation:XValidation:rule="!has(self.default) || !has(self.optional) || !self.optional",message="give only one of default and optional"
// +kubebuilder:validation:XValidation:rule="!has(self.secretKey) || !has(self.default)",message="a secretKey can be optional, but has no default"
// +kubebuilder:validation:XValidation:rule="!has(self.secretKey) || has(self.fieldPath) != (self.from.kind == 'Secret' && self.from.apiVersion == 'v1')",message="secretKey needs either a fieldPath to the name of a Secret, or the Secret itself in from"
// +kubebuilder:validation:XValidation:rule="!has(self.port) || !has(self.fieldPath) && self.from.kind == 'Service' && self.from.apiVersion == 'v1'",message="port is for the URL of a core Service, so it goes with no fieldPath"
type EnvVar struct {
	// Name is the name of the variable: any printable ASCII but "=".
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:Pattern=`^[ -<>-~]+$`
	Name string `json:"name"`

	// From is the object to read. Cluster-scoped kinds are Refused, and so is a
	// Secret without secretKey.
	From Source `json:"from"`

	// FieldPath is a JSONPath as in a CRD's printer columns, such as
	// .status.endpoint. Without it the value is the object's Addressable URL, or
	// a core Service's cluster URL.
	// +optional
	// +kubebuilder:validation:MaxLength=1024
	FieldPath string `json:"fieldPath,omitempty"`

	// SecretKey makes the variable a secretKeyRef to this key of the Secret that the
	// field names. The Secret's data is never read.
	// +optional
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:Pattern=`^\.?[-_A-Za-z0-9][-._A-Za-z0-9]*$`
	SecretKey string `json:"secretKey,omitempty"`

	// Port is the name or the number of the port to put into a Service's URL.
	// +optional
	// +kubebuilder:validation:XIntOrString
	// +kubebuilder:validation:XValidation:rule="self >= 1 && self <= 65535 || size(self) >= 1 && size(self) <= 63",message="must be a port's name, or a number from 1 to 65535"
	Port *intstr.IntOrString `json:"port,omitempty"`

	// Default is the value while the object or the field is missing.
	// +optional
	Default *string `json:"default,omitempty"`

	// Optional leaves the variable out while the object or the field is missing.
	// +optional
	Optional bool `json:"optional,omitempty"`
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

	// SecretKeys are those of the last good values that come from Secrets.
	// +optional
	// +listType=atomic
	SecretKeys []SecretKey `json:"secretKeys,omitempty"`

	// SecretEntries has a hash for each secretKeyRef that the controller has put into a
	// workload, so that it knows them even if the workload's annotation is cleared.
	// +optional
	// +listType=atomic
	SecretEntries []string `json:"secretEntries,omitempty"`

	// BoundSubjects is how many subjects have the last good values.
	// +optional
	BoundSubjects *int32 `json:"boundSubjects,omitempty"`

	// SubjectKinds says where bound workloads may be. An entry is stored before
	// a workload is patched and stays until none is bound there, so that each
	// can be found again whatever becomes of the spec.
	// +optional
	// +listType=atomic
	SubjectKinds []SubjectKind `json:"subjectKinds,omitempty"`
}

// A SecretKey is a variable that refers to a key of a Secret.
type SecretKey struct {
	// Variable is the name of the variable.
	Variable string `json:"variable"`
	// Secret is the name of the Secret.
	Secret string `json:"secret"`
	// Key is the key in the Secret.
	Key string `json:"key"`
	// Optional lets a pod start without the Secret or the key.
	// +optional
	Optional bool `json:"optional,omitempty"`
	// Version is the Secret's resourceVersion, if the account may watch it.
	// +optional
	Version string `json:"version,omitempty"`
}

// A SubjectKind is a kind that may have bound workloads.
type SubjectKind struct {
	// APIVersion is the one that they were patched in. Once it is no longer
	// served, the group's preferred version stands in.
	APIVersion string `json:"apiVersion"`
	// Kind is the kind of the workloads.
	Kind string `json:"kind"`
	// Resource is the kind's plural, unless that is the one that client-go guesses.
	// +optional
	Resource string `json:"resource,omitempty"`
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
