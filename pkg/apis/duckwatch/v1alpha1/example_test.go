package v1alpha1_test

import (
	"fmt"

	"github.com/duckwatch/duckwatch/pkg/apis/duckwatch/v1alpha1"
)

func ExampleEnvBinding_IsReady() {
	var binding v1alpha1.EnvBinding
	conditions := binding.GetConditionSet().Manage(binding.GetStatus())
	conditions.MarkTrue(v1alpha1.ConditionSourcesResolved)
	conditions.MarkTrue(v1alpha1.ConditionSubjectBound)
	fmt.Println(binding.IsReady())

	binding.Generation++ // an edit that the controller has not seen yet
	fmt.Println(binding.IsReady())
	// Output:
	// true
	// false
}
