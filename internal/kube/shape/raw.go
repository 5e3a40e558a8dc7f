package shape

import (
	stdjson "encoding/json"
	"errors"
	"reflect"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/duckwatch/duckwatch/internal/failure"
)

// The errors of Raw.As for a shape that the format which was asked for cannot
// serve.
var (
	ErrOnlyMetadata = errors.New("the response holds only metadata")
	ErrNeedsJSON    = errors.New("the shape cannot be read from protobuf")
)

// Each field path keeps its own copy of what it matches, and any number of them can match the same
// large value. All are decoded before the limit on cached bytes hears of the object, so past
// maxMatched only those are that need no more than smallDoc of it.
const (
	maxMatched = 8 << 20
	smallDoc   = 4 << 10
)

// A Raw is an object of a response that has been read as far as its identity. It
// is good only until the response is read on.
type Raw struct {
	identity   *Object
	size, kept int
	// matched estimates the bytes of the values that field paths have made of it.
	matched int
	decoder *Decoder
	// The object is in protobuf if that is set, and otherwise in the scratch's doc.
	scratch  *scratch
	protobuf []byte
}

// Identity returns the object in the Metadata shape.
func (r *Raw) Identity() *Object { return r.identity }

// Size returns how many bytes the object took in the response.
func (r *Raw) Size() int { return r.size }

// Kept estimates the bytes of the values that As has made of it, by their encoded size, or for a
// field path by what it decodes to if that is more.
func (r *Raw) Kept() int { return r.kept }

// As decodes the object into a shape. Its error is ErrOnlyMetadata, ErrNeedsJSON
// or ErrGarbled.
func (r *Raw) As(s Shape) (*Object, error) {
	if s == Metadata {
		return r.identity, nil
	}
	d, p := r.decoder, projection{s.plan(), s, r.decoder.kind}
	managedFields := r.scratch.managedFields
	doc, apiVersion, kind := r.scratch.doc, r.scratch.apiVersion, r.scratch.kind
	switch {
	case d.format == OnlyMetadata && !p.onlyMetadata:
		return nil, ErrOnlyMetadata
	case r.protobuf != nil && d.format != OnlyMetadata:
		return r.native(s)
	case r.protobuf != nil:
		var err error
		if doc, managedFields, err = metadataAsJSON(r.protobuf, s.KeepsManagedFields()); err != nil {
			return nil, garbled(err)
		}
	}
	if d.format == OnlyMetadata || len(apiVersion) == 0 {
		apiVersion = []byte(d.apiVersion)
	}
	if d.format == OnlyMetadata || len(kind) == 0 {
		kind = []byte(d.kind)
	}

	second := borrow()
	defer second.release()
	if !s.KeepsManagedFields() {
		managedFields = nil
	}
	second.project(doc, p.keep, managedFields)
	second.writeTypeMember(p.keep, "apiVersion", apiVersion)
	second.writeTypeMember(p.keep, "kind", kind)
	second.doc = append(second.doc, '}')
	o := *r.identity
	if s.path != "" && r.matched > maxMatched && len(second.doc) > smallDoc {
		o.Err = failure.New(failure.Refused, "reference refused: the field paths that read this version of %s %q already keep more than %d MiB of it; read fewer or smaller fields",
			d.kind, o.key(), maxMatched>>20)
		return &o, nil
	}
	p.fill(second, &o)
	matched := 0
	if s.path != "" {
		matched = footprint(o.Value)
	}
	r.matched, r.kept = r.matched+matched, r.kept+max(matched, len(second.doc))
	s.transform(d.kind, &o)
	return &o, nil
}

// footprint estimates the memory of a value of readAny, which can be 40 times its JSON.
func footprint(value any) int {
	const header, slot, slotsAtLeast = 24, 36, 8
	size := header
	switch value := value.(type) {
	case string:
		size += len(value)
	case []any:
		size += 16 * cap(value)
		for _, element := range value {
			size += footprint(element)
		}
	case map[string]any:
		if size += header; len(value) > 0 {
			size += slot * max(len(value), slotsAtLeast)
		}
		for name, member := range value {
			size += len(name) + footprint(member)
		}
	}
	return size
}

func metadataAsJSON(message []byte, withManagedFields bool) (doc, managedFields []byte, err error) {
	var partial metav1.PartialObjectMetadata
	if err := partial.Unmarshal(message); err != nil {
		return nil, nil, err
	}
	if withManagedFields {
		if managedFields, err = stdjson.Marshal(partial.ManagedFields); err != nil {
			return nil, nil, err
		}
	}
	partial.ManagedFields = nil
	doc, err = stdjson.Marshal(&partial)
	return doc, managedFields, err
}

// A builtIn is an object of one of Kubernetes' own Go types.
type builtIn interface {
	runtime.Object
	metav1.Object
	Unmarshal([]byte) error
	Size() int
}

func (r *Raw) native(s Shape) (*Object, error) {
	if !s.Native(r.decoder.gvk) {
		return nil, ErrNeedsJSON
	}
	value, ok := reflect.TypeAssert[builtIn](reflect.New(s.structType))
	if !ok {
		return nil, ErrNeedsJSON
	}
	if err := value.Unmarshal(r.protobuf); err != nil {
		return nil, garbled(err)
	}
	if !s.KeepsManagedFields() {
		value.SetManagedFields(nil)
	}
	value.GetObjectKind().SetGroupVersionKind(r.decoder.gvk)
	o := *r.identity
	o.Value, r.kept = value, r.kept+value.Size()
	s.transform(r.decoder.kind, &o)
	return &o, nil
}
