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

// A lane is a second queue for objects that are being deleted. Knative's queue
// is private and drains both of its own lanes into one FIFO, so nothing can
// overtake in it. The lane is an Impl, so errors and requeues are handled by the
// same code. Its reconciler is not leader-aware, so it holds no lease: the
// parent's reconciler skips what it does not lead.
type lane struct {
	ctx    context.Context // the lane's lifetime; it starts later, in a call that has no context
	parent *controller.Impl
	gate   gate

	once    sync.Once
	impl    atomic.Pointer[controller.Impl] // nil until the parent runs
	stopped chan struct{}
}

func newLane(ctx context.Context, parent *controller.Impl) *lane {
	l := &lane{ctx: ctx, parent: parent, stopped: make(chan struct{})}
	l.gate.queued = l.queued
	return l
}

func (l *lane) queued(s side) bool {
	impl := l.parent
	if s == deletion {
		impl = l.impl.Load()
	}
	return impl != nil && impl.WorkQueue().Len() > 0
}

func (l *lane) start() {
	l.once.Do(func() {
		name := l.parent.Name + ".deletions"
		logger := logging.FromContext(l.ctx).With(zap.String(logkey.ControllerType, name))
		workers := max(l.parent.Concurrency, 1)
		l.gate.allow(workers)
		impl := controller.NewContext(l.ctx, l, controller.ControllerOptions{
			WorkQueueName: name,
			Logger:        logger,
			Concurrency:   workers,
		})
		l.impl.Store(impl)
		go func() {
			defer close(l.stopped)
			if err := impl.Run(l.ctx); err != nil {
				logger.Errorw("The queue of deletions stopped", zap.Error(err))
			}
		}()
	})
}

// add enqueues the key, unless the lane is not running.
func (l *lane) add(key types.NamespacedName) bool {
	impl := l.impl.Load()
	if impl == nil || l.ctx.Err() != nil {
		return false
	}
	impl.EnqueueKey(key)
	return true
}

// awaitShutdown reports whether the lane's context has ended, and if so waits
// for its passes. The parent's Run waits for its elector, which demotes on the
// way out, so the process does not exit in the middle of a finalizer.
func (l *lane) awaitShutdown() bool {
	if l.ctx.Err() == nil {
		return false
	}
	if l.impl.Load() != nil {
		<-l.stopped
	}
	return true
}

type inLane struct{}

// Reconcile goes through the parent's reconciler as it is now, so that what was
// wrapped around it after Attach sees deletions too.
func (l *lane) Reconcile(ctx context.Context, key string) error {
	if l.ctx.Err() != nil {
		return controller.NewSkipKey(key)
	}
	return l.parent.Reconciler.Reconcile(context.WithValue(ctx, inLane{}, l), key)
}

// admit waits for the turn of a pass of either queue, and returns what ends it.
func (l *lane) admit(ctx context.Context, key types.NamespacedName) (leave func()) {
	if ctx.Value(inLane{}) == l {
		return l.gate.enter(deletion, key)
	}
	return l.gate.enter(ordinary, key)
}
