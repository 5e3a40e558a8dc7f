package reconciler

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"go.uber.org/zap"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	"knative.dev/pkg/controller"
	"knative.dev/pkg/kmeta"
	"knative.dev/pkg/logging"
	pkgreconciler "knative.dev/pkg/reconciler"

	"github.com/duckwatch/duckwatch/internal/failure"
	"github.com/duckwatch/duckwatch/internal/host/intercept"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

// An Option configures [Attach].
type Option func(*options)

type options struct {
	tracker []tracker.Option
	filter  func(metav1.Object) bool
}

// WithTrackerOptions configures the tracker that [Attach] creates.
func WithTrackerOptions(opts ...tracker.Option) Option {
	return func(o *options) { o.tracker = append(o.tracker, opts...) }
}

// WithFilter limits the controller to the objects that keep accepts. Any other
// object of the informer is not reconciled, whoever enqueues it, and holds no
// references.
func WithFilter(keep func(metav1.Object) bool) Option {
	return func(o *options) { o.filter = keep }
}

// Attach makes each reconcile of impl a pass of a new tracker, which it returns
// and stores in impl.Tracker. The informer is that of the reconciled kind:
// Attach enqueues its objects, so it needs no event handler for that.
//
// Call Attach once, before impl runs and before anything keeps a copy of
// impl.Tracker. What it starts ends with ctx.
func Attach(ctx context.Context, impl *controller.Impl, informer cache.SharedInformer, opts ...Option) *tracker.Tracker {
	var o options
	for _, opt := range opts {
		opt(&o)
	}
	a := &attachment{
		impl:      impl,
		wrapper:   intercept.For(ctx, impl, informer.GetStore()),
		objects:   informer.GetStore(),
		filter:    o.filter,
		deletions: newDeletionQueue(ctx, impl),
	}
	a.tracker = tracker.New(ctx, a.enqueue, o.tracker...)
	impl.Tracker = a.tracker
	a.wrapper.AddOutermost(a, a.enqueue)

	err := intercept.Follow(ctx, informer, cache.ResourceEventHandlerFuncs{
		AddFunc:    a.changed,
		UpdateFunc: controller.PassNew(a.changed),
		DeleteFunc: a.removed,
	})
	if err != nil {
		logging.FromContext(ctx).Errorw("Attach cannot follow its informer, so no change will be reconciled",
			zap.String("controller", impl.Name), zap.Error(err))
	}
	return a.tracker
}

// An attachment is the outermost hook of one controller.
type attachment struct {
	impl      *controller.Impl
	wrapper   *intercept.Wrapper
	objects   cache.Store
	filter    func(metav1.Object) bool
	tracker   *tracker.Tracker
	deletions *deletionQueue

	// deleted holds the keys of deleted objects until their last pass.
	deleted sync.Map
	// resumed holds the names of the led buckets whose deletions were enqueued.
	resumed   sync.Map
	demotions atomic.Uint64
}

func (a *attachment) excludes(object metav1.Object) bool {
	return object != nil && a.filter != nil && !a.filter(object)
}

func keyOf(object metav1.Object) types.NamespacedName {
	return cache.MetaObjectToName(object).AsNamespacedName()
}

func (a *attachment) enqueue(key types.NamespacedName) {
	if object := a.wrapper.Cached(key); object != nil && object.GetDeletionTimestamp() != nil && a.deletions.add(key) {
		return
	}
	a.impl.EnqueueKey(key)
}

func (a *attachment) changed(item any) {
	object, ok := item.(metav1.Object)
	switch {
	case !ok:
	case a.excludes(object):
		a.tracker.Forget(keyOf(object))
	default:
		a.enqueue(keyOf(object))
	}
}

// removed forgets before it enqueues: if the name is already in use again, the
// pass that follows restores what the new object had read.
func (a *attachment) removed(item any) {
	object, err := kmeta.DeletionHandlingAccessor(item)
	if err != nil {
		return
	}
	key := keyOf(object)
	a.tracker.Forget(key)
	if !a.excludes(object) {
		a.deleted.Store(key, struct{}{})
		a.enqueue(key)
	}
}

// Around runs one reconcile as a pass.
func (a *attachment) Around(ctx context.Context, key types.NamespacedName, next func(context.Context) error) error {
	defer a.deletions.admit(ctx, key)()

	_, deleted := a.deleted.LoadAndDelete(key)
	if a.excludes(a.wrapper.Cached(key)) {
		return controller.NewSkipKey(key.String())
	}
	demotions := a.demotions.Load()
	err := keepRetry(a.tracker.Observe(ctx, key, next))

	a.reportUnskipped(key, err)

	// Whatever released the references during the pass came too early for the
	// reads that followed it.
	switch object := a.wrapper.Cached(key); {
	case a.excludes(object):
		a.restart(key)
	case deleted && object == nil:
		if errors.Is(err, failure.ErrPending) || retried(err) {
			a.deleted.Store(key, struct{}{})
		} else {
			a.tracker.Forget(key)
		}
	case demotions != a.demotions.Load() && !a.wrapper.IsLeaderFor(key):
		a.restart(key)
	}
	return err
}

// restart releases an object's references and gives it one more pass, in which
// it reads again whatever it still needs.
func (a *attachment) restart(key types.NamespacedName) {
	a.tracker.Forget(key)
	a.enqueue(key)
}

// Promoted puts the deletions that were waiting for a leader ahead of the
// resync that a promotion brings.
func (a *attachment) Promoted(bucket pkgreconciler.Bucket, running bool) {
	if !running {
		return
	}
	a.deletions.start()
	if _, again := a.resumed.LoadOrStore(bucket.Name(), struct{}{}); again {
		return
	}
	for _, item := range a.objects.List() {
		object, ok := item.(metav1.Object)
		if ok && object.GetDeletionTimestamp() != nil && bucket.Has(keyOf(object)) {
			a.deletions.add(keyOf(object))
		}
	}
}

// Demoted releases the references of the bucket's objects. A reconciler with
// ObserveKind reads them again in the pass that follows; any other skips it.
func (a *attachment) Demoted(bucket pkgreconciler.Bucket) {
	a.resumed.Delete(bucket.Name())
	a.demotions.Add(1)
	if a.deletions.awaitShutdown() {
		return
	}
	for _, key := range a.tracker.Observers() {
		if bucket.Has(key) && !a.wrapper.IsLeaderFor(key) {
			a.restart(key)
		}
	}
}
