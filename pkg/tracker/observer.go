package tracker

import (
	"k8s.io/apimachinery/pkg/types"

	"github.com/duckwatch/duckwatch/internal/source"
)

// indexAbove is the number of dependencies past which a map beats a scan.
const indexAbove = 8

// An observer is one reconciled object. Most have a reference or two, and there
// may be very many, so whatever is not always needed is in extras. All fields
// but tracker and key are guarded by the tracker's mutex.
type observer struct {
	tracker *Tracker
	key     types.NamespacedName

	first  *dependency
	extras *extras
	size   int32
	// passes counts those running. Overlapping ones act as one, which is
	// unsettled if any of them is.
	passes    int16
	unsettled bool
	forgotten bool
}

type extras struct {
	index map[source.Query]*dependency
	history
}

// A dependency lasts while any of its four claims does.
type dependency struct {
	subscription source.Subscription
	next         *dependency
	// leasedUntil is a tick of the tracker's leases, or 0.
	leasedUntil uint32
	// reading is the claim of the running pass, kept that of the last settled
	// one, and retained that of the last pass if it was not settled.
	reading, kept, retained bool
}

// Observer returns the key. The fake factory reports it to tests.
func (o *observer) Observer() types.NamespacedName { return o.key }

// Wake records the cause and enqueues the observer.
func (o *observer) Wake(subscription source.Subscription, change source.Change) {
	t := o.tracker
	t.mu.Lock()
	wanted := !o.forgotten
	if wanted {
		o.ensureExtras().record(subscription, change)
	}
	t.mu.Unlock()
	if wanted {
		t.wake(o.key)
	}
}

func (o *observer) ensureExtras() *extras {
	if o.extras == nil {
		o.extras = &extras{}
	}
	return o.extras
}

func (o *observer) find(q source.Query) *dependency {
	if o.extras != nil && o.extras.index != nil {
		return o.extras.index[q]
	}
	for d := o.first; d != nil; d = d.next {
		if d.subscription.Query() == q {
			return d
		}
	}
	return nil
}

func (o *observer) add(q source.Query) *dependency {
	added := &dependency{subscription: o.tracker.source.Subscribe(q, o), next: o.first}
	o.first = added
	o.size++
	switch {
	case o.extras != nil && o.extras.index != nil:
		o.extras.index[q] = added
	case o.size > indexAbove:
		o.ensureExtras().index = map[source.Query]*dependency{}
		for d := o.first; d != nil; d = d.next {
			o.extras.index[d.subscription.Query()] = d
		}
	}
	return added
}

// prune updates each dependency's claims and releases those left with none, and
// then the observer itself if it has nothing left.
func (o *observer) prune(update func(*dependency)) {
	for link := &o.first; *link != nil; {
		d := *link
		update(d)
		if d.reading || d.kept || d.retained || d.leasedUntil != 0 {
			link = &d.next
			continue
		}
		*link = d.next
		o.size--
		if o.extras != nil {
			delete(o.extras.index, d.subscription.Query())
			o.extras.release(d.subscription)
		}
		d.subscription.Cancel()
	}
	if o.size <= indexAbove && o.extras != nil {
		o.extras.index = nil
	}
	if o.size == 0 && o.passes == 0 && !o.forgotten {
		o.forgotten = true
		delete(o.tracker.observers, o.key)
	}
}

func (o *observer) forget() {
	if !o.forgotten {
		o.forgotten = true
		delete(o.tracker.observers, o.key)
	}
	o.prune(func(d *dependency) { d.reading, d.kept, d.retained, d.leasedUntil = false, false, false, 0 })
}
