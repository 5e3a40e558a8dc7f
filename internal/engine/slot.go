package engine

import (
	"context"

	"github.com/duckwatch/duckwatch/internal/engine/cache"
	"github.com/duckwatch/duckwatch/internal/engine/quota"
	"github.com/duckwatch/duckwatch/internal/failure"
	"github.com/duckwatch/duckwatch/internal/kube/kinds"
)

// takeSlot takes one watch of the quota, or else ends the run as refused.
func (w *watcher) takeSlot() bool {
	if w.returnSlot != nil {
		return true
	}
	r := w.remote
	watches := &r.engine.factory.watchQuota
	request := quota.Request[*watcher]{Key: w, Holder: w, Tenants: []string{w.spec.Tenant}, Replaces: w.spec.Wide && w.replacesAny()}
	if watches.Room(w.spec.Tenant) <= 0 {
		// Some other tenant that needs the watch may not have used up its share.
		if all := w.Tenants(); len(all) > 0 {
			request.Tenants = all
		}
	}
	if err := watches.Take(request, w); err != nil {
		w.refuse(err)
		return false
	}
	r.counted++
	// The live cache may be removed as a whole, with no call to stop.
	disarm := context.AfterFunc(w.ctx, func() { watches.Return(w, w) })
	w.returnSlot = func() {
		r.counted, w.returnSlot = r.counted-1, nil
		disarm()
		watches.Return(w, w)
	}
	return true
}

// String is the subject of a refusal.
func (w *watcher) String() string { return "a watch on " + w.spec.Resource.GroupResource().String() }

// Tenants returns those that subscribe to anything in the watch's scope.
func (w *watcher) Tenants() []string { return w.remote.cache.Tenants(w.spec.Scope, w.spec.Wide) }

// Evicted is called by the quota, without the live cache's mutex.
func (w *watcher) Evicted() {
	w.remote.locked(func() {
		if w.returnSlot != nil {
			w.returnSlot()
			w.takeSlot()
		}
	})
}

// replacesAny reports whether a wide watch would free another's slot in the quota.
func (w *watcher) replacesAny() bool {
	if w.home == w.remote.root {
		return w.remote.counted > 0
	}
	for _, narrow := range w.home.narrow {
		if narrow.returnSlot != nil {
			return true
		}
	}
	return false
}

func (w *watcher) refuse(err error) {
	w.halt()
	w.refused = true
	if w.failure == nil || w.failure.Reason != failure.Refused {
		w.failure, w.denial = &cache.Failure{Reason: failure.Refused, Err: func(kinds.Scope) error { return err }}, nil
		w.takeBack()
		w.fail(cache.All)
		w.show(string(failure.Refused), err)
	}
}
