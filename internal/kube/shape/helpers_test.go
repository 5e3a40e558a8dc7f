package shape

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apimachinery/pkg/watch"
)

var widgetKind = schema.GroupVersionKind{Group: "example.com", Version: "v1", Kind: "Widget"}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func structOf[T any]() Shape { return must(Struct[T]()) }

// widget returns the JSON of shop/w at a version, with more top-level members.
func widget(version, members string) string {
	if members != "" {
		members = "," + members
	}
	return fmt.Sprintf(`{"apiVersion":"example.com/v1","kind":"Widget","metadata":{"name":"w","namespace":"shop","uid":"u1",`+
		`"resourceVersion":%q,"labels":{"app":"web"},"managedFields":[{"manager":"kubectl"}]}%s}`, version, members)
}

// keepAs returns a function that decodes what it is given into *o.
func keepAs(s Shape, o **Object) func(*Raw) error {
	return func(raw *Raw) (err error) {
		*o, err = raw.As(s)
		return err
	}
}

func objectAs(s Shape, data []byte) (o *Object, err error) {
	err = NewDecoder(JSON, widgetKind).Object(data, keepAs(s, &o))
	return o, err
}

// decoderFor returns the decoder that the engine would use for a shape.
func decoderFor(s Shape) *Decoder {
	if s.OnlyMetadata() {
		return NewDecoder(OnlyMetadata, widgetKind)
	}
	return NewDecoder(JSON, widgetKind)
}

func single(s Shape, body io.Reader, contentType string) (o *Object, err error) {
	err = decoderFor(s).Single(body, contentType, keepAs(s, &o))
	return o, err
}

func decode(tb testing.TB, s Shape, text string) *Object {
	tb.Helper()
	o, err := objectAs(s, []byte(text))
	if err != nil {
		tb.Fatalf("Object(%s): %v", text, err)
	}
	return o
}

func identityOf(o *Object) string {
	return fmt.Sprint(o.key(), " ", o.UID, " ", o.ResourceVersion, " ", maps.Collect(o.Labels.All()))
}

func partial(name, version string) *metav1.PartialObjectMetadata {
	return &metav1.PartialObjectMetadata{
		TypeMeta: metav1.TypeMeta{APIVersion: "meta.k8s.io/v1", Kind: partialKind},
		ObjectMeta: metav1.ObjectMeta{
			Namespace: "shop", Name: name, UID: "u1", ResourceVersion: version, Generation: 3,
			Labels:        map[string]string{"app": "web"},
			Annotations:   map[string]string{"note": "dropped"},
			ManagedFields: []metav1.ManagedFieldsEntry{{Manager: "kubectl"}},
		},
	}
}

// A wire writes responses as an API server does.
type wire struct {
	contentType string
	object      func(runtime.Object) []byte
	frame       func(*metav1.WatchEvent) []byte
}

func (e wire) event(t watch.EventType, o runtime.Object) []byte {
	return e.frame(&metav1.WatchEvent{Type: string(t), Object: runtime.RawExtension{Raw: e.object(o)}})
}

var (
	asJSON = wire{
		contentType: mediaJSON,
		object:      func(o runtime.Object) []byte { return must(json.Marshal(o)) },
		frame:       func(e *metav1.WatchEvent) []byte { return must(json.Marshal(e)) },
	}
	asProtobuf = wire{
		contentType: mediaProtobuf + ";stream=watch",
		object:      func(o runtime.Object) []byte { return must(runtime.Encode(protobuf.NewSerializer(nil, nil), o)) },
		frame: func(e *metav1.WatchEvent) []byte {
			message := must(e.Marshal())
			return bytes.Join([][]byte{binary.BigEndian.AppendUint32(nil, uint32(len(message))), message}, nil)
		},
	}
)

func inBothEncodings(t *testing.T, test func(*testing.T, wire)) {
	t.Helper()
	t.Run("json", func(t *testing.T) { test(t, asJSON) })
	t.Run("protobuf", func(t *testing.T) { test(t, asProtobuf) })
}
