package informer

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/tools/cache"
)

type change uint8

const (
	added change = iota
	updated
	deleted
	// lost is a deletion that the watch has missed.
	lost
)

// An event has no old object if it adds one, and no current one if it takes one away.
type event struct {
	old, current reference
	change       change
	initial      bool
}

// A reference keeps an object's content alive, whatever the store does with its version. The
// content is nil while it has to be fetched.
type reference struct {
	*version
	whole *content
}

func (r reference) lacking() bool { return r.version != nil && r.whole == nil }

func (e *event) references() [2]*reference { return [...]*reference{&e.old, &e.current} }

func (e *event) key() key { return cmp.Or(e.current.version, e.old.version).key }

func (e *event) lacking() bool { return e.old.lacking() || e.current.lacking() }

// A listener is a handler's registration and its backlog. The Informer's mutex guards it.
type listener struct {
	informer *Informer
	// handler is nil for the backfill of indexes, which gets only the objects that were there.
	handler cache.ResourceEventHandler
	// onlyMetadata says that the handler takes a dropped object as it is.
	onlyMetadata bool
	resyncs      map[*watcher]resync
	synced       chan struct{}

	// ready holds the events that can be delivered. The others wait by object, in order, behind
	// one that lacks a content.
	ready   []event
	waiting map[key][]event
	// bytes is the size of the droppable objects that those events hold.
	bytes int
	// initial counts the events of the initial list that have yet to be handled.
	initial             int
	delivering, removed bool
}

// maxBacklog is how many bytes of droppable objects a listener is given ahead, of those that the
// server could send again.
const maxBacklog = 2 << 20

func (l *listener) hasRoom() bool { return l.bytes < maxBacklog || l.removed }

// AddEventHandler adds a handler with the default period of resyncs.
func (i *Informer) AddEventHandler(handler cache.ResourceEventHandler) (cache.ResourceEventHandlerRegistration, error) {
	return i.AddEventHandlerWithOptions(handler, cache.HandlerOptions{})
}

// AddEventHandlerWithResyncPeriod adds a handler, which gets no resyncs if the period is 0.
func (i *Informer) AddEventHandlerWithResyncPeriod(handler cache.ResourceEventHandler, period time.Duration) (cache.ResourceEventHandlerRegistration, error) {
	return i.AddEventHandlerWithOptions(handler, cache.HandlerOptions{ResyncPeriod: &period})
}

// AddEventHandlerWithOptions adds a handler, which first gets the objects that are there.
func (i *Informer) AddEventHandlerWithOptions(handler cache.ResourceEventHandler, options cache.HandlerOptions) (cache.ResourceEventHandlerRegistration, error) {
	return i.add(&listener{handler: handler}, options.ResyncPeriod)
}

// AddMetadataHandler adds a handler that needs neither resyncs nor the data of dropped objects,
// and so causes no requests.
func (i *Informer) AddMetadataHandler(handler cache.ResourceEventHandler) (cache.ResourceEventHandlerRegistration, error) {
	return i.add(&listener{handler: handler, onlyMetadata: true}, new(time.Duration(0)))
}

func (i *Informer) add(l *listener, period *time.Duration) (cache.ResourceEventHandlerRegistration, error) {
	i.mu.Lock()
	defer i.unlock()
	switch {
	case l.handler == nil:
		return nil, errors.New("cannot add a nil handler to an informer")
	case i.IsStopped():
		return nil, errors.New("cannot add a handler to an informer that has stopped")
	}
	l.planResyncs(i, period)
	return i.listen(l), nil
}

// listen needs the mutex.
func (i *Informer) listen(l *listener) *listener {
	l.informer, l.synced = i, make(chan struct{})
	i.listeners, i.wantedAt = append(i.listeners, l), time.Now()
	for _, w := range i.watchers {
		for _, v := range w.allSeen() {
			l.enqueue(event{change: added, current: reference{v, v.whole()}, initial: true})
		}
	}
	l.checkSynced()
	i.progressed()
	return l
}

// RemoveEventHandler discards the handler's backlog.
func (i *Informer) RemoveEventHandler(registration cache.ResourceEventHandlerRegistration) error {
	l, ok := registration.(*listener)
	if !ok || l.informer != i {
		return fmt.Errorf("cannot remove a %T, which is not a registration of this informer", registration)
	}
	i.mu.Lock()
	defer i.unlock()
	l.remove()
	return nil
}

func (l *listener) HasSynced() bool                     { return cache.IsDone(l) }
func (l *listener) HasSyncedChecker() cache.DoneChecker { return l }
func (l *listener) Done() <-chan struct{}               { return l.synced }
func (l *listener) Name() string                        { return fmt.Sprintf("%s, for a %T", l.informer.Name(), l.handler) }

// The methods below need the mutex, except for deliver and handle.

func (l *listener) remove() {
	i := l.informer
	l.removed, l.ready, l.waiting = true, nil, nil
	i.listeners = slices.DeleteFunc(i.listeners, func(other *listener) bool { return other == l })
	i.progressed()
}

func (l *listener) checkSynced() {
	i := l.informer
	if l.initial > 0 || !i.synced || l.HasSynced() {
		return
	}
	close(l.synced)
	if l.handler == nil {
		l.remove()
	}
}

// offer takes a change. If it is of a listing, a listener with no room is not given the object
// now, but when it has caught up.
func (l *listener) offer(e event, ofListing bool) {
	if l.handler == nil {
		return
	}
	if ofListing && !l.hasRoom() {
		if e.current.whole = nil; e.old.version == e.current.version {
			e.old.whole = nil
		}
	}
	l.enqueue(e)
}

func (l *listener) enqueue(e event) {
	for _, r := range e.references() {
		if r.lacking() && l.onlyMetadata {
			r.whole = r.content
		}
		l.bytes += l.cost(*r)
	}
	if e.initial {
		l.initial++
	}
	if k := e.key(); e.lacking() || len(l.waiting[k]) > 0 {
		if l.waiting == nil {
			l.waiting = map[key][]event{}
		}
		l.waiting[k] = append(l.waiting[k], e)
		if e.current.lacking() {
			l.informer.supplyCurrent()
		}
		return
	}
	l.release(e)
}

func (l *listener) cost(r reference) int {
	if r.whole == nil || l.onlyMetadata || !l.informer.codec.drops {
		return 0
	}
	return int(r.size)
}

func (l *listener) lacks(v *version) bool {
	return slices.ContainsFunc(l.waiting[v.key], func(e event) bool {
		return e.old == reference{version: v} || e.current == reference{version: v}
	})
}

// supply gives the waiting events a version's content, and releases those that are then complete.
func (l *listener) supply(v *version, whole *content) {
	events := l.waiting[v.key]
	for n := range events {
		for _, r := range events[n].references() {
			if r.version == v && r.whole == nil {
				r.whole = whole
				l.bytes += l.cost(*r)
			}
		}
	}
	for ; len(events) > 0 && !events[0].lacking(); events = events[1:] {
		l.release(events[0])
		events[0] = event{}
	}
	if len(events) > 0 {
		l.waiting[v.key] = events
	} else if delete(l.waiting, v.key); len(l.waiting) == 0 {
		l.waiting = nil
	}
}

func (l *listener) release(e event) {
	l.ready = append(l.ready, e)
	if !l.delivering {
		l.delivering = true
		l.informer.background(l.deliver)
	}
}

// deliver runs only while there are events, so an idle handler costs no goroutine.
func (l *listener) deliver() {
	i := l.informer
	i.mu.Lock()
	defer i.unlock()
	for len(l.ready) > 0 && !i.IsStopped() {
		e := l.ready[0]
		l.ready[0], l.ready = event{}, l.ready[1:]
		if l.handler == nil {
			i.index(e.current.version, e.current.whole)
		}
		i.unlocked(func() { l.handle(e) })
		hadRoom := l.hasRoom()
		if l.bytes -= l.cost(e.old) + l.cost(e.current); !hadRoom && l.hasRoom() {
			i.progressed()
		}
		if e.initial {
			l.initial--
			l.checkSynced()
		}
	}
	l.ready, l.delivering = nil, false
	// Its room may be taken by events that wait behind others.
	i.progressed()
}

func (l *listener) handle(e event) {
	if l.handler == nil {
		return
	}
	defer utilruntime.HandleCrash()
	var values [2]any
	for n, r := range e.references() {
		if r.version == nil {
			continue
		}
		var err error
		if values[n], err = l.informer.codec.valueOf(r.version, r.whole); err != nil {
			l.informer.shared.Logger.Warnw("An informer's handler misses an object that it cannot read", "error", err.Error())
			return
		}
	}
	switch old, current := values[0], values[1]; e.change {
	case added:
		l.handler.OnAdd(current, e.initial)
	case updated:
		l.handler.OnUpdate(old, current)
	case deleted:
		l.handler.OnDelete(old)
	case lost:
		l.handler.OnDelete(cache.DeletedFinalStateUnknown{Key: storeKey(e.key()), Obj: old})
	}
}

func storeKey(k key) string { return cache.NamespacedNameAsObjectName(k).String() }
