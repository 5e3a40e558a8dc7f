package engine

import (
	"context"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	apiwatch "k8s.io/apimachinery/pkg/watch"

	"github.com/duckwatch/duckwatch/internal/engine/cache"
	"github.com/duckwatch/duckwatch/internal/engine/plan"
	"github.com/duckwatch/duckwatch/internal/engine/watch"
	"github.com/duckwatch/duckwatch/internal/kube/shape"
)

// A run is one watch.Watch of a watcher, and its watch.Sink: it passes what the
// watch reads to the cache, without the live cache's mutex.
type run struct {
	watcher *watcher
	remote  *remote
	watch   *watch.Watch
	ctx     context.Context // it ends with the run
	cancel  context.CancelFunc
	// count is how many objects the server last said that the scope holds.
	count atomic.Int64

	// These are guarded by the live cache's mutex.
	state watch.State
	// resyncing says that the initial state has been asked for again.
	resyncing bool
	// early says that the run is a probe which another's success set off.
	early bool
	// failed says which references have been given the present outage, if any.
	failed *cache.Which

	// meter belongs to the watch's goroutine.
	meter meter
}

func newRun(w *watcher, spec watch.Spec) *run {
	r := &run{watcher: w, remote: w.remote}
	r.ctx, r.cancel = context.WithCancel(w.ctx)
	r.watch = watch.New(w.remote.engine.connection, spec, r)
	return r
}

// locked runs do under the live cache's mutex, unless the run has ended.
func (r *run) locked(do func()) {
	r.remote.locked(func() {
		if r.ctx.Err() == nil {
			do()
		}
	})
}

func (r *run) Report(status watch.Status) {
	r.locked(func() {
		if r.state = status.State; status.State == watch.Live {
			r.resyncing, r.failed = false, nil
		}
		r.watcher.reported(status)
	})
}

func (r *run) Format() shape.Format {
	if r.watcher.spec.Wide && !r.meter.whole {
		return shape.OnlyMetadata
	}
	return r.remote.format()
}

func (r *run) Known() string { return r.remote.cache.Known(r.watcher.spec.Scope.Namespace) }

func (r *run) Check() func(metav1.ListMeta) error {
	check := r.remote.cache.Check()
	return func(current metav1.ListMeta) error {
		if current.RemainingItemCount != nil {
			r.count.Store(1 + *current.RemainingItemCount)
		}
		return r.remote.replaceIfInvalid(check(current.ResourceVersion))
	}
}

func (r *run) Initial(ctx context.Context) watch.Initial {
	return initial{r.remote.cache.ReadReference(ctx, r.watcher.spec.Scope), r.remote.liveCache}
}

// An initial is a cache.Read as a watch.Initial.
type initial struct {
	*cache.Read
	liveCache *liveCache
}

func (i initial) Add(raw *shape.Raw) error {
	_, err := i.Read.Add(raw)
	return i.liveCache.replaceIfInvalid(err)
}

func (i initial) Remove(raw *shape.Raw) { i.Read.Remove(raw) }
func (i initial) Finish(version string) error {
	return i.liveCache.replaceIfInvalid(i.Read.Finish(version))
}

func (r *run) Event(event shape.Event) (err error) {
	record := r.watcher.record.Load()
	// Once the run has ended, the record may be that of the watcher's next.
	if record == nil || r.ctx.Err() != nil {
		return context.Canceled
	}
	var wanted bool
	switch event.Type {
	case apiwatch.Bookmark:
		return r.remote.replaceIfInvalid(record.Bookmarked(event.Version))
	case apiwatch.Deleted:
		wanted, err = record.Deleted(event.Raw)
	default:
		wanted, err = record.Changed(event.Raw)
	}
	if r.watcher.spec.Wide {
		r.measure(wanted, event.Raw.Size())
	}
	return r.remote.replaceIfInvalid(err)
}

// A meter holds what has been measured of a wide watch's events.
type meter struct {
	traffic plan.Traffic
	whole   bool
	// wholeFailed is when carrying whole objects last turned out dear.
	wholeFailed time.Time
	// unwantedBytes arrived as metadata since minuteBegan.
	unwantedBytes int
	minuteBegan   time.Time
}

func (r *run) measure(wanted bool, size int) {
	m := &r.meter
	if wanted {
		m.traffic.Wanted++
	} else {
		m.traffic.Unwanted++
		m.traffic.UnwantedBytes += size
	}
	if !wanted && !m.whole {
		if time.Since(m.minuteBegan) > time.Minute {
			m.minuteBegan, m.unwantedBytes = time.Now(), 0
		}
		if m.unwantedBytes += size; plan.Noisy(m.unwantedBytes, int(r.watcher.replaced.Load())) {
			m.unwantedBytes = 0
			r.locked(func() { r.remote.noteNoise(r.watcher.home) })
		}
	}

	whole := plan.Whole(m.traffic, m.whole) && r.remote.mayCarryWhole() && (m.whole || time.Since(m.wholeFailed) > noiseLasts)
	if m.whole && !whole {
		m.wholeFailed = time.Now()
	}
	if whole != m.whole || m.traffic.Wanted+m.traffic.Unwanted >= plan.Window {
		m.traffic = plan.Traffic{}
	}
	if whole != m.whole {
		m.whole = whole
		r.remote.rows.carry(r.watcher, whole)
	}
}
