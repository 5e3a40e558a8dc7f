package cache

import (
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/internal/kube/kinds"
)

// entryWeight is about what an entry takes besides its values.
const entryWeight = 256

func (e *entry) weight() int {
	if e.object == nil {
		return 0
	}
	return entryWeight + e.shapes.size
}

func (c *Cache) addWeight(added int) {
	if c.weight += added; added != 0 && c.config.Weighed != nil {
		c.config.Weighed(added)
	}
}

// Held says how the cache holds its objects. The packed ones are its spare entries.
func (c *Cache) Held() (status source.KindStatus) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, s := range c.spares {
		status.Packed.Objects += len(s.byKey)
		status.Packed.Bytes += s.weight
	}
	status.Decoded = source.Held{Objects: c.totals.Objects, Bytes: max(c.weight-status.Packed.Bytes, 0)}
	return status
}

// Discard says that the cache is about to go, so its bytes no longer count.
func (c *Cache) Discard() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.addWeight(-c.weight)
	c.config.Weighed = nil
}

// A Use is one tenant's reference, as its queries spell it.
type Use struct {
	Tenant string
	Scope  kinds.Scope
	OfHost bool
}

// UseOf returns the use that a subscription to a query is.
func UseOf(q source.Query, tenant string) Use {
	return Use{tenant, kinds.Scope{Namespace: q.Namespace, Name: q.Name, Selector: q.Selector}, q.OfHost}
}

// Weights returns the bytes of the objects that each use covers, which may be none. tracked
// is the bytes of all that the uses which are not a host's cover, with each object counted once.
func (c *Cache) Weights() (weights map[Use]int, tracked int) {
	u := c.begin()
	defer u.commit()
	weights = map[Use]int{}
	note := func(r *reference, weight int) (isTracked bool) {
		for s := range r.subscribers {
			use := UseOf(s.Query(), source.TenantOf(s.subscriber))
			weights[use], isTracked = max(weights[use], weight), isTracked || !use.OfHost
		}
		return isTracked
	}
	counted := sets.New[*entry]()
	count := func(e *entry) {
		if !counted.Has(e) {
			counted.Insert(e)
			tracked += e.weight()
		}
	}
	u.walk(kinds.Scope{}, true, func(e *entry) {
		if note(&e.reference, e.weight()) {
			count(e)
		}
	}, func(s *selector) {
		weight := 0
		for member := range s.members {
			weight += member.weight()
			u.step()
		}
		if note(&s.reference, weight) {
			for member := range s.members {
				count(member)
				u.step()
			}
		}
	})
	return weights, tracked
}

// Tenants returns those that subscribe to a name or a selector, or if wide is set to
// anything in a namespace or the cluster.
func (c *Cache) Tenants(scope kinds.Scope, wide bool) []string {
	u := c.begin()
	defer u.commit()
	tenants := sets.New[string]()
	note := func(r *reference) {
		for s := range r.subscribers {
			tenants.Insert(source.TenantOf(s.subscriber))
		}
	}
	u.walk(scope, wide, func(e *entry) { note(&e.reference) }, func(s *selector) { note(&s.reference) })
	return sets.List(tenants)
}
