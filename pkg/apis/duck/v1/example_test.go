package v1_test

import (
	"encoding/json"
	"fmt"

	"k8s.io/apimachinery/pkg/api/meta"

	duckv1 "github.com/duckwatch/duckwatch/pkg/apis/duck/v1"
)

func ExampleConditioned() {
	var gateway duckv1.Conditioned
	err := json.Unmarshal([]byte(`{
		"metadata": {"name": "edge"},
		"status": {"observedGeneration": 3, "conditions": [{"type": "Programmed", "status": "True"}]}
	}`), &gateway)

	fmt.Println(gateway.Name, gateway.Status.ObservedGeneration, meta.IsStatusConditionTrue(gateway.Status.Conditions, "Programmed"), err)
	// Output: edge 3 true <nil>
}
