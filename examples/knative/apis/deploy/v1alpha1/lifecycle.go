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
