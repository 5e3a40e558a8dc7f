package cache

import (
	"slices"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/duckwatch/duckwatch/internal/failure"
	"github.com/duckwatch/duckwatch/internal/kube/kinds"
	"github.com/duckwatch/duckwatch/internal/kube/shape"
)

// A selector is a reference by labels, in one shape. Its name is its text.
type selector struct {
	reference
	shape shape.Shape
	phase phase
	// resets counts its returns to unread, each of which voids the reads under way.
	resets int32
	// failure is what its subscriptions get while it is not served, if not ErrPending.
	failure *Failure
	// members are the entries that it matches. Each has a value in its shape.
	members map[*entry]struct{}
	// At version the members were all the objects that matched, so older news must
	// not add a member.
	// readAt is the version of the last read that brought the members' content.
	version, readAt version
	// fillTo is as in a lack: the selector has a gap up to that version, or it is zero.
	fillTo version
}

// A phase is how far a selector is from being served.
type phase int8

const (
	// unread has no members and takes no notice of any news.
	unread phase = iota
	// reading has had its first read begun.
	reading
	// complete has all its members, and no watch yet.
	complete
	serving
)

func (s *selector) scope() kinds.Scope { return kinds.Scope{Namespace: s.ns.name, Selector: s.name} }

func (s *selector) state() failure.Reason {
	if s.phase == serving {
		return served
	}
	return s.failure.reason()
}

func (s *selector) has(e *entry) bool {
	_, member := s.members[e]
	return member
}

func (s *selector) add(e *entry) {
	if s.members == nil {
		s.members = map[*entry]struct{}{}
	}
	s.members[e] = struct{}{}
}

// selector returns the selector with a text and a shape, or nil.
func (n *namespace) selector(text string, in shape.Shape) *selector {
	for _, s := range n.selectors[text] {
		if s.shape == in {
			return s
		}
	}
	return nil
}

func (n *namespace) newSelector(text string, in shape.Shape) *selector {
	parsed, err := labels.Parse(text)
	if err != nil {
		// Queries are validated. Were one not, it must not be handed everything.
		parsed = labels.Nothing()
	}
	s := &selector{reference: reference{ns: n, name: text}, shape: in}
	if n.selectors == nil {
		n.selectors = map[string][]*selector{}
	}
	if len(n.selectors[text]) == 0 {
		n.count(Counts{References: 1})
	}
	n.selectors[text] = slices.Concat(n.selectors[text], []*selector{s})
	n.index.Add(parsed, s)
	return s
}

func (u *update) removeSelector(s *selector) {
	n := s.ns
	n.index.Remove(s)
	n.selectors[s.name] = slices.DeleteFunc(slices.Clone(n.selectors[s.name]), func(other *selector) bool { return other == s })
	if len(n.selectors[s.name]) == 0 {
		delete(n.selectors, s.name)
		u.released(n, s.scope())
	}
	n.removeIfEmpty()
	u.reset(s)
}

// reset makes a selector unread, and lets go of its members.
func (u *update) reset(s *selector) {
	members := s.members
	s.phase, s.members, s.version, s.readAt, s.fillTo = unread, nil, 0, 0, 0
	s.resets++
	for e := range members {
		u.prune(e)
		u.step()
	}
}

// matching returns the selectors, in whatever phase, that match an object's labels.
func (c *Cache) matching(namespace string, set shape.Labels) (found []*selector) {
	for _, ns := range c.over(namespace) {
		if ns != nil && len(ns.selectors) > 0 {
			found = ns.index.AppendMatches(found, set, set.All())
		}
	}
	return found
}

func (c *Cache) hasSelectorOver(namespace string) bool {
	ns := c.namespaces[namespace]
	return ns != nil && len(ns.selectors) > 0 || len(c.root.selectors) > 0
}

// settleSelector serves a selector if it now may be.
func (u *update) settleSelector(s *selector) {
	if s.fillTo <= s.version {
		s.fillTo = 0
	}
	if s.phase == complete && s.ns.covered(s.scope()) {
		before := s.state()
		s.phase, s.failure = serving, nil
		for sub := range s.subscribers {
			u.wakeForState(sub, before, served)
		}
	}
}

func (u *update) wakeSelector(s *selector, old, current *shape.Object, rewritten bool) {
	if s.phase == serving {
		for sub := range s.subscribers {
			u.wakeForObject(sub, old, current, rewritten)
		}
	}
}

// leave takes a member out of a selector, on the word of a watch or read of that
// selector alone. It does not say whether the object was deleted or relabelled, so
// the entry stays as it is for any other reference.
func (u *update) leave(s *selector, e *entry) {
	delete(s.members, e)
	for _, each := range u.sparesOver(e.ns.name) {
		if each != nil {
			u.dropContent(each, each.byKey[e.key()])
		}
	}
	u.wakeSelector(s, e.view().in(s.shape), nil, false)
	u.prune(e)
}
