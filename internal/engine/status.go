package engine

import (
	"cmp"
	"slices"
	"time"

	"github.com/duckwatch/duckwatch/internal/failure"
	"github.com/duckwatch/duckwatch/internal/source"
	"github.com/duckwatch/duckwatch/internal/telemetry"
)

// enter records a state, and logs it if it is new.
func (w *watch) enter(state string) {
	if w.state == state {
		return
	}
	w.state, w.since = state, time.Now()
	f := w.family
	fields := []any{"watch", f.resource.Describe(w.scope()), "shape", f.shape.String(), "state", state}
	if w.failure != nil && w.running() || state == source.StateReconnecting || state == string(failure.Refused) {
		f.engine.config.Logger.Warnw("Watch changed state", append(fields, "error", w.lastError)...)
	} else {
		f.engine.config.Logger.Infow("Watch changed state", fields...)
	}
}

// Watches describes every watch, in a stable order.
func (e *Engine) Watches() []source.WatchStatus {
	all := e.gauges().Watches
	slices.SortFunc(all, func(a, b source.WatchStatus) int {
		return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Version, b.Version), cmp.Compare(a.Shape, b.Shape),
			cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Selector, b.Selector))
	})
	return all
}

func (e *Engine) gauges() telemetry.Gauges {
	var g telemetry.Gauges
	for _, f := range e.allFamilies() {
		f.addGauges(&g)
	}
	return g
}

func (f *family) addGauges(g *telemetry.Gauges) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.closed {
		return
	}
	g.References += f.subscriptions
	base := source.WatchStatus{Kind: f.kind.GroupKind().String(), Version: f.kind.Version, Shape: f.shape.String()}
	if !f.usable {
		base.State, base.Since, base.Dependents = string(failure.Pending), f.since, f.subscriptions
		if f.blocked != nil {
			base.State, base.LastError = string(f.blocked.reason), f.blocked.err.Error()
		}
		g.Watches = append(g.Watches, base)
		return
	}

	dependents := map[*watch]int{}
	for _, s := range f.spaces {
		for l := range s.leaves() {
			w := f.watchAt(l, f.rungOf(l))
			if l.answer != nil && l.answer.from != nil {
				w = l.answer.from
			}
			dependents[w] += l.subscriberCount()
		}
	}
	for w := range f.watches() {
		status, scope := base, w.scope()
		status.Version, status.Registered = f.resource.Version, w.informer() != nil
		status.Scope, status.Namespace, status.Name, status.Selector = scope.Width(), scope.Namespace, scope.Name, scope.Selector
		status.State, status.Since, status.LastError, status.Dependents = w.state, w.since, w.lastError, dependents[w]
		if w.data != nil {
			status.Objects = w.data.objects.size()
			if !w.interrupted.IsZero() {
				g.Staleness = max(g.Staleness, time.Since(w.interrupted))
			}
		}
		g.Watches = append(g.Watches, status)
	}
}
