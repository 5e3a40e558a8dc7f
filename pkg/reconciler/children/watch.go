package children

import (
	"cmp"
	"errors"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/duckwatch/duckwatch/internal/failure"
	"github.com/duckwatch/duckwatch/internal/shape"
	"github.com/duckwatch/duckwatch/internal/source"
)

// List returns the parent's children that have the label "active", terminating
// ones included, sorted by namespace and name. They come from the cache, so they
// are shared and read-only, and a child that was just created may be missing.
// The parent is woken after any change to them that shows in T.
//
// The errors are those of a tracked read, such as duck.ErrPending: return them,
// and the parent is woken when the answer changes. Children that do not fit T
// are named by a duck.ErrMisfit, which comes with those that do.
func (c *Controller[T]) List(parent metav1.Object) ([]*T, error) {
	objects, err := c.core.list(parent)
	children := make([]*T, 0, len(objects))
	for _, object := range objects {
		if child, ok := object.Value.(*T); ok {
			children = append(children, child)
		}
	}
	return children, err
}

func (c *core) list(parent metav1.Object) ([]*shape.Object, error) {
	if namespace := parent.GetNamespace(); namespace != "" {
		if err := c.covers(namespace); err != nil {
			return nil, failure.Tracked(err)
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()

	var errs []error
	for _, namespace := range c.namespaces {
		if parent.GetNamespace() != "" && !inScope(namespace, parent.GetNamespace()) {
			continue
		}
		var err error = failure.New(failure.Pending, "%s children are not watched until this replica leads", c.config.Child.Kind)
		if w := c.watches[namespace]; w != nil {
			err = w.err
		}
		if err != nil {
			c.waiting.Insert(keyOf(parent))
			errs = append(errs, failure.Tracked(err))
		}
	}

	keys := c.cache.of(parent)
	slices.SortFunc(keys, func(a, b types.NamespacedName) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	objects := make([]*shape.Object, 0, len(keys))
	for _, key := range keys {
		if object := c.cache.children[key].object; object.Err != nil {
			errs = append(errs, failure.Tracked(object.Err))
		} else {
			objects = append(objects, object)
		}
	}
	return objects, errors.Join(errs...)
}

func inScope(watched, namespace string) bool {
	return watched == source.AllNamespaces || watched == namespace
}

// covers fails for a namespace that WithNamespaces left out.
func (c *core) covers(namespace string) error {
	if slices.ContainsFunc(c.namespaces, func(watched string) bool { return inScope(watched, namespace) }) {
		return nil
	}
	return failure.New(failure.Refused, "%s children in namespace %q are not watched; add it to children.WithNamespaces",
		c.config.Child.Kind, namespace)
}

// A watch follows the active children of one namespace, or of all.
type watch struct {
	core      *core
	namespace string
	// subscription is guarded by core.leadership.
	subscription source.Subscription
	// err is guarded by core.mu. It is the state that the index reflects, which
	// lags the subscription's: a watch that has synced is not yet a full index.
	err error
}

// Wake brings the index up to date. Wakes may overtake each other, so it reads
// the subscription under the lock and takes only a name from the change.
func (w *watch) Wake(subscription source.Subscription, change source.Change) {
	c := w.core
	defer c.wakeParents()
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.watches[w.namespace] != w {
		return
	}
	if changed := cmp.Or(change.New, change.Old); changed != nil && w.err == nil {
		current, err := subscription.Get(changed.Namespace, changed.Name)
		if err == nil || failure.ReasonOf(err) == failure.NotFound {
			c.observe(types.NamespacedName{Namespace: changed.Namespace, Name: changed.Name}, current)
			return
		}
	}
	w.reload(subscription)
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
		c.due = append(c.due, c.waiting.UnsortedList()...)
		clear(c.waiting)
	}
	w.err = err

	listed := sets.New[types.NamespacedName]()
	for _, object := range objects {
		key := types.NamespacedName{Namespace: object.Namespace, Name: object.Name}
		listed.Insert(key)
		c.observe(key, object)
	}
	for key := range c.cache.children {
		if inScope(w.namespace, key.Namespace) && !listed.Has(key) {
			c.observe(key, nil)
			// The sweep that follows the next sync finds it, if it has strayed.
			delete(c.strays, key)
		}
	}
}

// observe records a child as it is now, nil if it is not in the watch. The
// caller holds mu.
func (c *core) observe(key types.NamespacedName, object *shape.Object) {
	old := c.cache.children[key]
	if old.object == object {
		return
	}
	c.announce(old.metadata)
	if object == nil {
		c.cache.remove(key)
		// The watch does not say whether it was deleted or only lost the label.
		if old.metadata == nil || c.config.holds(old.metadata) {
			c.strays[key] = old.metadata
		}
	} else {
		metadata, _ := object.Value.(metav1.Object)
		if metadata == nil && old.object != nil && old.object.UID == object.UID {
			// A child that stops fitting must not vanish from its parent's list.
			metadata = old.metadata
		}
		c.cache.put(key, entry{object: object, metadata: metadata})
		c.announce(metadata)
	}
	c.queue.Add(task{job: jobChild, key: key})
}

// announce notes that the child's parent is to be woken. The caller holds mu.
func (c *core) announce(child metav1.Object) {
	if id, ok := c.cache.parentID(child); ok {
		c.changed.Insert(types.NamespacedName{Namespace: child.GetNamespace(), Name: id.name})
	}
}

// wakeParents sends the wakes that are owed. Those for changed children wait
// until discovery has said whether a parent's key has a namespace.
func (c *core) wakeParents() {
	c.mu.Lock()
	keys := c.due
	c.due = nil
	if c.resolved.Load() && len(c.changed) > 0 {
		for key := range c.changed {
			keys = append(keys, c.parentKey(key.Namespace, key.Name))
		}
		c.changed = sets.New[types.NamespacedName]()
	}
	c.mu.Unlock()
	for _, key := range keys {
		c.parent.Enqueue(key)
	}
}

// parentChanged looks at the children of a parent that is going or has gone.
func (c *core) parentChanged(parent metav1.Object) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, key := range c.cache.of(parent) {
		c.queue.Add(task{job: jobChild, key: key})
	}
}
