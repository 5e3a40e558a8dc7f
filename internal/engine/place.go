package engine

import (
	"context"

	"github.com/duckwatch/duckwatch/internal/engine/cache"
	"github.com/duckwatch/duckwatch/internal/engine/quota"
	"github.com/duckwatch/duckwatch/internal/failure"
	"github.com/duckwatch/duckwatch/internal/kube/kinds"
)

// takePlace takes one watch of the quota, or else ends the run as refused.
func (w *watcher) takePlace() bool {
	if w.returnPlace != nil {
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
	// The supply may be removed as a whole, with no call to stop.
	disarm := context.AfterFunc(w.ctx, func() { watches.Return(w, w) })
	w.returnPlace = func() {
		r.counted, w.returnPlace = r.counted-1, nil
		disarm()
		watches.Return(w, w)
	}
	return true
}

// String is the subject of a refusal.
func (w *watcher) String() string { return "a watch on " + w.spec.Resource.GroupResource().String() }

// Tenants returns those that subscribe to anything in the watch's scope.
func (w *watcher) Tenants() []string { return w.remote.cache.Tenants(w.spec.Scope, w.spec.Wide) }

// Evicted is called by the quota, without the supply's mutex.
func (w *watcher) Evicted() {
	w.remote.locked(func() {
		if w.returnPlace != nil {
			w.returnPlace()
			w.takePlace()
		}
	})
}

// replacesAny reports whether a wide watch would free another's place in the quota.
func (w *watcher) replacesAny() bool {
	if w.home == w.remote.root {
		return w.remote.counted > 0
	}
	for _, narrow := range w.home.narrow {
		if narrow.returnPlace != nil {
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
