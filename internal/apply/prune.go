package apply

import (
	"encoding/json"
	"errors"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/internal/failure"
	"github.com/duckwatch/duckwatch/internal/kube/kinds"
	"github.com/duckwatch/duckwatch/internal/kube/kubeapi"
	"github.com/duckwatch/duckwatch/internal/kube/shape"
)

// This file removes the children that are no longer declared.

// A leftover is a child that has to go.
type leftover struct {
	key
	*live
	in *survey
	// gone says that it has been deleted or let go.
	gone   bool
	action source.Action
	err    error
}

func (l *leftover) kept() bool { return isKept(l.kind, l.Annotations[PruneKey]) }

// A survey is what has been found in one place.
type survey struct {
	place
	resource  kinds.Resource
	leftovers []*leftover
	// complete says that the server has listed the place, and not the cache.
	complete bool
	err      error
}

// isClear reports whether the place is known to hold no child that is not declared.
func (s *survey) isClear() bool {
	return s.complete && s.err == nil && !slices.ContainsFunc(s.leftovers, func(l *leftover) bool { return !l.gone })
}

func (c *call) prune() error {
	found, err := c.inventory()
	if err != nil {
		return err
	}
	declared, needsFinalizer := map[place]*entry{}, false
	for _, e := range c.entries {
		declared[e.place] = e
		needsFinalizer = needsFinalizer || !c.reaches(e.place) && (!e.kept || !isKept(e.kind, e.meta.Annotations[PruneKey]))
	}
	dropsFinalizer := !needsFinalizer && c.hasFinalizer()
	var surveys []*survey
	for _, p := range found.sorted() {
		s := &survey{place: p}
		if e := declared[p]; e != nil && (!dropsFinalizer || c.reaches(p)) {
			objects, err := e.subscription.List()
			s.resource, s.err = e.resource, failure.Tracked(err)
			c.findLeftovers(s, objects)
		} else {
			c.survey(s)
		}
		if failure.ReasonOf(s.err) == failure.UnknownKind || errors.Is(s.err, errUnconfirmed) {
			// Nothing can be deleted there. The place stays, for the day that its kind is served again.
			s.err, s.complete, c.unserved = nil, false, append(c.unserved, p)
		}
		surveys = append(surveys, s)
	}
	if slices.ContainsFunc(surveys, func(s *survey) bool { return slices.ContainsFunc(s.leftovers, c.needsWrite) }) {
		if err := c.confirmDeclaration(); err != nil {
			return err
		}
	}
	return errors.Join(c.remove(surveys, func(place, error) bool { return false }), c.record(func(r *record) {
		// The record may be newer than the one that the surveys went by, and have more places.
		unclear := r.places.Clone()
		for _, s := range surveys {
			if s.isClear() {
				if unclear.Delete(s.place); declared[s.place] == nil {
					r.places.Delete(s.place)
				}
			}
		}
		mayDrop := dropsFinalizer && !slices.ContainsFunc(unclear.UnsortedList(), func(p place) bool { return !c.reaches(p) })
		r.finalizer = needsFinalizer || r.finalizer && !mayDrop
	}))
}

// errUnconfirmed is matched by the error for a kind that is not served, and whose objects may remain.
var errUnconfirmed = errors.New("the children of a kind cannot be confirmed gone")

// survey subscribes to a place, and has the server list it unless the cache shows that there is only waiting to do.
func (c *call) survey(s *survey) {
	kind := s.kind.WithVersion("")
	subscription, err := c.pass.Depend(c.queryOf(kind, s.namespace), noPreparation)
	if s.err = err; err != nil {
		return
	}
	objects, err := subscription.List()
	if failure.ReasonOf(err) == failure.UnknownKind && slices.Contains(c.past.unserved, s.place) {
		s.err = failure.Tracked(err)
		return
	}
	found := c.resolve(kind)
	switch s.resource = found.resource; {
	case failure.ReasonOf(found.err) == failure.UnknownKind:
		s.err = c.confirmKindGone(s.kind, found.err)
		s.complete = s.err == nil
		return
	case found.err != nil:
		s.err = c.retried(found.err)
		return
	case s.resource.Namespaced != (s.namespace != ""):
		s.complete = true // no object of the kind can be there
		return
	}
	if c.findLeftovers(s, objects); len(s.leftovers) > 0 && !slices.ContainsFunc(s.leftovers, c.needsWrite) {
		return
	}
	objects, err = c.connection.Fetch(c.ctx, source.Query{Kind: s.resource.GroupVersionKind(), Namespace: s.namespace, Selector: c.selector(), Shape: childShape})
	s.leftovers, s.complete, s.err = nil, true, c.retried(err)
	c.findLeftovers(s, objects)
}

// confirmKindGone asks as the set's identity, which has the right if it has applied the definition, and else as the controller.
func (c *call) confirmKindGone(kind schema.GroupKind, unserved error) error {
	err := source.ConfirmKindGone(c.ctx, c.connection, kind, unserved)
	if errors.Is(err, failure.ErrForbidden) && c.used.Identity != nil {
		var controller source.Connection
		if controller, err = source.Connect(c.source, source.Target{Cluster: c.used.Cluster}, c.pass.Observer().Namespace); err == nil {
			err = source.ConfirmKindGone(c.ctx, controller, kind, unserved)
		}
	}
	if err == nil {
		return nil
	}
	return failure.New(failure.ReasonOf(err), "%v", err).Also(errUnconfirmed)
}

func (c *call) findLeftovers(s *survey, objects []*shape.Object) {
	for _, o := range objects {
		k := key{s.place, o.Name}
		if _, declared := c.byUID[types.UID(o.UID)]; declared && o.UID != "" || c.byKey[k] != nil {
			continue
		}
		found, err := childOf(o)
		if err != nil {
			s.err = err
		} else if l := found.open(); c.holds(k, &l.ObjectMeta) {
			s.leftovers = append(s.leftovers, &leftover{key: k, live: l, in: s, action: source.Postponed})
		}
	}
}

// needsWrite is false for a leftover that can only be waited for.
func (c *call) needsWrite(l *leftover) bool {
	return l.kept() || l.DeletionTimestamp == nil && c.neededBy(l) == nil
}

// neededBy returns a declared child that would be deleted along with a leftover, or nil.
func (c *call) neededBy(l *leftover) *entry {
	if rankOf(l.kind) > 0 {
		return nil
	}
	defined := (&declared{content: l.content}).defined()
	for _, e := range c.byKey {
		if l.kind == namespaceKind && e.namespace == l.name || l.kind == definitionKind && e.kind == defined {
			return e
		}
	}
	return nil
}

// remove deletes or lets go the leftovers. Those of a rank are deleted only once all of the higher ones have
// gone. One counts as gone if excused holds for its error.
func (c *call) remove(surveys []*survey, excused func(place, error) bool) error {
	var problems []error
	held := false
	for rank := ranks - 1; rank >= 0; rank-- {
		var all, due []*leftover
		unknown := false
		for _, s := range surveys {
			if rankOf(s.kind) == rank {
				all, problems, unknown = append(all, s.leftovers...), append(problems, s.err), unknown || s.err != nil
			}
		}
		for _, l := range all {
			if l.kept() || !held && c.needsWrite(l) {
				due = append(due, l)
			}
		}
		concurrently(due, func(l *leftover) { l.err = c.removeOne(l) })
		for _, l := range all {
			if excused(l.place, l.err) {
				l.gone, l.err, l.action = true, nil, source.Unchanged
			}
			if !l.gone && l.err == nil && l.in.complete && l.DeletionTimestamp != nil {
				_ = c.later(nil) // the cache may never show it
			}
			held, problems = held || !l.gone, append(problems, l.err)
			c.removed = append(c.removed, c.statusOf(l))
		}
		held = held || unknown
	}
	return joinDistinct(problems)
}

func (c *call) statusOf(l *leftover) source.ChildStatus {
	status := source.ChildStatus{APIVersion: l.in.resource.GroupVersion().String(), Kind: l.kind.Kind, Namespace: l.namespace, Name: l.name, Action: l.action}
	switch {
	case l.err != nil:
		status.Action, status.Message = source.Failed, failure.Shorten(l.err.Error())
	case l.gone:
	case l.DeletionTimestamp != nil && len(l.Finalizers) > 0:
		status.Message = failure.Shorten("it is being deleted, and waits for the finalizers " + strings.Join(l.Finalizers, ", "))
	case l.DeletionTimestamp != nil:
		status.Message = "it is being deleted"
	case c.neededBy(l) != nil:
		status.Message = "it is not deleted while a declared child needs it"
	default:
		status.Message = "it is deleted once the children that may need it have gone"
	}
	return status
}

// removeOne decides again whenever the child turns out to have changed, since it may have been marked to be kept.
func (c *call) removeOne(l *leftover) error {
	kind := l.in.resource.GroupVersionKind()
	for attempt, wasKept := 1, l.kept(); ; attempt++ {
		verb, action, change := "delete", source.Pruned, deletionOf(l.live)
		if l.kept() {
			verb, action = "let go of", source.Kept
			change = kubeapi.Change{PatchType: types.MergePatchType, FieldManager: c.manager, Patch: metadataPatch(&l.ObjectMeta,
				content{"labels": content{c.label: nil}, "ownerReferences": c.otherOwners(&l.ObjectMeta)})}
		}
		answer, err := c.write(kind, l.key, change)
		if err == nil {
			var left struct {
				Metadata metav1.ObjectMeta `json:"metadata"`
			}
			// The answer is a Status, the object from before, or the object as a finalizer holds it.
			if err := json.Unmarshal(answer, &left); err != nil {
				return malformedAnswer(l.key)
			}
			l.action, l.gone = action, action == source.Kept || left.Metadata.DeletionTimestamp == nil
			l.DeletionTimestamp = left.Metadata.DeletionTimestamp
			return nil
		}
		if !isStale(err) || attempt == maxAttempts {
			return c.refusal(verb, l.key, l.in.resource, err, (&declared{key: l.key}).secretValues(l.live))
		}
		found, err := c.fetch(kind, l.key)
		if err != nil {
			return err
		}
		wasOwned := c.owns(&l.ObjectMeta)
		if found != nil {
			l.live = found.open()
		}
		switch {
		case found == nil || l.Labels[c.label] != c.id || !c.holds(l.key, &l.ObjectMeta):
			l.action, l.gone = source.Unchanged, true
			return nil
		case wasKept && !l.kept(), wasOwned && !c.owns(&l.ObjectMeta):
			// Its turn may not have come, or its parent may have just been deleted with --cascade=orphan.
			return c.changedSinceRead(l.key)
		}
	}
}
