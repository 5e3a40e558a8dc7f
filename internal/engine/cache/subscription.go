package cache

import (
	"sync/atomic"
	"unique"

	"k8s.io/apimachinery/pkg/types"

	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/internal/failure"
	"github.com/duckwatch/duckwatch/internal/kube/kinds"
	"github.com/duckwatch/duckwatch/internal/kube/shape"
)

// A reference is a name or a selector's text, with the subscriptions to it.
type reference struct {
	// ns and name never change.
	ns    *namespace
	name  string
	first *Subscription
}

// subscribers yields the subscriptions that are not idle.
func (r *reference) subscribers(yield func(*Subscription) bool) {
	for s := r.first; s != nil; s = s.next {
		if s.subscriber != nil && !yield(s) {
			return
		}
	}
}

// demand returns one for a scope on behalf of the latest subscriber, and whether there is any.
func (r *reference) demand(scope kinds.Scope) (d Demand, subscribed bool) {
	for s := range r.subscribers {
		return Demand{Scope: scope, Tenant: source.TenantOf(s.subscriber), Stock: s.common.Value().query.Stock}, true
	}
	return Demand{Scope: scope}, false
}

// A Subscription is a source.Subscription. There is one for every reference of
// every observer, so it is kept small.
type Subscription struct {
	// subscriber is nil in an idle subscription, which stands in for a cancelled one.
	subscriber source.Subscriber
	// reference changes when the subscription is adopted, with both caches locked.
	reference atomic.Pointer[reference]
	// A cancelled subscription is its own next.
	previous, next *Subscription
	common         unique.Handle[common]
}

var _ source.Subscription = (*Subscription)(nil)

// common is the part of a query that many share: all but its name or selector.
type common struct {
	query  source.Query
	byName bool
}

func commonOf(q source.Query) unique.Handle[common] {
	byName := q.Name != ""
	q.Name, q.Selector = "", ""
	return unique.Make(common{q, byName})
}

// Subscribe takes a query that the cache's resource admits. It wakes nobody.
func (c *Cache) Subscribe(q source.Query, subscriber source.Subscriber) *Subscription {
	s := &Subscription{subscriber: subscriber, common: commonOf(q)}
	u := c.begin()
	defer u.commit()
	u.insert(s, q)
	return s
}

// Adopt moves a subscription here from another cache. If its subscriber can tell
// the difference, the caller must wake it with the change. Calls must not overlap,
// whichever caches they concern.
func (c *Cache) Adopt(s *Subscription) (change source.Change, differs bool) {
	if s.cache() == c {
		return change, false
	}
	from := s.cache().begin()
	defer from.commit()
	if s.cancelled() {
		return change, false
	}
	before := s.state()
	idle := from.retire(s)

	to := c.begin()
	to.insert(s, s.Query())
	after := s.state()
	to.commit()

	from.expireIfNoGrace(idle)
	return changeTo(after), after != failure.Pending && (after != before || after == served)
}

// Subscriptions returns all that are not cancelled.
func (c *Cache) Subscriptions() (all []*Subscription) {
	u := c.begin()
	defer u.commit()
	collect := func(r *reference) {
		for s := range r.subscribers {
			all = append(all, s)
		}
	}
	u.walk(kinds.Scope{}, true, func(e *entry) { collect(&e.reference) }, func(s *selector) { collect(&s.reference) })
	return all
}

func (s *Subscription) Subscriber() source.Subscriber { return s.subscriber }

func (s *Subscription) Query() source.Query {
	common, name := s.common.Value(), s.reference.Load().name
	if common.byName {
		common.query.Name = name
	} else {
		common.query.Selector = name
	}
	return common.query
}

func (s *Subscription) shape() shape.Shape { return s.common.Value().query.Shape }
func (s *Subscription) cache() *Cache      { return s.reference.Load().ns.cache }
func (s *Subscription) cancelled() bool    { return s.next == s }

// begin locks the cache that the subscription is in.
func (s *Subscription) begin() update {
	for {
		u := s.cache().begin()
		if s.cache() == u.Cache {
			return u
		}
		u.mu.Unlock()
	}
}

// target returns the entry or the selector that a linked subscription is to.
func (s *Subscription) target() (*entry, *selector) {
	r := s.reference.Load()
	if s.common.Value().byName {
		return r.ns.entries[r.name], nil
	}
	return nil, r.ns.selector(r.name, s.shape())
}

func (s *Subscription) state() failure.Reason {
	if err := s.cache().config.Err; err != nil {
		return failure.ReasonOf(err)
	}
	e, selector := s.target()
	if e == nil {
		return selector.state()
	}
	_, state := e.view().answer(s.shape())
	return state
}

// read returns the subscription's target if it is served, and else the error. member
// is as in a heldRead.
func (s *Subscription) read(member types.NamespacedName) (*entry, *selector, error) {
	config := &s.cache().config
	if config.Expired != nil {
		if err := config.Expired(); err != nil {
			return nil, nil, err
		}
	}
	switch {
	case s.cancelled():
		return nil, nil, s.Query().Pending()
	case config.Err != nil:
		return nil, nil, config.Err
	}
	e, selector := s.target()
	if e == nil && selector.phase != serving {
		return nil, nil, selector.failure.errorFor(s, selector.scope())
	}
	if e != nil {
		if _, state := e.view().answer(s.shape()); state != served {
			return nil, nil, e.lack.failure.errorFor(s, e.scope())
		}
	}
	if s.cache().hold(heldRead{s, member}) {
		return nil, nil, s.Query().Pending()
	}
	return e, selector, nil
}

func (s *Subscription) Err() error {
	u := s.begin()
	defer u.commit()
	_, _, err := s.read(types.NamespacedName{})
	return err
}

func (s *Subscription) Get(namespace, name string) (*shape.Object, error) {
	u := s.begin()
	defer u.commit()
	if !u.config.Resource.Namespaced {
		namespace = ""
	}
	e, selector, err := s.read(types.NamespacedName{Namespace: namespace, Name: name})
	switch {
	case err != nil:
		return nil, err
	case selector == nil:
		namespace, name = e.ns.name, e.name
	default:
		if e = u.entry(types.NamespacedName{Namespace: namespace, Name: name}); !selector.has(e) {
			e = nil
		}
	}
	if e == nil || e.object == nil {
		return nil, u.config.Resource.Missing(namespace, name)
	}
	return e.view().in(s.shape()), nil
}

func (s *Subscription) List() ([]*shape.Object, error) {
	list, err := s.collect()
	shape.Sort(list)
	return list, err
}

func (s *Subscription) collect() ([]*shape.Object, error) {
	u := s.begin()
	defer u.commit()
	e, selector, err := s.read(types.NamespacedName{})
	switch {
	case e != nil && e.object != nil:
		return []*shape.Object{e.view().in(s.shape())}, nil
	case selector == nil || len(selector.members) == 0:
		return nil, err
	}
	list := make([]*shape.Object, 0, len(selector.members))
	for member := range selector.members {
		list = append(list, member.view().in(selector.shape))
	}
	return list, nil
}

func (s *Subscription) Cancel() {
	u := s.begin()
	defer u.commit()
	if !s.cancelled() {
		idle := u.retire(s)
		s.next = s
		u.expireIfNoGrace(idle)
	}
}

// insert puts a subscription on the reference for its query, and tells the owner
// if that needs a watch or a fill.
func (u *update) insert(s *Subscription, q source.Query) {
	resource := u.config.Resource
	// Until the kind is resolved, the commoner scope is assumed.
	resource.Namespaced = resource.Namespaced || resource.Kind == ""
	scope := q.ScopeIn(resource)

	var r *reference
	var wasDue, isDue Due
	if q.Name == "" {
		ns := u.ensureNamespace(scope.Namespace)
		selector := ns.selector(q.Selector, q.Shape)
		if selector == nil {
			selector = ns.newSelector(q.Selector, q.Shape)
		}
		r, wasDue, isDue = &selector.reference, selector.due(), selector.due()
	} else {
		e := u.ensureNamed(keyOf(scope))
		wasDue = e.due()
		if q.OfHost && e.pending() {
			e.lack.unconfirmed = true
		}
		if e.object != nil && e.view().in(q.Shape) == nil {
			e.ensureLack().lacking = true
		}
		r, isDue = &e.reference, e.due()
	}

	_, subscribed := r.demand(scope)
	u.link(r, s)
	r.ns.count(Counts{Subscriptions: 1})
	if isDue != wasDue || !subscribed {
		u.demand(r, scope, true)
	}
}

// ensureNamed returns an object's entry, made ready for a subscription by name that
// is about to be linked to it.
func (u *update) ensureNamed(key types.NamespacedName) *entry {
	e := u.entry(key)
	if e == nil {
		e = u.newEntry(key)
	}
	if !e.named() {
		e.ns.count(Counts{References: 1})
		if !u.currentThroughSelector(e) {
			l := e.ensureLack()
			l.pending, l.minVersion = true, u.newest
		}
	}
	return e
}

// currentThroughSelector reports whether a wide watch has been keeping an entry
// current for some selector, and so will do the same for its name. The watch must
// cover the selector, which over all namespaces is more than covering the entry.
func (c *Cache) currentThroughSelector(e *entry) bool {
	for _, s := range c.holders(e) {
		if w := s.ns.wideWatch(); w != nil && w.attached && s.phase == serving && s.fillTo == 0 {
			return true
		}
	}
	return false
}

func (c *Cache) link(r *reference, s *Subscription) {
	s.reference.Store(r)
	s.previous, s.next = nil, r.first
	if r.first != nil {
		r.first.previous = s
	}
	r.first = s
	if !s.shape().Native(c.config.Resource.GroupVersionKind()) {
		c.foreign.Add(1)
	}
}

func (c *Cache) unlink(s *Subscription) {
	if s.previous != nil {
		s.previous.next = s.next
	} else {
		s.reference.Load().first = s.next
	}
	if s.next != nil {
		s.next.previous = s.previous
	}
	s.previous, s.next = nil, nil
	if !s.shape().Native(c.config.Resource.GroupVersionKind()) {
		c.foreign.Add(-1)
	}
}
