package engine

import (
	"sync/atomic"
	"time"

	"github.com/duckwatch/duckwatch/internal/engine/cache"
	"github.com/duckwatch/duckwatch/internal/engine/plan"
	"github.com/duckwatch/duckwatch/internal/kube/kinds"
	"github.com/duckwatch/duckwatch/internal/kube/shape"
)

const (
	// Planning waits until no new reference has come for planDelay, but no longer than
	// maxPlanDelay, so that a burst goes wide at once.
	planDelay    = 3 * time.Millisecond
	maxPlanDelay = 100 * time.Millisecond
	// noiseLasts is how long a wide watch that proved noisy is held against its scope.
	noiseLasts = 10 * time.Minute
)

// remote supplies a cache from the API server. This file carries out the plan of
// its watches. All its methods need the live cache's mutex, unless they say otherwise.
type remote struct {
	*liveCache
	engine *Engine
	// namespaces holds the root under "". The root's wide watch is the cluster's.
	namespaces map[string]*namespace
	root       *namespace
	// needed is the sum of the namespaces' needed.
	needed      int
	manyWatches bool
	// counted is how many of the watches hold a slot in the quota.
	counted int

	// outdated holds the namespaces that the next plan must look at.
	outdated map[*namespace]struct{}
	// planAsked is when the next plan was first asked for, or zero, and planDelayed
	// when it was last put off.
	planAsked, planDelayed time.Time

	filler
	rows rows
	// anyDepth is set once a response has been garbled. It needs no mutex.
	anyDepth atomic.Bool
	// wideWatchers counts them, whatever their state. It needs no mutex.
	wideWatchers atomic.Int32
}

// A namespace holds the watches and fills of one namespace, or of the root.
type namespace struct {
	name string
	// tenant is that of its latest reference.
	tenant string

	// These are what the plan last made of it.
	references, needed     int
	manyReferences, wanted bool
	// noisy and starting are each set for a while after the function of that name in plan has held.
	noisy, starting bool

	wide   *watcher
	narrow map[kinds.Scope]*watcher
	// arrived holds the references that came since the last plan. While allNarrow is
	// set, every other one has its narrow watch or is excluded.
	arrived   []cache.Demand
	allNarrow bool
	// excluded holds the references that have no watch, because the rules behind the
	// wide one's denial leave them out.
	excluded map[kinds.Scope]struct{}

	fills    map[kinds.Scope]*fill
	backlogs [2]backlog
}

func (n *namespace) width() plan.Width {
	if n.name == "" {
		return plan.Cluster
	}
	return plan.Namespace
}

func newRemote(s *liveCache) *remote {
	r := &remote{liveCache: s, engine: s.kind.engine, namespaces: map[string]*namespace{}, outdated: map[*namespace]struct{}{}}
	r.root = r.ensureNamespace("")
	return r
}

// ensureNamespace returns a namespace, new if need be.
func (r *remote) ensureNamespace(name string) *namespace {
	n := r.namespaces[name]
	if n == nil {
		n = &namespace{name: name}
		r.namespaces[name] = n
	}
	return n
}

func (r *remote) removeIfEmpty(n *namespace) {
	_, outdated := r.outdated[n]
	empty := !outdated && n.references == 0 && n.wide == nil && len(n.narrow) == 0 && len(n.fills) == 0
	if empty && n != r.root && r.namespaces[n.name] == n {
		delete(r.namespaces, n.name)
	}
}

// format returns that in which objects serve the cache. It needs no mutex.
func (r *remote) format() shape.Format {
	if r.route.onlyMetadata {
		return shape.OnlyMetadata
	}
	return r.cache.Format()
}

func (r *remote) changed(changes cache.Changes) {
	for _, scope := range changes.Released {
		if r.cache.Referenced(scope) {
			continue
		}
		n := r.ensureNamespace(scope.Namespace)
		n.narrow[scope].stop()
		n.include(scope)
		r.planSoon(n)
	}
	for _, d := range changes.Demands {
		n := r.ensureNamespace(d.Scope.Namespace)
		// This comes first, so that the namespace is kept if no fill turns out to be due.
		if d.Subscribed {
			n.tenant, n.arrived, r.planDelayed = d.Tenant, append(n.arrived, d), time.Now()
			r.planSoon(n)
		}
		if r.attachedOver(n) != nil {
			r.wantFill(n, d)
		} else {
			n.narrow[d.Scope].resyncIfUnserved()
		}
		r.removeIfEmpty(n)
	}
}

func (r *remote) planSoon(n *namespace) {
	r.outdated[n] = struct{}{}
	if r.planAsked.IsZero() {
		r.planAsked = time.Now()
		r.later(planDelay, r.planWhenQuiet)
	}
}

// later runs do under the mutex once d has passed, unless the live cache has stopped.
func (r *remote) later(d time.Duration, do func()) { after(r.ctx, d, func() { r.locked(do) }) }

func (r *remote) planWhenQuiet() {
	if time.Since(r.planDelayed) < planDelay && time.Since(r.planAsked) < maxPlanDelay {
		r.later(planDelay, r.planWhenQuiet)
		return
	}
	r.planAsked = time.Time{}
	r.plan()
}

// replanUnder plans again for all that a wide watch covers, after it has changed.
func (r *remote) replanUnder(top *namespace) {
	top.allNarrow = false
	r.planSoon(top)
	if top == r.root {
		for _, n := range r.namespaces {
			n.allNarrow, r.outdated[n] = false, struct{}{}
		}
	}
}

// demandUnder is what a namespace's wide watch, or the cluster's, would replace.
func (r *remote) demandUnder(n *namespace) plan.Demand {
	d := plan.Demand{Watches: n.references, Room: r.engine.factory.watchQuota.Room(n.tenant), Noisy: n.noisy}
	if n == r.root {
		d.Watches = r.needed
	}
	return d
}

// plan starts and stops the watches of the outdated namespaces.
func (r *remote) plan() {
	for n := range r.outdated {
		n.references = r.cache.CountsIn(n.name).References
		n.manyReferences = plan.ManyReferences(plan.Demand{Watches: n.references, Room: r.engine.factory.watchQuota.Room(n.tenant), Noisy: n.noisy}, n.manyReferences)
		needed := plan.Needed(n.references, n.manyReferences)
		r.needed, n.needed = r.needed+needed-n.needed, needed
	}
	manyWatches, clusterWanted := r.manyWatches, r.root.wanted
	r.manyWatches = plan.ManyWatches(r.demandUnder(r.root), manyWatches)
	r.planWide(r.root)
	if r.manyWatches != manyWatches || r.root.wanted != clusterWanted {
		for _, n := range r.namespaces {
			r.outdated[n] = struct{}{}
		}
	}

	outdated := r.outdated
	r.outdated = map[*namespace]struct{}{}
	for n := range outdated {
		if n != r.root {
			r.planWide(n)
		}
		r.planNarrow(n)
		r.removeIfEmpty(n)
	}
}

// planWide starts or stops a namespace's wide watch, or the cluster's.
//
// A watch that gives way to narrower ones stops at once, and its references are
// served as they were until those have started. One that gives way to a wider one
// runs on until that is live, since it may well be forbidden.
func (r *remote) planWide(n *namespace) {
	n.wanted = plan.Wide(plan.Scope{
		Width: n.width(), Widest: r.engine.factory.config.Widest,
		References: n.references, ManyReferences: n.manyReferences, ManyWatches: r.manyWatches, Starting: n.starting && !n.noisy,
	}, n.wanted)
	cluster := r.root.wide
	switch underCluster := n != r.root && cluster.responsible(); {
	case n.wide != nil && (!n.wanted || underCluster && cluster.live()):
		n.wide.stop()
		r.replanUnder(n)
	case n.wide == nil && n.wanted && !underCluster:
		n.wide = r.newWatcher(n, cache.Demand{Scope: kinds.Scope{Namespace: n.name}, Tenant: n.tenant}, true)
	}
	if n.wide != nil {
		n.wide.replaced.Store(int64(r.demandUnder(n).Watches))
	}
}

// planNarrow starts or stops the watches of a namespace's names and selectors.
func (r *remote) planNarrow(n *namespace) {
	arrived := n.arrived
	n.arrived = nil
	wide := r.root.wide
	if !wide.responsible() {
		wide = n.wide
	}
	if wide.responsible() {
		n.allNarrow = false
		if wide.live() {
			for _, w := range n.narrow {
				w.stop()
			}
			n.narrow, n.excluded = nil, nil
		} else if wide.failure != nil {
			for _, d := range arrived {
				r.cache.Fail(d.Scope, false, wide.failure, cache.OnlyUnserved)
			}
		}
		return
	}

	if !n.allNarrow {
		arrived, n.allNarrow = r.cache.References(n.name), true
	}
	for _, d := range arrived {
		switch w := n.narrow[d.Scope]; {
		case !r.cache.Referenced(d.Scope):
		case n.wide != nil && n.wide.rules.Exclude(d.Scope):
			w.stop()
			n.exclude(d.Scope)
			r.cache.Fail(d.Scope, false, n.wide.failure, cache.All)
		case w == nil:
			n.include(d.Scope)
			if n.narrow == nil {
				n.narrow = map[kinds.Scope]*watcher{}
			}
			n.narrow[d.Scope] = r.newWatcher(n, d, false)
			if r.cache.Due(d.Scope) == cache.Unserved {
				r.noteMade(n, d)
			}
		case w.failure != nil:
			// The reference may be new to a watch that outlived its last one.
			r.cache.Fail(d.Scope, false, w.failure, cache.OnlyUnserved)
		default:
			w.resyncIfUnserved()
		}
	}
}

func (n *namespace) exclude(scope kinds.Scope) {
	if n.excluded == nil {
		n.excluded = map[kinds.Scope]struct{}{}
	}
	n.excluded[scope] = struct{}{}
	n.wide.excludes.Store(true)
}

func (n *namespace) include(scope kinds.Scope) {
	delete(n.excluded, scope)
	if n.wide != nil && len(n.excluded) == 0 {
		n.wide.excludes.Store(false)
	}
}

// attachedOver returns the wide watch under which a namespace's entries can be
// filled, or nil.
func (r *remote) attachedOver(n *namespace) *watcher {
	for _, w := range [...]*watcher{r.root.wide, n.wide} {
		if w != nil && w.record.Load() != nil {
			return w
		}
	}
	return nil
}

// noteNoise holds it against a namespace, or the cluster, that its wide watch brings
// too much that nobody wants.
func (r *remote) noteNoise(n *namespace) { r.setFor(noiseLasts, n, &n.noisy) }

// setFor sets a flag that the plan reads of a namespace for a while, unless it is set already.
func (r *remote) setFor(d time.Duration, n *namespace, flag *bool) {
	if *flag {
		return
	}
	*flag = true
	r.planSoon(n)
	r.later(d, func() {
		*flag = false
		if r.namespaces[n.name] == n {
			r.planSoon(n)
		}
	})
}

// retryRefused starts again the watches that the quota refused.
func (r *remote) retryRefused() {
	for _, w := range r.rows.watchers() {
		if w.refused {
			w.refused = false
			w.launch()
		}
	}
}
