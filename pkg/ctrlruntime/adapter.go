package ctrlruntime

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/duckwatch/duckwatch/internal/failure"
	"github.com/duckwatch/duckwatch/internal/host/ctrlcache"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

// An Adapter is both the reconciler of one controller and the source of its
// wakes: pass it to Complete and to WatchesRawSource.
type Adapter struct {
	mgr        manager.Manager
	object     client.Object
	reconciler reconcile.Reconciler
	options    []tracker.Option
	children   childStarters

	started atomic.Bool
	// host is set by Start, which a controller calls before any Reconcile.
	host atomic.Pointer[host]
}

var (
	_ reconcile.Reconciler = (*Adapter)(nil)
	_ source.SyncingSource = (*Adapter)(nil)
)

// Attach returns an Adapter that runs each Reconcile of r as a pass, in which the reads
// of package tracker work. With a manager from [NewManager], the reads of its client
// subscribe too, except for that of the reconciled object itself.
//
// object is of the kind that r reconciles, as given to the builder's For. References last only
// while the reconciled object exists, whatever predicates the controller has. To know that, the
// Adapter shares the informer of For. A manager from NewManager says which that is. With any
// other it is that of object, so give a metav1.PartialObjectMetadata if For has builder.OnlyMetadata.
//
// If the controller has a priority queue, as it does by default, objects that are being
// deleted go first, and the wakes that follow a start stay behind new work.
func Attach(mgr manager.Manager, object client.Object, r reconcile.Reconciler, options ...tracker.Option) *Adapter {
	return &Adapter{mgr: mgr, object: object, reconciler: r, options: options}
}

// Start is called by the controller. It sends wakes to q until ctx ends.
func (a *Adapter) Start(ctx context.Context, q workqueue.TypedRateLimitingInterface[reconcile.Request]) error {
	if a.started.Swap(true) {
		return errors.New("an Adapter serves one controller: call ctrlruntime.Attach for each")
	}
	h, err := startHost(ctx, a, q)
	a.host.Store(h)
	return err
}

// WaitForSync is called by the controller after Start. It returns once the Adapter has
// seen the objects that were there, or ctx has ended.
func (a *Adapter) WaitForSync(ctx context.Context) error {
	if h := a.host.Load(); h != nil {
		select {
		case <-h.synced:
		case <-ctx.Done():
		}
	}
	return nil
}

// Reconcile runs one pass. An error made only of waits and tracked reads' errors is
// not retried, because the object is woken when the answer changes; the Result is
// kept, and a read's error is logged at V(1).
// Any other error is returned as it is.
//
// If the manager's client has read something that it may not watch, the pass is run again
// within 30 seconds.
func (a *Adapter) Reconcile(ctx context.Context, req reconcile.Request) (result reconcile.Result, err error) {
	h := a.host.Load()
	if h == nil {
		return reconcile.Result{}, errors.New("nothing would wake this object: pass the result of ctrlruntime.Attach to WatchesRawSource as well as to Complete")
	}
	key := req.NamespacedName
	h.ensureFollowing()
	if h.queue.taken(key) && h.objects.Lacks(key) {
		return reconcile.Result{}, nil
	}
	reads := &ctrlcache.Reconcile{Kind: h.kind}
	if h.managed != nil {
		reads.Cache = h.managed.Cache
	}
	h.beginPass(key)
	defer func() { // also after a panic
		released := h.endPass(key, failure.AllTracked(err) && errors.Is(err, failure.ErrPending))
		result, err = conclude(ctx, result, err, released, reads.Unwatched.Load())
	}()
	err = h.run(ctrlcache.WithReconcile(ctx, reads), key, func(ctx context.Context) (err error) {
		result, err = a.reconciler.Reconcile(ctx, req)
		return err
	})
	return result, err
}

// pollInterval is how soon a pass is run again that has read something which cannot be watched.
const pollInterval = 30 * time.Second

// conclude says what the controller is to do after a pass. released says that its object has gone.
func conclude(ctx context.Context, result reconcile.Result, err error, released, unwatched bool) (reconcile.Result, error) {
	switch {
	case err != nil && !failure.AllTracked(err):
		return result, err
	case released && (errors.Is(err, failure.ErrForbidden) || errors.Is(err, failure.ErrUnavailable)):
		// No wake will come, and the pass may have had something to clean up.
		return result, errors.New(err.Error())
	case failure.ReasonOf(err) != "":
		log.FromContext(ctx).V(1).Info("Waiting for a reference", "reason", tracker.Reason(err), "cause", err.Error())
	}
	if unwatched && !released && !result.Requeue && (result.RequeueAfter <= 0 || result.RequeueAfter > pollInterval) { //nolint:staticcheck // programs still set it
		result.RequeueAfter = pollInterval
	}
	return result, nil
}

// Tracker returns the controller's tracker, or nil until it has started.
func (a *Adapter) Tracker() *tracker.Tracker {
	if h := a.host.Load(); h != nil {
		return h.tracker
	}
	return nil
}
