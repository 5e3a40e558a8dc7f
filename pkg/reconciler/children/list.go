package children

import (
	"cmp"
	"errors"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/duckwatch/duckwatch/internal/failure"
	"github.com/duckwatch/duckwatch/internal/kube/shape"
)

// List returns the parent's children that have the label "active", terminating
// ones included, sorted by namespace and name. They come from the cache, so they
// are shared and read-only. The parent is woken after any change to them that
// shows in T.
//
// A child that an earlier pass created after [Controller.Claim] is never missing:
// List returns duck.ErrPending until the cache has it.
//
// The errors are those of a tracked read: return them, and the parent is woken when
// the answer changes. Children that do not fit T are named by a duck.ErrMisfit, which
// comes with those that do.
func (c *Controller[T]) List(parent metav1.Object) ([]*T, error) {
	if c.core == nil {
		return nil, errNotStarted
	}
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
	c.widenFor(parent.GetNamespace())
	if namespace := parent.GetNamespace(); namespace != "" {
		if err := c.covers(namespace); err != nil {
			return nil, failure.Tracked(err)
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()

	var errs []error
	wait := func(err error) {
		c.waiting.Insert(keyOf(parent))
		errs = append(errs, failure.Tracked(err))
	}
	for _, namespace := range c.namespaces() {
		switch w := c.watches[namespace]; {
		case !inScope(namespace, parent.GetNamespace()):
		case w == nil:
			wait(failure.New(failure.Pending, "%s children are not watched until this replica leads", c.config.Child.Kind))
		case w.err != nil:
			wait(w.err)
		case c.claims[keyOf(parent)] != nil:
			// The engine may know that the claimed child has been created.
			if err := w.served.Err(); err != nil {
				wait(err)
			}
		}
	}
	if len(errs) == 0 {
		errs = append(errs, c.unseenClaims(parent))
	}

	keys := c.index.of(parent)
	slices.SortFunc(keys, func(a, b types.NamespacedName) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	objects := make([]*shape.Object, 0, len(keys))
	for _, key := range keys {
		switch object, err := c.cached(key); {
		case err != nil:
			wait(err)
			return objects, errors.Join(errs...)
		case object == nil:
		case object.Err != nil:
			errs = append(errs, failure.Tracked(object.Err))
		case c.isChildOf(metadataOf(object), parent): // the cache may be ahead of the index
			objects = append(objects, object)
		}
	}
	return objects, errors.Join(errs...)
}

func (c *core) isChildOf(child, parent metav1.Object) bool {
	owner := c.config.parentOf(child)
	return owner != nil && (parentID{owner.Name, owner.UID}) == idOf(parent)
}

// cached returns a child from the engine's cache, or nil if it is not there. The caller
// holds mu.
func (c *core) cached(key types.NamespacedName) (*shape.Object, error) {
	for _, namespace := range c.namespaces() {
		if w := c.watches[namespace]; w != nil && w.err == nil && inScope(namespace, key.Namespace) {
			return w.get(key)
		}
	}
	return nil, nil
}

// metadataOf returns nil for an object that is nil or does not fit T.
func metadataOf(object *shape.Object) metav1.Object {
	if object == nil {
		return nil
	}
	metadata, _ := object.Value.(metav1.Object)
	return metadata
}
