package cache

import (
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/duckwatch/duckwatch/internal/failure"
	"github.com/duckwatch/duckwatch/internal/kube/kinds"
	"github.com/duckwatch/duckwatch/internal/kube/shape"
)

// An entry is what is cached for one object, and also the reference to it by name.
// There is one for every referenced object, so it is kept small.
type entry struct {
	reference
	// version is the newest at which the content is known to have been current. It can
	// be later than the object's own resourceVersion.
	version version
	// object has the identity and labels, and the value in the first of the shapes. It is nil
	// if the object is absent.
	object *shape.Object
	shapes *shapes
	// lack is nil while the entry is complete and current.
	lack *lack
}

// A lack records what an entry still needs before it is complete and current.
type lack struct {
	// unknown says that the entry has no content, so a nil object is no absence.
	unknown bool

	// pending says that no subscription by name is served, and lacking that one is not
	// because its shape has no value yet. They get failure, or else ErrPending.
	pending, lacking bool
	// unconfirmed says that a host's read waits for the entry. Its caller acts on absence at once,
	// so only a consistent read may serve that.
	unconfirmed bool
	failure     *Failure
	// The watches dropped this object's events until it was named, so its content
	// must be at least as new as this version or it could miss one of them.
	minVersion version

	// fillTo is a version that only a fill will bring the entry to, or zero. If a
	// watch announced it, labels are the object's at that version. Otherwise there
	// is a gap between two watches, in which the object may have changed.
	// Only news ends an announcement, since a selector may await what the entry already has.
	fillTo    version
	announced bool
	labels    shape.Labels
}

// A view is what the readers of an entry get at one moment.
type view struct {
	// state is that of the subscriptions by name, and lacking that of those whose shape
	// has no value yet.
	state, lacking failure.Reason
	object         *shape.Object
	shapes         *shapes
}

func (e *entry) view() view {
	v := view{object: e.object, shapes: e.shapes, lacking: failure.Pending}
	if e.pending() {
		v.state = e.lack.failure.reason()
	} else if e.lack != nil {
		v.lacking = e.lack.failure.reason()
	}
	return v
}

// in returns the object in a shape, or nil if it is absent or lacks that shape.
func (v view) in(s shape.Shape) *shape.Object {
	switch o := v.object; {
	case s != shape.Metadata:
		return (&values{o, *v.shapes}).get(s)
	case o != nil && (o.Value != nil || o.Err != nil):
		return o.Identity()
	}
	return v.object
}

// answer returns what a subscription by name gets.
func (v view) answer(s shape.Shape) (*shape.Object, failure.Reason) {
	if v.state != served || v.object == nil {
		return nil, v.state
	}
	if o := v.in(s); o != nil {
		return o, served
	}
	return nil, v.lacking
}

func (e *entry) key() types.NamespacedName {
	return types.NamespacedName{Namespace: e.ns.name, Name: e.name}
}

func (e *entry) scope() kinds.Scope { return kinds.Scope{Namespace: e.ns.name, Name: e.name} }

func (e *entry) named() bool   { return e.first != nil }
func (e *entry) known() bool   { return e.lack == nil || !e.lack.unknown }
func (e *entry) pending() bool { return e.lack != nil && e.lack.pending }

// following reports whether the entry is served by name and has had every change
// that the watches over it have delivered.
func (e *entry) following() bool {
	return e.named() && (e.lack == nil || !e.lack.pending && e.lack.fillTo == 0)
}

// holds reports whether the entry's content is that same version of the object.
func (e *entry) holds(o *shape.Object) bool {
	return e != nil && e.object != nil && o.ResourceVersion != "" && e.object.ResourceVersion == o.ResourceVersion && e.object.UID == o.UID
}

// ensureLack returns the entry's lack, new if need be.
func (e *entry) ensureLack() *lack {
	if e.lack == nil {
		e.lack = &lack{}
	}
	return e.lack
}

// setContent takes the object's identity, or nil if it is absent.
func (e *entry) setContent(object *shape.Object, v values) {
	// Nothing is kept alive but the given values.
	if v.object != nil {
		object = v.object
	} else {
		object = view{object: object}.in(shape.Metadata)
	}
	switch {
	case e.object == nil && object != nil:
		e.ns.count(Counts{Objects: 1})
	case e.object != nil && object == nil:
		e.ns.count(Counts{Objects: -1})
		e.ns.cache.noteDropped(e.object.UID)
	}
	before := e.weight()
	e.object, e.shapes = object, e.ns.cache.shared.of(v)
	e.ns.cache.addWeight(e.weight() - before)
}

// newEntry makes an entry with no content.
func (c *Cache) newEntry(key types.NamespacedName) *entry {
	ns := c.ensureNamespace(key.Namespace)
	e := &entry{reference: reference{ns: ns, name: key.Name}, version: c.gone[key], shapes: noShapes, lack: &lack{unknown: true}}
	ns.entries[key.Name] = e
	delete(c.gone, key)
	for r := range c.scans {
		if r.wide {
			r.marks[e] = madeLater
		}
	}
	return e
}

// settle serves an entry by name if it now may be, and then wakes each of those
// subscribers whose answer is not what it was in before.
func (u *update) settle(e *entry, before view, rewritten bool) {
	if l := e.lack; l != nil {
		if !l.unknown && !l.announced && l.fillTo <= e.version {
			l.fillTo = 0
			delete(u.behind, e)
		}
		if l.pending && !l.unknown && e.version >= l.minVersion && e.ns.covered(e.scope()) && (e.object != nil || !l.unconfirmed) {
			l.pending, l.unconfirmed, l.minVersion = false, false, 0
		}
		if !l.pending && !l.lacking {
			l.failure = nil
		}
		if *l == (lack{}) {
			e.lack = nil
		}
	}
	after := e.view()
	if after == before {
		return
	}
	for s := range e.subscribers {
		old, was := before.answer(s.shape())
		current, is := after.answer(s.shape())
		if was == served && is == served {
			u.wakeForObject(s, old, current, rewritten)
		} else {
			u.wakeForState(s, was, is)
		}
	}
}

// holders returns the selectors that have the entry as a member.
func (c *Cache) holders(e *entry) []*selector {
	if e.object == nil {
		return nil
	}
	return slices.DeleteFunc(c.matching(e.ns.name, e.object.Labels), func(s *selector) bool { return !s.has(e) })
}

// awaiting returns the selectors that an announced object is entering or may stay
// in, and that have not been read since.
func (c *Cache) awaiting(e *entry) []*selector {
	if e.lack == nil || !e.lack.announced {
		return nil
	}
	return slices.DeleteFunc(c.matching(e.ns.name, e.lack.labels), func(s *selector) bool {
		return s.phase == unread || s.readAt >= e.lack.fillTo
	})
}

// prune drops what no reference holds of an entry: some values, its content, or
// all of it.
func (u *update) prune(e *entry) {
	if e.ns.entries[e.name] != e {
		return // it went while a walk had let go of the mutex
	}
	holders := u.holders(e)
	if len(holders) > 0 || e.named() && !e.pending() {
		var kept values
		for s := range wantedShapes(e, holders) {
			if o := e.view().in(s); o != nil && kept.get(s) == nil {
				kept.add(s, o)
			}
		}
		kept.size = e.shapes.size * (1 + len(kept.others)) / (1 + len(e.shapes.others))
		e.setContent(e.object, kept)
		return
	}

	if e.object != nil && !u.config.Unordered {
		// The content is being dropped. The version goes down to the object's own, so
		// that a read which brings the same object again is not ignored as old.
		if written, err := u.takeVersion(e.object.ResourceVersion); err == nil {
			e.version = min(e.version, written)
		}
	}
	e.setContent(nil, values{})
	e.ensureLack().unknown = true
	switch {
	case e.named():
	case len(u.awaiting(e)) > 0:
		u.entering[e] = struct{}{}
		u.tidyLater()
	default:
		delete(e.ns.entries, e.name)
		delete(u.entering, e)
		delete(u.behind, e)
		if len(u.scans) > 0 || u.hasSelectorOver(e.ns.name) {
			if e.lack.announced {
				e.version = max(e.version, e.lack.fillTo)
			}
			u.rememberGone(e.key(), e.version)
		}
		e.ns.removeIfEmpty()
	}
}

// wantedShapes yields the shapes of an entry's subscriptions, idle ones included,
// and of some selectors. It repeats them, and leaves out Metadata. The entry may be nil.
func wantedShapes(e *entry, selectors []*selector) func(yield func(shape.Shape) bool) {
	return func(yield func(shape.Shape) bool) {
		if e != nil {
			for s := e.first; s != nil; s = s.next {
				if wanted := s.shape(); wanted != shape.Metadata && !yield(wanted) {
					return
				}
			}
		}
		for _, s := range selectors {
			if s.shape != shape.Metadata && !yield(s.shape) {
				return
			}
		}
	}
}
