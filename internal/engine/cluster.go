package engine

import (
	"cmp"
	"context"
	"crypto/sha256"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/flowcontrol"

	"github.com/duckwatch/duckwatch/internal/engine/access"
	"github.com/duckwatch/duckwatch/internal/engine/pace"
	"github.com/duckwatch/duckwatch/internal/kube/kubeapi"
	"github.com/duckwatch/duckwatch/internal/kube/writes"
)

// A clusterKey is zero for the factory's own cluster.
type clusterKey struct {
	name   string
	digest [sha256.Size]byte
	// tenant is set for a configuration that is not shared among tenants.
	tenant string
}

// A cluster is what the connections that differ only in their identity share: the
// sockets, discovery, and the turns of requests and of probes.
type cluster struct {
	factory *Factory
	key     clusterKey
	created time.Time
	ctx     context.Context // it ends with the last connection
	end     context.CancelFunc
	client  *kubeapi.Client
	// liveRate, if set, limits live reads.
	liveRate flowcontrol.RateLimiter
	logger   *zap.SugaredLogger

	scheduler *pace.Scheduler
	discovery *discovery
	prober    access.Prober
	deletions writes.Deletions
	// order numbers events whose sequence matters, where clocks might tie.
	order atomic.Uint64
	// replaced says that the cluster has been given another configuration since this one
	// was last read with. It changes under Factory.mu.
	replaced atomic.Bool

	// Factory.mu guards these. engines are keyed by their identities' keys.
	engines map[string]*Engine
	// readers holds when each tenant last read with this configuration, as a place in the
	// order of the factory's own cluster.
	readers map[string]uint64
}

// newCluster makes no request.
func (f *Factory) newCluster(ctx context.Context, key clusterKey, config *rest.Config) (*cluster, error) {
	client, err := kubeapi.New(config, f.config.StallTimeout)
	if err != nil {
		return nil, err
	}
	c := &cluster{
		factory: f, key: key, created: time.Now(), client: client, liveRate: config.RateLimiter,
		logger: f.config.Logger, scheduler: pace.NewScheduler(), engines: map[string]*Engine{}, readers: map[string]uint64{},
	}
	if c.liveRate == nil && config.QPS > 0 {
		c.liveRate = flowcontrol.NewTokenBucketRateLimiter(config.QPS, cmp.Or(max(config.Burst, 0), rest.DefaultBurst))
	}
	if client.Cluster = key.name; key.name != "" {
		client.RefuseRedirects()
		c.logger = c.logger.WithLazy("cluster", key.name)
	}
	c.ctx, c.end = context.WithCancel(ctx)
	c.discovery = newDiscovery(c)
	context.AfterFunc(c.ctx, client.Close)
	return c, nil
}

// start needs Factory.mu. Nothing can be read before discovery has answered, so no request is
// made until the delay has passed.
func (c *cluster) start(delay time.Duration) {
	c.factory.clusters[c.key] = c
	if delay > 0 {
		after(c.ctx, delay, func() { c.discovery.run(c.ctx) })
	} else {
		go c.discovery.run(c.ctx)
	}
	go c.giveTurns()
}

// giveTurns hands out the turns that everything which waits must share.
func (c *cluster) giveTurns() {
	ticker := time.NewTicker(access.TurnInterval)
	defer ticker.Stop()
	for {
		select {
		case <-c.ctx.Done():
			return
		case <-ticker.C:
		}
		if c.discovery.due(c.prober.LongestWait()) {
			c.discovery.request()
		} else {
			c.prober.GiveTurn(c.factory.config.AccessRecheck)
		}
	}
}

func (c *cluster) allEngines() []*Engine {
	c.factory.mu.Lock()
	defer c.factory.mu.Unlock()
	return slices.Collect(maps.Values(c.engines))
}

// wantedKinds returns those of the connections that may make requests.
func (c *cluster) wantedKinds() (all []*kind) {
	for _, e := range c.allEngines() {
		if e.unusable() == nil {
			all = append(all, e.allKinds()...)
		}
	}
	return all
}

// openOrClose leaves the cluster its sockets only while some connection may use them. It
// needs Factory.mu.
func (c *cluster) openOrClose() {
	for _, e := range c.engines {
		if e.unusable() == nil && c.ctx.Err() == nil {
			c.client.Reopen()
			return
		}
	}
	c.client.Close()
}
