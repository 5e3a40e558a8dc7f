package main

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/yaml"

	"github.com/duckwatch/duckwatch/internal/testenv"
)

// A cluster is the control plane, with what has been seeded so far.
type cluster struct {
	*testenv.Env
	kubeconfig string
	// stop may be called twice.
	stop func()

	pod       corev1.Pod
	widget    *unstructured.Unstructured
	workloads []*corev1.Pod
	seeded    map[string]int
	resources sets.Set[schema.GroupVersionResource]
}

func newCluster(t testenv.TB) *cluster {
	env, err := testenv.Start(testenv.WithEtcdFlag("quota-backend-bytes", fmt.Sprint(int64(8)<<30)))
	fatal(t, err)
	c := &cluster{Env: env, seeded: map[string]int{}, resources: sets.New(podResource, widgetCRD.GVR(), gaugeCRD.GVR())}
	var heart errgroup.Group
	ctx, cancel := context.WithCancel(t.Context())
	heart.Go(func() error { return c.beat(ctx) })
	c.stop = sync.OnceFunc(func() {
		cancel()
		fatal(t, errors.Join(heart.Wait(), env.Stop()))
	})
	t.Cleanup(c.stop)

	c.kubeconfig = c.Kubeconfig(t, c.Config())
	c.InstallDefinitions(t, widgetCRD.Definition(), gaugeCRD.Definition())
	c.CreateNamespace(t, gaugeNamespace)
	c.CreateNamespace(t, helmNamespace)
	for i := range namespaces {
		c.CreateNamespace(t, namespaceOf(i))
	}
	c.allowTenant(t)
	fatal(t, runtime.DefaultUnstructuredConverter.FromUnstructured(c.template(t, podResource, podYAML).Object, &c.pod))
	c.widget = c.template(t, widgetCRD.GVR(), widgetYAML)
	return c
}

func fatal(t testenv.TB, err error) {
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// template returns an object as the server stores it, with its defaults and the
// managedFields of two writers.
func (c *cluster) template(t testenv.TB, resource schema.GroupVersionResource, manifest []byte) *unstructured.Unstructured {
	client := c.Dynamic.Resource(resource).Namespace(metav1.NamespaceDefault)
	object := &unstructured.Unstructured{}
	fatal(t, yaml.Unmarshal(manifest, object))
	created, err := client.Create(t.Context(), object, metav1.CreateOptions{FieldManager: "creator"})
	fatal(t, err)
	created.Object["status"] = object.Object["status"]
	stored, err := client.UpdateStatus(t.Context(), created, metav1.UpdateOptions{FieldManager: "operator"})
	fatal(t, err)
	fatal(t, client.Delete(t.Context(), object.GetName(), *metav1.NewDeleteOptions(0)))
	text, err := stored.MarshalJSON()
	fatal(t, err)
	t.Logf("a %s is %d bytes of JSON", stored.GetKind(), len(text))
	return stored
}
