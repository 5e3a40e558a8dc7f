package apply

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/duckwatch/duckwatch/internal/apply"
	"github.com/duckwatch/duckwatch/internal/engine/source"
)

// An Object is a pointer to a Go type of any kind, or an *unstructured.Unstructured.
type Object interface {
	metav1.Object
	runtime.Object
}

// ErrNotOwned is matched by the error for a child whose name is taken by an object that is not in
// the set, and does not have the parent as its controller. The parent is woken when that changes.
var ErrNotOwned = apply.ErrNotOwned

// A Set is the children that a parent has under one name, for the length of one pass.
type Set struct {
	set *apply.Set
	// err is why there is no set.
	err error
}

// NewSet returns a set of the object that the pass of ctx reconciles. Its name, such as
// "example.com/shop", is a qualified name of at most 63 bytes, and must never change. A
// second call in a pass gives the same set. The methods return any error of NewSet's.
//
// The set keeps its inventory on the parent, and updates the annotations, the finalizers and the
// resourceVersion of the given object when it does. So that must be the reconciler's own copy.
//
// The children are in the cluster of duck.WithCluster, and are written as the user of
// duck.WithImpersonation. Each is taken from a method's context, or else from ctx.
func NewSet(ctx context.Context, name string, parent Object, opts ...Option) *Set {
	var options apply.Options
	for _, opt := range opts {
		opt(&options)
	}
	set, err := apply.Open(ctx, name, parent, options)
	return &Set{set, err}
}

// Apply creates the children, or brings them in line with what is given, and deletes none. It makes
// no request for one that needs nothing. It leaves each child's live state in its argument, so
// build them anew in every pass. A child with no namespace gets its parent's.
//
// It returns nil once every child is ready, and otherwise a conditions.Wait that names those
// which are not, joined with the errors of those that have failed. The parent is woken when a
// child drifts or goes, and when its readiness changes.
func (s *Set) Apply(ctx context.Context, children ...Object) error {
	if s.err != nil {
		return s.err
	}
	return s.set.Apply(ctx, objects(children))
}

// Sync is Apply, and then prunes every child that this pass has not applied. Call it last. What it
// returns is about all the children of the pass.
//
// It prunes nothing if an apply of this pass has failed, or if any read of this pass had no
// answer, and returns that error even if the reconciler has ignored it. That an object or a
// kind is missing is an answer.
func (s *Set) Sync(ctx context.Context, children ...Object) error {
	if s.err != nil {
		return s.err
	}
	return s.set.Sync(ctx, objects(children))
}

// Finalize deletes the children, lets go of those that are kept, and then removes the set's finalizer
// from the parent. Until then it returns what it waits for, and the parent is woken. It deletes no
// child of a parent that was deleted with --cascade=orphan.
//
// Call it whenever the parent has a deletion timestamp: under Knative, in FinalizeKind. It also
// empties the set of a parent that stays.
func (s *Set) Finalize(ctx context.Context) error {
	if s.err != nil {
		return s.err
	}
	return s.set.Finalize(ctx)
}

// Abandon gives up on the children, for when their cluster or the rights to them will not come back. It
// removes the set's finalizer and inventory from the parent, and makes no other request. The
// garbage collector still deletes the children that have an owner reference.
func (s *Set) Abandon(ctx context.Context) error {
	if s.err != nil {
		return s.err
	}
	return s.set.Abandon(ctx)
}

// Children says what this pass has done so far: first with the children that it has declared, in
// their order, and then with those that are no longer declared.
func (s *Set) Children() []Child {
	if s.err != nil {
		return nil
	}
	return s.set.Children()
}

func objects(children []Object) []apply.Object {
	converted := make([]apply.Object, len(children))
	for i, child := range children {
		converted[i] = child
	}
	return converted
}

// A Child has the APIVersion, Kind, Namespace and Name of one, the Action that the pass has taken
// with it, whether it is Ready, and a Message that says why it is not.
type Child = source.ChildStatus

// An Action is what a pass has done with a child.
type Action = source.Action

// The actions.
const (
	// Unchanged is for a child that needed no write.
	Unchanged = source.Unchanged
	// Created is also for one that somebody had deleted.
	Created = source.Created
	// Changed is for one whose declaration was new.
	Changed = source.Changed
	// Repaired is for one whose declared fields somebody had changed.
	Repaired = source.Repaired
	// Adopted is for one that had the parent as its controller, and was not in the set.
	Adopted = source.Adopted
	// Recreated is for one that was deleted because of [Recreate].
	Recreated = source.Recreated
	// Pruned is for one that was deleted because it is no longer declared.
	Pruned = source.Pruned
	// Kept is for one that was let go instead.
	Kept = source.Kept
	// Postponed is for one whose write or deletion waits for something.
	Postponed = source.Postponed
	// Failed is for one with an error.
	Failed = source.Failed
)
