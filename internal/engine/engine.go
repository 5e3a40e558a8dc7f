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
	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/duckwatch/duckwatch/internal/kinds"
	"github.com/duckwatch/duckwatch/internal/kubeapi"
	"github.com/duckwatch/duckwatch/internal/shape"
	"github.com/duckwatch/duckwatch/internal/source"
	"github.com/duckwatch/duckwatch/internal/telemetry"
)

// A Server is the API server, as kubeapi.Client presents it.
type Server interface {
	Discover(ctx context.Context, groups []string) (*kinds.Catalog, error)
	Get(context.Context, kubeapi.Target) (*shape.Object, error)
	List(ctx context.Context, t kubeapi.Target, each func(*shape.Object)) (resourceVersion string, err error)
	Watch(context.Context, kubeapi.Target, kubeapi.WatchOptions) (kubeapi.Stream, error)
	NamesAllowed(ctx context.Context, resource schema.GroupResource, namespace string) (names []string, exhaustive bool, err error)
}

// Config holds what package duck documents as options.
type Config struct {
	IdleGrace      time.Duration
	AccessRecheck  time.Duration
	StalenessBound time.Duration
	StallTimeout   time.Duration
	WidestRung     Rung
	KindLimit      int
	WatchLimit     int

	Logger *zap.SugaredLogger
	Meters metric.MeterProvider
}

// patience is how long a query that never had an answer stays pending while
// requests fail. It lets a blip, or the 429 with which the server greets the
// first watch of a new kind, pass without turning any condition false.
func (c *Config) patience() time.Duration { return min(5*time.Second, c.StalenessBound) }

// startsPerSecond paces the requests that start or retry a watch.
const startsPerSecond = 50

// An Engine is a source.Source backed by an API server.
type Engine struct {
	ctx       context.Context // the lifetime of every watch
	server    Server
	config    Config
	metrics   *telemetry.Metrics
	starts    *rate.Limiter
	quota     quota
	discovery *discovery
	prober    prober
	streaming streamingSupport
	// order numbers events whose sequence matters, where clocks might tie.
	order   atomic.Uint64
	stopped atomic.Pointer[time.Time]

	mu        sync.RWMutex
	families  map[familyKey]*family
	informers map[schema.GroupKind][]registration
}

var _ source.Source = (*Engine)(nil)

// New starts an engine that makes no request until it is asked for something,
// and stops with ctx.
func New(ctx context.Context, server Server, config Config) (*Engine, error) {
	e := &Engine{
		ctx:       ctx,
		server:    server,
		config:    config,
		starts:    rate.NewLimiter(startsPerSecond, startsPerSecond),
		quota:     quota{kindLimit: config.KindLimit, watchLimit: config.WatchLimit},
		families:  map[familyKey]*family{},
		informers: map[schema.GroupKind][]registration{},
	}
	e.discovery = newDiscovery(e)
	var err error
	if e.metrics, err = telemetry.New(config.Meters, e.gauges); err != nil {
		return nil, fmt.Errorf("registering metrics: %w", err)
	}
	go e.discovery.run(ctx)
	go e.run(ctx)
	return e, nil
}

// run hands out the turns that everything which waits must share.
func (e *Engine) run(ctx context.Context) {
	defer e.shutDown()
	ticker := time.NewTicker(turnInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		if e.discovery.due(e.prober.longestWait()) {
			e.discovery.request()
		} else {
			e.prober.giveTurn(e.config.AccessRecheck)
		}
		if e.quota.relieved() {
			for _, f := range e.allFamilies() {
				f.retryRefused()
			}
		}
	}
}

// shutDown stops the timers. Caches stay readable for the staleness bound, so
// that a controller which drains its queue on the way out reports no outage.
func (e *Engine) shutDown() {
	e.stopped.Store(new(time.Now()))
	e.metrics.Close()
	for _, f := range e.allFamilies() {
		f.mu.Lock()
		f.stopTimers()
		f.mu.Unlock()
	}
}

var errStopped = errors.New("the informer factory has stopped")

// expired reports whether the engine stopped too long ago to be believed.
func (e *Engine) expired() bool {
	stopped := e.stopped.Load()
	return stopped != nil && time.Since(*stopped) > e.config.StalenessBound
}

func (e *Engine) allFamilies() []*family {
	e.mu.RLock()
	defer e.mu.RUnlock()
	return slices.Collect(maps.Values(e.families))
}

func (e *Engine) family(key familyKey) *family {
	e.mu.RLock()
	defer e.mu.RUnlock()
	return e.families[key]
}

// lockFamily returns the family for key, new if need be, with its mutex held.
func (e *Engine) lockFamily(key familyKey) *family {
	for {
		if f := e.family(key); f != nil {
			f.mu.Lock()
			if !f.closed {
				return f
			}
			f.mu.Unlock()
			continue
		}
		f := newFamily(e, key)
		f.mu.Lock()
		e.mu.Lock()
		_, lost := e.families[key]
		if !lost {
			e.families[key] = f
		}
		e.mu.Unlock()
		if !lost {
			f.open()
			return f
		}
		f.mu.Unlock()
	}
}

// Subscribe adds a subscription. Its watch, if it needs one, starts later.
func (e *Engine) Subscribe(q source.Query, subscriber source.Subscriber) source.Subscription {
	f := e.lockFamily(familyKey{q.Kind, q.Shape})
	defer f.mu.Unlock()
	s := newSubscription(q, subscriber)
	f.attach(s, q)
	return s
}

// Subscribers returns those who follow an object's metadata.
func (e *Engine) Subscribers(kind schema.GroupKind, namespace, name string, set labels.Set) []source.Subscription {
	f := e.family(familyKey{kind.WithVersion(""), shape.Metadata})
	if f == nil {
		return nil
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	var found []source.Subscription
	for _, s := range f.spacesOver(namespace) {
		if s == nil {
			continue
		}
		found = s.names[name].appendSubscriptions(found)
		if len(s.selectors) > 0 {
			for _, l := range s.index.AppendMatches(nil, set, maps.All(set)) {
				found = l.appendSubscriptions(found)
			}
		}
	}
	return found
}
