package informer

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/duckwatch/duckwatch/internal/engine/watch"
	"github.com/duckwatch/duckwatch/internal/kube/shape"
	"github.com/duckwatch/duckwatch/internal/kube/writes"
)

// A listing is one read of a whole scope: the first sync, or one after the watch could not resume.
// Its objects go to the store and to the handlers one by one, so it never holds the kind.
type listing struct {
	*watcher
	throttle
	// after is the number of the last write that the listing is certain to have.
	after uint64
}

// Initial begins a listing.
func (w *watcher) Initial(ctx context.Context) watch.Initial {
	i := w.informer
	i.mu.Lock()
	defer i.unlock()
	w.listings++
	w.isListing = true
	return &listing{watcher: w, throttle: throttle{ctx: ctx, of: i}, after: i.writes}
}

func (l *listing) Add(raw *shape.Raw) error {
	if !l.unchanged(raw) {
		l.stored(raw, l)
	}
	return l.gather()
}

// unchanged deals with an object that the watch has delivered before, and reports whether it is one.
// Handlers get it as an update, as in a resync.
func (l *listing) unchanged(raw *shape.Raw) bool {
	i := l.informer
	i.mu.Lock()
	defer i.unlock()
	v := i.seen(keyOf(raw.Identity()))
	if !v.isExactly(raw) {
		return false
	}
	v.listing = l.listings
	i.noteMisfit(v.key, nil)
	wants := func(each *listener) bool { return each.handler != nil && !each.resyncs[l.watcher].skipped }
	if !l.synced || !slices.ContainsFunc(i.listeners, wants) {
		return true
	}
	whole := v.whole()
	if whole == nil {
		i.unlocked(func() { whole = l.contentOf(raw) })
	}
	l.waitForListeners(wants)
	for _, each := range i.listeners {
		if wants(each) {
			each.offer(event{change: updated, old: reference{v, whole}, current: reference{v, whole}}, true)
		}
	}
	return true
}

func (l *listing) Remove(raw *shape.Raw) { l.deleted(raw, l) }

func (l *listing) Finish(resourceVersion string) error {
	i := l.informer
	for _, k := range l.missed() {
		l.tell(writes.Unknown, &shape.Object{Namespace: k.Namespace, Name: k.Name})
		i.mu.Lock()
		l.remove(k, nil, resourceVersion, l.resourceVersion)
		i.unlock()
	}

	i.mu.Lock()
	defer i.unlock()
	l.resourceVersion, l.synced = resourceVersion, true
	l.forgetWrites(l.after)
	i.synced = true
	for _, w := range i.watchers {
		i.synced = i.synced && w.synced
	}
	if i.synced {
		i.announce()
		i.gathered = true
		for _, each := range slices.Clone(i.listeners) {
			each.checkSynced()
		}
		i.supplyCurrent()
		i.progressed()
	}
	return nil
}

// missed returns the objects that the listing has not had.
func (l *listing) missed() (keys []key) {
	i := l.informer
	i.mu.RLock()
	defer i.mu.RUnlock()
	for _, v := range l.allSeen() {
		if v.listing != l.listings && i.misfits[v.key] == nil {
			keys = append(keys, v.key)
		}
	}
	for k, m := range i.misfits {
		if m.listing != l.listings && l.covers(k) {
			keys = append(keys, k)
		}
	}
	return keys
}

func (l *listing) Close() {
	l.informer.mu.Lock()
	defer l.informer.unlock()
	l.isListing = false
}

// controller-runtime adds a controller's handler only after the informer has synced, and says
// nothing beforehand. By then the data would be dropped, and would have to be downloaded again.
// So before the first drop the Informer says that it has synced, and pauses for the handlers.
// Nobody can tell, because reads wait for the real end of the sync.
const (
	// Controllers start together. The sync goes on when no handler has come for gatherTime.
	gatherTime = 100 * time.Millisecond
	// If nobody has come after unwantedAfter, as on a replica that is not the leader, the download
	// ends. It begins again with the first handler or reader.
	unwantedAfter = time.Second
)

var errUnwanted = errors.New("nobody wants the informer's objects yet")

func (l *listing) gather() error {
	i := l.informer
	i.mu.Lock()
	defer i.unlock()
	if i.gathered || i.overBudget() == nil {
		return nil
	}
	if i.announce() && i.wanted() {
		i.wantedAt = time.Now()
	}
	if !i.awaitFor(l.ctx, unwantedAfter, i.wanted) && !l.synced {
		for _, v := range l.allSeen() {
			l.see(v.key, nil, "")
		}
		l.endWatch(errUnwanted)
		return errUnwanted
	}
	for left := gatherTime; left > 0 && l.ctx.Err() == nil && i.ctx.Err() == nil; left = gatherTime - time.Since(i.wantedAt) {
		if i.awaitFor(l.ctx, left, func() bool { return i.gathered }) {
			break
		}
	}
	i.gathered = true
	i.progressed()
	i.trim()
	return nil
}

// announce has HasSynced be true, and reports whether that is new. It needs the mutex.
func (i *Informer) announce() bool {
	if i.HasSynced() {
		return false
	}
	close(i.announced)
	return true
}

// wanted needs the mutex.
func (i *Informer) wanted() bool { return !i.wantedAt.IsZero() }

func (i *Informer) awaitWanted() {
	i.mu.Lock()
	defer i.unlock()
	i.await(i.ctx, i.wanted)
}
