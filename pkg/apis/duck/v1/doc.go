// +k8s:deepcopy-gen=package

// Package v1 holds the duck types that Knative lacks.
package v1
