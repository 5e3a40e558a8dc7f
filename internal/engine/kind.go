package engine

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/duckwatch/duckwatch/internal/engine/cache"
	"github.com/duckwatch/duckwatch/internal/engine/quota"
	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/internal/failure"
	"github.com/duckwatch/duckwatch/internal/kube/kinds"
	"github.com/duckwatch/duckwatch/internal/kube/shape"
)

// A kind is a group and kind that some query names. Engine.mu guards its fields.
type kind struct {
	schema.GroupKind
	engine *Engine
	// versions holds what each version that is asked for, or "", resolves to.
	versions   map[string]*resolution
	liveCaches map[route]*liveCache
	// caches are those of the live caches, in a form that is quick to go through.
	caches []*cache.Cache

	// emptying are the live caches whose subscriptions are being moved, if any are.
	emptying []*liveCache
	// counted says that the kind holds a slot in the quota, and refusal is why it was
	// denied one. tenants are those that it last asked for one for.
	counted bool
	refusal error
	tenants []string
	// overLimit holds the errors of the references that the limits on bytes have refused.
	overLimit map[cache.Use]error
	// unordered says that the server's resourceVersions cannot be compared.
	unordered bool
	// rerouted says that some query's route has changed, and it has yet to be moved.
	rerouted bool
}

// A resolution has a resource or an error, or neither before discovery answers.
type resolution struct {
	resource kinds.Resource
	err      error
	// asked is when it was first wanted, as a place in cluster.order.
	asked uint64
	since time.Time
}

func (r *resolution) resolved() bool { return r.resource.Kind != "" }

// A route is what the queries that share a cache have in common.
type route struct {
	resource     kinds.Resource
	onlyMetadata bool
	// informer stands in for the server, if it is set.
	informer *registration
	// alone is set if versions are unordered. Each scope then has a cache of its own,
	// so that no object ever has two watches.
	alone bool
	scope kinds.Scope

	// blocked is set for the queries of a version that cannot be served, and rejected
	// for those that the resource or a limit does not admit. cause is the text of their error.
	blocked, rejected bool
	version, cause    string
}

// route says where a query belongs, and what error it gets there, if any.
func (k *kind) route(q source.Query, tenant string) (route, error) {
	resolved := k.versions[q.Kind.Version]
	r := route{resource: resolved.resource, onlyMetadata: q.Shape.OnlyMetadata()}
	if version, together := k.engine.withContent[k.GroupKind]; together && q.Shape == shape.Metadata && resolved.resolved() {
		// Identity and labels are the same at every version.
		if content, err := k.engine.discovery.latest().Resolve(k.WithVersion(version)); err == nil {
			r.resource, r.onlyMetadata = content, false
		}
	}
	err := k.unusable(resolved)
	if r.blocked = err != nil || !resolved.resolved(); r.blocked {
		r.version = q.Kind.Version
	} else if err = q.Admit(r.resource); err != nil {
		r.rejected = true
	} else if err = k.overLimit[cache.UseOf(q, tenant)]; err != nil {
		r.rejected = true
	} else if r.informer = k.engine.informerFor(q, r.resource); r.informer == nil && k.unordered {
		r.alone, r.scope = true, q.ScopeIn(r.resource)
	}
	if err != nil {
		r.cause = err.Error()
	}
	return r, err
}

// unusable returns why a version cannot be watched at all, or nil.
func (k *kind) unusable(r *resolution) error {
	switch err := k.engine.unusable(); {
	case err != nil:
		return err
	case !r.resolved():
		return r.err
	case !r.resource.Watchable:
		return r.resource.Unwatchable()
	}
	return k.refusal
}

// withCache calls use with the cache that a query belongs in, new if need be.
func (e *Engine) withCache(q source.Query, tenant string, use func(*cache.Cache)) {
	e.mu.RLock()
	if k := e.kinds[q.Kind.GroupKind()]; k != nil && k.versions[q.Kind.Version] != nil {
		if r, _ := k.route(q, tenant); k.liveCaches[r] != nil {
			defer e.mu.RUnlock()
			if k.refusal != nil {
				e.factory.newlyRefused.Store(true)
			}
			use(k.liveCaches[r].cache)
			return
		}
	}
	e.mu.RUnlock()

	e.mu.Lock()
	defer e.mu.Unlock()
	k := e.kinds[q.Kind.GroupKind()]
	if k == nil {
		k = &kind{GroupKind: q.Kind.GroupKind(), engine: e, versions: map[string]*resolution{}, liveCaches: map[route]*liveCache{}}
		e.kinds[k.GroupKind] = k
	}
	if !k.counted && !slices.Contains(k.tenants, tenant) {
		k.tenants = append(k.tenants, tenant)
	}
	if k.versions[q.Kind.Version] == nil {
		k.ask(q.Kind.Version)
	}
	r, err := k.route(q, tenant)
	if k.liveCaches[r] == nil {
		k.add(newLiveCache(k, r, err))
		k.liveCaches[r].schedule() // this closes it again if use adds nothing
	}
	use(k.liveCaches[r].cache)
}

// ask resolves a version from the last catalog if it can. That a kind is unknown
// is believed only of a discovery that starts later.
func (k *kind) ask(version string) {
	r := &resolution{asked: k.engine.order.Add(1), since: time.Now()}
	k.versions[version] = r
	if catalog := k.engine.discovery.latest(); catalog != nil {
		r.resource, _ = catalog.Resolve(k.WithVersion(version))
	}
	if !r.resolved() && k.engine.unusable() == nil {
		r.err = k.engine.discovery.hanging(k.WithVersion(version))
		k.engine.discovery.request()
	}
	k.updateQuotaSlot()
	if k.rerouted {
		go k.engine.update(k, func() {})
	}
}

// discovered takes the outcome of a round of discovery.
func (k *kind) discovered(round *round) {
	for version, r := range k.versions {
		gvk := k.WithVersion(version)
		if round.err != nil {
			// A resolved kind has its watches to tell it of an outage.
			bound := k.engine.factory.config.StalenessBound
			if r.err == nil {
				bound = k.engine.connection.Patience()
			}
			if !r.resolved() && round.failingFor >= bound {
				k.resolve(r, kinds.Resource{}, k.engine.discovery.failed(gvk, round.err))
			}
			continue
		}
		resource, err := round.catalog.Resolve(gvk)
		if err == nil || round.started > r.asked && (failure.ReasonOf(err) == failure.UnknownKind || !r.resolved()) {
			k.resolve(r, resource, err)
		}
	}
}

func (k *kind) resolve(r *resolution, resource kinds.Resource, err error) {
	sameError := err == nil && r.err == nil || err != nil && r.err != nil && err.Error() == r.err.Error()
	if resource == r.resource && sameError {
		return
	}
	if failure.ReasonOf(err) != failure.ReasonOf(r.err) {
		r.since = time.Now()
	}
	r.resource, r.err, k.rerouted = resource, err, true
}

// updateQuotaSlot takes or returns the kind's slot in the quota.
func (k *kind) updateQuotaSlot() {
	wanted := false
	for _, r := range k.versions {
		wanted = wanted || r.resource.Watchable
	}
	var refusal error
	switch kinds := &k.engine.factory.kindQuota; {
	case !wanted || k.engine.unusable() != nil:
		k.counted = false
		kinds.Return(k.GroupKind, k)
	case !k.counted:
		refusal = kinds.Take(quota.Request[schema.GroupKind]{Key: k.GroupKind, Holder: k, Tenants: k.tenants}, k.GroupKind)
		k.counted = refusal == nil
	}
	if (refusal == nil) != (k.refusal == nil) {
		k.refusal, k.rerouted = refusal, true
	}
}

// Tenants returns those that subscribe to the kind.
func (k *kind) Tenants() []string {
	k.engine.mu.RLock()
	liveCaches := k.readLiveCaches()
	k.engine.mu.RUnlock()
	return tenantsOf(liveCaches)
}

// Evicted has the kind ask for a slot on behalf of all its tenants, or if it is idle of
// those that it had.
func (k *kind) Evicted() {
	tenants := k.Tenants()
	k.engine.update(k, func() {
		if k.counted = false; len(tenants) > 0 {
			k.tenants = tenants
		}
	})
}

func (k *kind) isRefused() bool {
	k.engine.mu.RLock()
	defer k.engine.mu.RUnlock()
	return k.refusal != nil
}

func (k *kind) isUnresolved() bool {
	k.engine.mu.RLock()
	defer k.engine.mu.RUnlock()
	for _, r := range k.versions {
		if !r.resolved() {
			return true
		}
	}
	return false
}
