// Package ctrlcache fits the engine to controller-runtime's cache.Cache. It translates options,
// reads and errors, and holds no objects. A kind is read from its informer if it has one, and
// otherwise on demand. Reads see the process's own writes, and in a pass they subscribe.
package ctrlcache

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"

	"github.com/duckwatch/duckwatch/internal/engine"
	"github.com/duckwatch/duckwatch/internal/engine/informer"
	"github.com/duckwatch/duckwatch/internal/engine/source"
)

// A Config says what a Cache is made of.
type Config struct {
	Source source.Source
	// Options have a Scheme and a Mapper.
	Options cache.Options
	// HTTPClient is the program's own for the cache, or nil. It may have other credentials than
	// Source, so every kind that is read then gets an informer.
	HTTPClient *http.Client
	// Given is a cache of the program's own, or nil. It then runs the informers, and answers
	// every read that is for the manager's own cluster and identity.
	Given cache.Cache
}

// A Cache is a cache.Cache.
type Cache struct {
	ctx     context.Context // the lifetime of leases and waits
	source  source.Source
	options options
	over    *http.Client
	given   cache.Cache
	// factory is source, unless that is the fake.
	factory *engine.Factory

	// started is closed by Start.
	started chan struct{}
	running sync.WaitGroup

	mu    sync.RWMutex
	kinds map[kindKey]*kind
	// runCtx is that of Start, or nil before.
	runCtx    context.Context
	followers []*Follower
}

var _ cache.Cache = (*Cache)(nil)

// New returns a cache whose reads on demand end with ctx.
func New(ctx context.Context, config Config) (_ *Cache, err error) {
	c := &Cache{ctx: ctx, source: config.Source, over: config.HTTPClient, given: config.Given, started: make(chan struct{}), kinds: map[kindKey]*kind{}}
	if c.factory, _ = c.source.(*engine.Factory); c.factory == nil && c.given == nil {
		return nil, errors.New("the fake informer factory runs no informers")
	}
	c.options, err = newOptions(config.Options)
	return c, err
}

// Start runs the informers until ctx ends.
func (c *Cache) Start(ctx context.Context) error {
	c.mu.Lock()
	if c.runCtx != nil {
		c.mu.Unlock()
		return errors.New("the cache has been started already")
	}
	c.runCtx = ctx
	for _, k := range c.kinds {
		if i := k.informer.Load(); i != nil {
			c.run(i.Informer)
		}
	}
	close(c.started)
	c.mu.Unlock()
	if c.given != nil {
		return c.given.Start(ctx)
	}

	<-ctx.Done()
	c.mu.Lock()
	c.mu.Unlock() //nolint:staticcheck // no call of run is under way now, and later ones see that ctx has ended
	c.running.Wait()
	return nil
}

// run needs mu.
func (c *Cache) run(i *informer.Informer) {
	if ctx := c.runCtx; ctx != nil && ctx.Err() == nil {
		c.running.Go(func() { i.RunWithContext(ctx) })
	}
}

func (c *Cache) hasStarted() bool {
	select {
	case <-c.started:
		return true
	default:
		return false
	}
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
	return c.kind(kindKey{gvk, variantOf(object)}), nil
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
