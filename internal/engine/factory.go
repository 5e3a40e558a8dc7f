package engine

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/metric"
	"go.uber.org/zap"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"github.com/duckwatch/duckwatch/internal/engine/plan"
	"github.com/duckwatch/duckwatch/internal/engine/quota"
	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/internal/engine/telemetry"
)

// Config holds what package duck documents as options.
type Config struct {
	IdleGrace      time.Duration
	AccessRecheck  time.Duration
	StalenessBound time.Duration
	StallTimeout   time.Duration
	Widest         plan.Width
	// Limits are for the process, and TenantLimits for each tenant.
	Limits, TenantLimits Limits

	Logger *zap.SugaredLogger
	Meters metric.MeterProvider
}

// Limits are each zero for none.
type Limits struct{ Kinds, Watches, Connections, Bytes int }

// A Factory is a source.Source. It is the Engine of its own connection, and has one more
// for each identity and cluster that is read.
type Factory struct {
	*Engine
	config  Config
	metrics *telemetry.Metrics
	stopped atomic.Pointer[time.Time]

	// A kind takes one slot, on however many connections it is watched. Unknown kinds,
	// forbidden scopes and watches that wait for their first turn take none.
	kindQuota       quota.Quota[schema.GroupKind]
	watchQuota      quota.Quota[*watcher]
	connectionQuota quota.Quota[*Engine]
	byteLimiter     byteLimiter
	// newlyRefused says that a reference has come to a kind that is refused.
	newlyRefused atomic.Bool

	// own holds the informers that the factory runs.
	own ownInformers

	// mu guards these, and the engines of every cluster. It is taken before an Engine's.
	mu       sync.Mutex
	clusters map[clusterKey]*cluster
}

var _ source.Source = (*Factory)(nil)

// New starts a factory that makes no request until it is asked for something,
// and stops with ctx.
func New(ctx context.Context, server *rest.Config, config Config) (*Factory, error) {
	f := &Factory{config: config, clusters: map[clusterKey]*cluster{}}
	all, each := config.Limits, config.TenantLimits
	f.kindQuota.Limit = quota.Limit{Process: all.Kinds, Tenant: each.Kinds, What: "watched kinds", Option: "WithKindLimit"}
	f.watchQuota.Limit = quota.Limit{Process: all.Watches, Tenant: each.Watches, What: "open watches", Option: "WithWatchLimit"}
	f.connectionQuota.Limit = quota.Limit{Process: all.Connections, Tenant: each.Connections, What: "connections", Option: "WithConnectionLimit"}
	f.byteLimiter.limit = quota.Limit{Process: all.Bytes, Tenant: each.Bytes, What: "cached bytes", Option: "WithByteLimit"}
	f.byteLimiter.grown = make(chan struct{}, 1)

	home, err := f.newCluster(ctx, clusterKey{}, server)
	if err != nil {
		return nil, err
	}
	// A scrape must not find the factory half made.
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.metrics, err = telemetry.New(config.Meters, f.gauges); err != nil {
		home.end()
		return nil, fmt.Errorf("registering metrics: %w", err)
	}
	f.Engine = home.newEngine(nil)
	f.informers, f.withContent = map[schema.GroupKind][]*registration{}, map[schema.GroupKind]string{}
	home.start(0)
	go f.run(ctx)
	return f, nil
}

const (
	// choreInterval is how often refusals and idle connections are looked at.
	choreInterval = time.Second
	// Every so many times, all that was refused asks again, since it may have new tenants.
	choresPerRetry = 10
)

func (f *Factory) run(ctx context.Context) {
	ticker := time.NewTicker(choreInterval)
	defer ticker.Stop()
	for chores := 1; ; {
		select {
		case <-ctx.Done():
			// Caches stay readable for the staleness bound, so that a controller
			// which drains its queue on the way out reports no outage.
			f.stopped.Store(new(time.Now()))
			f.metrics.Close()
			return
		case <-f.byteLimiter.grown:
			f.weigh()
		case <-ticker.C:
			f.reconnect(f.replaceOutdated)
			f.endIdleConnections()
			f.retryRefused(chores%choresPerRetry == 0)
			f.weigh()
			chores++
		}
	}
}

var errStopped = errors.New("the informer factory has stopped")

// expired reports whether the factory stopped too long ago to be believed.
func (f *Factory) expired() bool {
	stopped := f.stopped.Load()
	return stopped != nil && time.Since(*stopped) > f.config.StalenessBound
}

// allEngines returns the factory's own too.
func (f *Factory) allEngines() (all []*Engine) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, c := range f.clusters {
		for _, e := range c.engines {
			all = append(all, e)
		}
	}
	return all
}

// retryRefused asks again for what the quotas refused.
func (f *Factory) retryRefused(anyway bool) {
	if anyway {
		f.connectionQuota.Recharge()
		f.watchQuota.Recharge()
		f.kindQuota.Recharge()
	}
	connections, watches := f.connectionQuota.Relieved(anyway), f.watchQuota.Relieved(anyway)
	kinds := f.kindQuota.Relieved(f.newlyRefused.Swap(false) || anyway)
	if !connections && !kinds && !watches {
		return
	}
	for _, e := range f.allEngines() {
		if connections && e.refusal.Load() != nil {
			e.takeSlot()
		}
		for _, k := range e.allKinds() {
			if kinds && k.isRefused() {
				k.Evicted()
			}
		}
		for _, s := range e.allLiveCaches() {
			if r, ok := s.updater.(*remote); ok && watches {
				s.locked(r.retryRefused)
			}
		}
	}
}
