package engine

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/duckwatch/duckwatch/internal/engine/share"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/duckwatch/duckwatch/internal/engine/cache"
	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/internal/engine/watch"
	"github.com/duckwatch/duckwatch/internal/kube/kubeapi"
)

// An Engine serves the queries of one connection.
type Engine struct {
	*cluster
	ctx  context.Context // the lifetime of every watch
	stop context.CancelFunc
	// identity is nil for that of the cluster's own configuration.
	identity *source.Identity
	// connection holds the server, the scheduler, the logger and the metrics.
	connection *watch.Shared
	// server makes its requests, as its identity.
	server *kubeapi.Client
	// outages is nil in the factory's own cluster.
	outages *outages

	// These are for an Engine that is not the Factory's own. Factory.mu guards the first four.
	handle     *handle
	users      int
	lastUsed   time.Time
	lastTenant string
	// refusal is the error of every read while the connection has no slot in the quota.
	refusal atomic.Pointer[error]

	// shared serves the queries of sets.
	shared share.Watches

	// moving is held while subscriptions are moved between caches.
	moving sync.Mutex
	// mu guards the kinds and all their fields. It is held for reading while a
	// subscription is added to a cache, so that none is added by an outdated route.
	mu        sync.RWMutex
	kinds     map[schema.GroupKind]*kind
	informers map[schema.GroupKind][]*registration
	// withContent holds the versions that were given to WakeAfterContent.
	withContent map[schema.GroupKind]string
}

// newEngine needs Factory.mu.
func (c *cluster) newEngine(identity *source.Identity) *Engine {
	config := &c.factory.config
	e := &Engine{
		cluster: c, identity: identity, server: c.client, kinds: map[schema.GroupKind]*kind{},
		connection: &watch.Shared{
			Scheduler: c.scheduler, Logger: c.logger, Metrics: c.factory.metrics,
			AccessRecheck: config.AccessRecheck, StalenessBound: config.StalenessBound, StallTimeout: config.StallTimeout,
		},
	}
	if identity != nil {
		e.server, e.connection.Frugal = c.client.As(identity.ImpersonationConfig), true
		e.connection.Logger = c.logger.WithLazy("user", identity.UserName)
	}
	if e.connection.Server = e.server; c.key.name != "" {
		e.outages = newOutages(e)
		e.connection.Server, e.connection.Hangs = e.outages, e.outages.hangs
	}
	e.ctx, e.stop = context.WithCancel(c.ctx)
	c.engines[keyOf(identity)] = e
	return e
}

func keyOf(identity *source.Identity) string {
	if identity == nil {
		return ""
	}
	return identity.Key
}

func (e *Engine) user() string {
	if e.identity == nil {
		return ""
	}
	return e.identity.UserName
}

func (e *Engine) allKinds() []*kind {
	e.mu.RLock()
	defer e.mu.RUnlock()
	return slices.Collect(maps.Values(e.kinds))
}

func (e *Engine) allLiveCaches() (all []*liveCache) {
	e.mu.RLock()
	defer e.mu.RUnlock()
	for _, k := range e.kinds {
		all = slices.AppendSeq(all, maps.Values(k.liveCaches))
	}
	return all
}

// Subscribe adds a subscription. Its watch and its fill, if it needs them, start later.
func (e *Engine) Subscribe(q source.Query, subscriber source.Subscriber) (s source.Subscription) {
	if q.Set != nil {
		return e.shared.Subscribe(e, q, subscriber)
	}
	e.withCache(q, source.TenantOf(subscriber), func(c *cache.Cache) { s = c.Subscribe(q, subscriber) })
	return s
}

// WakeAfterContent moves the kind's Metadata shape to the cache of the other shapes.
// The first version that it is given counts.
func (e *Engine) WakeAfterContent(gvk schema.GroupVersionKind) {
	e.mu.Lock()
	_, known := e.withContent[gvk.GroupKind()]
	if !known {
		e.withContent[gvk.GroupKind()] = gvk.Version
	}
	k := e.kinds[gvk.GroupKind()]
	e.mu.Unlock()
	if !known && k != nil {
		e.update(k, func() { k.rerouted = true })
	}
}

// Subscribers returns those who follow an object's metadata.
func (e *Engine) Subscribers(gk schema.GroupKind, namespace, name string, set labels.Set) (found []source.Subscription) {
	e.mu.RLock()
	defer e.mu.RUnlock()
	if k := e.kinds[gk]; k != nil {
		for _, c := range k.caches {
			found = c.AppendSubscribers(found, types.NamespacedName{Namespace: namespace, Name: name}, set)
		}
	}
	return found
}

// after calls do once d has passed, unless ctx has ended by then.
func after(ctx context.Context, d time.Duration, do func()) {
	ctx, done := context.WithCancel(ctx)
	timer := time.AfterFunc(d, func() {
		defer done()
		if ctx.Err() == nil {
			do()
		}
	})
	context.AfterFunc(ctx, func() { timer.Stop() })
}
