package shape_test

import (
	"encoding/json"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"

	"github.com/duckwatch/duckwatch/internal/kube/shape"
)

func TestWireHasAllOfAnObjectAndItsKind(t *testing.T) {
	const members = `"data":{"a":"b"},"metadata":{"managedFields":[{"manager":"m"}],"name":"n","labels":{"k":"v"}},"immutable":true}`
	var got, want map[string]any
	if err := json.Unmarshal([]byte(`{"apiVersion":"v1","kind":"ConfigMap",`+members), &want); err != nil {
		t.Fatal(err)
	}
	decoder := shape.NewDecoder(shape.JSON, corev1.SchemeGroupVersion.WithKind("ConfigMap"))
	err := decoder.Object([]byte("{"+members), func(first *shape.Raw) error {
		data, protobuf := first.Wire()
		return decoder.FromWire(data, protobuf, func(second *shape.Raw) error {
			data, _ := second.Wire()
			return json.Unmarshal(data, &got)
		})
	})
	if diff := cmp.Diff(want, got); err != nil || diff != "" {
		t.Errorf("error %v, and the object differs (-want +got):\n%s", err, diff)
	}
}
