package memory

import (
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/duckwatch/duckwatch/internal/shape"
	"github.com/duckwatch/duckwatch/internal/source"
)

type subscription struct {
	source     *Source
	query      source.Query
	subscriber source.Subscriber
	// last is what the subscriber has been woken for. Reads never use it, so
	// they also see what was written behind the client's back.
	last view
}

func (s *subscription) Query() source.Query           { return s.query }
func (s *subscription) Subscriber() source.Subscriber { return s.subscriber }

func (s *subscription) look() view {
	s.source.mu.Lock()
	defer s.source.mu.Unlock()
	return s.source.look(s.query)
}

func (s *subscription) Err() error { return s.look().err }

func (s *subscription) List() ([]*shape.Object, error) { return s.look().list() }

func (s *subscription) Get(namespace, name string) (*shape.Object, error) {
	v := s.look()
	if v.err != nil {
		return nil, v.err
	}
	if s.query.Name != "" {
		namespace, name = v.scope.Namespace, s.query.Name
	}
	if !v.resource.Namespaced {
		namespace = ""
	}
	if o, ok := v.objects[types.NamespacedName{Namespace: namespace, Name: name}]; ok {
		return o.Object, nil
	}
	return nil, v.resource.Missing(namespace, name)
}

func (s *subscription) Cancel() {
	s.source.mu.Lock()
	defer s.source.mu.Unlock()
	s.source.subscriptions = slices.DeleteFunc(s.source.subscriptions, func(other *subscription) bool { return other == s })
}
