package v1alpha1_test

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	"sigs.k8s.io/yaml"

	"github.com/duckwatch/duckwatch/pkg/apis/duckwatch/v1alpha1"
)

// stored sets every field, under the name that clusters hold it by.
const stored = `apiVersion: duckwatch.dev/v1alpha1
kind: EnvBinding
metadata:
  name: web
spec:
  env:
  - fieldPath: .status.endpoint
    from:
      apiVersion: db.example.com/v1
      kind: Database
      name: orders
      namespace: shop
    name: DB_URL
  retainFor: 10m0s
  subject:
    apiVersion: apps/v1
    kind: Deployment
    name: web
    namespace: shop
    selector: {}
status:
  conditions:
  - lastTransitionTime: "2026-01-02T03:04:05Z"
    status: "True"
    type: Ready
  configMapName: web-1
  observedGeneration: 3
  subjectKinds:
  - apiVersion: apps/v1
    kind: Deployment
    name: web
`

func TestStoredFieldsKeepTheirNames(t *testing.T) {
	var binding v1alpha1.EnvBinding
	if err := yaml.UnmarshalStrict([]byte(stored), &binding); err != nil {
		t.Fatal(err)
	}
	text, err := yaml.Marshal(binding.DeepCopy())
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(stored, string(text)); diff != "" {
		t.Errorf("after a round trip (-want +got):\n%s", diff)
	}
}
