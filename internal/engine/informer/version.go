package informer

import (
	"hash/maphash"
	"sync/atomic"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/duckwatch/duckwatch/internal/failure"
	"github.com/duckwatch/duckwatch/internal/kube/shape"
	"github.com/duckwatch/duckwatch/internal/kube/writes"
)

// A version is one object at one resourceVersion.
type version struct {
	key
	uid, resourceVersion string
	// labels are those that the transform left.
	labels shape.Labels
	// size is how many bytes the server sent, and sum their hash.
	size int32
	sum  uint32
	// readAt is the count of sweeps at the last read of the object, or 0.
	readAt atomic.Uint32

	// The Informer's mutex guards the rest.

	// content lacks the object's data if it is dropped.
	content *content
	// postings are its places in the first so many indexes.
	postings []membership
	indexed  uint16
	dropped  bool
	// controlled says that its controller is of a kind that may be reconciled.
	controlled bool
	// listing is the number of the last listing that had it.
	listing uint32
	// held is its place in the budget, if it has one.
	held *holding
}

func keyOf(o *shape.Object) key { return key{Namespace: o.Namespace, Name: o.Name} }

func (v *version) identity() *shape.Object {
	return &shape.Object{Namespace: v.Namespace, Name: v.Name, UID: v.uid, ResourceVersion: v.resourceVersion, Labels: v.labels}
}

// is reports whether v, which may be nil, is the version that the server has sent.
func (v *version) is(o *shape.Object) bool {
	return v != nil && v.resourceVersion == o.ResourceVersion && v.uid == o.UID && o.ResourceVersion != ""
}

// isExactly also compares the bytes. A restored server gives out the same resourceVersions again,
// and a CRD's new default changes an object under its old one.
func (v *version) isExactly(raw *shape.Raw) bool {
	if !v.is(raw.Identity()) {
		return false
	}
	data, _ := raw.Wire()
	return v.sum == sumOf(data)
}

var seed = maphash.MakeSeed()

func sumOf(data []byte) uint32 { return uint32(maphash.Bytes(seed, data)) }

// whole returns nil if the object is dropped. It needs the mutex.
func (v *version) whole() *content {
	if v.dropped {
		return nil
	}
	return v.content
}

// reached reports whether a resourceVersion is known to be the goal or a later one.
func reached(resourceVersion, goal string) bool {
	return goal != "" && resourceVersion == goal || writes.Later(resourceVersion, goal)
}

// How a new version is to hold its object.
const decoded, packed = true, false

// newVersion decodes and transforms an object of the watcher's scope. Its error is failure.Misfit.
func (w *watcher) newVersion(raw *shape.Raw, keepDecoded bool) (*version, error) {
	c, identity := w.informer.codec, raw.Identity()
	v := &version{
		key: keyOf(identity), uid: identity.UID, resourceVersion: identity.ResourceVersion, labels: identity.Labels,
		size: int32(raw.Size()), // a frame has at most 16 MiB
	}
	data, protobuf := raw.Wire()
	e := encoding{protobuf: protobuf}
	v.sum = sumOf(data)
	if protobuf && !keepDecoded && w.Transform == nil && !c.drops {
		// It fits its type, and so needs no decoding until somebody asks for it.
		v.content = c.packWire(data, e, nil)
		return v, nil
	}
	value, err := c.decode(data, e, identity)
	if err != nil {
		return nil, err
	}
	if w.Transform != nil {
		if value, err = w.transform(value); err != nil || value == nil {
			return nil, failure.New(failure.Misfit, "the transform of %s %q gave no object: %v", c.gvk.Kind, identity.Name, err)
		}
	}
	if o, ok := value.(metav1.Object); ok {
		if w.Transform != nil && !v.labels.Equal(o.GetLabels()) {
			v.labels = shape.NewLabels(o.GetLabels())
		}
		v.controlled = c.drops && w.informer.reconcilesControllerOf(o)
	}
	switch {
	case keepDecoded:
		v.content = &content{decoded: value}
	case w.Transform != nil:
		v.content = c.packValue(value)
	default:
		v.content = c.packWire(data, e, value)
	}
	return v, nil
}

func (w *watcher) transform(value any) (any, error) {
	w.transforming.Lock()
	defer w.transforming.Unlock()
	return w.Transform(value)
}

func (i *Informer) reconcilesControllerOf(o metav1.Object) bool {
	owner := metav1.GetControllerOfNoCopy(o)
	return owner != nil && i.config.Reconciled != nil && i.config.Reconciled(schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind).GroupKind())
}
