package share

import (
	"errors"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/internal/failure"
	"github.com/duckwatch/duckwatch/internal/kube/shape"
)

// A subscription sees those objects of its group that have one value of the label. Unlike any
// other it does not wait for a write in doubt to an object that it has never seen.
type subscription struct {
	group      *group
	selector   string
	filter     source.Filter
	subscriber source.Subscriber
	// owed says that a read was pending, so that it needs to hear when the cache has caught up.
	owed atomic.Bool
}

func (s *subscription) value() string { return s.selector[len(s.group.query.Selector)+len("="):] }

func (s *subscription) Query() source.Query {
	q := s.group.query
	q.Selector, q.Set = s.selector, s.filter
	return q
}

func (s *subscription) Subscriber() source.Subscriber { return s.subscriber }

func (s *subscription) Cancel() { s.group.remove(s) }

// read makes sure that a wake follows an answer that is pending.
func read[T any](s *subscription, look func() (T, error)) (T, error) {
	found, err := look()
	if err == nil || !errors.Is(err, failure.ErrPending) {
		return found, err
	}
	s.owed.Store(true)
	return look()
}

func (s *subscription) lookUp(name types.NamespacedName) (*shape.Object, error) {
	return read(s, func() (*shape.Object, error) { return s.group.lookUp(s.group.all(), s.value(), name) })
}

// Err asks for a name that no object has. The shared subscription's own Err would be pending while
// a write to any other set's child is in doubt.
func (s *subscription) Err() error {
	_, err := s.lookUp(types.NamespacedName{Namespace: s.group.query.Namespace, Name: "/"})
	return err
}

func (s *subscription) Get(namespace, name string) (*shape.Object, error) {
	o, err := s.lookUp(types.NamespacedName{Namespace: namespace, Name: name})
	if kind := s.group.query.Kind; o == nil && err == nil {
		err = failure.Missing(schema.GroupResource{Group: kind.Group, Resource: kind.Kind}, namespace, name)
	}
	return o, err
}

func (s *subscription) List() ([]*shape.Object, error) {
	names, err := read(s, func() ([]types.NamespacedName, error) { return s.group.namesWith(s.value()) })
	if err != nil {
		return nil, err
	}
	if len(names) == 0 {
		return nil, s.Err()
	}
	objects := make([]*shape.Object, 0, len(names))
	for _, name := range names {
		o, err := s.lookUp(name)
		if err != nil {
			return nil, err
		}
		if o != nil {
			objects = append(objects, o)
		}
	}
	shape.Sort(objects)
	return objects, nil
}
