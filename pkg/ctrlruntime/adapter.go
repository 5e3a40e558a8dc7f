package ctrlruntime

import (
	"context"
	"errors"
	"sync/atomic"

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
// object is of the kind that r reconciles, as given to the builder's For. When one is
// deleted its references are released, whatever predicates the controller has. For that
// the Adapter shares the informer of For if the manager is from NewManager. With another
// manager it uses one of metadata, or that of object if the cache has options by object:
// give a metav1.PartialObjectMetadata then, if For has builder.OnlyMetadata.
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
func (a *Adapter) Reconcile(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
	h := a.host.Load()
	if h == nil {
		return reconcile.Result{}, errors.New("nothing would wake this object: pass the result of ctrlruntime.Attach to WatchesRawSource as well as to Complete")
	}
	if h.queue.taken(req.NamespacedName) && h.Cached(req.NamespacedName) == nil {
		return reconcile.Result{}, nil
	}
	var result reconcile.Result
	err := h.run(ctrlcache.WithReconciled(ctx, &h.kind), req.NamespacedName, func(ctx context.Context) (err error) {
		result, err = a.reconciler.Reconcile(ctx, req)
		return err
	})
	if failure.AllTracked(err) {
		if failure.ReasonOf(err) != "" {
			log.FromContext(ctx).V(1).Info("Waiting for a reference", "reason", tracker.Reason(err), "cause", err.Error())
		}
		return result, nil
	}
	return result, err
}

// Tracker returns the controller's tracker, or nil until it has started.
func (a *Adapter) Tracker() *tracker.Tracker {
	if h := a.host.Load(); h != nil {
		return h.tracker
	}
	return nil
}
