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
	values context.Context // only its values are used

	// mu guards the observers and all that they hold. The source may be called
	// under it, since the source never calls back under a lock of its own.
	mu sync.Mutex
	// observers is by namespace and then name, which takes less room than by key.
	observers map[string]map[string]*observer
	indexes   map[*observer]map[source.Query]*dependency
	history   history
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
		observers: map[string]map[string]*observer{},
		indexes:   map[*observer]map[source.Query]*dependency{},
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
	for o := range t.all {
		o.forget()
	}
}

// Forget releases all that an observer depends on. If one of its passes is
// running, what that pass goes on to read is released when it ends.
func (t *Tracker) Forget(key types.NamespacedName) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if o := t.observers[key.Namespace][key.Name]; o != nil {
		o.forget()
	}
}

func (t *Tracker) keys() []types.NamespacedName {
	t.mu.Lock()
	defer t.mu.Unlock()
	var keys []types.NamespacedName
	for o := range t.all {
		keys = append(keys, o.key)
	}
	return keys
}

// all yields the observers. mu is held.
func (t *Tracker) all(yield func(*observer) bool) {
	for _, names := range t.observers {
		for _, o := range names {
			if !yield(o) {
				return
			}
		}
	}
}

// observer returns the observer for key, new if need be. mu is held.
func (t *Tracker) observer(key types.NamespacedName) *observer {
	if o := t.observers[key.Namespace][key.Name]; o != nil {
		return o
	}
	o := &observer{tracker: t, key: key, forgotten: t.stopped}
	if !o.forgotten {
		if t.observers[key.Namespace] == nil {
			t.observers[key.Namespace] = map[string]*observer{}
		}
		t.observers[key.Namespace][key.Name] = o
	}
	return o
}

// remove makes an observer deaf, and its key free for a new one. mu is held.
func (t *Tracker) remove(o *observer) {
	if o.forgotten {
		return
	}
	o.forgotten = true
	names := t.observers[o.key.Namespace]
	if delete(names, o.key.Name); len(names) == 0 {
		delete(t.observers, o.key.Namespace)
	}
}
