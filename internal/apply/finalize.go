package apply

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/duckwatch/duckwatch/internal/failure"
)

// Finalize is that of package pkg/apply.
func (s *Set) Finalize(ctx context.Context) error {
	s.calls.Lock()
	defer s.calls.Unlock()
	c, connectErr := s.begin(ctx)
	if c == nil {
		return connectErr
	}
	s.closedBy, s.entries, s.byKey, s.byUID = "Finalize", nil, map[key]*entry{}, map[types.UID]key{}
	p := &s.parentCopy
	if _, recorded := p.meta.Annotations[s.inventoryKey]; !recorded && !c.hasFinalizer() && !c.lacksOwnWrite() {
		return nil
	}
	if err := c.confirmParent(true); err != nil && !isWait(err) {
		return err
	}
	deleted := p.meta.DeletionTimestamp != nil
	switch {
	case p.gone:
		return nil
	case deleted && s.orphans(p.meta):
		return c.forget()
	case connectErr != nil:
		return connectErr
	case !deleted && p.outdated:
		return c.confirmDeclaration()
	}
	found, err := c.inventory()
	if err != nil {
		return err
	}
	// What the garbage collector reaches goes with the parent anyway. A namespace that is being deleted
	// takes its RoleBindings along, so waiting for a right there would be for ever.
	leftToCollector := func(at place, err error) bool {
		return deleted && c.reaches(at) && (errors.Is(err, failure.ErrForbidden) || errors.Is(err, errUnconfirmed))
	}
	s.past.unserved = nil
	witnessed, _ := s.witnessOf(p.meta)
	var surveys []*survey
	for _, at := range found.sorted() {
		each := &survey{place: at}
		if c.survey(each); leftToCollector(at, each.err) {
			continue
		}
		if errors.Is(each.err, errUnconfirmed) {
			each.err = c.later(each.err)
		}
		// The garbage collector takes the owner references away before the finalizer "orphan".
		if deleted && !witnessed && c.reaches(at) && slices.ContainsFunc(each.leftovers, func(l *leftover) bool { return !l.kept() && !c.owns(&l.ObjectMeta) }) {
			return c.forget()
		}
		surveys = append(surveys, each)
	}
	if err := c.remove(surveys, leftToCollector); err != nil {
		return err
	}
	var waiting []string
	for _, each := range surveys {
		for _, l := range each.leftovers {
			if !l.gone {
				waiting = append(waiting, fmt.Sprintf("%s (%s)", l.key, c.statusOf(l).Message))
			}
		}
	}
	if len(waiting) > 0 {
		return failure.Wait("Deleting", "waiting for the deletion of %s", listed(waiting))
	}
	return c.forget()
}

// Abandon is that of package pkg/apply.
func (s *Set) Abandon(ctx context.Context) error {
	s.calls.Lock()
	defer s.calls.Unlock()
	c, err := s.begin(ctx)
	if c == nil { // it needs no connection
		return err
	}
	return c.forget()
}
