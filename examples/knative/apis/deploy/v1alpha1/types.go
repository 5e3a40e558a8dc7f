package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	duckv1 "knative.dev/pkg/apis/duck/v1"
)

// +genclient
// +genreconciler
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object
// +kubebuilder:subresource:status

// A Deployer runs the latest image of a build.
type Deployer struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec   DeployerSpec   `json:"spec"`
	Status DeployerStatus `json:"status,omitempty"`
}

// DeployerSpec says what to run.
type DeployerSpec struct {
	// Build is an object of any kind that has a status.image.
	Build duckv1.KReference `json:"build"`
}

// DeployerStatus says what runs.
type DeployerStatus struct {
	duckv1.Status `json:",inline"`

	// Image is the one last deployed.
	Image string `json:"image,omitempty"`
}

// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object

// DeployerList is a list of Deployers.
type DeployerList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []Deployer `json:"items"`
}
