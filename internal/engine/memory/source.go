// Package memory serves queries from the objects of client-go's fake dynamic
// client. It has no goroutines: a read first brings a cache up to date with the
// client's store, and a write does so and wakes its subscribers before it returns.
package memory

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	dynamicfake "k8s.io/client-go/dynamic/fake"
	"k8s.io/client-go/tools/cache"

	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/internal/failure"
	"github.com/duckwatch/duckwatch/internal/kube/kinds"
	"github.com/duckwatch/duckwatch/internal/kube/shape"
	"github.com/duckwatch/duckwatch/internal/kube/writes"
)

// A Source is an in-memory source.Source.
type Source struct {
	// mu guards every field, and those of each subscription. A write takes it
	// inside the client's lock, so the client is never called under it; its
	// store has a lock of its own, and may be.
	mu      sync.Mutex
	store   *store
	clients sets.Set[*dynamicfake.FakeDynamicClient] // every one ever followed

	kinds   map[schema.GroupKind]*kind
	catalog *kinds.Catalog // made from kinds after each change
	removed sets.Set[schema.GroupKind]
	faults  map[schema.GroupKind]failure.Reason
	access  map[grantee]*access
	// unimpersonable holds the users that the factory's identity may not act as.
	unimpersonable sets.Set[string]

	// The factory's own Source has the clusters. Each of those has it as root, and a name.
	clusters    map[string]*Source
	root        *Source
	name        string
	unreachable bool

	// enforcesFinalizers makes a deletion wait for an object's finalizers.
	enforcesFinalizers bool
	// reader, if set, has the objects in place of store.
	reader Reader
	ledger ledger

	subscriptions []*subscription // oldest first, so that wakes have an order
	woken         sets.Set[types.NamespacedName]
	handouts      map[*shape.Object]handout
}

var _ source.Source = (*Source)(nil)

// New returns a Source that follows client.
func New(client *dynamicfake.FakeDynamicClient) *Source {
	s := &Source{
		clients:        sets.New[*dynamicfake.FakeDynamicClient](),
		kinds:          map[schema.GroupKind]*kind{},
		removed:        sets.New[schema.GroupKind](),
		faults:         map[schema.GroupKind]failure.Reason{},
		access:         map[grantee]*access{},
		unimpersonable: sets.New[string](), clusters: map[string]*Source{},
		woken:    sets.New[types.NamespacedName](),
		handouts: map[*shape.Object]handout{},
	}
	for _, b := range builtIn().stable {
		s.serve(b, true)
	}
	s.Follow(client)
	return s
}

// Subscribe is served at once, unless the test has arranged otherwise.
func (s *Source) Subscribe(q source.Query, subscriber source.Subscriber) source.Subscription {
	s.mu.Lock()
	defer s.mu.Unlock()
	sub := &subscription{source: s, query: q, subscriber: subscriber}
	sub.refresh(s.look(q))
	sub.owed = nil // its first read has the answer
	s.subscriptions = append(s.subscriptions, sub)
	return sub
}

// Subscribers returns who follows the object in the Metadata shape.
func (s *Source) Subscribers(gk schema.GroupKind, namespace, name string, objectLabels labels.Set) []source.Subscription {
	s.mu.Lock()
	defer s.mu.Unlock()
	var found []source.Subscription
	for _, sub := range s.subscriptions {
		key := types.NamespacedName{Namespace: namespace, Name: name}
		if sub.query.Kind.GroupKind() == gk && len(sub.cache.AppendSubscribers(nil, key, objectLabels)) > 0 {
			found = append(found, sub)
		}
	}
	return found
}

// Fetch answers even for a kind that is held, as a server whose watch is slow
// to sync does.
func (s *Source) Fetch(ctx context.Context, q source.Query) ([]*shape.Object, error) {
	if err := ctx.Err(); err != nil {
		return nil, failure.New(failure.Unavailable, "cannot read %s: %v", q.Kind.GroupKind(), err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	v := s.read(q, q.Verb())
	if v.err == nil && q.Name != "" && len(v.objects) == 0 {
		return nil, v.resource.Missing(v.scope.Namespace, q.Name)
	}
	var objects []*shape.Object
	for _, stored := range v.objects {
		_ = v.decode(stored, func(raw *shape.Raw) error { // read has decoded it once
			o, err := raw.As(q.Shape)
			objects = append(objects, o)
			return err
		})
	}
	return objects, v.err
}

// RESTMapping gives the resource under which the client keeps the kind.
func (s *Source) RESTMapping(_ context.Context, gvk schema.GroupVersionKind) (*meta.RESTMapping, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	r, err := s.resolve(gvk)
	if err != nil {
		return nil, err
	}
	return r.RESTMapping(), nil
}

// KindFor gives the kind that the client keeps under the resource.
func (s *Source) KindFor(_ context.Context, resource schema.GroupVersionResource) (schema.GroupVersionKind, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.discoverResource(resource)
	return s.catalog.KindFor(resource)
}

// WakeAfterContent has nothing to do, since every read is up to date.
func (*Source) WakeAfterContent(schema.GroupVersionKind) {}

// RegisterInformer has no watch to save. Objects still come from the client,
// since informers seldom run in a unit test.
func (*Source) RegisterInformer(schema.GroupVersionKind, string, cache.SharedInformer) error {
	return nil
}

// Follows is false, since every read is brought up to date with the client.
func (*Source) Follows(schema.GroupResource) bool { return false }

// Wrote is never called.
func (*Source) Wrote(writes.Write) {}

// Watches describes one watch for each distinct query, of every cluster.
func (s *Source) Watches() (watches []source.WatchStatus) {
	for _, each := range s.all() {
		watches = append(watches, each.ownWatches()...)
	}
	return watches
}

func (s *Source) ownWatches() []source.WatchStatus {
	s.mu.Lock()
	defer s.mu.Unlock()
	var watches []source.WatchStatus
	index := map[source.Query]int{}
	for _, sub := range s.subscriptions {
		i, ok := index[sub.query]
		if !ok {
			i = len(watches)
			index[sub.query] = i
			watches = append(watches, s.look(sub.query).status(sub.query))
			watches[i].Cluster, watches[i].User = s.name, userOf(sub.query)
		}
		watches[i].Dependents++
	}
	return watches
}

// Queries returns what an observer is subscribed to, with the version and the
// namespace that each query comes to.
func (s *Source) Queries(observer types.NamespacedName) []source.Query {
	s.mu.Lock()
	defer s.mu.Unlock()
	var queries []source.Query
	for _, sub := range s.subscriptions {
		if o, ok := sub.subscriber.(source.Observer); ok && o.Observer() == observer {
			q := sub.query
			if k := s.kinds[q.Kind.GroupKind()]; k != nil {
				q.Kind.Version = cmp.Or(q.Kind.Version, k.versions[0])
				if k.clusterScoped {
					q.Namespace = ""
				}
			}
			queries = append(queries, q)
		}
	}
	return queries
}

// TakeWoken returns, sorted, the observers that any cluster has woken since the last call.
func (s *Source) TakeWoken() []types.NamespacedName {
	var woken []types.NamespacedName
	for _, each := range s.all() {
		each.mu.Lock()
		woken = append(woken, each.woken.UnsortedList()...)
		each.woken.Clear()
		each.mu.Unlock()
	}
	slices.SortFunc(woken, compareNames)
	return slices.Compact(woken)
}

func compareNames(a, b types.NamespacedName) int {
	return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
}

// Sync wakes for what was written to the store of any cluster's client directly.
func (s *Source) Sync() {
	for _, each := range s.all() {
		each.change(func() {})
	}
}

// change runs edit under the lock, then wakes whoever can tell the difference.
func (s *Source) change(edit func()) {
	for _, w := range s.apply(edit) {
		w.subscription.subscriber.Wake(w.subscription, w.change)
	}
}

type wake struct {
	subscription *subscription
	change       source.Change
}

func (s *Source) apply(edit func()) []wake {
	s.mu.Lock()
	defer s.mu.Unlock()
	edit()
	s.learn()
	s.catalog = s.newCatalog()

	var wakes []wake
	views := map[source.Query]view{}
	for _, sub := range s.subscriptions {
		current, ok := views[sub.query]
		if !ok {
			current = s.look(sub.query)
			views[sub.query] = current
		}
		sub.refresh(current)
		for _, change := range sub.owed {
			if !sub.query.Wakes(change) {
				continue
			}
			wakes = append(wakes, wake{sub, change})
			if o, ok := sub.subscriber.(source.Observer); ok {
				s.woken.Insert(o.Observer())
			}
		}
		sub.owed = nil
	}
	return wakes
}
