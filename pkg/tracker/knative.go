package tracker

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"knative.dev/pkg/kmeta"
	knativetracker "knative.dev/pkg/tracker"

	"github.com/duckwatch/duckwatch/internal/source"
)

var _ knativetracker.Interface = (*Tracker)(nil)

// Track is TrackReference for an ObjectReference.
func (t *Tracker) Track(ref corev1.ObjectReference, obj any) error {
	return t.TrackReference(referenceOf(ref).Reference, obj)
}

// TrackReference makes obj an observer of ref, as Knative's tracker does, and
// also starts the watch. The reference belongs to no pass: it lasts for
// controller.GetTrackerLease unless it is renewed, and obj is woken once when
// the lease begins, in case it read before it tracked.
func (t *Tracker) TrackReference(ref Reference, obj any) error {
	object, err := kmeta.DeletionHandlingAccessor(obj)
	if err != nil {
		return err
	}
	key := types.NamespacedName{Namespace: object.GetNamespace(), Name: object.GetName()}
	q, err := t.admit(key, reference{Reference: ref}, oneOrMany)
	if err != nil {
		return err
	}
	q.Kind.Version = ""
	subscription, begun, err := t.lease(key, q)
	if subscription == nil {
		return err
	}
	if begun {
		subscription.Subscriber().Wake(subscription, source.Change{Type: "Tracked"})
	}
	return rejection(subscription)
}

// OnChanged wakes those who track obj, which must carry its apiVersion and kind.
// It is needed only to wake them after an informer of your own has seen a change.
func (t *Tracker) OnChanged(obj any) {
	subscriptions, object := t.tracking(obj)
	for _, s := range subscriptions {
		t.own(s).wake(wake{subscription: s, change: "Reported", namespace: object.Namespace, name: object.Name})
	}
}

// GetObservers returns those who track obj.
func (t *Tracker) GetObservers(obj any) []types.NamespacedName {
	subscriptions, _ := t.tracking(obj)
	var keys []types.NamespacedName
	for _, s := range subscriptions {
		keys = append(keys, t.own(s).Observer())
	}
	slices.SortFunc(keys, compareKeys)
	return slices.Compact(keys)
}

// OnDeletedObserver forgets obj.
func (t *Tracker) OnDeletedObserver(obj any) {
	if object, err := kmeta.DeletionHandlingAccessor(obj); err == nil {
		t.Forget(types.NamespacedName{Namespace: object.GetNamespace(), Name: object.GetName()})
	}
}

// tracking returns this tracker's subscriptions to obj's metadata, and its name.
func (t *Tracker) tracking(obj any) ([]source.Subscription, types.NamespacedName) {
	object, err := kmeta.DeletionHandlingAccessor(obj)
	if err != nil || t.source == nil {
		return nil, types.NamespacedName{}
	}
	name := types.NamespacedName{Namespace: object.GetNamespace(), Name: object.GetName()}
	all := t.source.Subscribers(object.GroupVersionKind().GroupKind(), name.Namespace, name.Name, object.GetLabels())
	return slices.DeleteFunc(all, func(s source.Subscription) bool { return t.own(s) == nil }), name
}

// own returns the subscription's observer, or nil if it is not this tracker's.
func (t *Tracker) own(s source.Subscription) *observer {
	if o, ok := s.Subscriber().(*observer); ok && o.tracker == t {
		return o
	}
	return nil
}

func compareKeys(a, b types.NamespacedName) int {
	return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
}

// ticksPerLease is the precision of expiry: a lease ends at most a tick late.
const ticksPerLease = 16

// leases is the clock by which they expire. It runs only while there are any.
type leases struct {
	tick  time.Duration
	now   uint32
	timer *time.Timer
	// remaining says that a lease has been seen or begun since the last tick began.
	remaining bool
}

func (l *leases) stop() {
	if l.timer != nil {
		l.timer.Stop()
	}
}

// lease begins or renews a lease, and reports which.
func (t *Tracker) lease(key types.NamespacedName, q source.Query) (subscription source.Subscription, begun bool, err error) {
	if t.source == nil {
		return nil, false, t.sourceErr
	}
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
	begun, d.leasedUntil = d.leasedUntil == 0, t.leases.now+ticksPerLease+1
	t.leases.remaining = true
	if t.leases.timer == nil {
		t.leases.timer = time.AfterFunc(t.leases.tick, t.expireLeases)
	}
	return d.subscription, begun, nil
}

func (t *Tracker) expireLeases() {
	t.mu.Lock()
	defer t.unlockAndCancel()
	t.leases.now++
	t.leases.remaining = false
	for o := range t.all {
		o.prune(func(d *dependency) {
			if d.leasedUntil <= t.leases.now {
				d.leasedUntil = 0
			}
			t.leases.remaining = t.leases.remaining || d.leasedUntil != 0
		})
	}
	if t.leases.remaining {
		t.leases.timer.Reset(t.leases.tick)
	} else {
		t.leases.timer = nil
	}
}
