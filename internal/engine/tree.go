package engine

import (
	"iter"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/duckwatch/duckwatch/internal/kinds"
	"github.com/duckwatch/duckwatch/internal/labelindex"
	"github.com/duckwatch/duckwatch/internal/shape"
	"github.com/duckwatch/duckwatch/internal/source"
)

// A space is one namespace of a family. The root space, whose namespace is
// empty, is the cluster: its own leaves are cluster-scoped objects and
// selectors over all namespaces.
type space struct {
	family    *family
	namespace string
	names     map[string]*leaf
	selectors map[string]*leaf
	index     labelindex.Index[*leaf]

	// watch covers the whole space, and narrow holds the leaves' own.
	watch  *watch
	narrow map[*leaf]*watch
	// informer is the registered one that stands in for watch, if any.
	informer *registration
	// busy says that the space has too many leaves to watch each, and wide that
	// the planner wants it watched whole.
	busy, wide bool
}

func newSpace(f *family, namespace string) *space {
	return &space{
		family: f, namespace: namespace, informer: f.informerFor(namespace),
		names: map[string]*leaf{}, selectors: map[string]*leaf{}, narrow: map[*leaf]*watch{},
	}
}

func (s *space) size() int { return len(s.names) + len(s.selectors) }

func (s *space) leaves() iter.Seq[*leaf] {
	return func(yield func(*leaf) bool) {
		for _, group := range [...]map[string]*leaf{s.names, s.selectors} {
			for _, l := range group {
				if !yield(l) {
					return
				}
			}
		}
	}
}

// A leaf is one name or selector that somebody wants, or wanted within the idle
// grace. There is one for each distinct reference, so it is kept small.
type leaf struct {
	space *space
	// Exactly one of name and selector is set, and neither ever changes.
	name     string
	selector *selector
	// first heads the list of subscriptions.
	first *subscription
	// answer is nil while the leaf is pending.
	answer *answer
}

type selector struct {
	labels.Selector
	text string
}

func newLeaf(s *space, q source.Query) *leaf {
	if q.Name != "" {
		return &leaf{space: s, name: q.Name}
	}
	parsed, err := labels.Parse(q.Selector)
	if err != nil {
		// Queries are validated. Were one not, the server would refuse the
		// leaf's own watch, and no wider one may hand it everything.
		parsed = labels.Nothing()
	}
	return &leaf{space: s, selector: &selector{parsed, q.Selector}}
}

// find returns the leaf for a query, or nil.
func (s *space) find(q source.Query) *leaf {
	if q.Name != "" {
		return s.names[q.Name]
	}
	return s.selectors[q.Selector]
}

func (s *space) add(l *leaf) {
	if l.selector == nil {
		s.names[l.name] = l
		return
	}
	s.selectors[l.selector.text] = l
	s.index.Add(l.selector.Selector, l)
}

func (s *space) remove(l *leaf) {
	if l.selector == nil {
		delete(s.names, l.name)
		return
	}
	delete(s.selectors, l.selector.text)
	s.index.Remove(l)
}

// whole reports whether the leaf wants all of its space, and so has no rung
// below it.
func (l *leaf) whole() bool { return l.selector != nil && l.selector.text == "" }

func (l *leaf) scope() kinds.Scope {
	scope := kinds.Scope{Namespace: l.space.namespace, Name: l.name}
	if l.selector != nil {
		scope.Selector = l.selector.text
	}
	return scope
}

// sees returns o, which is in the leaf's space or nil, if the leaf covers it.
func (l *leaf) sees(o *shape.Object) *shape.Object {
	switch {
	case o == nil:
	case l.selector == nil && o.Name == l.name, l.selector != nil && l.selector.Matches(o.Labels):
		return o
	}
	return nil
}

func (l *leaf) link(s *subscription) {
	s.leaf.Store(l)
	s.previous, s.next = nil, l.first
	if l.first != nil {
		l.first.previous = s
	}
	l.first = s
}

func (l *leaf) unlink(s *subscription) {
	if s.previous != nil {
		s.previous.next = s.next
	} else {
		l.first = s.next
	}
	if s.next != nil {
		s.next.previous = s.previous
	}
	s.previous, s.next = nil, nil
}

func (l *leaf) subscriberCount() int {
	n := 0
	for s := l.first; s != nil; s = s.next {
		n++
	}
	return n
}

// appendSubscriptions takes a nil leaf as empty.
func (l *leaf) appendSubscriptions(list []source.Subscription) []source.Subscription {
	if l != nil {
		for s := l.first; s != nil; s = s.next {
			list = append(list, s)
		}
	}
	return list
}
