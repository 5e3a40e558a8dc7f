package informer

import (
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"sync"
	"weak"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/duckwatch/duckwatch/internal/failure"
	"github.com/duckwatch/duckwatch/internal/kube/pack"
	"github.com/duckwatch/duckwatch/internal/kube/shape"
)

// A content is an object after the transform, either decoded or packed. What it stands for never changes.
type content struct {
	// decoded is nil if the object is packed. A transform may return a value of any type.
	decoded any
	packed  pack.Bytes
	encoding

	// lately holds what was last unpacked until the garbage collector runs. Handlers that keep
	// up share one value that way, and those that fall behind keep none alive.
	mu     sync.Mutex
	lately weak.Pointer[any]
}

// An encoding says how to decode packed bytes.
type encoding struct {
	protobuf bool
	// No format tells an empty map from none, and transforms often leave these two empty.
	emptyLabels, emptyAnnotations bool
}

type object interface {
	runtime.Object
	metav1.Object
}

type message interface {
	Marshal() ([]byte, error)
	Unmarshal([]byte) error
}

// A codec turns the objects of one Informer from bytes into values, and back.
type codec struct {
	gvk        schema.GroupVersionKind
	structType reflect.Type
	shape      shape.Shape
	// format is what the server is asked for.
	format shape.Format
	// clearsKind says that a value has no apiVersion and kind, as in client-go's typed informers.
	clearsKind bool
	// drops says that the objects have data which may be dropped.
	drops bool

	whole, dataless pack.Packer
}

var (
	metadataType     = reflect.TypeFor[metav1.PartialObjectMetadata]()
	unstructuredType = reflect.TypeFor[unstructured.Unstructured]()
)

func newCodec(config Config) *codec {
	c := &codec{gvk: config.Resource.GroupVersionKind(), structType: config.Type}
	c.shape = shape.Decoded(config.Type, &shape.Decoding{ManagedFields: true, AnyCase: config.Duck})
	switch {
	case config.Type == metadataType:
		c.format = shape.OnlyMetadata
	case c.shape.Native(c.gvk):
		c.format = shape.Protobuf
	}
	c.clearsKind = !config.Duck && config.Type != metadataType && config.Type != unstructuredType
	isSecret := c.gvk == corev1.SchemeGroupVersion.WithKind("Secret")
	c.drops = (isSecret || c.gvk == corev1.SchemeGroupVersion.WithKind("ConfigMap")) && (c.format == shape.Protobuf || config.Type == unstructuredType)
	c.whole.Secret = isSecret
	return c
}

// decode fails with failure.Misfit, which names the object by identity.
func (c *codec) decode(data []byte, e encoding, identity *shape.Object) (value any, err error) {
	if !e.protobuf {
		value, err = c.shape.FromJSON(data, c.gvk.Kind, identity)
	} else if m, ok := reflect.TypeAssert[message](reflect.New(c.structType)); ok && m.Unmarshal(data) == nil {
		value = m
	} else {
		err = failure.New(failure.Misfit, "%s %q does not fit %s: its protobuf cannot be decoded", c.gvk.Kind, identity.Name, c.shape)
	}
	o, ok := value.(object)
	if !ok {
		return value, err
	}
	if c.clearsKind {
		o.GetObjectKind().SetGroupVersionKind(schema.GroupVersionKind{})
	} else if e.protobuf {
		o.GetObjectKind().SetGroupVersionKind(c.gvk)
	}
	if e.emptyLabels {
		o.SetLabels(map[string]string{})
	}
	if e.emptyAnnotations {
		o.SetAnnotations(map[string]string{})
	}
	return o, nil
}

// valueOf returns the object that a content of v stands for. It must not be modified.
func (c *codec) valueOf(v *version, held *content) (value any, err error) {
	if held.decoded != nil {
		return held.decoded, nil
	}
	held.mu.Lock()
	defer held.mu.Unlock()
	if lately := held.lately.Value(); lately != nil {
		return *lately, nil
	}
	held.packed.Use(func(data []byte) { value, err = c.decode(data, held.encoding, v.identity()) })
	if err == nil {
		held.lately = weak.Make(new(value))
	}
	return value, err
}

// packWire packs the bytes that the server sent. value is what they decode to, or nil.
func (c *codec) packWire(data []byte, e encoding, value any) *content {
	packed := &content{packed: c.whole.Pack(data), encoding: e}
	if value != nil {
		packed.lately = weak.Make(new(value))
	}
	return packed
}

// packValue leaves a value decoded unless it comes back equal.
func (c *codec) packValue(value any) *content {
	if data, e, err := c.encode(value); err == nil {
		if again, err := c.decode(data, e, &shape.Object{}); err == nil && reflect.DeepEqual(value, again) {
			return c.packWire(data, e, value)
		}
	}
	return &content{decoded: value}
}

func (c *codec) encode(value any) (data []byte, e encoding, err error) {
	o, ok := value.(object)
	if !ok || reflect.TypeOf(value) != reflect.PointerTo(c.structType) {
		return nil, e, fmt.Errorf("%T is not the informer's type", value)
	}
	isEmpty := func(m map[string]string) bool { return m != nil && len(m) == 0 }
	e = encoding{emptyLabels: isEmpty(o.GetLabels()), emptyAnnotations: isEmpty(o.GetAnnotations())}
	if c.format == shape.JSON {
		data, err = json.Marshal(o)
		return data, e, err
	}
	// Marshalling writes to a resource.Quantity, and readers may share the value.
	e.protobuf = true
	data, err = o.DeepCopyObject().(message).Marshal()
	return data, e, err
}

// packWithoutData returns what stays of a dropped object, or nil if it cannot be dropped.
// kubectl's annotation goes too, since it repeats the data.
func (c *codec) packWithoutData(value any) *content {
	var rest object
	switch o := value.(type) {
	case *corev1.Secret:
		rest = &corev1.Secret{ObjectMeta: o.ObjectMeta, Immutable: o.Immutable, Type: o.Type}
	case *corev1.ConfigMap:
		rest = &corev1.ConfigMap{ObjectMeta: o.ObjectMeta, Immutable: o.Immutable}
	case *unstructured.Unstructured:
		members := maps.Clone(o.Object)
		delete(members, "data")
		delete(members, "binaryData")
		rest = (&unstructured.Unstructured{Object: members}).DeepCopy()
	default:
		return nil
	}
	if annotations := rest.GetAnnotations(); annotations[corev1.LastAppliedConfigAnnotation] != "" {
		annotations = maps.Clone(annotations)
		delete(annotations, corev1.LastAppliedConfigAnnotation)
		rest.SetAnnotations(annotations)
	}
	data, e, err := c.encode(rest)
	if err != nil {
		return nil
	}
	return &content{packed: c.dataless.Pack(data), encoding: e}
}
