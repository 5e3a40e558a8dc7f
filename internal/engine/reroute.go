package engine

import (
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/duckwatch/duckwatch/internal/engine/cache"
	"github.com/duckwatch/duckwatch/internal/engine/source"
)

// update runs edit under the mutex. If that changes where any of the kind's queries
// belong, it then moves their subscriptions, and closes the live caches that are of no
// more use.
func (e *Engine) update(k *kind, edit func()) {
	e.moving.Lock()
	defer e.moving.Unlock()

	e.mu.Lock()
	if e.kinds[k.GroupKind] != k || e.ctx.Err() != nil {
		e.mu.Unlock()
		return
	}
	liveCaches := slices.Collect(maps.Values(k.liveCaches))
	edit()
	k.updateQuotaSlot()
	rerouted := k.rerouted
	if k.rerouted = false; rerouted {
		k.emptying = liveCaches
	}
	e.mu.Unlock()
	if !rerouted {
		return
	}

	for _, from := range liveCaches {
		for _, s := range from.cache.Subscriptions() {
			var change source.Change
			var differs bool
			e.withCache(s.Query(), source.TenantOf(s.Subscriber()), func(c *cache.Cache) { change, differs = c.Adopt(s) })
			// One that was unavailable already must hear of a replacement too.
			if differs || change.Type != "" && e.replaced.Load() {
				e.connection.Metrics.Wakes.Add(1)
				s.Subscriber().Wake(s, change)
			}
		}
	}

	e.mu.Lock()
	defer e.mu.Unlock()
	k.emptying = nil
	for _, s := range liveCaches {
		if k.liveCaches[s.route] != s || !k.routesTo(s.route) && s.cache.Totals().Subscriptions == 0 {
			k.remove(s)
		}
	}
	k.tidy()
}

// routesTo reports whether an idle live cache could still be of use.
func (k *kind) routesTo(r route) bool {
	if r.blocked || r.rejected || k.refusal != nil || k.engine.unusable() != nil || r.informer == nil && r.alone != k.unordered {
		return false
	}
	for _, resolved := range k.versions {
		if resolved.resource == r.resource {
			return true
		}
	}
	return false
}

func (k *kind) add(s *liveCache) {
	k.liveCaches[s.route] = s
	k.caches = append(k.caches, s.cache)
}

// remove stops a live cache, and takes it off its route.
func (k *kind) remove(s *liveCache) {
	s.stop()
	if k.liveCaches[s.route] == s {
		delete(k.liveCaches, s.route)
	}
	k.caches = slices.DeleteFunc(k.caches, func(c *cache.Cache) bool { return c == s.cache })
}

// tidy forgets the unknown versions that nobody asks for any more, and then the
// kind itself if nothing is left of it.
func (k *kind) tidy() {
	if k.engine.kinds[k.GroupKind] != k {
		return
	}
	asked := map[string]bool{}
	for r := range k.liveCaches {
		if r.blocked {
			asked[r.version] = true
		}
	}
	maps.DeleteFunc(k.versions, func(version string, r *resolution) bool {
		return len(k.liveCaches) == 0 || !r.resolved() && !asked[version]
	})
	if len(k.liveCaches) == 0 {
		k.updateQuotaSlot()
		delete(k.engine.kinds, k.GroupKind)
	}
}

// closeIfUnused removes a live cache that has no reference left.
func (e *Engine) closeIfUnused(s *liveCache) {
	// A kind that is being moved may look unused for a moment.
	e.moving.Lock()
	defer e.moving.Unlock()
	e.mu.Lock()
	defer e.mu.Unlock()
	if s.cache.Unused() {
		s.kind.remove(s)
		s.kind.tidy()
	}
}

// minCacheLife keeps a server whose versions keep going back from being asked for
// everything again in a tight loop.
const minCacheLife = time.Second

// replaceIfInvalid starts the cache afresh if err says that its versions
// are no longer good. It returns err.
func (s *liveCache) replaceIfInvalid(err error) error {
	var replaced bool
	switch {
	case errors.Is(err, cache.ErrUnordered):
		replaced = s.replace(0, true)
	case errors.Is(err, cache.ErrWentBack):
		s.kind.engine.deletions.Clear()
		replaced = s.replace(time.Until(s.started.Add(minCacheLife)), false)
	}
	if replaced {
		s.kind.engine.connection.Logger.Warnw("Starting a cache afresh", "resource", s.route.resource.GroupResource().String(), "cause", err.Error())
	}
	return err
}

// replace stops the live cache, and after a delay moves its subscriptions to a new one. It
// reports false if that has been done before.
func (s *liveCache) replace(delay time.Duration, unordered bool) bool {
	if s.replacing.Swap(true) {
		return false
	}
	e, k := s.kind.engine, s.kind
	s.stop()
	move := func() {
		e.update(k, func() {
			k.remove(s)
			k.unordered, k.rerouted = k.unordered || unordered, true
		})
	}
	if delay > 0 {
		after(e.ctx, delay, move)
	} else {
		go move()
	}
	return true
}
