package engine

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/metric"
	"go.uber.org/zap"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/flowcontrol"

	"github.com/duckwatch/duckwatch/internal/access"
	"github.com/duckwatch/duckwatch/internal/cache"
	"github.com/duckwatch/duckwatch/internal/kubeapi"
	"github.com/duckwatch/duckwatch/internal/pace"
	"github.com/duckwatch/duckwatch/internal/plan"
	"github.com/duckwatch/duckwatch/internal/source"
	"github.com/duckwatch/duckwatch/internal/telemetry"
	"github.com/duckwatch/duckwatch/internal/watch"
	"github.com/duckwatch/duckwatch/internal/writes"
)

// Config holds what package duck documents as options.
type Config struct {
	IdleGrace      time.Duration
	AccessRecheck  time.Duration
	StalenessBound time.Duration
	StallTimeout   time.Duration
	Widest         plan.Width
	KindLimit      int
	WatchLimit     int

	// Server is the address that the connection is to, as a writes.Write has it.
	Server string
	// LiveRate, if set, limits live reads.
	LiveRate flowcontrol.RateLimiter
	Logger   *zap.SugaredLogger
	Meters   metric.MeterProvider
}

// An Engine is a source.Source backed by one connection to an API server.
type Engine struct {
	ctx    context.Context // the lifetime of every watch
	config Config
	// connection holds the server, the scheduler and the metrics.
	connection *watch.Shared
	discovery  *discovery
	prober     access.Prober
	quota      quota
	deletions  writes.Deletions
	// order numbers events whose sequence matters, where clocks might tie.
	order   atomic.Uint64
	stopped atomic.Pointer[time.Time]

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

var _ source.Source = (*Engine)(nil)

// New starts an engine that makes no request until it is asked for something,
// and stops with ctx.
func New(ctx context.Context, server kubeapi.Server, config Config) (*Engine, error) {
	e := &Engine{
		ctx:    ctx,
		config: config,
		connection: &watch.Shared{
			Server: server, Scheduler: pace.NewScheduler(), Logger: config.Logger,
			AccessRecheck: config.AccessRecheck, StalenessBound: config.StalenessBound, StallTimeout: config.StallTimeout,
		},
		quota:       quota{kindLimit: config.KindLimit, watchLimit: config.WatchLimit},
		kinds:       map[schema.GroupKind]*kind{},
		informers:   map[schema.GroupKind][]*registration{},
		withContent: map[schema.GroupKind]string{},
	}
	e.discovery = newDiscovery(e)
	var err error
	if e.connection.Metrics, err = telemetry.New(config.Meters, e.gauges); err != nil {
		return nil, fmt.Errorf("registering metrics: %w", err)
	}
	go e.discovery.run(ctx)
	go e.run(ctx)
	return e, nil
}

// run hands out the turns that everything which waits must share.
func (e *Engine) run(ctx context.Context) {
	ticker := time.NewTicker(access.TurnInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			// Caches stay readable for the staleness bound, so that a controller
			// which drains its queue on the way out reports no outage.
			e.stopped.Store(new(time.Now()))
			e.connection.Metrics.Close()
			return
		case <-ticker.C:
		}
		if e.discovery.due(e.prober.LongestWait()) {
			e.discovery.request()
		} else {
			e.prober.GiveTurn(e.config.AccessRecheck)
		}
		if e.quota.takeRelief() {
			e.retryRefused()
		}
	}
}

var errStopped = errors.New("the informer factory has stopped")

// expired reports whether the engine stopped too long ago to be believed.
func (e *Engine) expired() bool {
	stopped := e.stopped.Load()
	return stopped != nil && time.Since(*stopped) > e.config.StalenessBound
}

// retryRefused asks again for what the quota refused.
func (e *Engine) retryRefused() {
	for _, k := range e.allKinds() {
		e.update(k, func() {})
	}
	for _, s := range e.allSupplies() {
		if r, ok := s.supplier.(*remote); ok {
			s.locked(r.retryRefused)
		}
	}
}

func (e *Engine) allKinds() []*kind {
	e.mu.RLock()
	defer e.mu.RUnlock()
	return slices.Collect(maps.Values(e.kinds))
}

func (e *Engine) allSupplies() (all []*supply) {
	e.mu.RLock()
	defer e.mu.RUnlock()
	for _, k := range e.kinds {
		all = slices.AppendSeq(all, maps.Values(k.supplies))
	}
	return all
}

// Subscribe adds a subscription. Its watch and its fill, if it needs them, start later.
func (e *Engine) Subscribe(q source.Query, subscriber source.Subscriber) (s source.Subscription) {
	e.withCache(q, func(c *cache.Cache) { s = c.Subscribe(q, subscriber) })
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
