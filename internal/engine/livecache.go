package engine

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/duckwatch/duckwatch/internal/engine/cache"
	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/internal/engine/telemetry"
	"github.com/duckwatch/duckwatch/internal/failure"
)

// An updater keeps one cache filled and current.
type updater interface {
	// changed is told what has happened to the references. The live cache's mutex is held.
	changed(cache.Changes)
	// addStatus is called without that mutex.
	addStatus(*telemetry.Gauges)
}

// A liveCache is a cache and its updater.
type liveCache struct {
	kind    *kind
	route   route
	cache   *cache.Cache
	updater updater
	started time.Time

	ctx  context.Context // it ends when the liveCache is removed
	stop context.CancelFunc
	// scheduled says that work is about to run, and replacing that the cache is invalid.
	scheduled, replacing atomic.Bool

	// mu guards the updater and the timer. Readers never wait for it.
	mu    sync.Mutex
	sweep *time.Timer
}

// newLiveCache takes the error that every read of the route gets, if there is one.
func newLiveCache(k *kind, r route, err error) *liveCache {
	e := k.engine
	s := &liveCache{kind: k, route: r, started: time.Now()}
	s.ctx, s.stop = context.WithCancel(e.ctx)
	s.cache = cache.New(cache.Config{
		Resource: r.resource, Err: err, Unordered: r.alone || r.informer != nil,
		IdleGrace: e.factory.config.IdleGrace, Notify: s.schedule, Deletions: &e.deletions, Weighed: e.factory.byteLimiter.add,
		Wakes: &e.connection.Metrics.Wakes, SuppressedWakes: &e.connection.Metrics.SuppressedWakes,
		Expired: func() error {
			if e.factory.expired() {
				return failure.New(failure.Unavailable, "cannot read %s: %v", k.GroupKind, errStopped)
			}
			return nil
		},
	})
	switch {
	case r.blocked || r.rejected:
		s.updater = newNone(s, err)
	case r.informer != nil:
		s.updater = newFromInformer(s)
	default:
		s.updater = newRemote(s)
	}
	context.AfterFunc(s.ctx, func() {
		s.cache.Discard()
		s.mu.Lock()
		defer s.mu.Unlock()
		s.sweepAt(time.Time{})
	})
	return s
}

// locked runs do under the mutex, unless the live cache has stopped.
func (s *liveCache) locked(do func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() == nil {
		do()
	}
}

// schedule has work run soon, on a goroutine of its own.
func (s *liveCache) schedule() {
	if !s.scheduled.Swap(true) {
		go s.work()
	}
}

func (s *liveCache) work() {
	s.locked(func() {
		s.scheduled.Store(false)
		s.sweepAt(s.cache.Sweep())
		s.updater.changed(s.cache.TakeChanges())
	})
	if s.cache.Unused() {
		s.kind.engine.closeIfUnused(s)
	}
}

// minSweepInterval lets references whose grace ends close together go together.
const minSweepInterval = 10 * time.Millisecond

// sweepAt takes the zero time for never.
func (s *liveCache) sweepAt(next time.Time) {
	if s.sweep != nil {
		s.sweep.Stop()
		s.sweep = nil
	}
	if !next.IsZero() {
		s.sweep = time.AfterFunc(max(time.Until(next), minSweepInterval), s.schedule)
	}
}

// status returns what the statuses of the live cache's watches have in common.
func (s *liveCache) status() source.WatchStatus {
	return source.WatchStatus{Cluster: s.kind.engine.key.name, User: s.kind.engine.user(), Kind: s.kind.String(), Version: s.route.resource.Version, Shape: source.ShapeOf(s.route.onlyMetadata)}
}

// none supplies a cache whose reads all fail, or wait for discovery.
type none struct {
	*liveCache
	err   error
	since time.Time
}

func newNone(s *liveCache, err error) *none {
	n := &none{liveCache: s, err: err, since: s.started}
	if !s.route.blocked || err == nil {
		return n
	}
	if r := s.kind.versions[s.route.version]; !r.resolved() {
		n.since = r.since
	}
	// A new wording of the same trouble is not worth a line.
	for _, other := range s.kind.liveCaches {
		if earlier, ok := other.updater.(*none); ok && other.route.version == s.route.version && failure.ReasonOf(earlier.err) == failure.ReasonOf(err) {
			return n
		}
	}
	s.kind.engine.connection.Logger.Warnw("Kind cannot be watched", "kind", s.kind.String(), "state", failure.ReasonOf(err), "error", err.Error())
	return n
}

func (*none) changed(cache.Changes) {}

func (n *none) addStatus(g *telemetry.Gauges) {
	if !n.route.blocked {
		return
	}
	status := n.status()
	status.Version, status.State, status.Since = n.route.version, string(failure.Pending), n.since
	status.Dependents = n.cache.Totals().Subscriptions
	if n.err != nil {
		status.State, status.LastError = string(failure.ReasonOf(n.err)), n.err.Error()
	}
	g.Watches = append(g.Watches, status)
}
