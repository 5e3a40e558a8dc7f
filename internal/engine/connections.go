package engine

import (
	"context"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/duckwatch/duckwatch/internal/engine/cache"
	"github.com/duckwatch/duckwatch/internal/engine/quota"
	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/internal/failure"
	"github.com/duckwatch/duckwatch/internal/kube/kinds"
	"github.com/duckwatch/duckwatch/internal/kube/shape"
)

// A handle is a source.Connection. Its Engine may have ended for being idle, so each use
// finds or starts one.
type handle struct {
	factory *Factory
	target  source.Target
}

// Connection starts the target's connection, unless it is running.
func (f *Factory) Connection(t source.Target, tenant string) (source.Connection, error) {
	e, release, err := f.acquire(&handle{f, t}, tenant)
	if err != nil {
		return nil, err
	}
	defer release()
	return e.handle, nil
}

func (h *handle) Names() (cluster, user string) { return h.target.Names() }

func (h *handle) Subscribe(q source.Query, subscriber source.Subscriber) source.Subscription {
	e, release, err := h.factory.acquire(h, source.TenantOf(subscriber))
	if err != nil { // a file that the configuration names has gone since Connection
		return cache.New(cache.Config{Err: err}).Subscribe(q, subscriber)
	}
	defer release()
	s := e.Subscribe(q, subscriber)
	if e.replaced.Load() {
		// The wake for that came too early for this subscriber. Asking again revives the connection.
		_, _ = h.factory.Connection(h.target, source.TenantOf(subscriber))
	}
	return s
}

func (h *handle) Fetch(ctx context.Context, q source.Query) ([]*shape.Object, error) {
	return live(ctx, h, func(ctx context.Context, e *Engine) ([]*shape.Object, error) { return e.Fetch(ctx, q) })
}

func (h *handle) RESTMapping(ctx context.Context, kind schema.GroupVersionKind) (*meta.RESTMapping, error) {
	return live(ctx, h, func(ctx context.Context, e *Engine) (*meta.RESTMapping, error) { return e.RESTMapping(ctx, kind) })
}

func (h *handle) Write(ctx context.Context, r source.Request) ([]byte, error) {
	return live(ctx, h, func(ctx context.Context, e *Engine) ([]byte, error) { return e.Write(ctx, r) })
}

func live[T any](ctx context.Context, h *handle, ask func(context.Context, *Engine) (T, error)) (answer T, err error) {
	e, release, err := h.factory.acquire(h, source.Tenant(ctx))
	if err != nil {
		return answer, err
	}
	defer release()
	if err := e.unusable(); err != nil {
		return answer, err
	}
	// The target has been followed. A transport in the configuration must not follow it again.
	return ask(source.WithTarget(ctx, source.Target{}), e)
}

// acquire returns a handle's Engine, which does not end before release is called.
func (f *Factory) acquire(h *handle, tenant string) (e *Engine, release func(), err error) {
	f.mu.Lock()
	c, changed, err := f.clusterFor(h.target.Cluster, tenant)
	if err != nil {
		f.mu.Unlock()
		return nil, nil, err
	}
	if e = c.engines[keyOf(h.target.Identity)]; e == nil {
		e = c.newEngine(h.target.Identity)
		e.handle = h
		e.askForSlot([]string{tenant})
	} else if e.refusal.Load() != nil && e.askForSlot([]string{tenant}) {
		changed = append(changed, e)
	}
	e.users, e.lastTenant = e.users+1, tenant
	f.mu.Unlock()

	for _, each := range changed {
		each.rerouteAll()
	}
	return e, func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		e.users, e.lastUsed = e.users-1, time.Now()
	}, nil
}

// unusable returns why the connection may make no request, or nil.
func (e *Engine) unusable() error {
	if e.replaced.Load() {
		return failure.New(failure.Unavailable, "cluster %.64q has been given another configuration", e.key.name)
	}
	if refusal := e.refusal.Load(); refusal != nil {
		return *refusal
	}
	return nil
}

// rerouteAll moves the subscriptions to where they belong, after the connection has become usable or unusable.
func (e *Engine) rerouteAll() {
	for _, k := range e.allKinds() {
		e.update(k, func() {
			for version, r := range k.versions {
				if !r.resolved() {
					k.ask(version)
				}
			}
			k.rerouted = true
		})
	}
}

// String is the subject of a refusal.
func (e *Engine) String() string {
	switch {
	case e.identity == nil:
		return fmt.Sprintf("reading cluster %.64q", e.key.name)
	case e.key.name == "":
		return fmt.Sprintf("reading as %.128q", e.user())
	}
	return fmt.Sprintf("reading cluster %.64q as %.128q", e.key.name, e.user())
}

// askForSlot reports whether the connection has become usable or unusable. It needs Factory.mu.
func (e *Engine) askForSlot(tenants []string) (changed bool) {
	var refusal *error
	if err := e.factory.connectionQuota.Take(quota.Request[*Engine]{Key: e, Holder: e, Tenants: tenants}, e); err != nil {
		refusal = &err
	}
	changed = (e.refusal.Swap(refusal) == nil) != (refusal == nil)
	if e.key != (clusterKey{}) {
		e.openOrClose()
	}
	return changed
}

func (e *Engine) takeSlot() {
	tenants := e.Tenants()
	e.factory.mu.Lock()
	if len(tenants) == 0 {
		tenants = []string{e.lastTenant} // it is idle, or makes only live reads
	}
	changed := e.ctx.Err() == nil && !e.replaced.Load() && e.askForSlot(tenants)
	e.factory.mu.Unlock()
	if changed {
		e.rerouteAll()
	}
}

// Evicted is called by the quota of connections.
func (e *Engine) Evicted() { e.takeSlot() }

// Tenants returns those that subscribe to anything.
func (e *Engine) Tenants() []string { return tenantsOf(e.allLiveCaches()) }

func tenantsOf(liveCaches []*liveCache) []string {
	tenants := sets.New[string]()
	for _, s := range liveCaches {
		tenants.Insert(s.cache.Tenants(kinds.Scope{}, true)...)
	}
	return sets.List(tenants)
}

// endIdleConnections ends those that have no reference, and that nobody has read from for
// the idle grace. A cluster ends with its last connection.
func (f *Factory) endIdleConnections() {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, c := range f.clusters {
		for key, e := range c.engines {
			if e != f.Engine && e.users == 0 && time.Since(e.lastUsed) >= f.config.IdleGrace && e.unused() {
				delete(c.engines, key)
				e.stop()
				f.connectionQuota.Return(e, e)
			}
		}
		if len(c.engines) == 0 {
			delete(f.clusters, c.key)
			c.end()
		}
	}
}

func (e *Engine) unused() bool {
	e.mu.RLock()
	defer e.mu.RUnlock()
	return len(e.kinds) == 0
}
