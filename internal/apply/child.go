package apply

import (
	"fmt"
	"net/http"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/internal/failure"
	"github.com/duckwatch/duckwatch/internal/kube/kubeapi"
)

// This file makes the requests for one declared child.

// An attempt is the work on one child in one pass.
type attempt struct {
	*call
	e *entry
	// conflicts counts the writes that were decided on an outdated version.
	conflicts int
	// applied says that an apply has succeeded, and no conflict has come since. Whatever the server has
	// made of that is the best that can be had.
	applied bool
}

// carryOut takes steps until the child needs no more.
func (c *call) carryOut(e *entry) error {
	if e.current == nil && e.foreign && c.isForeign(e) {
		return notOwned(e.key, c.name)
	}
	a := &attempt{call: c, e: e}
	e.foreign = false
	for range 3 * maxAttempts {
		var l *live
		if e.current != nil {
			l = e.current.open()
		}
		next := c.decide(e.declared, l, c.reaches(e.place))
		if next.step == refuse {
			if e.current, e.foreign = nil, true; !c.isForeign(e) {
				_ = c.later(nil)
			}
			return notOwned(e.key, c.name)
		}
		if l != nil {
			if err := c.claim(e, l.UID); err != nil {
				return err
			}
		}
		switch e.kept = next.kept; {
		case next.step == await:
			return nil
		case next.step == nothing, a.applied && next.step != disown && l != nil:
			e.matched, e.settled = e.mark, true
			return nil
		}
		if err := a.take(next, l); err != nil {
			return err
		}
	}
	return c.later(failure.New("Conflict", "cannot apply %s: it keeps changing", e.key))
}

// isForeign subscribes to the object that has a child's name, so that the parent is woken when that goes. It
// reports false if the cache has an answer, and that is not an object of somebody else's.
func (c *call) isForeign(e *entry) bool {
	subscription, err := c.pass.Depend(source.Query{From: c.connection, Kind: e.gvk(), Namespace: e.namespace, Name: e.name, Shape: metadataShape}, noPreparation)
	if err != nil {
		return false
	}
	o, err := subscription.Get("", "")
	if err != nil {
		return failure.ReasonOf(err) == failure.Pending
	}
	m, fits := o.Value.(*metav1.PartialObjectMetadata)
	return fits && !c.mayApply(e.key, &m.ObjectMeta, c.reaches(e.place))
}

// take makes one write. If it was decided on an outdated version, take reads the child again.
func (a *attempt) take(next decision, l *live) error {
	e, change, lost := a.e, kubeapi.Change{PatchType: types.MergePatchType, FieldManager: a.manager}, a.contested(next)
	if err := a.holdBack(next, l, lost); err != nil {
		return err
	}
	// A child that keeps changing must not keep the set from ever applying it.
	anyVersion := a.conflicts >= 2 && (next.step == update || next.step == repair)
	if err := a.checkParent(next, l, anyVersion); err != nil {
		return err
	}
	switch next.step {
	case takeOver:
		change.Patch = metadataPatch(&l.ObjectMeta, content{"managedFields": next.managedFields})
	case disown:
		change.Patch = metadataPatch(&l.ObjectMeta, content{"ownerReferences": a.otherOwners(&l.ObjectMeta)})
	default:
		change.PatchType, change.Patch = types.ApplyYAMLPatchType, a.body(e.declared, l, next.owned, !anyVersion)
	}
	e.askedServer = true
	answer, err := a.write(e.gvk(), e.key, change)
	if onlyImmutable(err) && l != nil && e.recreate && (!next.kept || l.Annotations[PruneKey] == "") && a.pass.Doubted() == nil {
		return a.deleteToRecreate(l)
	}
	if err != nil {
		return a.readAgainAfter("apply", err, l)
	}
	if e.current, err = decodeAnswer(e.gvk(), answer, e.subscription); err != nil {
		return malformedAnswer(e.key)
	}
	a.applied = a.applied || change.PatchType == types.ApplyYAMLPatchType
	if len(lost) > 0 {
		e.fight = e.fight.after(time.Now(), lost)
	}
	if e.status.Action == source.Unchanged {
		e.status.Action = a.actionOf(next, l)
	}
	return nil
}

// checkParent asks the server about the parent before the writes that an outdated copy of it must not cause.
func (a *attempt) checkParent(next decision, l *live, anyVersion bool) error {
	if l == nil {
		return a.confirmRecord()
	}
	// A conflict may be the garbage collector's doing, for a deletion with --cascade=orphan.
	if getsOwner := next.owned && !a.owns(&l.ObjectMeta); anyVersion || getsOwner {
		if err := a.confirmParent(a.conflicts > 0); err != nil {
			return err
		}
	}
	endsKeep := isKept(a.e.kind, l.Annotations[PruneKey]) && !next.kept
	if endsKeep {
		if err := a.confirmDeclaration(); err != nil {
			return err
		}
	}
	if endsKeep || l.Labels[a.label] != a.id {
		return a.confirmRecord()
	}
	return nil
}

func (a *attempt) actionOf(next decision, l *live) source.Action {
	switch {
	case next.step == create:
		return source.Created
	case !a.holds(a.e.key, &l.ObjectMeta):
		return source.Adopted
	case next.step == repair:
		return source.Repaired
	}
	return source.Changed
}

// contested returns the fields that a step restores, as a fight counts them.
func (a *attempt) contested(next decision) (fields []string) {
	switch e := a.e; {
	case e.matched != e.mark || e.status.Action == source.Recreated:
	case next.step != repair || len(next.lost) == 0:
		return []string{""}
	default:
		for _, path := range next.lost {
			fields = append(fields, path.String())
		}
	}
	return fields
}

// holdBack returns an error if those fields have been repaired too often lately.
func (a *attempt) holdBack(next decision, l *live, fields []string) error {
	now := time.Now()
	until := a.e.fight.holdsUntil(now, fields)
	if !until.After(now) {
		return nil
	}
	a.wakeAt(until)
	who, what := "another writer", "deleting it, or removing it from the set"
	if fields[0] != "" {
		what = "changing " + strings.Join(fields[:min(len(fields), maxProblems)], ", ")
		if managers := a.managersOf(&l.ObjectMeta, next.lost); len(managers) > 0 {
			who = fmt.Sprintf("the field manager %.128q", managers[0])
		}
	}
	return failure.Tracked(failure.New(contested, "repairs of %s are slowed down, because %s keeps %s; stop one of the two from setting that", a.e.key, who, what))
}

// readAgainAfter takes the error of a write, and returns nil if another step may succeed.
func (a *attempt) readAgainAfter(verb string, cause error, before *live) error {
	e := a.e
	a.applied = false
	if a.conflicts++; isStale(cause) && a.conflicts < maxAttempts {
		current, err := a.fetch(e.gvk(), e.key)
		if err != nil {
			return err
		}
		// A create also gets a 404 if the namespace is missing.
		if e.current = current; current != nil || before != nil || kubeapi.Code(cause) != http.StatusNotFound {
			return nil
		}
	}
	return a.refusal(verb, e.key, e.resource, cause, e.secretValues(before))
}

func (a *attempt) deleteToRecreate(l *live) error {
	if err := a.confirmDeclaration(); err != nil {
		return err
	}
	e := a.e
	if _, err := a.write(e.gvk(), e.key, deletionOf(l)); err != nil {
		return a.readAgainAfter("delete", err, l)
	}
	e.status.Action = source.Recreated
	current, err := a.fetch(e.gvk(), e.key) // a finalizer may hold it
	e.current = current
	return err
}

// deletionOf returns one that holds only for that version of a child, and takes its own dependents along.
func deletionOf(l *live) kubeapi.Change {
	return kubeapi.Change{Delete: &metav1.DeleteOptions{
		Preconditions:     &metav1.Preconditions{UID: &l.UID, ResourceVersion: &l.ResourceVersion},
		PropagationPolicy: new(metav1.DeletePropagationBackground),
	}}
}

func (c *call) write(kind schema.GroupVersionKind, k key, change kubeapi.Change) ([]byte, error) {
	return c.connection.Write(c.ctx, source.Request{Kind: kind, Namespace: k.namespace, Name: k.name, Change: change})
}

// fetch asks the server, and returns nil for an object that is absent.
func (c *call) fetch(kind schema.GroupVersionKind, k key) (*child, error) {
	found, err := c.connection.Fetch(c.ctx, source.Query{Kind: kind, Namespace: k.namespace, Name: k.name, Shape: childShape})
	switch {
	case failure.ReasonOf(err) == failure.NotFound:
		return nil, nil
	case err != nil:
		return nil, c.retried(err)
	}
	return childOf(found[0])
}
