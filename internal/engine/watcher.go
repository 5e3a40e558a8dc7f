package engine

import (
	"context"
	"errors"
	"net/http"
	"sync/atomic"

	"github.com/duckwatch/duckwatch/internal/engine/access"
	"github.com/duckwatch/duckwatch/internal/engine/cache"
	"github.com/duckwatch/duckwatch/internal/engine/pace"
	"github.com/duckwatch/duckwatch/internal/engine/plan"
	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/internal/engine/watch"
	"github.com/duckwatch/duckwatch/internal/failure"
	"github.com/duckwatch/duckwatch/internal/kube/kinds"
	"github.com/duckwatch/duckwatch/internal/kube/kubeapi"
)

// A watcher is a watch that the plan calls for. It runs one watch.Watch at a time,
// and none while it is forbidden or refused. Its methods need the live cache's mutex.
// Those that say so take a nil watcher.
type watcher struct {
	remote *remote
	home   *namespace
	spec   watch.Spec
	ctx    context.Context // it ends when the watcher stops
	cancel context.CancelFunc

	// run is the watch that is running or waiting for its turn, or nil.
	run *run
	// record is the cache's, while the watch is attached. Its events need it, and
	// come without the mutex.
	record atomic.Pointer[cache.Watch]
	// attachment ends with the record, and with it the fills made under the watch.
	attachment    context.Context
	endAttachment context.CancelFunc
	// returnSlot gives back its slot in the quota. It is nil if it holds none.
	returnSlot func()

	// failure is what the references get that it answers for, or nil.
	failure *cache.Failure
	refused bool
	// handedOver says that narrower watches answer for a wide one's references.
	handedOver bool
	// denial is the last one, until the watch is live again. rules is what the server
	// said was allowed instead.
	denial *kinds.Denial
	rules  access.Rules

	// excludes says that some reference fails on the word of rules. The prober reads it.
	excludes atomic.Bool
	// replaced is how many watches a wide one stands in for. Its run reads it.
	replaced atomic.Int64
}

func (r *remote) newWatcher(n *namespace, d cache.Demand, wide bool) *watcher {
	w := &watcher{remote: r, home: n, spec: watch.Spec{Resource: r.route.resource, Scope: d.Scope, Wide: wide, Tenant: d.Tenant}}
	w.ctx, w.cancel = context.WithCancel(r.ctx)
	if wide {
		r.wideWatchers.Add(1)
	}
	w.show(string(failure.Pending), nil)
	w.launch()
	w.failInOutage()
	return w
}

// responsible reports whether the references under a wide watcher, which may be nil,
// wait for it and get its errors, instead of having watches of their own.
func (w *watcher) responsible() bool { return w != nil && !w.handedOver }

func (w *watcher) live() bool { return w.run != nil && w.run.state == watch.Live }

// launch queues the first request of a new run, and returns it.
func (w *watcher) launch() *run {
	r, spec := w.remote, w.spec
	spec.Probe = w.denial != nil
	run := newRun(w, spec)
	w.run = run
	if spec.Wide {
		r.rows.carry(w, false)
	}
	r.engine.connection.Scheduler.Go(run.ctx, spec.Claim(), func(turn *pace.Turn) {
		// A probe will most likely be denied, and so needs no slot yet.
		if !spec.Probe && r.engine.factory.watchQuota.Room(spec.Tenant) <= 0 {
			run.locked(func() { w.takeSlot() })
		}
		if run.ctx.Err() != nil {
			turn.Release()
			return
		}
		run.watch.Run(run.ctx, turn)
	})
	return run
}

// fail gives the watcher's failure to the references that no other watch covers.
func (w *watcher) fail(which cache.Which) {
	w.remote.cache.Fail(w.spec.Scope, w.spec.Wide, w.failure, which)
}

// handOver has narrower watches answer for a wide one's references.
func (w *watcher) handOver() { w.setHandedOver(true) }

// takeBack makes a wide watcher responsible for its references again.
func (w *watcher) takeBack() {
	w.rules = access.Rules{}
	w.setHandedOver(false)
}

func (w *watcher) setHandedOver(handedOver bool) {
	if w.spec.Wide {
		w.handedOver = handedOver
		w.remote.rows.edit(w, func(r *row) { r.handedOver = handedOver })
		w.remote.replanUnder(w.home)
	}
}

// reported takes a status of the watcher's run.
func (w *watcher) reported(status watch.Status) {
	switch {
	case status.State == watch.Denied:
		w.denied(status.Denial)
	case !w.takeSlot():
	case status.State == watch.Live:
		w.connected(status.Version)
	default:
		w.interrupted(status)
	}
}

func (w *watcher) connected(version string) {
	r := w.remote
	w.detach()
	record, err := r.cache.Attach(w.spec.Scope, w.spec.Wide, version)
	if r.replaceIfInvalid(err) != nil {
		return
	}
	w.record.Store(record)
	w.attachment, w.endAttachment = context.WithCancel(w.ctx)
	if w.denial != nil && !w.run.early {
		go r.engine.prober.Granted(w.grant())
	}
	w.failure, w.denial = nil, nil
	w.takeBack()
	w.show(source.StateLive, nil)
	if w.spec.Wide {
		w.home.noteCount(int(w.run.count.Load()))
		r.plan()
	} else {
		w.resyncIfUnserved()
	}
}

// resyncIfUnserved has a narrow watch, which may be nil, read its initial state
// again if some shape of its reference has no value. That needs no right but to watch.
func (w *watcher) resyncIfUnserved() {
	if w != nil && w.live() && !w.run.resyncing && w.remote.cache.Due(w.spec.Scope) == cache.Unserved {
		w.run.resyncing = true
		w.run.watch.Resync()
	}
}

// interrupted takes a failed request. Readers hear of it only if it lasts.
func (w *watcher) interrupted(status watch.Status) {
	r := w.remote
	r.suspectKind(status.Err)
	if !status.Lasting {
		if status.State == watch.Reconnecting {
			w.show(source.StateReconnecting, status.Err)
		} else if w.denial == nil {
			r.rows.edit(w, func(r *row) { r.LastError = status.Err.Error() })
		}
		return
	}
	if w.handedOver && w.denial != nil {
		return // it goes on counting as denied, so that the narrower watches serve
	}

	w.detach()
	// The first cause stays, or every retry would rewrite conditions.
	if w.failure == nil || w.failure.Reason != failure.Unavailable {
		w.failure = r.unavailable(status.Err)
	}
	// A narrower request is no cure for a server that is away or busy.
	broken := !kubeapi.Unreachable(status.Err) && kubeapi.Code(status.Err) != http.StatusTooManyRequests
	which := cache.OnlyUnserved
	if status.State == watch.Unavailable {
		which = cache.All
	}
	switch {
	case w.handedOver:
	case w.spec.Wide && broken && plan.FallsBack(r.demandUnder(w.home)):
		w.handOver()
	case w.run.failed == nil || *w.run.failed != which:
		w.run.failed = &which
		w.fail(which)
	}
	if status.State == watch.Reconnecting {
		w.show(source.StateReconnecting, status.Err)
	} else {
		w.show(string(failure.Unavailable), w.failure.Err(w.spec.Scope))
	}
}

func (r *remote) unavailable(cause error) *cache.Failure {
	return &cache.Failure{Reason: failure.Unavailable, Err: func(scope kinds.Scope) error { return r.route.resource.Unavailable(scope, cause.Error()) }}
}

// suspectKind asks for discovery after the errors that a change to the kind's
// definition causes.
func (r *remote) suspectKind(err error) {
	code := kubeapi.Code(err)
	if code == http.StatusNotFound || code == http.StatusGone || code == http.StatusMethodNotAllowed || errors.Is(err, watch.ErrClosed) {
		r.engine.discovery.suspect()
	}
}

func (w *watcher) detach() {
	if record := w.record.Swap(nil); record != nil {
		w.endAttachment()
		record.Detach()
		if w.spec.Wide {
			w.remote.reviewFills(w.home)
		}
	}
}

// halt ends the run, and gives up all that it held.
func (w *watcher) halt() {
	if w.run != nil {
		w.run.cancel()
		w.run = nil
	}
	w.detach()
	if w.returnSlot != nil {
		w.returnSlot()
	}
}

// stop ends a watcher, which may be nil, for good. Its references keep their answers
// until they are given others.
func (w *watcher) stop() {
	if w == nil {
		return
	}
	w.halt()
	w.cancel()
	if w.spec.Wide {
		w.home.wide, w.home.excluded = nil, nil
		w.remote.wideWatchers.Add(-1)
	} else {
		delete(w.home.narrow, w.spec.Scope)
	}
	w.show(stateStopped, nil)
}
