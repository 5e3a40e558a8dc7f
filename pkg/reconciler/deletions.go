package reconciler

import (
	"context"
	"sync"
	"sync/atomic"

	"go.uber.org/zap"
	"k8s.io/apimachinery/pkg/types"
	"knative.dev/pkg/controller"
	"knative.dev/pkg/logging"
	"knative.dev/pkg/logging/logkey"
)

// A deletionQueue is a second queue for objects that are being deleted. Knative's queue
// is private and drains both of its own lanes into one FIFO, so nothing can
// overtake in it. This one is an Impl, so errors and requeues are handled by the
// same code. Its reconciler is not leader-aware, so it holds no lease: the
// parent's reconciler skips what it does not lead.
type deletionQueue struct {
	ctx     context.Context // the queue's lifetime; it starts later, in a call that has no context
	parent  *controller.Impl
	workers workerPool

	once    sync.Once
	impl    atomic.Pointer[controller.Impl] // nil until the parent runs
	stopped chan struct{}
}

func newDeletionQueue(ctx context.Context, parent *controller.Impl) *deletionQueue {
	q := &deletionQueue{ctx: ctx, parent: parent, stopped: make(chan struct{})}
	q.workers.queued = q.queued
	return q
}

func (q *deletionQueue) queued(s side) bool {
	impl := q.parent
	if s == deletion {
		impl = q.impl.Load()
	}
	return impl != nil && impl.WorkQueue().Len() > 0
}

func (q *deletionQueue) start() {
	q.once.Do(func() {
		name := q.parent.Name + ".deletions"
		logger := logging.FromContext(q.ctx).With(zap.String(logkey.ControllerType, name))
		workers := max(q.parent.Concurrency, 1)
		q.workers.allow(workers)
		impl := controller.NewContext(q.ctx, q, controller.ControllerOptions{
			WorkQueueName: name,
			Logger:        logger,
			Concurrency:   workers,
		})
		q.impl.Store(impl)
		go func() {
			defer close(q.stopped)
			if err := impl.Run(q.ctx); err != nil {
				logger.Errorw("The queue of deletions stopped", zap.Error(err))
			}
		}()
	})
}

// add enqueues the key, unless the queue is not running.
func (q *deletionQueue) add(key types.NamespacedName) bool {
	impl := q.impl.Load()
	if impl == nil || q.ctx.Err() != nil {
		return false
	}
	impl.EnqueueKey(key)
	return true
}

// awaitShutdown reports whether the queue's context has ended, and if so waits
// for its passes. The parent's Run waits for its elector, which demotes on the
// way out, so the process does not exit in the middle of a finalizer.
func (q *deletionQueue) awaitShutdown() bool {
	if q.ctx.Err() == nil {
		return false
	}
	if q.impl.Load() != nil {
		<-q.stopped
	}
	return true
}

type fromDeletionQueue struct{}

// Reconcile goes through the parent's reconciler as it is now, so that what was
// wrapped around it after Attach sees deletions too.
func (q *deletionQueue) Reconcile(ctx context.Context, key string) error {
	if q.ctx.Err() != nil {
		return controller.NewSkipKey(key)
	}
	return q.parent.Reconciler.Reconcile(context.WithValue(ctx, fromDeletionQueue{}, q), key)
}

// admit waits for the turn of a pass of either queue, and returns what ends it.
func (q *deletionQueue) admit(ctx context.Context, key types.NamespacedName) (leave func()) {
	if ctx.Value(fromDeletionQueue{}) == q {
		return q.workers.enter(deletion, key)
	}
	return q.workers.enter(ordinary, key)
}
