package envbinding_test

import (
	"encoding/json"
	"path"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/duckwatch/duckwatch/internal/testenv"
	"github.com/duckwatch/duckwatch/internal/testenv/shipped"
)

// load writes objects straight to etcd, since the names of ConfigMaps depend on UIDs.
func load(t *testing.T, objects []*unstructured.Unstructured) {
	t.Helper()
	for _, object := range objects {
		resource, _ := meta.UnsafeGuessKindToResource(object.GroupVersionKind())
		prefix := resource.Resource
		if strings.Contains(resource.Group, ".") {
			prefix = path.Join(resource.Group, prefix)
		}
		value, err := object.MarshalJSON()
		check(t, err)
		check(t, env.Store(testenv.Stored{Key: []byte(path.Join("/registry", prefix, object.GetNamespace(), object.GetName())), Value: value}))
	}
}

func TestWhatTheFirstReleaseStoredIsNotRolledAndKeepsItsDeadlines(t *testing.T) {
	objects, err := shipped.ReadObjects("testdata/format-1.yaml")
	check(t, err)
	s := shopIn(t, env.CreateNamespace(t, "released"))
	load(t, objects)
	controller := startAlone(t)
	for _, name := range []string{"web", "workers"} {
		controller.awaitPass(t, s.namespace, name)
		s.waitBound(name, "two")
	}

	var unchanged []*unstructured.Unstructured
	var configMaps []string
	for _, object := range objects {
		var record struct {
			DeleteAt *time.Time `json:"deleteAt"`
		}
		_ = json.Unmarshal([]byte(object.GetAnnotations()[childKey]), &record) // most have none
		if record.DeleteAt != nil && record.DeleteAt.Year() < 2100 {
			continue
		}
		if unchanged = append(unchanged, object); object.GetKind() == "ConfigMap" {
			configMaps = append(configMaps, object.GetName())
		}
	}
	s.waitConfigMaps(configMaps...)
	for _, want := range unchanged {
		resource, _ := meta.UnsafeGuessKindToResource(want.GroupVersionKind())
		got, err := env.Dynamic.Resource(resource).Namespace(s.namespace).Get(s.ctx, want.GetName(), metav1.GetOptions{})
		check(t, err)
		for _, object := range []*unstructured.Unstructured{got, want} {
			object.SetResourceVersion("")
			object.SetManagedFields(nil)
			unstructured.RemoveNestedField(object.Object, "status", "boundSubjects")
			unstructured.RemoveNestedField(object.Object, "spec", "template", "metadata", "creationTimestamp") // null before 1.34
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("%s %s has changed (-stored +now):\n%s", want.GetKind(), want.GetName(), diff)
		}
	}

	s.setEndpoint("three")
	s.waitEnv("worker", vars{"DB_URL": "three"})
	check(t, s.bindings.DeleteCollection(s.ctx, metav1.DeleteOptions{}, metav1.ListOptions{}))
	s.waitConfigMaps()
	check(t, s.checkEnv(deploymentResource, "web", nil))
}
