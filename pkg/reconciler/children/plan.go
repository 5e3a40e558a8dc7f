package children

import (
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// The values of the label. They are stored in clusters.
const (
	labelActive = "active"
	labelDone   = "done"
)

// A parentState is what is known of a child's parent.
type parentState int

const (
	parentPresent parentState = iota
	// parentWaiting is being deleted in the foreground: it waits for the child.
	parentWaiting
	parentGone
	// parentOutOfReach is of a kind that has namespaces, and so owns no cluster-scoped object.
	parentOutOfReach
)

// An edit is a change to the three things of a child that are ours. The zero
// edit changes nothing.
type edit struct {
	label         string
	hold, release bool
	record        *record
	dropRecord    bool
}

// A plan is what is to be done about one child.
type plan struct {
	edit
	// deleteNow follows the edit. Otherwise deadline is that of a pending
	// deletion, or zero.
	deleteNow bool
	deadline  time.Time
	// malformed says why the child's annotation was ignored.
	malformed error
}

func (p plan) writes() bool { return p.edit != edit{} || p.deleteNow }

// parentOf returns the child's controller if it is of the parent kind, in any
// version, and nil otherwise.
func (c Config) parentOf(child metav1.Object) *metav1.OwnerReference {
	owner := metav1.GetControllerOfNoCopy(child)
	if owner == nil || schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind).GroupKind() != c.Parent.GroupKind() {
		return nil
	}
	return owner
}

func (c Config) holds(child metav1.Object) bool {
	return slices.Contains(child.GetFinalizers(), c.Name)
}

// recorded returns the child's recorded deletion, or nil. Whoever may patch an object can
// write a record, so one counts only beside an owner reference to the parent kind. That lends
// no right: whoever can set such a reference can have the garbage collector delete the object.
func (c Config) recorded(child metav1.Object) (*record, error) {
	text, ok := child.GetAnnotations()[c.Name]
	if !ok || c.parentOf(child) == nil {
		return nil, nil
	}
	return parseRecord(text, child.GetUID())
}

// decide holds every rule of the controller. It does no I/O.
func (c Config) decide(child metav1.Object, req request, parent parentState, now time.Time) plan {
	var p plan
	held, terminating := c.holds(child), child.GetDeletionTimestamp() != nil
	if !req.isFor(child, c.parentOf(child)) {
		req = request{}
	}

	switch label := child.GetLabels()[c.Name]; {
	case label == labelDone && req.delete && !terminating:
		// A deadline is kept only by a child in the watch.
		p.label = labelActive
	case label != labelActive:
		p.release = held
		return p
	case parent == parentOutOfReach, c.parentOf(child) == nil && metav1.GetControllerOfNoCopy(child) != nil:
		// Another controller's child is left alone until we stand in its way.
		p.release = held && terminating
		return p
	}

	var deletion *record
	deletion, p.malformed = c.recorded(child)
	if req.delete && !terminating {
		since := req.at
		if deletion != nil {
			since = deletion.RequestedAt
		}
		if wanted := newRecord(child.GetUID(), since, req.delay); deletion == nil || !wanted.DeleteAt.Equal(deletion.DeleteAt) {
			deletion, p.record = wanted, wanted
		}
	}
	deleting := deletion != nil || req.delete
	if deletion != nil && !terminating {
		if p.deleteNow = !now.Before(deletion.DeleteAt); !p.deleteNow {
			p.deadline = deletion.DeleteAt
		}
	}

	p.release = held && (req.release || parent == parentGone || p.deleteNow ||
		terminating && (deleting || parent == parentWaiting))
	if req.done && !deleting {
		p.label = labelDone
	}
	return p
}

// restore returns the edit that makes a child as Claim left it, and false if it
// is too late: the server adds no finalizer to a terminating object.
func (c Config) restore(child metav1.Object) (edit, bool) {
	e := edit{hold: !c.holds(child)}
	if child.GetLabels()[c.Name] != labelActive {
		e.label = labelActive
	}
	_, e.dropRecord = child.GetAnnotations()[c.Name]
	return e, !e.hold || child.GetDeletionTimestamp() == nil
}
