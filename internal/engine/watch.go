package engine

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/duckwatch/duckwatch/internal/failure"
	"github.com/duckwatch/duckwatch/internal/kinds"
	"github.com/duckwatch/duckwatch/internal/kubeapi"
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
