package informer

import (
	"bytes"
	"cmp"
	"errors"
	"maps"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"github.com/duckwatch/duckwatch/internal/kube/shape"
	"github.com/duckwatch/duckwatch/internal/kube/writes"
)

// ownWrites is what an Informer knows that its watches have yet to deliver.
type ownWrites struct {
	// writes numbers the entries of the maps, in the order that they were made.
	writes uint64
	ahead  map[key]*ahead
	doubts map[key]*doubt
	// listed is keyed by namespace.
	listed map[string]listedNames
	// gone holds the UIDs of the last objects that the watches have lost. Their events often
	// overtake the answers to their deletion.
	gone     [64]string
	nextGone int
}

// An ahead stands for a name of which readers are shown a later state than the watch has delivered.
type ahead struct {
	// seen is what the watch has delivered, or nil.
	seen *version
	// at is the resourceVersion of the state that is shown. The answer to a deletion has none. So
	// it is then that of the object, and deleted holds its UID.
	at, deleted string
	write       uint64
}

// An ownDeletion is remembered in a scope with selectors. There the watch may lose the object only
// because it has left them, and have it again before its real deletion.
type ownDeletion struct {
	write uint64
	when  time.Time
}

// ownDeletionsLast is far longer than a watch that works can lag.
const ownDeletionsLast = 5 * time.Minute

// listedNames are all that a namespace had at a resourceVersion, after a write that named no object.
type listedNames struct {
	names map[string]bool
	at    string
	write uint64
}

// outdates reports whether an object, which may be nil, had gone by then.
func (l listedNames) outdates(v *version) bool {
	return v != nil && writes.Later(l.at, v.resourceVersion) && !l.names[v.Name]
}

// endsAt reports whether the watch has caught up, if it has come so far for this name.
func (a *ahead) endsAt(resourceVersion string) bool {
	return reached(resourceVersion, a.at) && (a.seen == nil || a.seen.uid != a.deleted)
}

// Wrote has later reads give nothing older than a write of this process. It does not wait.
func (i *Informer) Wrote(write writes.Write) {
	k, o := write.Key(), &write.Object
	w := i.watcherOf(k.Namespace)
	if w == nil {
		return
	}
	i.mu.Lock()
	defer i.unlock()
	selected, known := w.selects(o)
	switch {
	case !w.synced && !w.isListing: // the listing will begin after the write
	case write.Outcome == writes.Deleted:
		w.wroteDeletion(write)
	case write.Outcome == writes.Unknown:
		if !i.shown(k).is(o) {
			w.doubt(write, "")
		}
	case !writes.Ordered(o.ResourceVersion) || w.knows(k, o.ResourceVersion):
	case known && !selected:
		w.learn(k, nil, o.ResourceVersion)
	case !known:
		w.doubt(write, o.ResourceVersion)
	default:
		var v *version
		var err error
		if i.unlocked(func() { v, err = w.versionIn(write) }); err == nil {
			w.learn(k, v, v.resourceVersion)
		} else {
			w.doubt(write, o.ResourceVersion)
		}
	}
}

// selects also reports whether that can be known from an object's name and labels.
func (w *watcher) selects(o *shape.Object) (selected, known bool) {
	if !w.Labels.Matches(o.Labels) {
		return false, true
	}
	identity := fields.Set{metav1.ObjectNameField: o.Name, "metadata.namespace": o.Namespace}
	return w.Fields.Matches(identity), !slices.ContainsFunc(w.Fields.Requirements(), func(r fields.Requirement) bool { return !identity.Has(r.Field) })
}

var errNoBody = errors.New("the answer does not hold the object at the informer's version")

// versionIn decodes the answer to a write.
func (w *watcher) versionIn(write writes.Write) (v *version, err error) {
	c := w.informer.codec
	if write.Body == nil || write.Resource != w.target.Resource.GroupVersionResource {
		return nil, errNoBody
	}
	// Metadata can be read from the protobuf of any kind, but an envelope is checked against the format.
	format := c.format
	if format == shape.OnlyMetadata {
		format = shape.Protobuf
	}
	err = shape.NewDecoder(format, c.gvk).Single(bytes.NewReader(write.Body), write.ContentType, func(raw *shape.Raw) (err error) {
		if !(&version{uid: write.Object.UID, resourceVersion: write.Object.ResourceVersion}).is(raw.Identity()) || keyOf(raw.Identity()) != write.Key() {
			return errNoBody
		}
		v, err = w.newVersion(raw, decoded)
		return err
	})
	return v, err
}

// The methods below need the mutex.

func (w *watcher) wroteDeletion(write writes.Write) {
	i, k, uid := w.informer, write.Key(), write.Object.UID
	if !w.selectsAll() {
		i.writes++
		w.ownDeletions[uid] = ownDeletion{i.writes, time.Now()}
	}
	switch shown := i.shown(k); {
	case shown != nil && shown.uid == uid && writes.Ordered(shown.resourceVersion):
		w.getAhead(k, nil, shown.resourceVersion).deleted = uid
	case !slices.Contains(i.gone[:], uid):
		// The watch may yet deliver this object, or an earlier one of its name.
		w.doubt(write, "")
	}
}

// hasDeleted takes a version that may be nil.
func (w *watcher) hasDeleted(v *version) bool { return v != nil && w.ownDeletions[v.uid].write != 0 }

func (i *Informer) noteGone(uid string) {
	i.gone[i.nextGone], i.nextGone = uid, (i.nextGone+1)%len(i.gone)
}

// knows reports whether readers get a name's state as of a resourceVersion, or a later one.
func (w *watcher) knows(k key, resourceVersion string) bool {
	if a := w.informer.ahead[k]; a != nil && reached(a.at, resourceVersion) {
		return true
	}
	seen := w.informer.seen(k)
	return reached(w.resourceVersion, resourceVersion) || seen != nil && reached(seen.resourceVersion, resourceVersion)
}

// learn takes what the server held of a name at a resourceVersion, which is nil for nothing.
func (w *watcher) learn(k key, v *version, at string) {
	a := w.informer.ahead[k]
	if writes.Ordered(at) && !w.knows(k, at) && (a == nil || v == nil || v.uid != a.deleted) &&
		!w.hasDeleted(v) && !w.informer.listed[k.Namespace].outdates(v) {
		w.getAhead(k, v, at)
	}
}

func (w *watcher) getAhead(k key, v *version, at string) *ahead {
	i := w.informer
	i.writes++
	a := &ahead{seen: i.seen(k), at: at, write: i.writes}
	i.ahead[k] = a
	i.show(k, v)
	return a
}

// see takes what the watch has delivered for a name, which is nil for nothing.
func (w *watcher) see(k key, v *version, resourceVersion string) {
	i := w.informer
	if d := i.doubts[k]; d != nil && reached(resourceVersion, d.at) {
		i.endDoubt(d)
	}
	if l := i.listed[k.Namespace]; l.outdates(v) && !w.knows(k, l.at) {
		w.getAhead(k, nil, l.at).write = l.write
	}
	if w.hasDeleted(v) && i.shown(k) == nil {
		a := cmp.Or(i.ahead[k], &ahead{at: v.resourceVersion, write: w.ownDeletions[v.uid].write})
		a.deleted, i.ahead[k] = v.uid, a
	}
	if a := i.ahead[k]; a != nil {
		if a.seen = v; !a.endsAt(resourceVersion) {
			return
		}
		delete(i.ahead, k)
	}
	i.show(k, v)
}

// catchUp forgets the writes that the watch has passed, though with no event for their names.
func (w *watcher) catchUp() {
	if reached(w.resourceVersion, w.checked) {
		w.forgetWrites(w.checkedWrites)
	} else {
		w.forgetWrites(0)
	}
}

// forgetWrites also forgets those up to a number, which the watch is known to have had. Their
// versions cannot tell, if the server has been restored from a backup.
func (w *watcher) forgetWrites(upTo uint64) {
	i := w.informer
	for k, a := range i.ahead {
		if w.covers(k) && (a.write <= upTo || a.endsAt(w.resourceVersion)) {
			delete(i.ahead, k)
			i.show(k, a.seen)
			i.charge(a.seen)
		}
	}
	maps.DeleteFunc(w.ownDeletions, func(_ string, d ownDeletion) bool {
		return d.write <= upTo || !w.failing && time.Since(d.when) > ownDeletionsLast
	})
	for namespace, l := range i.listed {
		if i.watcherOf(namespace) == w && (l.write <= upTo || reached(w.resourceVersion, l.at)) {
			delete(i.listed, namespace)
		}
	}
	for k, d := range i.doubts {
		if w.covers(k) && (d.write <= upTo || reached(w.resourceVersion, d.at)) {
			i.endDoubt(d)
		}
	}
}
