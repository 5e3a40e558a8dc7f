package children

import (
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/duckwatch/duckwatch/internal/failure"
)

// resolve finds out, once, whether the parent kind has namespaces. An owner
// reference does not say.
func (c *core) resolve(ctx context.Context) error {
	if c.resolved.Load() {
		return nil
	}
	mapping, err := c.source.RESTMapping(ctx, c.config.Parent)
	if err != nil {
		return fmt.Errorf("looking up the parent kind: %w", err)
	}
	c.clusterParent.Store(mapping.Scope.Name() == meta.RESTScopeNameRoot)
	if c.clusterParent.Load() {
		c.widenFor("")
	}
	c.resolved.Store(true)
	c.wakeParents()
	return nil
}

func (c *core) parentKey(childNamespace, name string) types.NamespacedName {
	if c.clusterParent.Load() {
		return types.NamespacedName{Name: name}
	}
	return types.NamespacedName{Namespace: childNamespace, Name: name}
}

// leaderKey returns the key whose leader looks after the child: its parent's,
// or its own if it has none.
func (c *core) leaderKey(child types.NamespacedName, l link) types.NamespacedName {
	if l.parent != (parentID{}) {
		return c.parentKey(child.Namespace, l.parent.name)
	}
	return child
}

// stateOf says what the object now under a parent's name, or nil, means for the
// children of the parent with that UID.
func (c *core) stateOf(parent metav1.Object, uid types.UID) parentState {
	switch {
	case parent == nil || parent.GetUID() != uid:
		return parentGone
	case parent.GetDeletionTimestamp() != nil && slices.Contains(parent.GetFinalizers(), metav1.FinalizerDeleteDependents) &&
		!slices.Contains(parent.GetFinalizers(), c.parentFinalizer):
		return parentWaiting
	}
	return parentPresent
}

// cachedParent returns the state of the child's parent in the informer, where
// parentGone is only a suspicion.
func (c *core) cachedParent(child metav1.Object) parentState {
	owner := c.config.parentOf(child)
	if owner == nil {
		return parentGone
	}
	if child.GetNamespace() == "" && !c.clusterParent.Load() {
		return parentOutOfReach
	}
	return c.stateOf(c.parent.Cached(c.parentKey(child.GetNamespace(), owner.Name)), owner.UID)
}

// confirmedParent is cachedParent with a live read behind parentGone, for a
// child that was itself read live.
func (c *core) confirmedParent(ctx context.Context, child metav1.Object) (parentState, error) {
	state, owner := c.cachedParent(child), c.config.parentOf(child)
	if state != parentGone || owner == nil {
		return state, nil
	}
	if !c.config.holds(child) || child.GetLabels()[c.config.Name] != labelActive {
		// The answer would change nothing.
		return parentPresent, nil
	}

	parent, err := c.fetch(ctx, c.config.Parent.GroupKind().WithVersion(""), c.parentKey(child.GetNamespace(), owner.Name))
	if failure.ReasonOf(err) == failure.UnknownKind {
		// The objects of a CRD with no served version still exist. If the CRD was deleted
		// instead, the garbage collector deletes their children.
		if child.GetDeletionTimestamp() != nil {
			return parentGone, nil
		}
		c.queue.AddAfter(task{job: jobChild, key: keyOf(child)}, recheck)
		return parentPresent, nil
	}
	if err != nil {
		return parentPresent, fmt.Errorf("cannot tell whether the parent of %s is gone: %w", c.describe(keyOf(child)), err)
	}
	if state = c.stateOf(parent, owner.UID); state != parentGone {
		// The informer lags or is filtered, and may never see this parent go.
		c.queue.AddAfter(task{job: jobChild, key: keyOf(child)}, recheck)
	}
	return state, nil
}
