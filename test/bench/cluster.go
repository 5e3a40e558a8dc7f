package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	"sigs.k8s.io/yaml"

	"github.com/duckwatch/duckwatch/internal/testenv"
)

// A cluster is the control plane, with what has been seeded so far.
type cluster struct {
	*testenv.Env
	kubeconfig, etcd string

	pod           corev1.Pod
	widget        *unstructured.Unstructured
	pods, widgets int
}

// putsPerTransaction is within etcd's default limit.
const putsPerTransaction = 100

func newCluster(t testenv.TB) *cluster {
	var plane *envtest.ControlPlane
	c := &cluster{Env: testenv.New(t,
		testenv.WithEtcdFlag("quota-backend-bytes", fmt.Sprint(int64(8)<<30)),
		func(p *envtest.ControlPlane) { plane = p },
	)}
	c.kubeconfig, c.etcd = c.Kubeconfig(t, c.Config()), plane.Etcd.URL.String()
	c.InstallDefinitions(t, widgetCRD.Definition(), gaugeCRD.Definition())
	c.CreateNamespace(t, gaugeNamespace)
	for i := range namespaces {
		c.CreateNamespace(t, namespaceOf(i))
	}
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

// seed adds objects until there are so many. It writes to etcd, which takes
// seconds where the API takes minutes, and restarts the server on the result.
func (c *cluster) seed(t testenv.TB, pods, widgets int) {
	if pods <= c.pods && widgets <= c.widgets {
		return
	}
	start := time.Now()
	c.StopAPIServer(t)
	storage := protobuf.NewSerializer(nil, nil)
	fatal(t, c.put("/registry/pods/", c.pods, pods, func(i int) ([]byte, error) {
		return runtime.Encode(storage, podFrom(&c.pod, i))
	}))
	fatal(t, c.put("/registry/"+widgetCRD.Group+"/widgets/", c.widgets, widgets, func(i int) ([]byte, error) {
		widget, err := widgetFrom(c.widget, i)
		if err != nil {
			return nil, err
		}
		return widget.MarshalJSON()
	}))
	c.pods, c.widgets = max(c.pods, pods), max(c.widgets, widgets)
	c.StartAPIServer(t)

	// Until its watch caches are full, the server turns watches away.
	for _, resource := range []schema.GroupVersionResource{podResource, widgetCRD.GVR(), gaugeCRD.GVR()} {
		testenv.Within(t, patience, func() error {
			_, err := c.Dynamic.Resource(resource).List(t.Context(), metav1.ListOptions{LabelSelector: "absent"})
			return err
		})
	}
	t.Logf("seeded %d pods and %d widgets in %.1fs", c.pods, c.widgets, time.Since(start).Seconds())
}

// put stores objects from..to-1 through etcd's JSON gateway.
func (c *cluster) put(prefix string, from, to int, encode func(i int) ([]byte, error)) error {
	type operation struct {
		Put struct {
			Key   []byte `json:"key"`
			Value []byte `json:"value"`
		} `json:"requestPut"`
	}
	for ; from < to; from += putsPerTransaction {
		operations := make([]operation, min(putsPerTransaction, to-from))
		for i := range operations {
			value, err := encode(from + i)
			if err != nil {
				return err
			}
			operations[i].Put.Key, operations[i].Put.Value = []byte(prefix+keyOf(from+i).String()), value
		}
		if err := c.transact(map[string][]operation{"success": operations}); err != nil {
			return fmt.Errorf("writing %s to etcd: %w", prefix, err)
		}
	}
	return nil
}

func (c *cluster) transact(transaction any) error {
	body, err := json.Marshal(transaction)
	if err != nil {
		return err
	}
	response, err := http.Post(c.etcd+"/v3/kv/txn", "application/json", bytes.NewReader(body))
	if err != nil {
		return err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s: %s", response.Status, text)
	}
	return err
}
