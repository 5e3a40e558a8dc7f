package tracker

import (
	"cmp"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"knative.dev/pkg/kmeta"
	knativetracker "knative.dev/pkg/tracker"

	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/internal/failure"
	"github.com/duckwatch/duckwatch/internal/kube/shape"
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
	q, err := t.admit(key, source.Target{}, reference{Reference: ref}, oneOrMany)
	if err != nil {
		return inKnativesWords(err, ref, obj)
	}
	if t.source == nil {
		return t.sourceErr
	}
	q.Kind.Version, q.From = "", t.source
	err = t.checkGrants(t.values, key, q, func(grants source.Query) ([]*shape.Object, error) {
		subscription, _, err := t.lease(key, grants)
		if subscription == nil && err == nil { // the tracker has stopped
			err = grants.Pending()
		}
		return listOf(subscription, err)
	})
	if err != nil {
		return err
	}
	subscription, begun, err := t.lease(key, q)
	if subscription == nil {
		return err
	}
	if begun {
		subscription.Subscriber().Wake(subscription, source.Change{Type: "Tracked"})
	}
	return rejection(subscription)
}

// inKnativesWords gives an invalid reference the message that Knative's tracker has for
// it, which its callers' tests and conditions know.
func inKnativesWords(err error, ref Reference, obj any) error {
	// It describes each bad value of a selector, which takes long for thousands.
	const mostDescribed = 1 << 10
	if errors.Is(err, ErrInvalidReference) && (reference{Reference: ref}).checkSize() == nil && sizeOf(ref.Selector) <= mostDescribed {
		if theirs := knativetracker.New(func(types.NamespacedName) {}, 0).TrackReference(ref, obj); theirs != nil {
			return failure.New(failure.InvalidReference, "%v", theirs)
		}
	}
	return err
}

// OnChanged wakes those who track obj, which must carry its apiVersion and kind.
// It is needed only to wake them after an informer of your own has seen a change.
func (t *Tracker) OnChanged(obj any) {
	subscriptions, object := t.tracking(obj)
	for _, s := range subscriptions {
		t.own(s).wake(wake{subscription: s, change: "Reported", namespace: object.Namespace, name: object.Name}, source.Change{Type: "Reported"})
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
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.DeleteFunc(all, func(s source.Subscription) bool { return t.own(s) == nil || t.own(s).lapsed(s) }), name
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
