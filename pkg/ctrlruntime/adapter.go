package ctrlruntime

import (
	"context"
	"errors"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/duckwatch/duckwatch/internal/failure"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

type queue = workqueue.TypedRateLimitingInterface[reconcile.Request]

// An Adapter is both the reconciler of one controller and the source of its
// wakes: pass it to Complete and to WatchesRawSource.
type Adapter struct {
	mgr        manager.Manager
	object     client.Object
	reconciler reconcile.Reconciler
	options    []tracker.Option

	// tracker is set by Start, which a controller calls before any Reconcile.
	tracker atomic.Pointer[tracker.Tracker]
}

var (
	_ reconcile.Reconciler = (*Adapter)(nil)
	_ source.Source        = (*Adapter)(nil)
)

// Attach returns an Adapter that runs each Reconcile of r as a pass. object is
// of the kind that r reconciles, as given to the builder's For; when one is
// deleted its references are released, whatever predicates the controller has.
func Attach(mgr manager.Manager, object client.Object, r reconcile.Reconciler, options ...tracker.Option) *Adapter {
	return &Adapter{mgr: mgr, object: object, reconciler: r, options: options}
}

// Start is called by the controller. It sends wakes to q until ctx ends.
func (a *Adapter) Start(ctx context.Context, q workqueue.TypedRateLimitingInterface[reconcile.Request]) error {
	ctx, err := withFactory(withLogger(ctx, a.mgr.GetLogger()), a.mgr)
	if err != nil {
		return err
	}
	t := tracker.New(ctx, func(key types.NamespacedName) { q.Add(reconcile.Request{NamespacedName: key}) }, a.options...)
	if !a.tracker.CompareAndSwap(nil, t) {
		return errors.New("an Adapter serves one controller: call ctrlruntime.Attach for each")
	}
	return source.Kind(a.mgr.GetCache(), a.object, handler.Funcs{
		DeleteFunc: func(ctx context.Context, e event.DeleteEvent, q queue) {
			key := client.ObjectKeyFromObject(e.Object)
			t.Forget(key)
			// Handlers lag behind the cache, so the name may belong to a new
			// object by now, whose references were just dropped.
			if successor, ok := e.Object.DeepCopyObject().(client.Object); ok && a.exists(ctx, key, successor) {
				q.Add(reconcile.Request{NamespacedName: key})
			}
		},
	}).Start(ctx, q)
}

// exists errs on the side of true, which costs one reconcile.
func (a *Adapter) exists(ctx context.Context, key types.NamespacedName, into client.Object) bool {
	err := a.mgr.GetCache().Get(ctx, key, into)
	return err == nil || client.IgnoreNotFound(err) != nil
}

// Reconcile runs one pass. An error made only of tracked reads' errors is
// logged at V(1) and not retried, because the object is woken when the answer
// changes; the Result is kept. Any other error is returned as it is.
func (a *Adapter) Reconcile(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
	t := a.tracker.Load()
	if t == nil {
		return reconcile.Result{}, errors.New("nothing would wake this object: pass the result of ctrlruntime.Attach to WatchesRawSource as well as to Complete")
	}
	var result reconcile.Result
	err := t.Observe(ctx, req.NamespacedName, func(ctx context.Context) (err error) {
		result, err = a.reconciler.Reconcile(ctx, req)
		return err
	})
	if failure.AllTracked(err) {
		log.FromContext(ctx).V(1).Info("Waiting for a reference", "reason", tracker.Reason(err), "cause", err.Error())
		return result, nil
	}
	return result, err
}

// Tracker returns the controller's tracker, or nil until it has started.
func (a *Adapter) Tracker() *tracker.Tracker { return a.tracker.Load() }
