package v1alpha1

import (
	"knative.dev/pkg/apis"
	duckv1 "knative.dev/pkg/apis/duck/v1"
)

var conditions = apis.NewLivingConditionSet()

// GetConditionSet tells the generated reconciler that Ready is the only condition.
func (*Deployer) GetConditionSet() apis.ConditionSet { return conditions }

// GetStatus lets the generated reconciler keep observedGeneration.
func (d *Deployer) GetStatus() *duckv1.Status { return &d.Status.Status }

// MarkDeployed records the image that runs, and makes Ready true.
func (s *DeployerStatus) MarkDeployed(image string) {
	s.Image = image
	conditions.Manage(s).MarkTrue(apis.ConditionReady)
}

// MarkNotReady makes Ready false.
func (s *DeployerStatus) MarkNotReady(reason, message string) {
	conditions.Manage(s).MarkFalse(apis.ConditionReady, reason, "%s", message)
}
