package tracker

import (
	"context"
	"sync"
	"time"

	"go.uber.org/zap"
	"k8s.io/apimachinery/pkg/types"
	"knative.dev/pkg/controller"
	"knative.dev/pkg/logging"

	"github.com/duckwatch/duckwatch/internal/source"
	_ "github.com/duckwatch/duckwatch/pkg/duck" // injects the factory
)

// A Tracker knows what the observers of one controller depend on, and wakes
// them. It is safe for concurrent use, and satisfies Knative's
// tracker.Interface.
type Tracker struct {
	options
	wake   func(types.NamespacedName)
	logger *zap.SugaredLogger
	// source is nil if there is no factory, and sourceErr then says why.
	source    source.Source
	sourceErr error
	// values holds the factory, for the contexts of passes.
	values context.Context //nolint:containedctx // only its values are used

	// mu guards the observers and all that they hold. The source may be called
	// under it, since the source never calls back under a lock of its own.
	mu        sync.Mutex
	observers map[types.NamespacedName]*observer
	leases    leases
	stopped   bool
}

// New returns a tracker on the informer factory of ctx; without one, every read
// fails and says so. It calls wake, which must not block, from any goroutine
// and with no lock held. When ctx ends it forgets all observers.
func New(ctx context.Context, wake func(types.NamespacedName), opts ...Option) *Tracker {
	t := &Tracker{
		options:   options{referenceLimit: defaultReferenceLimit},
		wake:      wake,
		logger:    logging.FromContext(ctx),
		values:    context.Background(),
		observers: map[types.NamespacedName]*observer{},
		leases:    leases{tick: max(controller.GetTrackerLease(ctx)/ticksPerLease, time.Millisecond)},
	}
	for _, opt := range opts {
		opt(&t.options)
	}
	var handle *source.Handle
	if handle, t.sourceErr = source.From(ctx); t.sourceErr == nil {
		t.source, t.values = handle.Source(), source.With(t.values, handle)
	}
	context.AfterFunc(ctx, t.stop)
	return t
}

func (t *Tracker) stop() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.stopped = true
	t.leases.stop()
	for _, o := range t.observers {
		o.forget()
	}
}

// Forget releases all that an observer depends on. If one of its passes is
// running, what that pass goes on to read is released when it ends.
func (t *Tracker) Forget(key types.NamespacedName) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if o := t.observers[key]; o != nil {
		o.forget()
	}
}

// ForgetIf forgets each observer for which gone returns true.
func (t *Tracker) ForgetIf(gone func(types.NamespacedName) bool) {
	for _, key := range t.keys() {
		if gone(key) {
			t.Forget(key)
		}
	}
}

func (t *Tracker) keys() []types.NamespacedName {
	t.mu.Lock()
	defer t.mu.Unlock()
	keys := make([]types.NamespacedName, 0, len(t.observers))
	for key := range t.observers {
		keys = append(keys, key)
	}
	return keys
}

// observer returns the observer for key, new if need be. mu is held.
func (t *Tracker) observer(key types.NamespacedName) *observer {
	o := t.observers[key]
	if o == nil {
		o = &observer{tracker: t, key: key, forgotten: t.stopped}
		if !o.forgotten {
			t.observers[key] = o
		}
	}
	return o
}
