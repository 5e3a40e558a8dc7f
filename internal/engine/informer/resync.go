package informer

import (
	"time"

	"k8s.io/utils/ptr"
)

// A resync says when a listener is given the objects of one scope again. The rules are client-go's.
type resync struct {
	// period is 0 for never.
	period time.Duration
	due    time.Time
	// skipped says that it was not due at the last check. It then gets no unchanged objects
	// from a listing either.
	skipped bool
}

const minResync = time.Second

// planResyncs takes nil for each scope's own period. It needs the mutex.
func (l *listener) planResyncs(i *Informer, asked *time.Duration) {
	l.resyncs = map[*watcher]resync{}
	for _, w := range i.watchers {
		period := ptr.Deref(asked, w.Resync)
		if period > 0 {
			period = max(period, minResync)
			if !i.started {
				w.checkResync = min(w.checkResync, period)
			}
		}
		l.resyncs[w] = resync{period: period, due: time.Now().Add(period), skipped: l.onlyMetadata}
	}
}

func (w *watcher) resyncPeriodically() {
	i := w.informer
	i.mu.Lock()
	period, synced := w.checkResync, w.checkResync > 0 && i.await(i.ctx, func() bool { return i.synced })
	i.unlock()
	if synced {
		i.every(period, w.resync)
	}
}

func (w *watcher) resync() {
	i, now := w.informer, time.Now()
	i.mu.Lock()
	defer i.unlock()
	// Half a check's leeway keeps a period that equals the check's from being met only every other time.
	soon := now.Add(w.checkResync / 2)
	for _, l := range i.listeners {
		r, plans := l.resyncs[w]
		if !plans {
			continue
		}
		if r.skipped = r.period <= 0 || soon.Before(r.due); !r.skipped {
			r.due = now.Add(r.period)
			for _, v := range w.allSeen() {
				// An object with an event on its way needs no other, and during an outage they would pile up.
				if same := (reference{v, v.whole()}); len(l.waiting[v.key]) == 0 {
					l.enqueue(event{change: updated, old: same, current: same})
				}
			}
		}
		l.resyncs[w] = r
	}
}
