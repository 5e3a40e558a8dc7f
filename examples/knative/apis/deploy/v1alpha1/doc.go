// +k8s:deepcopy-gen=package
// +groupName=deploy.example.com

// Package v1alpha1 defines the Deployer kind.
package v1alpha1
