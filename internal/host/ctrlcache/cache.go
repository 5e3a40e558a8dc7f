// Package ctrlcache is a controller-runtime cache that reads on demand whatever has no
// informer. Its reads see the process's own writes, and in a pass they subscribe.
package ctrlcache

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"

	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/internal/kube/writes"
)

// A Cache is a cache.Cache, and the writes.Sink of its manager's clients.
type Cache struct {
	// Cache is controller-runtime's own, which runs the informers.
	cache.Cache

	ctx     context.Context // the lifetime of leases and waits
	source  source.Source
	options options
	// live reads from the server.
	live      client.Reader
	server    string
	started   atomic.Bool
	deletions writes.Deletions

	mu    sync.RWMutex
	kinds map[kindKey]*kind
	// informersChanged is closed, and replaced, when a kind gets an informer.
	informersChanged chan struct{}
}

var _ writes.Sink = (*Cache)(nil)

// New takes what a cache.NewCacheFunc takes. newCache makes the cache of the informers.
// opaque says that it may hold other objects than opts say, or have other credentials
// than s, and so no kind is read on demand.
func New(ctx context.Context, s source.Source, config *rest.Config, opts cache.Options, newCache cache.NewCacheFunc, opaque bool) (*Cache, error) {
	c := &Cache{ctx: ctx, source: s, kinds: map[kindKey]*kind{}, informersChanged: make(chan struct{})}
	var err error
	if c.options, err = newOptions(opts, opaque); err != nil {
		return nil, err
	}
	if c.Cache, err = newCache(config, opts); err != nil {
		return nil, err
	}
	base, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return nil, fmt.Errorf("reading the API server's address: %w", err)
	}
	c.server = writes.ServerOf(base)
	c.live, err = client.New(config, client.Options{HTTPClient: opts.HTTPClient, Scheme: opts.Scheme, Mapper: opts.Mapper})
	return c, err
}

// Start runs the informers until ctx ends.
func (c *Cache) Start(ctx context.Context) error {
	c.started.Store(true)
	return c.Cache.Start(ctx)
}

// kindOf returns the kind of an object, or of a list's items.
func (c *Cache) kindOf(object runtime.Object, isList bool) (*kind, error) {
	gvk, err := apiutil.GVKForObject(object, c.options.Scheme)
	if err != nil {
		return nil, err
	}
	if isList {
		gvk.Kind = strings.TrimSuffix(gvk.Kind, "List")
	}
	return c.kind(kindKey{gvk, formOf(object)}), nil
}

func (c *Cache) kind(key kindKey) *kind {
	c.mu.RLock()
	k := c.kinds[key]
	c.mu.RUnlock()
	if k != nil {
		return k
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.kinds[key] == nil {
		c.kinds[key] = &kind{kindKey: key, cache: c}
	}
	return c.kinds[key]
}

// GetInformer has the kind's reads use the informer from then on.
func (c *Cache) GetInformer(ctx context.Context, object client.Object, opts ...cache.InformerGetOption) (cache.Informer, error) {
	k, err := c.kindOf(object, false)
	if err == nil {
		_, err = k.ensureInformer(ctx)
	}
	if err != nil {
		return nil, err
	}
	return c.Cache.GetInformer(ctx, object, opts...)
}

// GetInformerForKind is GetInformer for the scheme's type.
func (c *Cache) GetInformerForKind(ctx context.Context, gvk schema.GroupVersionKind, opts ...cache.InformerGetOption) (cache.Informer, error) {
	object, err := kindKey{gvk, typed}.newObject(c.options.Scheme)
	if err != nil {
		return nil, err
	}
	return c.GetInformer(ctx, object, opts...)
}

// IndexField needs an informer, as GetInformer does.
func (c *Cache) IndexField(ctx context.Context, object client.Object, field string, extract client.IndexerFunc) error {
	k, err := c.kindOf(object, false)
	if err != nil {
		return err
	}
	i, err := k.ensureInformer(ctx)
	if err == nil {
		err = c.Cache.IndexField(ctx, object, field, extract)
	}
	if err == nil {
		i.subscriptions.addIndex(field, extract)
	}
	return err
}

// RemoveInformer has the kind read on demand again.
func (c *Cache) RemoveInformer(ctx context.Context, object client.Object) error {
	k, err := c.kindOf(object, false)
	if err != nil {
		return err
	}
	if i := k.informer.Swap(nil); i != nil {
		i.stop()
		i.subscriptions.wakeAll()
	}
	return c.Cache.RemoveInformer(ctx, object)
}

// informers returns those that are running, and a channel that is closed once there
// are more.
func (c *Cache) informers(keep func(*informer) bool) (found []*informer, more <-chan struct{}) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	for _, k := range c.kinds {
		if i := k.informer.Load(); i != nil && keep(i) {
			found = append(found, i)
		}
	}
	return found, c.informersChanged
}

// AwaitInformer returns an object for which GetInformer gives an informer of the kind
// that somebody else has asked for. It returns nil if ctx ends before there is one.
func (c *Cache) AwaitInformer(ctx context.Context, gk schema.GroupKind) client.Object {
	for {
		found, more := c.informers(func(i *informer) bool { return i.kind.gvk.GroupKind() == gk })
		if len(found) > 0 {
			return found[0].newObject()
		}
		select {
		case <-more:
		case <-ctx.Done():
			return nil
		}
	}
}

func (c *Cache) informersOf(resource schema.GroupResource) []*informer {
	found, _ := c.informers(func(i *informer) bool { return i.resource == resource })
	return found
}

// Follows reports whether the factory or an informer may hold the resource.
func (c *Cache) Follows(resource schema.GroupResource) bool {
	return c.source.Follows(resource) || len(c.informersOf(resource)) > 0
}

// Wrote has later reads wait for the write, wherever they are served from.
func (c *Cache) Wrote(w writes.Write) {
	c.source.Wrote(w)
	if w = w.On(c.server); w.Outcome == writes.Deleted {
		c.deletions.Add(w.Object.UID)
	}
	for _, i := range c.informersOf(w.Resource.GroupResource()) {
		i.wrote(w)
	}
}

// Namespaces returns those that the cache is confined to for a kind, or nil.
func (c *Cache) Namespaces(gvk schema.GroupVersionKind) []string {
	// A kind that is not served yet is taken to have namespaces.
	namespaced, err := apiutil.IsGVKNamespaced(gvk, c.options.Mapper)
	configs := c.options.configsOf(gvk, namespaced || err != nil)
	if _, all := configs[cache.AllNamespaces]; all {
		return nil
	}
	return slices.Sorted(maps.Keys(configs))
}
