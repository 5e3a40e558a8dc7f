package informers_test

import (
	"encoding/base64"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/duckwatch/duckwatch/internal/testenv"
)

// A Widget is a custom resource with a Go type.
type Widget struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`

	Value string `json:"value"`
	// Note is for a transform to set. No encoding has it.
	Note string `json:"-"`
}

func (w *Widget) DeepCopyObject() runtime.Object {
	c := *w
	w.DeepCopyInto(&c.ObjectMeta)
	return &c
}

type WidgetList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`

	Items []Widget `json:"items"`
}

func (l *WidgetList) DeepCopyObject() runtime.Object {
	c := *l
	c.Items = slices.Clone(l.Items)
	for i := range c.Items {
		c.Items[i] = *c.Items[i].DeepCopyObject().(*Widget)
	}
	return &c
}

var (
	widgetCRD = testenv.CRD{Group: "informers.example.com", Kind: "Widget"}
	gadgetCRD = testenv.CRD{Group: "informers.example.com", Kind: "Gadget", ClusterScoped: true}
)

// A kind says what is written.
type kind struct {
	gvk schema.GroupVersionKind
	// count is how many names are in use.
	count int
	// large says that most objects have largeData bytes, so that a cache which drops data must
	// drop most of them.
	large, clusterScoped bool
	// empty and emptyList are nil if the kind has no Go type.
	empty     client.Object
	emptyList client.ObjectList
}

const largeData = 128 << 10

var (
	secrets    = &kind{gvk: corev1.SchemeGroupVersion.WithKind("Secret"), count: 108, large: true, empty: &corev1.Secret{}, emptyList: &corev1.SecretList{}}
	configMaps = &kind{gvk: corev1.SchemeGroupVersion.WithKind("ConfigMap"), count: 108, large: true, empty: &corev1.ConfigMap{}, emptyList: &corev1.ConfigMapList{}}
	pods       = &kind{gvk: corev1.SchemeGroupVersion.WithKind("Pod"), count: 24, empty: &corev1.Pod{}, emptyList: &corev1.PodList{}}
	widgets    = &kind{gvk: widgetCRD.GVK(), count: 24, empty: &Widget{}, emptyList: &WidgetList{}}
	gadgets    = &kind{gvk: gadgetCRD.GVK(), count: 12, clusterScoped: true}

	kinds = []*kind{secrets, configMaps, pods, widgets, gadgets}
)

// A form is one of the three ways in which controller-runtime holds objects.
type form string

const (
	typed    form = "typed"
	untyped  form = "unstructured"
	metadata form = "metadata"
)

// A view is a kind in a form, which is what has an informer.
type view struct {
	*kind
	form form
}

func (k *kind) as(f form) view { return view{k, f} }

// written is the view that writes are made in.
func (k *kind) written() view {
	if k.empty == nil {
		return k.as(untyped)
	}
	return k.as(typed)
}

func (v view) String() string { return fmt.Sprint(v.form, " ", v.gvk.Kind) }

func (v view) object() client.Object {
	var o client.Object
	switch v.form {
	case typed:
		return v.empty.DeepCopyObject().(client.Object)
	case untyped:
		o = &unstructured.Unstructured{}
	case metadata:
		o = &metav1.PartialObjectMetadata{}
	}
	o.GetObjectKind().SetGroupVersionKind(v.gvk)
	return o
}

func (v view) list() client.ObjectList {
	var l client.ObjectList
	switch v.form {
	case typed:
		return v.emptyList.DeepCopyObject().(client.ObjectList)
	case untyped:
		l = &unstructured.UnstructuredList{}
	case metadata:
		l = &metav1.PartialObjectMetadataList{}
	}
	l.GetObjectKind().SetGroupVersionKind(v.gvk.GroupVersion().WithKind(v.gvk.Kind + "List"))
	return l
}

// setContent gives an object content that depends on all of data, of at least 8 bytes.
func setContent(object client.Object, data []byte) {
	short, half := fmt.Sprintf("%x", data[:8]), len(data)/2
	switch o := object.(type) {
	case *corev1.Secret:
		o.Data = map[string][]byte{"value": data, "scratch": []byte(short)}
	case *corev1.ConfigMap:
		o.Data, o.BinaryData = map[string]string{"value": base64.StdEncoding.EncodeToString(data[:half])}, map[string][]byte{"rest": data[half:]}
	case *corev1.Pod:
		if o.Spec.Containers == nil {
			o.Spec.Containers = []corev1.Container{{Name: "app"}}
		}
		o.Spec.Containers[0].Image = "registry.example.com/app:" + short
	case *Widget:
		o.Value = short
	case *unstructured.Unstructured:
		o.Object["value"] = short
		o.Object["others"] = []any{int64(data[0]) << 54, float64(data[1]) + 0.5, nil, map[string]any{}, []any{}, "<é\x00>"}
	}
}

// contentOf returns something that only the whole object says, unless it is one of metadata.
func contentOf(object client.Object) []byte {
	switch o := object.(type) {
	case *corev1.Secret:
		return o.Data["value"]
	case *corev1.ConfigMap:
		return o.BinaryData["rest"]
	case *corev1.Pod:
		return []byte(o.Spec.Containers[0].Image)
	case *Widget:
		return []byte(o.Value)
	case *unstructured.Unstructured:
		return fmt.Append(nil, o.Object["value"], o.Object["data"])
	}
	return []byte(object.GetResourceVersion())
}

// summary returns a copy in which each long value is replaced by its checksum.
func summary(object client.Object) client.Object {
	object = object.DeepCopyObject().(client.Object)
	switch o := object.(type) {
	case *corev1.Secret:
		shortenAll(o.Data)
	case *corev1.ConfigMap:
		shortenAll(o.Data)
		shortenAll(o.BinaryData)
	case *unstructured.Unstructured:
		for _, field := range dataFields {
			data, _ := o.Object[field].(map[string]any)
			for key, value := range data {
				data[key] = shorten(value.(string))
			}
		}
	}
	return object
}

// sharedSummary is summary for an object that the cache has not copied. controller-runtime
// leaves the kind in a typed custom object that came in a LIST, and clears it in one that came
// in a watch, so no program can rely on either.
func sharedSummary(object client.Object) client.Object {
	object = summary(object)
	if w, ok := object.(*Widget); ok {
		w.TypeMeta = metav1.TypeMeta{}
	}
	return object
}

var dataFields = []string{"data", "binaryData"}

func shortenAll[T string | []byte](data map[string]T) {
	for key, value := range data {
		data[key] = shorten(value)
	}
}

func shorten[T string | []byte](value T) T {
	if len(value) <= 64 {
		return value
	}
	return T(fmt.Sprintf("%d bytes with the checksum %x", len(value), crc32.ChecksumIEEE([]byte(value))))
}

// withoutData returns a Secret or ConfigMap as it is once dropped, and a copy of anything else.
func withoutData(object client.Object) client.Object {
	object = object.DeepCopyObject().(client.Object)
	annotations := object.GetAnnotations()
	delete(annotations, corev1.LastAppliedConfigAnnotation) // it repeats the data
	object.SetAnnotations(annotations)
	switch o := object.(type) {
	case *corev1.Secret:
		o.Data = nil
	case *corev1.ConfigMap:
		o.Data, o.BinaryData = nil, nil
	case *unstructured.Unstructured:
		maps.DeleteFunc(o.Object, func(field string, _ any) bool { return slices.Contains(dataFields, field) })
	}
	return object
}
