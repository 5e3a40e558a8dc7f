package engine

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/duckwatch/duckwatch/internal/failure"
	"github.com/duckwatch/duckwatch/internal/kinds"
	"github.com/duckwatch/duckwatch/internal/kubeapi"
	"github.com/duckwatch/duckwatch/internal/shape"
	"github.com/duckwatch/duckwatch/internal/source"
)

// A watch is the state of one scope's cache. Its methods need the family's
// mutex, which the goroutine that feeds it takes through report.
//
//	Pending ──► Live ◄──► Reconnecting ──► Unavailable ──► Live
//	   └──────────┴─────────────┴────────► Forbidden   ──► Live
type watch struct {
	family *family
	space  *space
	// leaf is nil for a watch on the whole space.
	leaf *leaf
	// leaves counts those that hold an answer of this watch. The prober reads it
	// without the mutex.
	leaves atomic.Int32

	// cancel stops the feeding goroutine. It is nil if there is none.
	cancel    context.CancelFunc
	holdsSlot bool
	// tried says that the first attempt is over, whichever way it went.
	tried bool

	// data is the cache, once synced. failure, when set, is answered instead.
	data, failure *answer
	// rules is what the server said was allowed, while the watch is denied.
	rules rules
	progress
	// asking is the place in Engine.order of the sync under way, and oldFloor
	// the floor that it is certain to pass.
	asking   uint64
	oldFloor string

	// interrupted is when requests began to fail, or zero. At deadline the watch
	// gives up on its readers' behalf, and goes on trying.
	interrupted time.Time
	deadline    *time.Timer
	state       string
	since       time.Time
	lastError   string
}

type rules struct {
	names      []string
	exhaustive bool
}

func newWatch(f *family, s *space, l *leaf) *watch {
	w := &watch{family: f, space: s, leaf: l, state: string(failure.Pending), since: time.Now()}
	if l == nil {
		s.watch = w
	} else {
		s.narrow[l] = w
	}
	return w
}

func (w *watch) running() bool { return w.cancel != nil }

// live reports whether w, which may be nil, has a cache to read from.
func (w *watch) live() bool { return w != nil && w.running() && w.data != nil && w.failure == nil }

// denied reports whether w, which may be nil, is forbidden.
func (w *watch) denied() bool {
	return w != nil && w.failure != nil && w.failure.reason == failure.Forbidden
}

func (w *watch) scope() kinds.Scope {
	if w.leaf != nil {
		return w.leaf.scope()
	}
	return kinds.Scope{Namespace: w.space.namespace}
}

// informer returns the registered informer that feeds the watch, or nil.
func (w *watch) informer() *registration {
	if w.leaf != nil {
		return nil
	}
	return w.space.informer
}

// start reports whether the quota let the watch start.
func (w *watch) start() bool {
	if w.informer() == nil && !w.takeSlot() {
		return false
	}
	w.failure = nil
	w.lastError = ""
	w.enter(string(failure.Pending))
	w.giveUpAfter(w.family.engine.config.StalenessBound)
	w.feed()
	return true
}

// takeSlot takes one watch of the quota, or else fails the watch as refused and
// leaves it for the planner to start again.
func (w *watch) takeSlot() bool {
	e := w.family.engine
	if w.holdsSlot = w.holdsSlot || e.quota.takeWatch(); w.holdsSlot {
		return true
	}
	w.halt()
	w.fail(&answer{from: w, reason: failure.Refused, err: failure.New(failure.Refused,
		"reference refused: a watch on %s would pass the limit of %d open watches; raise it with duck.WithWatchLimit",
		w.family.resource.GroupResource(), e.config.WatchLimit)})
	return false
}

func (w *watch) returnSlot() {
	if w.holdsSlot {
		w.holdsSlot = false
		w.family.engine.quota.returnWatch()
	}
}

// feed starts the goroutine that does the watch's I/O.
func (w *watch) feed() {
	f := w.family
	var ctx context.Context
	ctx, w.cancel = context.WithCancel(f.engine.ctx)
	w.syncing()
	target := kubeapi.Target{Resource: f.resource, Scope: w.scope(), Shape: f.shape}
	if registered := w.informer(); registered != nil {
		go w.borrow(ctx, target, registered.informer)
	} else {
		go (&runner{engine: f.engine, watch: w, target: target}).run(ctx)
	}
}

// resync has a running watch read its state again. Its cache serves meanwhile.
func (w *watch) resync() {
	if w.running() {
		w.cancel()
		if w.failure == nil && w.deadline == nil {
			w.giveUpAfter(w.family.engine.config.StalenessBound)
		}
		w.feed()
	}
}

func (w *watch) halt() {
	if w.running() {
		w.cancel()
		w.cancel = nil
	}
	w.clearDeadline()
	w.returnSlot()
}

// stop ends the watch for good. A leaf that still holds its answer keeps it
// until it is given another.
func (w *watch) stop() {
	w.bequeath()
	w.halt()
	w.data = nil
	if w.leaf == nil {
		w.space.watch = nil
	} else {
		delete(w.space.narrow, w.leaf)
	}
	w.enter("Stopped")
}

// report runs a change of state for the goroutine that ctx belongs to, unless
// it was stopped or replaced. It reports whether it ran.
func (w *watch) report(ctx context.Context, change func()) bool {
	w.family.mu.Lock()
	defer w.family.unlock()
	if ctx.Err() != nil {
		return false
	}
	change()
	return true
}

// syncing is called before a consistent read is asked for.
func (w *watch) syncing() {
	w.asking, w.oldFloor = w.family.engine.order.Add(1), w.floor
}

// synced replaces the cache.
func (w *watch) synced(objects store, version string) {
	if !w.holdsSlot && w.informer() == nil && !w.takeSlot() {
		return
	}
	w.data = &answer{from: w, objects: objects}
	w.version, w.snapshot = version, version
	w.asked, w.completed = w.asking, w.family.engine.order.Add(1)
	if w.floor == w.oldFloor {
		w.floor, w.entryFloor = "", "" // passed, even if a restored server's versions went back
	}
	w.recover()
	w.settle()
}

// connected says that a resumed watch is delivering again.
func (w *watch) connected() {
	failed := w.failure != nil
	w.recover()
	if failed {
		w.settle()
	}
}

func (w *watch) recover() {
	w.tried, w.failure, w.rules, w.interrupted = true, nil, rules{}, time.Time{}
	w.clearDeadline()
	w.enter(source.StateLive)
}

// changed applies one event. Current is nil for a deletion.
func (w *watch) changed(subject, current *shape.Object) {
	objects := w.data.objects
	old := objects.get(subject.Namespace, subject.Name)
	if current != nil {
		objects.put(current)
	} else {
		objects.remove(subject.Namespace, subject.Name)
	}
	// A registered informer's resync replays old versions.
	if reached(subject.ResourceVersion, w.version) {
		w.version = subject.ResourceVersion
	}
	w.family.dispatch(w, old, current, subject)
	w.advance()
}

func (w *watch) bookmarked(version string) {
	w.version = version
	w.advance()
}

// interrupt notes a failed request. Readers hear of it only if it lasts.
func (w *watch) interrupt(cause error) {
	w.lastError = cause.Error()
	if !w.tried {
		w.tried = true
		w.family.replan()
	}
	config := &w.family.engine.config
	switch {
	case w.failure != nil && w.failure.reason == failure.Unavailable:
		// The first cause stays, or every retry would rewrite conditions.
	case w.denied() && w.leaves.Load() == 0:
		// It must go on counting as denied, so that the rungs below it serve.
	case w.interrupted.IsZero():
		w.interrupted = time.Now()
		if w.data != nil {
			w.enter(source.StateReconnecting)
			w.giveUpAfter(config.StalenessBound)
		}
	case w.data == nil && time.Since(w.interrupted) >= config.patience():
		w.clearDeadline()
		w.fail(&answer{from: w, reason: failure.Unavailable, cause: w.lastError})
	}
}

// forbid drops the cache.
func (w *watch) forbid(verb, user string, allowed rules) {
	same := w.denied() && allowed.exhaustive == w.rules.exhaustive && slices.Equal(allowed.names, w.rules.names)
	w.tried, w.rules, w.interrupted = true, allowed, time.Time{}
	w.clearDeadline()
	w.returnSlot()
	if same {
		return
	}
	w.bequeath()
	if revoked := w.data; revoked != nil {
		w.family.withdraw(revoked)
	}
	w.data = nil
	w.fail(&answer{from: w, reason: failure.Forbidden, verb: verb, user: user})
}

func (w *watch) fail(a *answer) {
	if a.reason == failure.Refused && w.state == string(a.reason) {
		return
	}
	w.bequeath()
	w.failure = a
	w.lastError = a.errorFor(w.family.resource, w.scope()).Error()
	w.enter(string(a.reason))
	w.settle()
}

func (w *watch) giveUpAfter(d time.Duration) {
	w.clearDeadline()
	var timer *time.Timer
	timer = w.family.after(d, func() {
		if w.deadline != timer {
			return
		}
		w.deadline = nil
		cause := w.lastError
		if w.interrupted.IsZero() {
			cause = fmt.Sprintf("its watch has not synced within %v", d)
		}
		w.tried = true
		w.fail(&answer{from: w, reason: failure.Unavailable, cause: cause})
	})
	w.deadline = timer
}

func (w *watch) clearDeadline() {
	stopTimer(w.deadline)
	w.deadline = nil
}

// settle reconsiders the leaves in the watch's scope, and then the plan.
func (w *watch) settle() {
	if w.leaf != nil {
		w.family.settleLeaf(w.leaf, map[handover][]pair{})
	} else {
		w.family.settle(w.space)
	}
	w.family.replan()
}
