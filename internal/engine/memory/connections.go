package memory

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	dynamicfake "k8s.io/client-go/dynamic/fake"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/internal/kube/shape"
)

// A connection is a Source as a user, who is empty for its own identity. The queries that
// it serves have it as their From.
type connection struct {
	source *Source
	user   string
}

// Connection goes by the names of the cluster and the user alone.
func (s *Source) Connection(t source.Target, _ string) (source.Connection, error) {
	cluster, user := t.Names()
	return connection{s.Cluster(cluster), user}, nil
}

func (c connection) Names() (cluster, user string) { return c.source.name, c.user }

func (c connection) Subscribe(q source.Query, subscriber source.Subscriber) source.Subscription {
	q.From = c
	return c.source.Subscribe(q, subscriber)
}

func (c connection) Fetch(ctx context.Context, q source.Query) ([]*shape.Object, error) {
	q.From = c
	return c.source.Fetch(ctx, q)
}

func (c connection) RESTMapping(ctx context.Context, gvk schema.GroupVersionKind) (*meta.RESTMapping, error) {
	return c.source.RESTMapping(ctx, gvk)
}

func userOf(q source.Query) string {
	c, _ := q.From.(connection)
	return c.user
}

// NewClient returns a client that has no objects, and knows Kubernetes' own kinds.
func NewClient() *dynamicfake.FakeDynamicClient {
	// The client only reads the scheme, and the global one would leak kinds from whatever
	// else the test binary links.
	builtIn := runtime.NewScheme()
	_ = scheme.AddToScheme(builtIn) // it cannot fail on an empty scheme
	return dynamicfake.NewSimpleDynamicClient(builtIn)
}

// Cluster returns the Source of a cluster, or the factory's own for "". One that has not
// been given a client yet is unreachable.
func (s *Source) Cluster(name string) *Source {
	root := cmp.Or(s.root, s)
	if name == "" {
		return root
	}
	root.mu.Lock()
	defer root.mu.Unlock()
	if root.clusters[name] == nil {
		added := New(NewClient())
		added.root, added.name, added.unreachable = root, name, true
		root.clusters[name] = added
	}
	return root.clusters[name]
}

// SetReachable says whether the cluster answers at all.
func (s *Source) SetReachable(reachable bool) { s.change(func() { s.unreachable = !reachable }) }

// all returns the Sources of every cluster, the factory's own first.
func (s *Source) all() []*Source {
	root := cmp.Or(s.root, s)
	root.mu.Lock()
	defer root.mu.Unlock()
	all := []*Source{root}
	for _, name := range slices.Sorted(maps.Keys(root.clusters)) {
		all = append(all, root.clusters[name])
	}
	return all
}

// Connections describes the factory's own, and each that has a subscription.
func (s *Source) Connections() []source.ConnectionStatus {
	all := []source.ConnectionStatus{{State: source.StateLive}}
	for _, w := range s.Watches() {
		i := slices.IndexFunc(all, func(c source.ConnectionStatus) bool { return c.Cluster == w.Cluster && c.User == w.User })
		if i < 0 {
			i, all = len(all), append(all, source.ConnectionStatus{Cluster: w.Cluster, User: w.User, State: source.StateLive})
		}
		if all[i].Watches, all[i].Objects = all[i].Watches+1, all[i].Objects+w.Objects; w.State != source.StateLive {
			all[i].State = w.State
		}
	}
	return all
}

// Tenants is empty, since there are no limits.
func (*Source) Tenants() []source.TenantStatus { return nil }

// Kinds is empty, since the objects are the client's.
func (*Source) Kinds() []source.KindStatus { return nil }
