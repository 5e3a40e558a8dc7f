package informer

import (
	"strconv"

	apiwatch "k8s.io/apimachinery/pkg/watch"

	"github.com/duckwatch/duckwatch/internal/kube/shape"
	"github.com/duckwatch/duckwatch/internal/kube/writes"
)

// Event applies one event of the watch.
func (w *watcher) Event(e shape.Event) error {
	switch e.Type {
	case apiwatch.Bookmark:
		w.informer.mu.Lock()
		defer w.informer.unlock()
		w.resourceVersion = e.Version
		w.catchUp()
	case apiwatch.Deleted:
		w.deleted(e.Raw, nil)
	default:
		w.stored(e.Raw, nil)
	}
	return nil
}

// stored takes an object of an event, or of a listing unless that is nil.
func (w *watcher) stored(raw *shape.Raw, in *listing) {
	i, identity := w.informer, raw.Identity()
	k := keyOf(identity)
	i.mu.RLock()
	shown := i.shown(k)
	i.mu.RUnlock()
	v, err := w.newVersion(raw, shown != nil && shown.uid == identity.UID && shown.readAt.Load() != 0)
	w.tell(writes.Stored, identity)

	i.mu.Lock()
	defer i.unlock()
	if in != nil {
		in.waitForListeners(func(*listener) bool { return true })
	}
	replacedAfter := w.advance(identity, in)
	if err != nil {
		i.shared.Logger.Warnw("An informer's handlers miss an object that it cannot read", "error", err.Error())
		i.noteMisfit(k, &misfit{err: err, labels: identity.Labels, listing: w.listings})
		w.see(k, i.seen(k), identity.ResourceVersion)
		return
	}
	i.noteMisfit(k, nil)
	v.listing = w.listings
	e := event{change: added, current: reference{v, v.content}, initial: !w.synced}
	old := i.seen(k)
	if old != nil {
		e = event{change: updated, old: reference{old, old.whole()}, current: e.current}
	}
	w.see(k, v, identity.ResourceVersion)
	for _, l := range i.listeners {
		l.offer(e, in != nil)
	}
	w.supplyOld(old, replacedAfter)
	if in == nil {
		i.chargeAsRecent(v)
	} else {
		i.charge(v)
	}
	if in == nil || i.gathered {
		i.trim()
	}
}

// deleted takes the last state of an object that has gone, or has left the scope's selectors.
func (w *watcher) deleted(raw *shape.Raw, in *listing) {
	i, identity := w.informer, raw.Identity()
	last, err := w.newVersion(raw, packed)
	if w.selectsAll() {
		w.tell(writes.Deleted, identity)
	} else {
		w.tell(writes.Unknown, &shape.Object{Namespace: identity.Namespace, Name: identity.Name})
	}

	i.mu.Lock()
	defer i.unlock()
	i.noteGone(identity.UID)
	replacedAfter := w.advance(identity, in)
	if err != nil {
		last = nil
	}
	w.remove(keyOf(identity), last, identity.ResourceVersion, replacedAfter)
}

// remove gives handlers the object's last state, or a tombstone if that is nil. It needs the mutex.
func (w *watcher) remove(k key, last *version, reachedVersion, replacedAfter string) {
	i := w.informer
	i.noteMisfit(k, nil)
	old := i.seen(k)
	w.see(k, nil, reachedVersion)
	if old == nil {
		return
	}
	e := event{change: lost, old: reference{old, old.whole()}}
	if last != nil {
		e = event{change: deleted, old: reference{last, last.content}}
	}
	for _, l := range i.listeners {
		l.offer(e, false)
	}
	w.supplyOld(old, replacedAfter)
}

// advance notes how far an event has brought the watch. It returns the latest resourceVersion at
// which the server is known to have held the previous version of the object. It needs the mutex.
func (w *watcher) advance(o *shape.Object, in *listing) (replacedAfter string) {
	if in != nil {
		return w.resourceVersion
	}
	w.resourceVersion = o.ResourceVersion
	if n, err := strconv.ParseUint(o.ResourceVersion, 10, 64); err == nil {
		return strconv.FormatUint(n-1, 10)
	}
	return ""
}

func (w *watcher) tell(outcome writes.Outcome, o *shape.Object) {
	if changed := w.informer.config.Changed; changed != nil {
		changed(writes.Write{Resource: w.target.Resource.GroupVersionResource, Outcome: outcome, Object: *o, KeepsLabels: true})
	}
}
