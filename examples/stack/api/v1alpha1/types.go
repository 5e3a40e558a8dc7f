// +kubebuilder:object:generate=true
// +groupName=stack.example.com

// Package v1alpha1 defines the Stack kind.
package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// GroupVersion is the group and version of this package's kinds.
var GroupVersion = schema.GroupVersion{Group: "stack.example.com", Version: "v1alpha1"}

// AddToScheme registers this package's kinds.
func AddToScheme(scheme *runtime.Scheme) error {
	scheme.AddKnownTypes(GroupVersion, &Stack{}, &StackList{})
	metav1.AddToGroupVersion(scheme, GroupVersion)
	return nil
}

// Abandon is the annotation that, with the value "true", has a Stack give up on its children.
const Abandon = "stack.example.com/abandon"

// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name=Ready,type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name=Reason,type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`

// A Stack keeps a list of manifests applied.
type Stack struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec   StackSpec   `json:"spec"`
	Status StackStatus `json:"status,omitempty"`
}

// +kubebuilder:validation:XValidation:rule="has(self.kubeconfig) == has(oldSelf.kubeconfig) && (!has(self.kubeconfig) || self.kubeconfig == oldSelf.kubeconfig)",message="kubeconfig cannot be changed; create another Stack"

// StackSpec says what to apply, where, and as whom.
type StackSpec struct {
	// ServiceAccountName is an account of the Stack's namespace. It reads the values and the
	// kubeconfig, and applies the manifests if there is no kubeconfig.
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$`
	ServiceAccountName string `json:"serviceAccountName"`

	// Kubeconfig gives another cluster to apply the manifests in, and the credentials to do it with.
	Kubeconfig *SecretKey `json:"kubeconfig,omitempty"`

	// Values are read in the Stack's own cluster.
	// +listType=map
	// +listMapKey=name
	// +kubebuilder:validation:MaxItems=100
	Values []Value `json:"values,omitempty"`

	// Manifests are objects of any kind. In their strings, ${values.NAME} stands for a value as
	// text. A string that is only ${raw.NAME} is replaced by the value itself, which may be a
	// number, a list or a map. $${ in place of ${ leaves either as it is.
	Manifests []runtime.RawExtension `json:"manifests,omitempty"`
}

// +kubebuilder:validation:ExactlyOneOf=field;secret

// A Value is taken from another object.
type Value struct {
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[A-Za-z0-9_-]+$`
	Name string `json:"name"`

	Field *Field `json:"field,omitempty"`
	// Secret gives a value that may be used only in the stringData of a Secret.
	Secret *SecretKey `json:"secret,omitempty"`
}

// A Field is a part of an object of any kind but Secret.
type Field struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	// Namespace defaults to the Stack's.
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
	// Path is a JSONPath, such as .status.endpoint.
	Path string `json:"path"`
}

// A SecretKey is one key of a Secret in the Stack's namespace.
type SecretKey struct {
	// +kubebuilder:validation:MaxLength=253
	Name string `json:"name"`
	// +kubebuilder:validation:MaxLength=253
	Key string `json:"key"`
}

// StackStatus says how far the manifests have got.
type StackStatus struct {
	// Conditions has Ready, which is true once every child is applied and ready.
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`

	// Children are the objects that the Stack has applied, or has yet to remove.
	Children []Child `json:"children,omitempty"`
}

// A Child is the state of one object.
type Child struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Namespace  string `json:"namespace,omitempty"`
	Name       string `json:"name"`
	Ready      bool   `json:"ready"`
	// Message says why the child is not ready.
	Message string `json:"message,omitempty"`
}

// +kubebuilder:object:root=true

// StackList is a list of Stacks.
type StackList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []Stack `json:"items"`
}
