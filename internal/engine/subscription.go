package engine

import (
	"sync/atomic"
	"unique"

	"github.com/duckwatch/duckwatch/internal/failure"
	"github.com/duckwatch/duckwatch/internal/kinds"
	"github.com/duckwatch/duckwatch/internal/shape"
	"github.com/duckwatch/duckwatch/internal/source"
)

// A subscription keeps only the part of its query that its family and leaf do
// not, since there is one for every reference of every observer.
type subscription struct {
	family     *family
	subscriber source.Subscriber
	// leaf is written under the family's mutex, and read by Query without it.
	leaf           atomic.Pointer[leaf]
	previous, next *subscription
	namespace      unique.Handle[string]
	namespacedOnly bool
	cancelled      bool
}

func newSubscription(f *family, q source.Query, subscriber source.Subscriber) *subscription {
	return &subscription{family: f, subscriber: subscriber, namespace: unique.Make(q.Namespace), namespacedOnly: q.NamespacedOnly}
}

func (s *subscription) Subscriber() source.Subscriber { return s.subscriber }

func (s *subscription) Query() source.Query {
	scope := s.leaf.Load().scope()
	return source.Query{
		Kind: s.family.kind, Shape: s.family.shape,
		Namespace: s.namespace.Value(), Name: scope.Name, Selector: scope.Selector,
		NamespacedOnly: s.namespacedOnly,
	}
}

func (s *subscription) Cancel() {
	s.family.mu.Lock()
	defer s.family.mu.Unlock()
	if !s.cancelled {
		s.cancelled = true
		s.family.detach(s)
	}
}

func (s *subscription) Err() error {
	s.family.mu.Lock()
	defer s.family.mu.Unlock()
	_, err := s.objects()
	return err
}

func (s *subscription) Get(namespace, name string) (*shape.Object, error) {
	s.family.mu.Lock()
	defer s.family.mu.Unlock()
	objects, err := s.objects()
	if err != nil {
		return nil, err
	}
	l := s.leaf.Load()
	if l.selector == nil {
		namespace, name = l.space.namespace, l.name
	}
	if l.space.namespace == "" || l.space.namespace == namespace {
		if o := l.sees(objects.get(namespace, name)); o != nil {
			return o, nil
		}
	}
	return nil, s.family.resource.Missing(namespace, name)
}

func (s *subscription) List() ([]*shape.Object, error) {
	list, err := s.collect()
	sortObjects(list)
	return list, err
}

func (s *subscription) collect() ([]*shape.Object, error) {
	s.family.mu.Lock()
	defer s.family.mu.Unlock()
	objects, err := s.objects()
	l := s.leaf.Load()
	var list []*shape.Object
	for o := range objects.in(l.space.namespace) {
		if l.sees(o) != nil {
			list = append(list, o)
		}
	}
	return list, err
}

// objects returns the store that answers the subscription, which may hold more
// than it covers. The family's mutex is held.
func (s *subscription) objects() (store, error) {
	f, l := s.family, s.leaf.Load()
	switch {
	case f.engine.expired():
		return nil, failure.New(failure.Unavailable, "cannot read %s: %v", f.kind.GroupKind(), errStopped)
	case s.cancelled:
		return nil, kinds.Pending(s.Query())
	case l.answer != nil:
		return l.answer.objects, l.answer.errorFor(f.resource, l.scope())
	case f.blocked != nil:
		return nil, f.blocked.err
	}
	if _, rejected := f.rejected[s]; rejected {
		return nil, f.resource.Admit(s.Query())
	}
	return nil, kinds.Pending(s.Query())
}
