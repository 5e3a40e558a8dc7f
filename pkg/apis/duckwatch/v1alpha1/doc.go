// Package v1alpha1 defines EnvBinding, which feeds fields of any resources
// into any workload's environment and rolls the workload when they change.
//
// +k8s:deepcopy-gen=package
// +groupName=duckwatch.dev
package v1alpha1
