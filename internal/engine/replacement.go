package engine

import (
	"maps"
	"slices"
	"time"

	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/internal/failure"
)

// clusterFor also returns the engines that have become usable or unusable. It needs Factory.mu.
//
// A configuration that is new replaces those that the tenant has used under the same name.
// Their sockets are closed and their observers woken, and these then read with whatever
// configuration they build. One that is read with again is revived, and replaces nothing, so
// two observers that disagree do not take turns. No subscription is ever served with other
// credentials than its read gave, so tenants that choose the same name do not meet.
func (f *Factory) clusterFor(wanted *source.Cluster, tenant string) (c *cluster, changed []*Engine, err error) {
	if wanted == nil {
		return f.cluster, nil, nil
	}
	key := clusterKey{name: wanted.Name, digest: wanted.Digest}
	if wanted.Opaque {
		key.tenant = tenant
	}
	if c = f.clusters[key]; c == nil || c.readers[tenant] == 0 {
		earlier := f.readUnder(key.name, tenant)
		delay := delayAfter(earlier)
		if c == nil {
			if c, err = f.newCluster(f.cluster.ctx, key, wanted.Config); err != nil {
				return nil, nil, failure.New(failure.InvalidReference, "invalid configuration of cluster %.64q: %v", wanted.Name, err)
			}
			c.start(delay)
		}
		if delay == 0 {
			changed = replace(earlier)
		} else {
			after(f.cluster.ctx, delay, func() { f.reconnect(func() []*Engine { return replace(earlier) }) })
		}
	}
	c.readers[tenant] = f.order.Add(1)
	return c, append(changed, c.setReplaced(false, tenant)...), nil
}

// readUnder returns the configurations that a tenant has read with under a name, and that
// have not ended. It needs Factory.mu.
func (f *Factory) readUnder(name, tenant string) (found []*cluster) {
	for _, c := range f.clusters {
		if c.key.name == name && c.readers[tenant] != 0 {
			found = append(found, c)
		}
	}
	return found
}

// delayAfter slows down a reconciler that makes new credentials in every pass. Each
// replacement and each answer wakes it, and it would connect as fast as the server allows.
func delayAfter(earlier []*cluster) time.Duration {
	const free, most = 4, 10
	recent := 0
	for _, c := range earlier {
		if time.Since(c.created) < time.Minute {
			recent++
		}
	}
	return time.Duration(min(max(recent-free, 0), most)) * time.Second
}

// reconnect runs change under Factory.mu, and then moves the subscriptions of the engines
// that it returns.
func (f *Factory) reconnect(change func() []*Engine) {
	f.mu.Lock()
	changed := change()
	f.mu.Unlock()
	for _, e := range changed {
		e.rerouteAll()
	}
}

func replace(clusters []*cluster) (changed []*Engine) {
	for _, c := range clusters {
		changed = append(changed, c.setReplaced(true, "")...)
	}
	return changed
}

// setReplaced returns the engines that have become usable or unusable. Their slots are given up, or
// asked for again on behalf of tenant. It needs Factory.mu.
func (c *cluster) setReplaced(replaced bool, tenant string) []*Engine {
	if c.replaced.Swap(replaced) == replaced {
		return nil
	}
	for _, e := range c.engines {
		if replaced {
			c.factory.connectionQuota.Return(e, e)
		} else {
			e.askForSlot([]string{tenant})
		}
	}
	c.openOrClose()
	return slices.Collect(maps.Values(c.engines))
}

// replaceOutdated disconnects each configuration that has no subscriber left, and whose
// tenants have all gone on to another. It would otherwise be used for the idle grace.
// It needs Factory.mu.
func (f *Factory) replaceOutdated() (changed []*Engine) {
	type use struct{ name, tenant string }
	latest := map[use]uint64{}
	for _, c := range f.clusters {
		for tenant, read := range c.readers {
			latest[use{c.key.name, tenant}] = max(latest[use{c.key.name, tenant}], read)
		}
	}
	for _, c := range f.clusters {
		outdated := c != f.cluster && !c.replaced.Load()
		for tenant, read := range c.readers {
			outdated = outdated && read < latest[use{c.key.name, tenant}]
		}
		for _, e := range c.engines {
			outdated = outdated && e.users == 0 && !slices.ContainsFunc(e.allLiveCaches(), func(s *liveCache) bool { return s.cache.Totals().Subscriptions > 0 })
		}
		if outdated {
			changed = append(changed, c.setReplaced(true, "")...)
		}
	}
	return changed
}
