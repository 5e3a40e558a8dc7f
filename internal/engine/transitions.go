package engine

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/duckwatch/duckwatch/internal/failure"
	"github.com/duckwatch/duckwatch/internal/shape"
	"github.com/duckwatch/duckwatch/internal/source"
)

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
