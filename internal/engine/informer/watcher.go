package informer

import (
	"context"
	"errors"
	"math"
	"net/http"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/cache"

	"github.com/duckwatch/duckwatch/internal/engine/watch"
	"github.com/duckwatch/duckwatch/internal/kube/kinds"
	"github.com/duckwatch/duckwatch/internal/kube/kubeapi"
	"github.com/duckwatch/duckwatch/internal/kube/shape"
	"github.com/duckwatch/duckwatch/internal/kube/writes"
)

// A watcher keeps one scope current. It is the watch.Sink of that scope's watch.
type watcher struct {
	informer *Informer
	// namespace is its key in Config.Scopes.
	namespace string
	Scope
	target kubeapi.Target
	// transforming keeps the calls of Transform apart, as client-go does.
	transforming sync.Mutex

	// The Informer's mutex guards the rest.

	watch *watch.Watch
	// endWatch has run go on to its next step.
	endWatch context.CancelCauseFunc
	status   watch.Status
	since    time.Time
	// failing says that the scope can be neither watched nor polled.
	failing bool
	// resourceVersion is how far the watch has come. It is empty before the first sync.
	resourceVersion string
	synced          bool
	// checked is the server's version at the last Check, and checkedWrites the number of the last write before that.
	checked       string
	checkedWrites uint64
	// ownDeletions is keyed by UID.
	ownDeletions map[string]ownDeletion
	// listings counts the reads of the whole scope, and isListing says that one is under way.
	listings  uint32
	isListing bool
	// checkResync is how often handlers are looked at for a resync that is due.
	checkResync time.Duration
	// fills counts the requests that readers have needed since the last sweep.
	fills int
	// readingAhead says that those have led to a read of the whole scope, which is under way.
	readingAhead bool
	// fillingInBulk says that a reader is downloading many objects, which others may need too.
	fillingInBulk bool
}

func newWatcher(i *Informer, namespace string, scope Scope) *watcher {
	if scope.Labels == nil {
		scope.Labels = labels.Everything()
	}
	if scope.Fields == nil {
		scope.Fields = fields.Everything()
	}
	target := kubeapi.Target{
		Resource: i.config.Resource, Scope: kinds.Scope{Namespace: namespace, Selector: scope.Labels.String()},
		Fields: scope.Fields.String(), Format: i.codec.format,
	}
	// A Role in that namespace is then enough.
	if only, found := scope.Fields.RequiresExactMatch("metadata.namespace"); found && namespace == "" && target.Resource.Namespaced {
		target.Scope.Namespace = only
	}
	return &watcher{
		informer: i, namespace: namespace, Scope: scope, target: target,
		checkResync: scope.Resync, since: time.Now(), ownDeletions: map[string]ownDeletion{},
	}
}

func (w *watcher) selectsAll() bool { return w.Labels.Empty() && w.Fields.Empty() }

func (w *watcher) covers(k key) bool { return w.informer.watcherOf(k.Namespace) == w }

// run keeps the scope current until the Informer stops. Where watching is forbidden or not
// supported, it lists the scope again and again, as client-go does.
func (w *watcher) run() {
	i := w.informer
	delay := wait.Backoff{Duration: 800 * time.Millisecond, Factor: 2, Jitter: 1, Steps: math.MaxInt, Cap: 30 * time.Second}.DelayFunc()
	for denied := false; i.ctx.Err() == nil; {
		if denied = w.follow(denied); !denied {
			i.awaitWanted()
			continue
		}
		if err := w.poll(); errors.Is(err, errUnwanted) {
			i.awaitWanted()
			continue
		} else if err != nil && i.ctx.Err() == nil {
			w.fail(err)
		}
		select {
		case <-i.ctx.Done():
		case <-time.After(delay()):
		}
	}
}

// follow runs a watch until the server refuses it, or nobody wants its objects yet.
func (w *watcher) follow(probe bool) (denied bool) {
	i := w.informer
	ctx, end := context.WithCancelCause(i.ctx)
	defer end(nil)
	spec := watch.Spec{
		Resource: w.target.Resource, Scope: w.target.Scope, Fields: w.target.Fields, Tenant: w.target.Scope.Namespace,
		Probe: probe, NoBookmarks: w.NoBookmarks,
	}
	running := watch.New(i.shared, spec, w)
	i.mu.Lock()
	w.watch, w.endWatch = running, end
	i.unlock()
	if turn, err := i.shared.Scheduler.Wait(ctx, spec.Claim()); err == nil {
		running.Run(ctx, turn)
	}
	return i.ctx.Err() == nil && context.Cause(ctx) != errUnwanted //nolint:errorlint // it is the cause itself
}

func (w *watcher) poll() error {
	i := w.informer
	listing := w.Initial(i.ctx)
	defer listing.Close()
	resourceVersion, err := i.list(i.ctx, w.target, kubeapi.ListOptions{}, listing.Add)
	if err == nil {
		err = listing.Finish(resourceVersion)
	}
	i.mu.Lock()
	defer i.unlock()
	w.failing = err != nil
	return err
}

func (w *watcher) Format() shape.Format { return w.target.Format }

func (w *watcher) Known() string { return "" }

// Check has the scope read again if the server has gone back in time, as a restored one has. It may
// also have lost only writes that the watch has yet to deliver, and now never will.
func (w *watcher) Check() func(metav1.ListMeta) error {
	i := w.informer
	i.mu.RLock()
	defer i.mu.RUnlock()
	ours, running, before := w.resourceVersion, w.watch, i.writes
	return func(current metav1.ListMeta) error {
		if writes.Later(ours, current.ResourceVersion) {
			running.Resync()
			return nil
		}
		i.mu.Lock()
		defer i.unlock()
		w.checked, w.checkedWrites = current.ResourceVersion, before
		w.catchUp()
		return nil
	}
}

func (w *watcher) Report(status watch.Status) {
	i := w.informer
	i.mu.Lock()
	if status.State != w.status.State {
		w.since = time.Now()
	}
	w.status = status
	if kubeapi.Code(status.Err) == http.StatusMethodNotAllowed {
		w.endWatch(status.Err)
	} else if status.State != watch.Denied { // after either, the poll will tell
		w.failing = status.Err != nil
	}
	i.unlock()
	switch {
	case status.State == watch.Denied:
		w.fail(&deniedError{w.target.Resource.Forbidden(w.target.Scope, status.Denial), status.Err})
	case status.Lasting, i.config.OnError != nil && status.Err != nil && !isRoutine(status.Err):
		w.fail(status.Err)
	}
}

// isRoutine is true of the ends of watches that client-go does not report either.
func isRoutine(err error) bool {
	code := kubeapi.Code(err)
	return err == watch.ErrClosed || code == http.StatusGone || code == http.StatusTooManyRequests //nolint:errorlint // it is never wrapped
}

// A deniedError says what to grant, and matches the server's own error.
type deniedError struct {
	error
	cause error
}

func (e *deniedError) Unwrap() []error { return []error{e.error, e.cause} }

func (w *watcher) fail(err error) {
	i, what := w.informer, w.target.Resource.Describe(w.target.Scope)
	if i.config.OnError == nil {
		i.shared.Logger.Errorw("An informer cannot watch", "watch", what, "error", err.Error())
		return
	}
	// A handler wants a reflector only for its name and type. This one never runs.
	options := cache.ReflectorOptions{Name: what, TypeDescription: i.codec.shape.String()}
	i.config.OnError(i.ctx, cache.NewReflectorWithOptions(&cache.ListWatch{}, nil, nil, options), err)
}
