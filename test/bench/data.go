package main

import (
	_ "embed"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/uuid"

	"github.com/duckwatch/duckwatch/internal/testenv"
)

const (
	namespaces = 50
	// replicas is how many objects of a namespace have the same labels.
	replicas = 20

	// Gauges are the few small objects that the write works write to.
	gauges         = 100
	gaugeNamespace = "gauges"
)

var (
	podKind     = corev1.SchemeGroupVersion.WithKind("Pod")
	podResource = corev1.SchemeGroupVersion.WithResource("pods")
	widgetCRD   = testenv.CRD{Group: "bench.example.com", Kind: "Widget", Status: true}
	gaugeCRD    = testenv.CRD{Group: "bench.example.com", Kind: "Gauge"}

	// everything selects every pod and every widget.
	everything = &metav1.LabelSelector{MatchLabels: map[string]string{"tier": "backend"}}

	//go:embed testdata/pod.yaml
	podYAML []byte
	//go:embed testdata/widget.yaml
	widgetYAML []byte
)

// Object i lies in namespace i%namespaces, so that more can always be added.
func namespaceOf(i int) string { return fmt.Sprintf("team-%02d", i%namespaces) }

func appOf(i int) string {
	return fmt.Sprintf("service-%02d-%03d", i%namespaces, i/namespaces/replicas)
}

func keyOf(i int) types.NamespacedName {
	return types.NamespacedName{Namespace: namespaceOf(i), Name: fmt.Sprintf("%s-7d9c5b6f4d-%05x", appOf(i), i)}
}

func nodeOf(i int) string { return fmt.Sprintf("node-%04d", i%997) }

func imageOf(i int) string { return "registry.example.com/shop/" + appOf(i) + ":v1.42.7" }

func urlOf(i int) string {
	return fmt.Sprintf("http://%s.%s.svc.cluster.local", keyOf(i).Name, namespaceOf(i))
}

func gaugeKey(i int) types.NamespacedName {
	return types.NamespacedName{Namespace: gaugeNamespace, Name: fmt.Sprint("gauge-", i%gauges)}
}

// personalize makes a copy of a template object i.
func personalize(o metav1.Object, i int) {
	o.SetNamespace(namespaceOf(i))
	o.SetName(keyOf(i).Name)
	o.SetUID(uuid.NewUUID())
	o.SetResourceVersion("") // etcd's revision stands for it
	labels := o.GetLabels()
	labels["app.kubernetes.io/name"] = appOf(i)
	o.SetLabels(labels)
}

func podFrom(template *corev1.Pod, i int) *corev1.Pod {
	pod := template.DeepCopy()
	personalize(pod, i)
	pod.Spec.NodeName = nodeOf(i)
	pod.Spec.Containers[0].Image = imageOf(i)
	return pod
}

func widgetFrom(template *unstructured.Unstructured, i int) (*unstructured.Unstructured, error) {
	widget := template.DeepCopy()
	personalize(widget, i)
	return widget, unstructured.SetNestedField(widget.Object, urlOf(i), "status", "address", "url")
}
