package tracker

import (
	"cmp"
	"math"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/duckwatch/duckwatch/internal/engine/source"
)

const (
	// unitsPerLease makes the end of a lease precise, and yet fit in four bytes.
	unitsPerLease = 1 << 16
	// sweepsPerLease is how often the leases that have ended are released.
	sweepsPerLease = 16
)

// leases is the clock by which they expire. Its timer runs only while there are any.
type leases struct {
	length, unit time.Duration
	epoch        time.Time
	timer        *time.Timer
	// remaining says that a lease has been seen or begun since the last sweep began.
	remaining bool
}

func newLeases(length time.Duration) leases {
	return leases{length: length, unit: max(length/unitsPerLease, 1), epoch: time.Now()}
}

// after returns the clock's reading, which wraps around, once d has passed.
func (l *leases) after(d time.Duration) uint32 { return uint32((time.Since(l.epoch) + d) / l.unit) }

// running reports whether a dependency has a lease that has not ended.
func (l *leases) running(d *dependency) bool {
	return d.leasedUntil != 0 && int32(d.leasedUntil-l.after(0)) > 0
}

func (l *leases) sweepInterval() time.Duration { return max(l.length/sweepsPerLease, time.Millisecond) }

func (l *leases) stop() {
	if l.timer != nil {
		l.timer.Stop()
	}
}

// lapsed reports whether only a lease held a subscription, and that has ended since
// the last sweep. The tracker's mutex is held.
func (o *observer) lapsed(subscription source.Subscription) bool {
	if o.tracker.leases.timer == nil {
		return false
	}
	d := o.find(subscription.Query())
	return d != nil && !d.reading && !d.kept && !d.retained && !o.tracker.leases.running(d)
}

// lease begins or renews a lease, and reports which.
func (t *Tracker) lease(key types.NamespacedName, q source.Query) (subscription source.Subscription, begun bool, err error) {
	t.mu.Lock()
	defer t.unlockAndCancel()
	var d *dependency
	for d == nil {
		if t.stopped {
			return nil, false, nil // a controller that drains its queue must not see failures
		}
		o := t.ensureObserver(key)
		if d = o.find(q); d != nil {
			break
		}
		if int(o.size) >= t.referenceLimit {
			o.prune(func(*dependency) {})
			return nil, false, t.overLimit(key)
		}
		// An observer that holds nothing yet may be removed while it subscribes.
		if subscription = o.subscribe(q); o.forgotten {
			o.release(subscription)
		} else {
			d = o.add(q, subscription)
		}
	}
	begun, d.leasedUntil = !t.leases.running(d), cmp.Or(t.leases.after(t.leases.length), math.MaxUint32)
	t.leases.remaining = true
	if t.leases.timer == nil {
		t.leases.timer = time.AfterFunc(t.leases.sweepInterval(), t.expireLeases)
	}
	return d.subscription, begun, nil
}

func (t *Tracker) expireLeases() {
	t.mu.Lock()
	defer t.unlockAndCancel()
	t.leases.remaining = false
	for o := range t.all {
		o.prune(func(d *dependency) {
			if !t.leases.running(d) {
				d.leasedUntil = 0
			}
			t.leases.remaining = t.leases.remaining || d.leasedUntil != 0
		})
	}
	if t.leases.remaining {
		t.leases.timer.Reset(t.leases.sweepInterval())
	} else {
		t.leases.timer = nil
	}
}
