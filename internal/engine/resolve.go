package engine

import (
	"time"

	"github.com/duckwatch/duckwatch/internal/failure"
	"github.com/duckwatch/duckwatch/internal/kinds"
	"github.com/duckwatch/duckwatch/internal/source"
)

// open gives a new family its resource, if the last discovery had it. That a
// kind is unknown is believed only of a discovery that starts later.
func (f *family) open() {
	f.opened = f.engine.order.Add(1)
	if catalog := f.engine.discovery.latest(); catalog != nil {
		if resource, err := catalog.Resolve(f.kind); err == nil {
			f.adopt(resource)
			return
		}
	}
	f.unresolved.Store(true)
	f.engine.discovery.request()
}

// discovered takes the outcome of a round of discovery.
func (f *family) discovered(r *round) {
	f.mu.Lock()
	defer f.unlock()
	if f.closed {
		return
	}
	if r.err != nil {
		// A usable family has its watches to tell it of an outage.
		bound := f.engine.config.StalenessBound
		if f.blocked == nil {
			bound = f.engine.config.patience()
		}
		if f.unresolved.Load() && r.failingFor >= bound {
			f.block(discoveryFailed(f.kind, r.err))
		}
		return
	}

	resource, err := r.catalog.Resolve(f.kind)
	switch {
	case err == nil:
		f.adopt(resource)
	case r.started < f.opened:
	case failure.ReasonOf(err) == failure.UnknownKind || !f.usable:
		f.unresolved.Store(true)
		f.block(err)
	}
}

// adopt makes the family serve from resource.
func (f *family) adopt(resource kinds.Resource) {
	f.unresolved.Store(false)
	previous := f.resource
	if f.usable && resource == previous {
		return
	}
	f.resource = resource
	if previous.Kind == "" || previous.Namespaced != resource.Namespaced {
		f.rebuild()
	}
	switch {
	case !resource.Watchable:
		f.block(resource.Unwatchable())
		return
	case !f.usable && !f.engine.quota.takeKind(f.kind.GroupKind()):
		f.block(failure.New(failure.Refused,
			"reference refused: %s would pass the limit of %d watched kinds; raise it with duck.WithKindLimit",
			f.kind.GroupKind(), f.engine.config.KindLimit))
		return
	}
	f.usable, f.blocked = true, nil
	for s := range f.rejected {
		f.wake(s.leaf.Load(), source.Change{Type: source.ChangeType(failure.ReasonOf(resource.Admit(s.Query())))})
	}
	// The caches serve on while they are read again under the new version or
	// name, so that only what differs wakes anybody.
	for w := range f.watches() {
		w.resync()
	}
	f.findInformers()
	f.replan()
}

// rebuild sorts the subscriptions into a new tree, after the kind's scope was
// learned or has changed. They are pending, so their next answer wakes them.
func (f *family) rebuild() {
	f.stopWatches()
	all := make([]*subscription, 0, f.subscriptions)
	for s := range f.rejected {
		all = append(all, s)
	}
	for _, space := range f.spaces {
		for l := range space.leaves() {
			for s := l.first; s != nil; s = s.next {
				all = append(all, s)
			}
		}
	}
	f.clearTree()
	f.subscriptions, f.blocked = 0, nil
	for _, s := range all {
		f.attach(s, s.Query())
	}
}

// block fails every query of the family, and frees its caches.
func (f *family) block(err error) {
	f.suspend()
	previous := f.blocked
	if previous != nil && previous.err.Error() == err.Error() {
		return
	}
	f.blocked = &answer{reason: failure.ReasonOf(err), err: err}
	if previous == nil || previous.reason != f.blocked.reason {
		f.since = time.Now()
		f.engine.config.Logger.Warnw("Kind cannot be watched",
			"kind", f.kind.GroupKind().String(), "shape", f.shape.String(), "state", f.blocked.reason, "error", err.Error())
		for s := range f.rejected {
			f.wake(s.leaf.Load(), source.Change{Type: source.ChangeType(f.blocked.reason)})
		}
	}
	f.settle(f.root)
}

func (f *family) suspend() {
	f.stopWatches()
	if f.usable {
		f.usable = false
		f.engine.quota.returnKind(f.kind.GroupKind())
	}
}

func (f *family) stopWatches() {
	for w := range f.watches() {
		w.stop()
	}
}

// retryRefused asks again for what the quota refused.
func (f *family) retryRefused() {
	f.mu.Lock()
	defer f.unlock()
	switch {
	case f.closed:
	case f.usable:
		f.replan()
	case f.blocked != nil && f.blocked.reason == failure.Refused:
		f.adopt(f.resource)
	}
}
