package cache

import (
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/internal/kube/shape"
)

// A heldRead got ErrPending because its answer was older than a write of this
// process. Only such a read is owed a wake when the cache catches up. Other
// subscribers hear of the write as of any change, if their shape shows it.
type heldRead struct {
	subscription *Subscription
	// member is set if the read was of one object of a selector.
	member types.NamespacedName
}

// hold reports whether a read of a subscription that is served must be pending, and
// if so remembers it.
func (c *Cache) hold(r heldRead) bool {
	// Those who follow only metadata get no answer that could be too old.
	if len(c.behind)+len(c.unseen) == 0 || r.subscription.shape() == shape.Metadata || !c.outdated(r) {
		return false
	}
	if r.subscription.common.Value().query.Waits {
		return true
	}
	if c.held == nil {
		c.held = map[heldRead]struct{}{}
	}
	c.held[r] = struct{}{}
	return true
}

// outdated reports whether a read's answer may be older than a write.
func (c *Cache) outdated(r heldRead) bool {
	e, s := r.subscription.target()
	switch {
	case e != nil:
		return e.version < c.behind[e] || len(c.unseen[e.key()])+len(c.unseen[types.NamespacedName{Namespace: e.ns.name}]) > 0
	case r.member.Name != "":
		return c.lacksWrite(s, c.entry(r.member)) || c.expects(s, r.member) || c.expects(s, types.NamespacedName{Namespace: r.member.Namespace})
	}
	for e := range c.behind {
		if c.lacksWrite(s, e) {
			return true
		}
	}
	for key := range c.unseen {
		if c.expects(s, key) {
			return true
		}
	}
	return false
}

// lacksWrite reports whether a selector has yet to get the write that an entry, which
// may be nil, is behind.
func (c *Cache) lacksWrite(s *selector, e *entry) bool {
	written, isBehind := c.behind[e]
	switch narrow := s.ns.narrow[s.scope()]; {
	case !isBehind:
		return false
	case s.has(e):
		return e.version < written
	case narrow != nil && narrow.reached >= written:
		return false // the selector's own watch has brought the object, if it was to enter
	}
	return slices.Contains(c.awaiting(e), s)
}

func (c *Cache) expects(s *selector, key types.NamespacedName) bool {
	for w := range c.unseen[key] {
		if c.mayChange(w, s) {
			return true
		}
	}
	return false
}

func (c *Cache) mayChange(w *Unseen, s *selector) bool {
	switch {
	case s.ns.name != "" && s.ns.name != w.Key.Namespace:
		return false
	case w.Key.Name == "" || w.AnyLabels || s.has(c.entry(w.Key)):
		return true
	}
	return w.Labels != nil && slices.Contains(c.matching(w.Key.Namespace, *w.Labels), s)
}

// releaseReads wakes the subscribers whose reads would no longer be held back.
func (u *update) releaseReads() {
	for r := range u.held {
		s := r.subscription
		// Whoever has moved to another cache, or is not served, has a wake to come.
		if s.cache() == u.Cache && !s.cancelled() && s.state() == served {
			if u.outdated(r) {
				continue
			}
			u.wakes = append(u.wakes, wake{s, source.Change{Type: source.Synced, CaughtUp: true}})
		}
		delete(u.held, r)
	}
}
