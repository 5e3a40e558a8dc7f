package engine

import (
	"context"
	"errors"
	"iter"
	"maps"
	"net/http"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/duckwatch/duckwatch/internal/engine/cache"
	"github.com/duckwatch/duckwatch/internal/engine/pace"
	"github.com/duckwatch/duckwatch/internal/engine/plan"
	"github.com/duckwatch/duckwatch/internal/kube/kinds"
	"github.com/duckwatch/duckwatch/internal/kube/kubeapi"
	"github.com/duckwatch/duckwatch/internal/kube/shape"
)

// consistentFor is how long fills are consistent reads, once the server has failed
// to answer one from its cache.
const consistentFor = time.Minute

// A filler is the part of a remote that is about fills.
type filler struct {
	// Until throttledUntil no fill is tried, and each fails with throttled instead.
	throttled       error
	throttledUntil  time.Time
	consistentUntil time.Time
	// meanSize is that of the objects lately read by name.
	meanSize int
}

// A fill is a name or a selector under a wide watch that needs to be read. It lasts
// until the cache says that no fill is due.
type fill struct {
	cache.Demand
	home  *namespace
	due   cache.Due
	phase fillPhase
	// ticket is the scheduler's, while the fill is queued.
	ticket *pace.Ticket

	backoff      pace.Backoff
	failingSince time.Time
	failure      *cache.Failure
}

type fillPhase int

const (
	// queued waits for its turn, and parked for the end of a bulk read. Both count in
	// the backlogs over it.
	queued fillPhase = iota + 1
	parked
	// busy is being read, or waits to be tried again.
	busy
	done
)

// weightOf says how many reads by name the read of a name or a selector counts for.
func weightOf(scope kinds.Scope) int {
	if scope.Name == "" {
		return plan.SelectorFills
	}
	return 1
}

func (r *remote) wantFill(n *namespace, d cache.Demand) {
	switch f := n.fills[d.Scope]; {
	case f == nil:
		if n.fills == nil {
			n.fills = map[kinds.Scope]*fill{}
		}
		n.fills[d.Scope] = &fill{Demand: d, home: n, phase: busy}
		r.requeue(n.fills[d.Scope])
	case f.phase != busy:
		r.requeue(f) // it may now need more than metadata
	}
	r.failInOutage(n.fills[d.Scope])
}

// requeue makes a fill from spare entries, or has it wait for its turn. It ends one that is
// no longer due, or has no watch over it. The next watch asks for that again.
func (r *remote) requeue(f *fill) {
	due, under := r.cache.Due(f.Scope), r.attachedOver(f.home)
	if due == cache.Unserved && under != nil && under.live() && r.cache.FillFromSpares(under.attachment, f.Scope) {
		due = r.cache.Due(f.Scope)
	}
	if due == cache.NotDue || under == nil {
		r.setPhase(f, done)
		delete(f.home.fills, f.Scope)
		if len(f.home.fills) == 0 {
			f.home.fills = nil
			r.removeIfEmpty(f.home)
		}
		return
	}
	// Why it is due decides which backlogs it counts in.
	r.countWaiting(f, -1)
	f.due = due
	r.countWaiting(f, 1)
	if f.phase != queued {
		r.setPhase(f, queued)
		claim := pace.Claim{Resource: r.route.resource.GroupResource(), Tenant: f.Tenant}
		f.ticket = r.engine.connection.Scheduler.Go(r.ctx, claim, func(turn *pace.Turn) { r.takeTurn(f, turn) })
	}
}

// waitingUnder yields the fills that are queued or parked in a namespace, or in all for
// the root.
func (r *remote) waitingUnder(top *namespace) iter.Seq[*fill] {
	namespaces := slices.Values([]*namespace{top})
	if top == r.root {
		namespaces = maps.Values(r.namespaces)
	}
	return func(yield func(*fill) bool) {
		for n := range namespaces {
			for _, f := range n.fills {
				if f.phase != busy && !yield(f) {
					return
				}
			}
		}
	}
}

// reviewFills requeues those, after a change that may have ended many of them.
func (r *remote) reviewFills(top *namespace) {
	for f := range r.waitingUnder(top) {
		r.requeue(f)
	}
}

func (r *remote) setPhase(f *fill, phase fillPhase) {
	if f.phase == queued {
		f.ticket.Cancel()
	}
	r.countWaiting(f, -1)
	f.phase = phase
	r.countWaiting(f, 1)
}

// countWaiting adds a fill to its backlogs, or for -1 takes it out, if it is waiting.
func (r *remote) countWaiting(f *fill, sign int) {
	if f.phase == queued || f.phase == parked {
		for _, b := range r.backlogsOver(f) {
			b.Waiting += sign * weightOf(f.Scope)
		}
	}
}

// takeTurn makes the request that a fill calls for, if any. It needs no mutex.
func (r *remote) takeTurn(f *fill, turn *pace.Turn) {
	var request func() error
	r.locked(func() { request = r.chooseRequest(f) })
	if request == nil {
		turn.Release()
		return
	}
	turn.End(request())
}

// chooseRequest returns what reads the fill, by itself or in bulk, or nil. That
// function needs no mutex.
func (r *remote) chooseRequest(f *fill) func() error {
	if f.phase != queued {
		return nil
	}
	r.requeue(f)
	if f.phase != queued {
		return nil
	}
	if time.Now().Before(r.throttledUntil) {
		r.retry(f, r.throttled, time.Now())
		return nil
	}
	if r.parkIfCovered(f) {
		return nil
	}
	under := r.attachedOver(f.home)
	attempt := attempt{remote: r, under: under, ctx: under.attachment, consistent: time.Now().Before(r.consistentUntil), began: time.Now()}
	if b := r.beginBulk(f, attempt); b != nil {
		return b.read
	}
	r.setPhase(f, busy)
	return func() error { return attempt.readReference(f) }
}

// An attempt is one request for fills, under one wide watch.
type attempt struct {
	remote     *remote
	under      *watcher
	ctx        context.Context // it ends when that watch is detached
	consistent bool
	began      time.Time
}

func (a attempt) target(scope kinds.Scope, format shape.Format) kubeapi.Target {
	return kubeapi.Target{Resource: a.remote.route.resource, Scope: scope, Format: format, AnyDepth: a.remote.anyDepth.Load()}
}

func (a attempt) notOlderThan(read *cache.Read) string {
	if a.consistent {
		return ""
	}
	return read.NotOlderThan()
}

// readReference reads one name or selector. A name is read by a LIST, which unlike
// a 404 says at which version the object is absent.
func (a attempt) readReference(f *fill) error {
	r, size := a.remote, 0
	read := r.cache.ReadReference(a.ctx, f.Scope)
	defer read.Close()
	list := func(notOlderThan string) (string, error) {
		return kubeapi.ListAll(a.ctx, r.engine.connection.Server, a.target(f.Scope, r.format()), notOlderThan, func(raw *shape.Raw) error {
			size = raw.Size()
			_, err := read.Add(raw)
			return err
		})
	}
	version, err := list(a.notOlderThan(read))
	if err == nil && read.Unconfirmed() {
		if !a.isAbsent(f.Scope) {
			version, err = list("")
		}
		read.Confirm()
	}
	if err == nil {
		err = read.Finish(version)
	}
	r.locked(func() {
		if a.handleError(err) {
			r.retry(f, err, a.began)
			return
		}
		if err == nil {
			r.noteFilled(f, size)
			f.backoff, f.failingSince, f.failure = pace.Backoff{}, time.Time{}, nil
		}
		r.requeue(f)
	})
	return err
}

// isAbsent asks with a GET, which is consistent and, unlike a consistent LIST, never waits for the
// server's cache. It is false if the object exists, and also if the role lacks that verb.
func (a attempt) isAbsent(name kinds.Scope) bool {
	err := a.remote.engine.connection.Server.Get(a.ctx, a.target(name, shape.OnlyMetadata), func(*shape.Raw) error { return nil })
	return kubeapi.Absent(err, a.remote.route.resource.GroupResource(), name.Name)
}

// handleError reacts to the outcome of a request for fills, and reports whether they
// must back off before they are tried again. They need not if the error only calls
// for another kind of request, or for another watch.
func (a attempt) handleError(err error) (backOff bool) {
	r, code := a.remote, kubeapi.Code(err)
	switch {
	case err == nil, a.ctx.Err() != nil, errors.Is(err, shape.ErrNeedsJSON):
	case kubeapi.Denied(err):
		a.under.denied(kubeapi.DenialOf(err, "list", r.route.resource))
	case !a.consistent && (errors.Is(err, cache.ErrWentBack) || apierrors.HasStatusCause(err, metav1.CauseTypeResourceVersionTooLarge) ||
		code == http.StatusBadRequest || code == http.StatusUnprocessableEntity):
		// The server lags, or has gone back in time. A consistent read tells which.
		r.consistentUntil = time.Now().Add(consistentFor)
	default:
		_ = r.replaceIfInvalid(err)
		r.suspectKind(err)
		if errors.Is(err, shape.ErrGarbled) {
			r.anyDepth.Store(true)
		}
		if wait := kubeapi.RetryAfter(err); wait > 0 && code == http.StatusTooManyRequests {
			r.throttled, r.throttledUntil = err, time.Now().Add(wait)
		}
		return true
	}
	return false
}

// retry has a fill that failed tried again later. If it keeps failing, that is an
// outage of its references.
func (r *remote) retry(f *fill, err error, began time.Time) {
	r.setPhase(f, busy)
	if f.failingSince.IsZero() {
		f.failingSince = began
	}
	failingFor := time.Since(f.failingSince)
	if failingFor >= r.engine.connection.Patience() && r.ctx.Err() == nil {
		which := cache.OnlyUnserved
		if failingFor >= r.engine.factory.config.StalenessBound {
			which = cache.All
		}
		// An event may have brought the content meanwhile, or a narrow watch taken over.
		if r.cache.Due(f.Scope) != cache.NotDue && r.attachedOver(f.home) != nil {
			r.failFill(f, err, which)
		}
	}
	r.later(f.backoff.Next(err), func() { r.requeue(f) })
}

// failFill keeps the first cause, or every retry would rewrite conditions.
func (r *remote) failFill(f *fill, cause error, which cache.Which) {
	if f.failure == nil {
		f.failure = r.unavailable(cause)
		r.engine.connection.Logger.Warnw("A fill keeps failing", "fill", r.route.resource.Describe(f.Scope), "error", cause.Error())
	}
	r.cache.FailFill(f.Scope, f.failure, which)
}
