package engine

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/duckwatch/duckwatch/internal/engine/cache"
	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/internal/engine/telemetry"
	"github.com/duckwatch/duckwatch/internal/failure"
)

const stateStopped = "Stopped"

// rows holds the statuses of a remote's watches. It has a mutex of its own, so that
// a scrape never waits for a plan.
type rows struct {
	mu        sync.Mutex
	byWatcher map[*watcher]*row
}

type row struct {
	source.WatchStatus
	// handedOver says that narrower watches answer for a wide one's references.
	handedOver bool
}

func (t *rows) watchers() []*watcher {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Collect(maps.Keys(t.byWatcher))
}

// edit changes a watcher's row, if it has one.
func (t *rows) edit(w *watcher, change func(*row)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if r := t.byWatcher[w]; r != nil {
		change(r)
	}
}

// carry notes whether a wide watch carries whole objects.
func (t *rows) carry(w *watcher, whole bool) {
	t.edit(w, func(r *row) { r.Shape = source.ShapeOf(!whole) })
}

// enter records a state, and returns the watcher's row and its state before.
func (t *rows) enter(w *watcher, state string, err error) (status source.WatchStatus, before string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	r := t.byWatcher[w]
	if r == nil {
		scope := w.spec.Scope
		r = &row{WatchStatus: w.remote.status()}
		r.Scope, r.Namespace, r.Name, r.Selector = scope.Width(), scope.Namespace, scope.Name, scope.Selector
		r.Shape, r.State, r.Since = source.ShapeOf(w.spec.Wide || w.remote.route.onlyMetadata), state, time.Now()
		if t.byWatcher == nil {
			t.byWatcher = map[*watcher]*row{}
		}
		t.byWatcher[w] = r
	}
	if before = r.State; before != state {
		r.State, r.Since = state, time.Now()
	}
	if err != nil {
		r.LastError = err.Error()
	}
	if state == stateStopped {
		delete(t.byWatcher, w)
	}
	return r.WatchStatus, before
}

// show records a state with its cause, if it has one, and logs it if it is new.
func (w *watcher) show(state string, err error) {
	if status, before := w.remote.rows.enter(w, state, err); before != state {
		w.remote.logState(w.spec.Resource.Describe(w.spec.Scope), before, status, err)
	}
}

// logState warns of a failure, and tells of the recovery from one. The rest is routine.
func (s *liveCache) logState(watch, before string, status source.WatchStatus, err error) {
	level, fields := zap.DebugLevel, []any{"watch", watch, "shape", status.Shape, "state", status.State}
	if err != nil {
		level, fields = zap.WarnLevel, append(fields, "error", err.Error())
	} else if status.State == source.StateLive && before != string(failure.Pending) {
		level = zap.InfoLevel
	}
	s.kind.engine.connection.Logger.Logw(level, "Watch changed state", fields...)
}

// addStatus counts each reference for the narrowest watch that answers for it.
func (r *remote) addStatus(g *telemetry.Gauges) {
	r.rows.mu.Lock()
	watchers, rows := make([]*watcher, 0, len(r.rows.byWatcher)), make([]row, 0, len(r.rows.byWatcher))
	for w, each := range r.rows.byWatcher {
		watchers, rows = append(watchers, w), append(rows, *each)
	}
	r.rows.mu.Unlock()

	// taken holds what narrower watches have been counted for, by namespace and in all.
	taken, takenInAll := map[string]cache.Counts{}, cache.Counts{}
	give := func(i int, counts, less cache.Counts) {
		status := &rows[i].WatchStatus
		status.Dependents, status.Objects = max(counts.Subscriptions-less.Subscriptions, 0), max(counts.Objects-less.Objects, 0)
		given := cache.Counts{Subscriptions: status.Dependents, Objects: status.Objects}
		taken[status.Namespace], takenInAll = taken[status.Namespace].Plus(given), takenInAll.Plus(given)
	}
	for i, w := range watchers {
		if !w.spec.Wide {
			give(i, r.cache.CountsOf(w.spec.Scope), cache.Counts{})
		}
	}
	for _, cluster := range []bool{false, true} {
		for i, w := range watchers {
			switch namespace := w.spec.Scope.Namespace; {
			case !w.spec.Wide || (namespace == "") != cluster || rows[i].handedOver && !w.excludes.Load():
			case cluster:
				give(i, r.cache.Totals(), takenInAll)
			default:
				give(i, r.cache.CountsIn(namespace), taken[namespace])
			}
		}
	}

	for _, each := range rows {
		if each.State == source.StateReconnecting && !each.handedOver {
			g.Staleness = max(g.Staleness, time.Since(each.Since))
		}
		g.Watches = append(g.Watches, each.WatchStatus)
	}
}

// Watches describes every watch, in a stable order.
func (f *Factory) Watches() []source.WatchStatus {
	all := f.gauges().Watches
	slices.SortFunc(all, func(a, b source.WatchStatus) int {
		return cmp.Or(cmp.Compare(a.Cluster, b.Cluster), cmp.Compare(a.User, b.User),
			cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Version, b.Version), cmp.Compare(a.Shape, b.Shape),
			cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Selector, b.Selector))
	})
	return all
}

func (f *Factory) gauges() (g telemetry.Gauges) {
	for _, e := range f.allEngines() {
		g.Connections++
		e.addGauges(&g)
	}
	g.Bytes += f.byteLimiter.bytes.Load()
	return g
}

// Kinds says how the objects of each are held, in a stable order. A kind has one status for all
// that is read on demand, and one for each type that it has informers of.
func (f *Factory) Kinds() (all []source.KindStatus) {
	compare := func(a, b source.KindStatus) int {
		return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Version, b.Version), cmp.Compare(a.Type, b.Type))
	}
	for _, each := range slices.SortedFunc(slices.Values(f.gauges().Kinds), compare) {
		if n := len(all) - 1; n >= 0 && compare(all[n], each) == 0 {
			all[n].Add(each)
		} else {
			all = append(all, each)
		}
	}
	return all
}

func (e *Engine) addGauges(g *telemetry.Gauges) {
	for _, s := range e.allLiveCaches() {
		totals := s.cache.Totals()
		g.References, g.Objects = g.References+totals.Subscriptions, g.Objects+totals.Objects
		s.updater.addStatus(g)
		if held := s.cache.Held(); held.Total().Objects > 0 {
			held.Kind = s.kind.String()
			g.Kinds = append(g.Kinds, held)
		}
	}
	if e == e.factory.Engine {
		e.factory.own.addGauges(g)
	}
}

// Connections describes each, the factory's own first.
func (f *Factory) Connections() (all []source.ConnectionStatus) {
	for _, e := range f.allEngines() {
		var g telemetry.Gauges
		e.addGauges(&g)
		status := source.ConnectionStatus{Cluster: e.key.name, User: e.user(), State: source.StateLive, Objects: g.Objects}
		for _, w := range g.Watches {
			if w.Scope != "" {
				status.Watches++
			}
			if w.State != source.StateLive && (w.Dependents > 0 || w.Informer) && (status.State == source.StateLive || status.State == string(failure.Pending)) {
				status.State = w.State
			}
		}
		if e.replaced.Load() {
			status.State = "Replaced"
		} else if e.refusal.Load() != nil {
			status.State = string(failure.Refused)
		}
		all = append(all, status)
	}
	slices.SortFunc(all, func(a, b source.ConnectionStatus) int {
		return cmp.Or(cmp.Compare(a.Cluster, b.Cluster), cmp.Compare(a.User, b.User), cmp.Compare(a.State, b.State))
	})
	return all
}

// Tenants says what each holds, sorted by name. It goes through every reference.
func (f *Factory) Tenants() (all []source.TenantStatus) {
	references, _ := f.references()
	kinds, watches, connections, bytes := f.kindQuota.Held(), f.watchQuota.Held(), f.connectionQuota.Held(), byTenant(references)
	for _, tenant := range sets.List(sets.KeySet(kinds).Union(sets.KeySet(watches)).Union(sets.KeySet(connections)).Union(sets.KeySet(bytes))) {
		all = append(all, source.TenantStatus{Tenant: tenant, Kinds: kinds[tenant], Watches: watches[tenant], Connections: connections[tenant], Bytes: bytes[tenant]})
	}
	return all
}
