package tracker

import (
	"cmp"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/internal/failure"
)

// indexAbove is the number of dependencies past which a map beats a scan.
const indexAbove = 8

// An observer is one reconciled object. Most have a reference or two, and there
// may be very many, so it is kept small. All fields but tenant and name are
// guarded by the tracker's mutex.
type observer struct {
	*tenant
	name string

	first *dependency
	// wakes lists those since the last pass began.
	wakes *wake
	size  int32
	// passes counts those running. Overlapping ones act as one, which is
	// incomplete if any of them is.
	passes     int16
	incomplete bool
	forgotten  bool
}

// A dependency lasts while any of its four claims does.
type dependency struct {
	subscription source.Subscription
	next         *dependency
	// leasedUntil is a time on the clock of the tracker's leases, or 0.
	leasedUntil uint32
	// reading is the claim of the running pass, kept that of the last complete
	// one, and retained that of the last pass if it was not complete.
	reading, kept, retained bool
}

var _ source.Observer = (*observer)(nil)

// Observer returns the key.
func (o *observer) Observer() types.NamespacedName {
	return types.NamespacedName{Namespace: o.namespace, Name: o.name}
}

// Wake records the cause and enqueues the observer.
func (o *observer) Wake(subscription source.Subscription, change source.Change) {
	w := wake{subscription: subscription, change: change.Type}
	if object := cmp.Or(change.New, change.Old); object != nil {
		w.namespace, w.name = object.Namespace, object.Name
		if w.name == o.name && w.namespace == o.namespace && subscription.Query().ExceptObserver {
			return
		}
	}
	o.wake(w, change)
}

func (o *observer) wake(w wake, change source.Change) {
	t := o.tracker
	w.unixNano = time.Now().UnixNano()
	t.mu.Lock()
	// A cluster whose configuration was replaced is unavailable until it is read again, so that
	// wake is passed on even if it ends a wait.
	wanted := !o.forgotten && !o.lapsed(w.subscription) && (!t.endWait(w.subscription) || change.Type == source.ChangeType(failure.Unavailable))
	if wanted {
		o.wakes = w.push(o.wakes)
	}
	t.mu.Unlock()
	if wanted {
		t.wake(o.Observer(), change)
	}
}

// index returns the observer's dependencies by query, or nil if they are few.
func (o *observer) index() map[source.Query]*dependency {
	if o.size <= indexAbove {
		return nil
	}
	return o.tracker.indexes[o]
}

func (o *observer) find(q source.Query) *dependency {
	if index := o.index(); index != nil {
		return index[q]
	}
	for d := o.first; d != nil; d = d.next {
		if d.subscription.Query() == q {
			return d
		}
	}
	return nil
}

// holds takes the tracker's mutex.
func (o *observer) holds(q source.Query) bool {
	o.tracker.mu.Lock()
	defer o.tracker.mu.Unlock()
	return o.find(q) != nil
}

// subscribe returns a new subscription, for add or release to take. mu is held, but
// is let go of meanwhile.
func (o *observer) subscribe(q source.Query) source.Subscription {
	o.tracker.unlockAndCancel()
	defer o.tracker.mu.Lock()
	return q.From.Subscribe(q, o)
}

func (o *observer) release(subscription source.Subscription) {
	o.tracker.released = append(o.tracker.released, subscription)
}

// add makes a new subscription a dependency, unless another goroutine has made one
// for the same query meanwhile.
func (o *observer) add(q source.Query, subscription source.Subscription) *dependency {
	if d := o.find(q); d != nil {
		o.release(subscription)
		return d
	}
	added := &dependency{subscription: subscription, next: o.first}
	o.first = added
	o.size++
	if index := o.index(); index != nil {
		index[q] = added
	} else if o.size > indexAbove {
		index = map[source.Query]*dependency{}
		for d := o.first; d != nil; d = d.next {
			index[d.subscription.Query()] = d
		}
		o.tracker.indexes[o] = index
	}
	return added
}

// prune updates each dependency's claims and releases those left with none, and
// then the observer itself if it has nothing left.
func (o *observer) prune(update func(*dependency)) {
	index := o.index()
	for link := &o.first; *link != nil; {
		d := *link
		update(d)
		if d.reading || d.kept || d.retained || d.leasedUntil != 0 {
			link = &d.next
			continue
		}
		*link = d.next
		o.size--
		if index != nil {
			delete(index, d.subscription.Query())
		}
		o.release(d.subscription)
	}
	if index != nil && o.size <= indexAbove {
		delete(o.tracker.indexes, o)
	}
	if o.size == 0 && o.passes == 0 {
		o.tracker.remove(o)
	}
}

func (o *observer) forget() {
	o.tracker.remove(o)
	o.prune(func(d *dependency) { d.reading, d.kept, d.retained, d.leasedUntil = false, false, false, 0 })
}
