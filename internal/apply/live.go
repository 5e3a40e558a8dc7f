package apply

import (
	"bytes"
	"compress/flate"
	"fmt"
	"hash/maphash"
	"io"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	utiljson "k8s.io/apimachinery/pkg/util/json"

	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/internal/kube/shape"
)

// A child is what is cached of one, or what the server has answered. It is immutable.
type child struct {
	// packed is the object's JSON, compressed if it is large.
	packed     []byte
	compressed bool
	uid        types.UID
	// fingerprint changes with all that decides whether the child must be written: its UID, its
	// marks, its owners, its deletion, and the fields that sets manage in it.
	fingerprint uint64
	readiness   readiness
	terminating bool
}

var (
	childShape = shape.Decoded(reflect.TypeFor[child](), &shape.Decoding{ManagedFields: true, Decode: decodeChild})
	// metadataShape is for the objects whose content is none of a set's business.
	metadataShape = shape.Decoded(reflect.TypeFor[metav1.PartialObjectMetadata](), &shape.Decoding{ManagedFields: true})
)

// A head is all of an object that its fingerprint and its readiness depend on.
type head struct {
	APIVersion string            `json:"apiVersion"`
	Kind       string            `json:"kind"`
	Metadata   metav1.ObjectMeta `json:"metadata"`
	Spec       any               `json:"spec"`
	Status     any               `json:"status"`
}

func decodeChild(document []byte) (any, error) {
	var h head
	if err := utiljson.Unmarshal(document, &h); err != nil {
		return nil, err
	}
	c := &child{uid: h.Metadata.UID, fingerprint: fingerprintOf(&h.Metadata), readiness: judge(&h), terminating: h.Metadata.DeletionTimestamp != nil}
	c.pack(document)
	return c, nil
}

var seed = maphash.MakeSeed()

func fingerprintOf(m *metav1.ObjectMeta) uint64 {
	var hash maphash.Hash
	hash.SetSeed(seed)
	fmt.Fprintf(&hash, "%q %t %q %q", m.UID, m.DeletionTimestamp != nil, m.Annotations[markKey], m.Annotations[PruneKey])
	for _, name := range slices.Sorted(maps.Keys(m.Labels)) {
		if strings.HasPrefix(name, labelPrefix) {
			fmt.Fprintf(&hash, "%q=%q", name, m.Labels[name])
		}
	}
	for _, owner := range m.OwnerReferences {
		fmt.Fprintf(&hash, "%q", owner.UID)
	}
	for _, entry := range m.ManagedFields {
		if strings.HasPrefix(entry.Manager, managerPrefix) && entry.FieldsV1 != nil {
			fmt.Fprintf(&hash, "%q%s", entry.Manager, entry.FieldsV1.GetRawBytes())
		}
	}
	return hash.Sum64()
}

// Above compressAbove bytes, JSON takes more room than the Go value would, since it holds binary data in base64.
const compressAbove = 8 << 10

var compressors = sync.Pool{New: func() any {
	w, _ := flate.NewWriter(nil, flate.BestSpeed) // the level is valid
	return w
}}

func (c *child) pack(document []byte) {
	if c.compressed = len(document) > compressAbove; c.compressed {
		var packed bytes.Buffer
		w := compressors.Get().(*flate.Writer)
		defer compressors.Put(w)
		w.Reset(&packed)
		_, _ = w.Write(document) // a buffer takes everything
		_ = w.Close()
		document = packed.Bytes()
	}
	c.packed = bytes.Clone(document)
}

// document returns the object's JSON, which must not be changed.
func (c *child) document() []byte {
	if !c.compressed {
		return c.packed
	}
	document, _ := io.ReadAll(flate.NewReader(bytes.NewReader(c.packed))) // pack has written it
	return document
}

// childOf takes an object in childShape.
func childOf(o *shape.Object) (*child, error) {
	c, _ := o.Value.(*child)
	return c, o.Err
}

// decodeAnswer reads the answer to a write as an event is read, so that both have one fingerprint. Usually the
// cache has just done that.
func decodeAnswer(kind schema.GroupVersionKind, answer []byte, cache source.Subscription) (c *child, err error) {
	err = shape.NewDecoder(shape.JSON, kind).Object(answer, func(raw *shape.Raw) error {
		written := raw.Identity()
		o, err := cache.Get(written.Namespace, written.Name)
		if err != nil || written.ResourceVersion == "" || o.ResourceVersion != written.ResourceVersion || o.UID != written.UID {
			o, err = raw.As(childShape)
		}
		if err == nil {
			c, err = childOf(o)
		}
		return err
	})
	return c, err
}

// A live child has been decoded, for a decision.
type live struct {
	metav1.ObjectMeta
	content content
}

func (c *child) open() *live {
	document, l := c.document(), &live{}
	// The document has been decoded before.
	_ = utiljson.Unmarshal(document, &l.content)
	_ = utiljson.Unmarshal(document, &struct {
		Metadata *metav1.ObjectMeta `json:"metadata"`
	}{&l.ObjectMeta})
	return l
}
