package informer

import (
	"context"
	"net/http"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/duckwatch/duckwatch/internal/engine/pace"
	"github.com/duckwatch/duckwatch/internal/kube/kubeapi"
	"github.com/duckwatch/duckwatch/internal/kube/shape"
	"github.com/duckwatch/duckwatch/internal/kube/writes"
)

// This file gets from the server the dropped objects that listeners' events lack.

// supplyOld takes a version that has just been replaced, or nil. The server held it until at
// least replacedAfter. It forgets old versions within minutes, so this does not wait for the
// listeners to have room. It needs the mutex.
func (w *watcher) supplyOld(old *version, replacedAfter string) {
	i := w.informer
	if old == nil || !i.anyLacks(old) {
		return
	}
	supply := func(whole *content) {
		for _, l := range i.listeners {
			l.supply(old, whole)
		}
		i.progressed()
	}
	if !old.dropped {
		supply(old.content)
		return
	}
	if !writes.Later(replacedAfter, old.resourceVersion) {
		replacedAfter = old.resourceVersion
	}
	i.background(func() {
		whole := w.fetchOld(old, replacedAfter)
		i.mu.Lock()
		defer i.unlock()
		if whole == nil {
			whole = old.content
			i.inexact.Add(1)
		}
		supply(whole)
	})
}

func (i *Informer) anyLacks(v *version) bool {
	return slices.ContainsFunc(i.listeners, func(l *listener) bool { return l.lacks(v) })
}

// maxOldWait is how long an object's events wait for a server that fails the request for its old
// version, though its watch works. An outage of any length is waited out.
const maxOldWait = 2 * time.Minute

// fetchOld returns nil if the server no longer has the version, or will not give it.
func (w *watcher) fetchOld(old *version, at string) (whole *content) {
	i := w.informer
	var backoff pace.Backoff
	for start := time.Now(); time.Since(start) < maxOldWait && !i.IsStopped(); {
		i.requests.Add(1)
		_, err := i.list(i.ctx, w.targetFor(old.key), kubeapi.ListOptions{Exact: at}, func(raw *shape.Raw) error {
			if old.isExactly(raw) {
				whole = w.contentOf(raw)
			}
			return nil
		})
		if err == nil || isFinal(err) {
			break
		}
		backoff.Sleep(i.ctx, err)
		i.mu.RLock()
		if w.failing {
			start = time.Now()
		}
		i.mu.RUnlock()
	}
	return whole
}

// isFinal reports whether the server itself has refused a LIST for good. A 404 is a gateway's, since the
// kinds that are dropped are always served.
func isFinal(err error) bool {
	code := kubeapi.Code(err)
	return code/100 == 4 && code != http.StatusNotFound && code != http.StatusTooManyRequests && !apierrors.IsUnexpectedServerError(err)
}

// contentOf returns nil for an object that has become a misfit, as it may if the transform is not a pure function.
func (w *watcher) contentOf(raw *shape.Raw) *content {
	v, err := w.newVersion(raw, decoded)
	if err != nil {
		return nil
	}
	return v.content
}

// supplyCurrent sees to it that listeners get the current versions that they lack, after a
// replay, a resync or a listing that they could not keep up with. It needs the mutex.
func (i *Informer) supplyCurrent() {
	if !i.supplying && i.synced && i.codec.drops {
		i.supplying = true
		i.background(i.supplyUntilDone)
	}
	i.progressed()
}

func (i *Informer) supplyUntilDone() {
	i.mu.Lock()
	defer i.unlock()
	defer func() { i.supplying = false }()
	// Handlers that come together share the read.
	for left := gatherTime - time.Since(i.wantedAt); left > 0 && !i.IsStopped(); left = gatherTime - time.Since(i.wantedAt) {
		i.awaitFor(i.ctx, left, func() bool { return false })
	}
	var backoff pace.Backoff
	for {
		var lacking map[*watcher][]*version
		var more bool
		if !i.await(i.ctx, func() bool { lacking, more = i.lackingCurrent(); return len(lacking) > 0 || !more }) || !more {
			return
		}
		i.unlock()
		var supplied bool
		var failure error
		for w, versions := range lacking {
			some, err := w.supplyAll(versions)
			if supplied = supplied || some; err != nil {
				failure = err
			}
		}
		// With no error and nothing supplied, the objects have changed and the watch has yet to say so.
		if supplied {
			backoff = pace.Backoff{}
		} else {
			backoff.Sleep(i.ctx, failure)
		}
		i.mu.Lock()
	}
}

// lackingCurrent returns the dropped versions that listeners could take now, and reports whether any
// listener may lack a current version. It supplies those that the store has. It needs the mutex.
func (i *Informer) lackingCurrent() (lacking map[*watcher][]*version, more bool) {
	lacking = map[*watcher][]*version{}
	found := map[*version]bool{}
	for _, l := range i.listeners {
		if !l.canTake() {
			more = more || len(l.waiting) > 0
			continue
		}
		for k := range l.waiting {
			switch v := i.seen(k); {
			case v == nil || found[v] || !l.lacks(v):
			case !v.dropped:
				l.supply(v, v.content)
			case i.misfits[k] != nil: // the server has a later version, which no handler will get
				l.supply(v, v.content)
				i.inexact.Add(1)
			default:
				w := i.watcherOf(k.Namespace)
				lacking[w], found[v], more = append(lacking[w], v), true, true
			}
		}
	}
	return lacking, more
}

// canTake is also true of a listener whose room is taken by events that cannot be delivered yet.
func (l *listener) canTake() bool { return l.hasRoom() || !l.delivering }

// lacksCurrent reports whether any of the listener's events waits for supplyCurrent.
func (l *listener) lacksCurrent() bool {
	for k := range l.waiting {
		if v := l.informer.seen(k); v != nil && l.lacks(v) {
			return true
		}
	}
	return false
}

// supplyAll reports whether it got any of the versions to a listener.
func (w *watcher) supplyAll(versions []*version) (some bool, err error) {
	i := w.informer
	t := throttle{ctx: i.ctx, of: i}
	i.mu.RLock()
	inBulk := w.cheaperInBulk(w.target, versions)
	i.mu.RUnlock()
	use := func(raw *shape.Raw) error {
		i.mu.Lock()
		defer i.unlock()
		v := i.seen(keyOf(raw.Identity()))
		if !v.is(raw.Identity()) || !i.anyLacks(v) {
			return nil
		}
		var whole *content
		i.unlocked(func() { whole = w.contentOf(raw) })
		if whole == nil {
			whole = v.content
			i.inexact.Add(1)
		}
		lacks := func(l *listener) bool { return l.lacks(v) }
		// The read waits for a stalled listener for as long as no other needs it.
		i.await(i.ctx, func() bool {
			return !i.anyLacks(v) || slices.ContainsFunc(i.listeners, func(l *listener) bool { return l.canTake() && l.lacksCurrent() })
		})
		t.waitForListeners(lacks)
		for _, l := range i.listeners {
			if l.canTake() && lacks(l) {
				l.supply(v, whole)
				some = true
			}
		}
		return nil
	}
	if inBulk {
		err = w.fetchInBulk(i.ctx, w.target, versions, use)
	} else {
		err = w.fetchByName(i.ctx, versions, func(_ *version, raw *shape.Raw, _ string) {
			if raw != nil {
				_ = use(raw) // it never fails
			}
		})
	}
	return some, err
}

// A read waits for slow listeners, so that it need not be made again for them. It waits at most
// maxStall at a time and maxThrottling in all, since a handler may itself be waiting for the read.
const (
	maxStall      = time.Second
	maxThrottling = 5 * time.Second
)

// A throttle slows one read down to the pace of the listeners. The Informer's mutex guards it.
type throttle struct {
	ctx    context.Context
	of     *Informer
	waited time.Duration
	// stalled holds the listeners that are no longer waited for.
	stalled []*listener
}

// waitForListeners needs the mutex, and lets go of it meanwhile.
func (t *throttle) waitForListeners(wants func(*listener) bool) {
	awaited := func(l *listener) bool { return !l.canTake() && wants(l) && !slices.Contains(t.stalled, l) }
	allHaveRoom := func() bool { return !slices.ContainsFunc(t.of.listeners, awaited) }
	if t.waited >= maxThrottling || allHaveRoom() {
		return
	}
	start := time.Now()
	if !t.of.awaitFor(t.ctx, maxStall, allHaveRoom) {
		for _, l := range t.of.listeners {
			if awaited(l) {
				t.stalled = append(t.stalled, l)
			}
		}
	}
	t.waited += time.Since(start)
}
