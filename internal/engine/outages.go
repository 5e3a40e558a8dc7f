package engine

import (
	"context"
	"errors"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/duckwatch/duckwatch/internal/engine/cache"
	"github.com/duckwatch/duckwatch/internal/engine/watch"
	"github.com/duckwatch/duckwatch/internal/failure"
	"github.com/duckwatch/duckwatch/internal/kube/kubeapi"
	"github.com/duckwatch/duckwatch/internal/kube/shape"
)

// outages keeps another cluster that gives no answers from holding the workers that healthy ones
// need. It stands before that cluster's server, and once a resource's requests have gone unanswered
// for the connection's patience, the references that wait for one fail at once. Their own requests
// are still made, and the first answer ends the outage.
//
// The factory's own cluster has none. Nothing else could go on without it, and Priority and Fairness
// may keep a healthy server silent for longer.
type outages struct {
	kubeapi.Server
	engine *Engine

	mu    sync.Mutex
	known map[requests]*outage
	// answered holds when each last had an answer.
	answered map[requests]time.Time
	// suspect says that an outage had no word even from a gateway, and that nothing like its requests has
	// been answered since. So the fault may not be its resource's. The keys are requests.onlyWatches.
	suspect map[bool]bool
}

// requests are those that fail together: all of a resource, or only its watches.
type requests struct {
	resource    schema.GroupResource
	onlyWatches bool
}

type outage struct {
	since time.Time
	// cause is nil until the outage has lasted, and seen is when a request last bore it out.
	cause error
	seen  time.Time
}

var errNoAnswer = errors.New("the API server does not answer")

func newOutages(e *Engine) *outages {
	return &outages{
		Server: e.connection.Server, engine: e,
		known: map[requests]*outage{}, answered: map[requests]time.Time{}, suspect: map[bool]bool{},
	}
}

func (o *outages) List(ctx context.Context, t kubeapi.Target, opts kubeapi.ListOptions, each func(*shape.Raw) error) (metav1.ListMeta, error) {
	end := o.begin(ctx, requests{resource: t.Resource.GroupResource()}, true)
	page, err := o.Server.List(ctx, t, opts, func(raw *shape.Raw) error {
		end(nil)
		return each(raw)
	})
	end(err)
	return page, err
}

func (o *outages) Watch(ctx context.Context, t kubeapi.Target, opts kubeapi.WatchOptions) (kubeapi.Stream, error) {
	resource := t.Resource.GroupResource()
	// Only an initial state is certain to have a body, without which a gateway may send no header.
	end := o.begin(ctx, requests{resource, true}, opts.Initial || o.hangs(resource))
	stream, err := o.Server.Watch(ctx, t, opts)
	end(err)
	return stream, err
}

// begin returns what is told of a request's answer or failure. Only its first call counts.
func (o *outages) begin(ctx context.Context, of requests, timed bool) (end func(error)) {
	began, patience := time.Now(), o.patience(of)
	all, ended := requests{resource: of.resource}, false
	overdue := time.AfterFunc(patience, func() {
		if timed && ctx.Err() == nil {
			o.failed(of, began, errNoAnswer)
		}
	})
	return func(err error) {
		if ended {
			return
		}
		ended = true
		switch inTime := overdue.Stop(); {
		case ctx.Err() != nil:
		case !kubeapi.Unreachable(err):
			o.end(of, all)
		case inTime:
			o.failed(all, began, err)
		}
	}
}

// patience is a tenth of the connection's where a failure is likely. That still lets a cluster
// that has recovered, or a kind that is healthy, answer.
func (o *outages) patience(of requests) time.Duration {
	o.mu.Lock()
	defer o.mu.Unlock()
	if known := o.known[of]; o.suspect[false] || o.suspect[of.onlyWatches] || known != nil && known.cause != nil {
		return o.engine.connection.Patience() / 10
	}
	return o.engine.connection.Patience()
}

func (o *outages) end(answered ...requests) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, each := range answered {
		delete(o.known, each)
		delete(o.suspect, each.onlyWatches)
		o.answered[each] = time.Now()
	}
}

func (o *outages) failed(of requests, began time.Time, cause error) {
	if o.note(of, began, cause) {
		for _, s := range o.engine.remotesOf(of.resource) {
			s.locked(s.updater.(*remote).failWaiting)
		}
	}
}

// note reports whether references now fail at once, and did not before.
func (o *outages) note(of requests, began time.Time, cause error) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.answered[of].After(began) {
		return false
	}
	known := o.known[of]
	if known == nil {
		known = &outage{since: began}
		o.known[of] = known
	}
	before := o.current(of)
	if known.cause == nil && (errors.Is(cause, errNoAnswer) || o.suspect[false] || time.Since(known.since) >= o.engine.connection.Patience()) {
		known.cause = cause
	}
	known.seen = time.Now()
	if known.cause != nil && kubeapi.Code(cause) == 0 {
		o.suspect[of.onlyWatches] = true
	}
	return before == nil && known.cause != nil
}

// current returns the cause of an outage that has been borne out lately, or nil. It needs the mutex.
func (o *outages) current(of requests) error {
	if known := o.known[of]; known != nil && time.Since(known.seen) < o.engine.connection.Patience() {
		return known.cause
	}
	return nil
}

// cause returns why a new watch of a resource, or else a fill, will have no answer, or nil. It takes nil outages.
func (o *outages) cause(resource schema.GroupResource, ofWatch bool) error {
	if o == nil {
		return nil
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if err := o.current(requests{resource, ofWatch}); err != nil {
		return err
	}
	return o.current(requests{resource: resource})
}

// hangs is watch.Shared.Hangs.
func (o *outages) hangs(resource schema.GroupResource) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.known[requests{resource, true}] != nil
}

// The methods below need the live cache's mutex.

// failWaiting fails the references that wait for a request which will have no answer.
func (r *remote) failWaiting() {
	for _, w := range r.rows.watchers() {
		w.failInOutage()
	}
	for _, n := range r.namespaces {
		for _, f := range n.fills {
			r.failInOutage(f)
		}
	}
}

func (w *watcher) failInOutage() {
	r := w.remote
	cause := r.engine.outages.cause(w.spec.Resource.GroupResource(), true)
	if cause != nil && w.failure == nil && w.run != nil && w.run.state == watch.Pending {
		w.failure = r.unavailable(cause)
		w.fail(cache.OnlyUnserved)
		w.show(string(failure.Unavailable), w.failure.Err(w.spec.Scope))
	}
}

// failInOutage takes a nil fill too.
func (r *remote) failInOutage(f *fill) {
	cause := r.engine.outages.cause(r.route.resource.GroupResource(), false)
	if cause != nil && f != nil && r.cache.Due(f.Scope) == cache.Unserved && r.attachedOver(f.home) != nil {
		r.failFill(f, cause, cache.OnlyUnserved)
	}
}
