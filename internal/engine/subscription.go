package engine

import (
	"sync"
	"sync/atomic"
	"unique"

	"github.com/duckwatch/duckwatch/internal/failure"
	"github.com/duckwatch/duckwatch/internal/kinds"
	"github.com/duckwatch/duckwatch/internal/shape"
	"github.com/duckwatch/duckwatch/internal/source"
)

// A subscription keeps only the part of its query that its leaf does not, since
// there is one for every reference of every observer.
type subscription struct {
	subscriber source.Subscriber
	// leaf is written under the family's mutex, and read without it to find the
	// family and the query, which are the same for every leaf that it is given.
	leaf atomic.Pointer[leaf]
	// A cancelled subscription is its own next.
	previous, next *subscription
	placement      unique.Handle[placement]
}

// A placement is what decides a query's space, once its kind's scope is known.
type placement struct {
	namespace      string
	namespacedOnly bool
}

func newSubscription(q source.Query, subscriber source.Subscriber) *subscription {
	return &subscription{subscriber: subscriber, placement: unique.Make(placement{q.Namespace, q.NamespacedOnly})}
}

func (s *subscription) family() *family { return s.leaf.Load().space.family }

// lock locks the family's mutex, and returns it.
func (s *subscription) lock() *sync.Mutex {
	mu := &s.family().mu
	mu.Lock()
	return mu
}

func (s *subscription) cancelled() bool { return s.next == s }

func (s *subscription) Subscriber() source.Subscriber { return s.subscriber }

func (s *subscription) Query() source.Query {
	f, scope, where := s.family(), s.leaf.Load().scope(), s.placement.Value()
	return source.Query{
		Kind: f.kind, Shape: f.shape,
		Namespace: where.namespace, Name: scope.Name, Selector: scope.Selector,
		NamespacedOnly: where.namespacedOnly,
	}
}

func (s *subscription) Cancel() {
	defer s.lock().Unlock()
	if !s.cancelled() {
		s.family().detach(s)
		s.next = s
	}
}

func (s *subscription) Err() error {
	defer s.lock().Unlock()
	_, err := s.objects()
	return err
}

func (s *subscription) Get(namespace, name string) (*shape.Object, error) {
	defer s.lock().Unlock()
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
	return nil, s.family().resource.Missing(namespace, name)
}

func (s *subscription) List() ([]*shape.Object, error) {
	list, err := s.collect()
	sortObjects(list)
	return list, err
}

func (s *subscription) collect() ([]*shape.Object, error) {
	defer s.lock().Unlock()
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
	f, l := s.family(), s.leaf.Load()
	switch {
	case f.engine.expired():
		return nil, failure.New(failure.Unavailable, "cannot read %s: %v", f.kind.GroupKind(), errStopped)
	case s.cancelled():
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
