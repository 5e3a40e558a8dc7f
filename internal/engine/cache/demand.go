package cache

import (
	"github.com/duckwatch/duckwatch/internal/engine/plan"
	"github.com/duckwatch/duckwatch/internal/kube/kinds"
)

// A Due is the reason why an entry or a selector needs a fill.
type Due int

// The reasons, each more pressing than the one before.
const (
	NotDue Due = iota
	// Gap says that it may have changed unseen. Metadata is enough to tell.
	Gap
	// Announced says that a watch has told of a newer version.
	Announced
	// Unserved says that some subscription has no answer.
	Unserved
)

// A Demand is a name or a selector that may need a watch or a fill.
type Demand struct {
	Scope  kinds.Scope
	Tenant string
	// Stock is as in the query that the demand is made for.
	Stock plan.Width
	// Subscribed says that the cause is a subscription, so the plan may be out of date.
	Subscribed bool
}

// Changes are what has happened to the references since they were last taken. They
// say where to look, and may be out of date themselves.
type Changes struct {
	Demands  []Demand
	Released []kinds.Scope
}

// TakeChanges returns the changes, and forgets them.
func (c *Cache) TakeChanges() (changes Changes) {
	c.mu.Lock()
	defer c.mu.Unlock()
	changes, c.changes = c.changes, Changes{}
	return changes
}

// References returns the names and selectors of a namespace that have subscribers.
func (c *Cache) References(namespace string) (all []Demand) {
	u := c.begin()
	defer u.commit()
	collect := func(r *reference, scope kinds.Scope) {
		if d, subscribed := r.demand(scope); subscribed {
			all = append(all, d)
		}
	}
	if ns := c.namespaces[namespace]; ns != nil {
		u.walkIn(ns, func(e *entry) { collect(&e.reference, e.scope()) }, func(s *selector) { collect(&s.reference, s.scope()) })
	}
	return all
}

// Referenced reports whether a name or a selector has a subscription, idle or not.
func (c *Cache) Referenced(scope kinds.Scope) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.named(scope) != nil || len(c.selectorsOf(scope)) > 0
}

// Due says why a name or a selector needs a fill now.
func (c *Cache) Due(scope kinds.Scope) (due Due) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if e := c.entry(keyOf(scope)); e != nil {
		due = e.due()
	}
	for _, s := range c.selectorsOf(scope) {
		due = max(due, s.due())
	}
	return due
}

func (e *entry) due() Due {
	switch l := e.lack; {
	case l == nil:
	case l.pending, l.lacking:
		return Unserved
	case l.announced:
		return Announced
	case l.fillTo != 0:
		return Gap
	}
	return NotDue
}

func (s *selector) due() Due {
	switch {
	case s.phase != serving:
		return Unserved
	case s.fillTo != 0:
		return Gap
	}
	return NotDue
}

// demand tells the owner to look at a scope, on behalf of a reference's tenant.
func (u *update) demand(r *reference, scope kinds.Scope, subscribed bool) {
	d, _ := r.demand(scope)
	d.Subscribed = subscribed
	u.changes.Demands, u.notify = append(u.changes.Demands, d), true
}

// demandFill asks for an entry's fill, on behalf of whoever is waiting for it.
func (u *update) demandFill(e *entry) {
	r := &e.reference
	if !e.named() {
		if waiting := append(u.awaiting(e), u.holders(e)...); len(waiting) > 0 {
			r = &waiting[0].reference
		}
	}
	u.demand(r, e.scope(), false)
}

func (u *update) released(ns *namespace, scope kinds.Scope) {
	ns.count(Counts{References: -1})
	u.changes.Released, u.notify = append(u.changes.Released, scope), true
}

// walk visits the entries and selectors of a name or a selector, or if wide is set
// those of a namespace or the cluster. It lets go of the mutex on its way, so it
// may pass over what is made meanwhile.
func (u *update) walk(scope kinds.Scope, wide bool, visitEntry func(*entry), visitSelector func(*selector)) {
	if wide {
		for ns := range u.under(scope.Namespace) {
			u.walkIn(ns, visitEntry, visitSelector)
		}
	} else if e := u.named(scope); e != nil {
		visitEntry(e)
	} else {
		u.visit(u.selectorsOf(scope), visitSelector)
	}
}

func (u *update) walkIn(ns *namespace, visitEntry func(*entry), visitSelector func(*selector)) {
	if visitEntry != nil {
		for _, e := range ns.entries {
			visitEntry(e)
			u.step()
		}
	}
	for _, selectors := range ns.selectors {
		u.visit(selectors, visitSelector)
	}
	u.step()
}

func (u *update) visit(selectors []*selector, visitSelector func(*selector)) {
	for _, s := range selectors {
		if s.first != nil { // or else it was removed during the last step
			visitSelector(s)
			u.step()
		}
	}
}
