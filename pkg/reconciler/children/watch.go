package children

import (
	"cmp"
	"errors"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/internal/failure"
	"github.com/duckwatch/duckwatch/internal/kube/shape"
)

// A watch follows the active children of one namespace, or of all.
type watch struct {
	core      *core
	namespace string
	// subscription is guarded by core.leadership.
	subscription source.Subscription

	// The rest is guarded by core.mu. err is the state that the index reflects, which
	// lags the subscription's: a watch that has synced is not yet a full index.
	err error
	// served is the subscription, once the index has been loaded from it.
	served source.Subscription
	// unread holds the children that changed while a read of them was pending.
	unread sets.Set[types.NamespacedName]
}

// get returns nil and no error for a child that is not in the watch.
func (w *watch) get(key types.NamespacedName) (*shape.Object, error) {
	object, err := w.served.Get(key.Namespace, key.Name)
	if failure.ReasonOf(err) == failure.NotFound {
		return nil, nil
	}
	return object, err
}

// Wake brings the index up to date. Wakes may overtake each other, so it reads
// the subscription under the lock and takes only a name from the change.
func (w *watch) Wake(subscription source.Subscription, change source.Change) {
	c := w.core
	defer c.wakeParents()
	c.mu.Lock()
	defer c.mu.Unlock()

	switch changed := cmp.Or(change.New, change.Old); {
	case c.watches[w.namespace] != w:
	case w.err == nil && changed != nil:
		w.read(types.NamespacedName{Namespace: changed.Namespace, Name: changed.Name})
	case w.err == nil && change.CaughtUp:
		for _, key := range w.unread.UnsortedList() {
			w.read(key)
		}
		c.releaseWaiting()
	default:
		w.reload(subscription)
	}
}

// read brings one child's place in the index up to date. The caller holds core.mu.
func (w *watch) read(key types.NamespacedName) {
	switch object, err := w.get(key); {
	case err == nil:
		w.unread.Delete(key)
		isNew := !w.core.index.has(key)
		if w.core.observe(key, object, true); isNew && object != nil {
			w.core.settleClaim(key, metadataOf(object))
		}
	case errors.Is(err, failure.ErrPending):
		w.unread.Insert(key) // a wake follows
	default:
		w.reload(w.served)
	}
}

// reload replaces the watch's part of the index. The caller holds core.mu.
func (w *watch) reload(subscription source.Subscription) {
	c := w.core
	objects, err := subscription.List()
	if err == nil {
		// Only a sweep that starts after the watch leaves no gap in which a child
		// can lose its label unseen.
		c.queue.Add(task{job: jobSweep, key: types.NamespacedName{Namespace: w.namespace}})
	}
	if err == nil || failure.ReasonOf(err) != failure.ReasonOf(w.err) {
		c.releaseWaiting()
	}
	w.err, w.served, w.unread = err, subscription, sets.New[types.NamespacedName]()

	listed := sets.New[types.NamespacedName]()
	for _, object := range objects {
		key := types.NamespacedName{Namespace: object.Namespace, Name: object.Name}
		listed.Insert(key)
		c.observe(key, object, false)
	}
	for key := range c.index.links {
		if inScope(w.namespace, key.Namespace) && !listed.Has(key) {
			c.observe(key, nil, false)
			// The sweep that follows the next sync finds it, if it has strayed.
			delete(c.strays, key)
		}
	}
}

// releaseWaiting has the parents whose List failed woken. The caller holds mu.
func (c *core) releaseWaiting() {
	c.due = append(c.due, c.waiting.UnsortedList()...)
	clear(c.waiting)
}

// observe records a child as it is now, nil if it is not in the watch. The
// caller holds mu.
func (c *core) observe(key types.NamespacedName, object *shape.Object, changed bool) {
	old, watched := c.index.links[key]
	if !watched && object == nil {
		return
	}
	c.announce(key, old, changed)
	switch metadata := metadataOf(object); {
	case object == nil:
		c.index.remove(key)
		// The watch does not say whether it was deleted or only lost the label.
		if !old.known || old.held {
			c.strays[key] = old
		}
	case metadata != nil:
		c.index.put(key, c.config.linkOf(metadata))
	case !watched || string(old.uid) != object.UID:
		// Otherwise the link stays: a child that stops fitting must not vanish from its
		// parent's list.
		c.index.put(key, link{uid: types.UID(object.UID)})
	}
	c.announce(key, c.index.links[key], changed)
	c.queue.Add(task{job: jobChild, key: key})
}

// announce notes that the child's parent is to be woken. The caller holds mu.
func (c *core) announce(child types.NamespacedName, l link, changed bool) {
	if l.parent != (parentID{}) {
		key := types.NamespacedName{Namespace: child.Namespace, Name: l.parent.name}
		c.changed[key] = c.changed[key] || changed
	}
}

// wakeParents sends the wakes that are owed. Those for changed children wait
// until discovery has said whether a parent's key has a namespace.
func (c *core) wakeParents() {
	c.mu.Lock()
	due := c.due
	c.due = nil
	var changed map[types.NamespacedName]bool
	if c.resolved.Load() && len(c.changed) > 0 {
		changed, c.changed = c.changed, map[types.NamespacedName]bool{}
	}
	c.mu.Unlock()

	for _, key := range due {
		c.parent.Enqueue(key, false)
	}
	for key, isChange := range changed {
		c.parent.Enqueue(c.parentKey(key.Namespace, key.Name), isChange)
	}
}

// parentChanged looks at the children of a parent that is going or has gone.
func (c *core) parentChanged(parent metav1.Object) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, key := range c.index.of(parent) {
		c.queue.Add(task{job: jobChild, key: key})
	}
}
