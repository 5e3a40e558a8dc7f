package memory

import (
	"bytes"
	"context"
	"errors"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/duckwatch/duckwatch/internal/engine/cache"
	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/internal/failure"
	"github.com/duckwatch/duckwatch/internal/kube/kinds"
	"github.com/duckwatch/duckwatch/internal/kube/shape"
)

// A subscription has a cache to itself, which decides what its reads get and what
// wakes its subscriber, as the engine's caches do. The Source's mutex guards it.
type subscription struct {
	source     *Source
	query      source.Query
	subscriber source.Subscriber

	cache  *cache.Cache
	cached *cache.Subscription
	// resource is the one that the cache was made for.
	resource kinds.Resource
	// watch is nil while the query is not served.
	watch *cache.Watch
	// last holds the objects as the cache last had them.
	last map[types.NamespacedName][]byte
	// owed are the wakes that the next write or Sync delivers. A read may cause some,
	// when it finds what was written behind the client's back.
	owed []source.Change
}

func (s *subscription) Query() source.Query           { return s.query }
func (s *subscription) Subscriber() source.Subscriber { return s.subscriber }

// Wake is called by the cache.
func (s *subscription) Wake(_ source.Subscription, change source.Change) {
	s.owed = append(s.owed, change)
}

// refresh brings the cache up to date with a view, as a watch that reads its initial
// state again would.
func (s *subscription) refresh(v view) {
	resource := v.resource
	if resource.Kind != "" && s.query.Admit(resource) != nil {
		resource = kinds.Resource{}
	}
	if s.cache == nil || resource != s.resource {
		s.cache, s.resource, s.watch = cache.New(cache.Config{Resource: resource, Unordered: true}), resource, nil
		if s.cached == nil {
			s.cached = s.cache.Subscribe(s.query, s)
		} else {
			s.cache.Adopt(s.cached) // it is pending there, which wakes nobody
		}
	}
	defer s.cache.TakeChanges() // everything is read anyway

	if v.err != nil {
		if s.watch != nil {
			s.watch.Detach()
			s.watch = nil
		}
		fault := &cache.Failure{
			Reason: failure.ReasonOf(v.err), Impersonation: errors.Is(v.err, failure.ErrCannotImpersonate),
			Err: func(kinds.Scope) error { return v.err },
		}
		s.cache.Fail(kinds.Scope{}, true, fault, cache.All)
		return
	}

	// An unordered cache takes any version, and the view has decoded each object once.
	read, current := s.cache.ReadReference(context.Background(), v.scope), map[types.NamespacedName][]byte{}
	defer read.Close()
	for _, o := range v.objects {
		_ = v.decode(o, func(raw *shape.Raw) (err error) {
			// The fake client sets no resourceVersion, so content stands in for it.
			if bytes.Equal(s.last[o.key], o.json) {
				_, err = read.Add(raw)
			} else {
				_, err = read.Add(cache.Rewritten{Raw: raw})
			}
			return err
		})
		current[o.key] = o.json
	}
	_ = read.Finish("")
	if s.last = current; s.watch == nil {
		s.watch, _ = s.cache.Attach(v.scope, false, "")
	}
}

// lockAndRefresh returns the function that unlocks the Source again.
func (s *subscription) lockAndRefresh() (unlock func()) {
	s.source.mu.Lock()
	s.refresh(s.source.look(s.query))
	return s.source.mu.Unlock
}

func (s *subscription) Err() error {
	defer s.lockAndRefresh()()
	return s.cached.Err()
}

func (s *subscription) List() ([]*shape.Object, error) {
	defer s.lockAndRefresh()()
	objects, err := s.cached.List()
	s.source.handOut(s, objects...)
	return objects, err
}

func (s *subscription) Get(namespace, name string) (*shape.Object, error) {
	defer s.lockAndRefresh()()
	object, err := s.cached.Get(namespace, name)
	s.source.handOut(s, object)
	return object, err
}

func (s *subscription) Cancel() {
	s.source.mu.Lock()
	defer s.source.mu.Unlock()
	s.cached.Cancel()
	s.source.subscriptions = slices.DeleteFunc(s.source.subscriptions, func(other *subscription) bool { return other == s })
}
