package tracker

import (
	"context"
	"sync"

	"go.uber.org/zap"
	"k8s.io/apimachinery/pkg/types"
	"knative.dev/pkg/controller"
	"knative.dev/pkg/logging"

	"github.com/duckwatch/duckwatch/internal/engine/source"
	_ "github.com/duckwatch/duckwatch/pkg/duck" // injects the factory
)

// A Tracker knows what the observers of one controller depend on, and wakes
// them. It is safe for concurrent use, and satisfies Knative's
// tracker.Interface.
type Tracker struct {
	options
	wake   source.Waker
	logger *zap.SugaredLogger
	// source is nil if there is no factory, and sourceErr then says why.
	source    source.Source
	sourceErr error
	// values holds the factory, for the contexts of passes.
	values context.Context // only its values are used

	// mu guards the observers and all that they hold. The source is never called
	// under it, so a slow cache cannot hold up the reads of another.
	mu sync.Mutex
	// tenants holds the observers by namespace, which takes less room than by key.
	tenants map[string]*tenant
	indexes map[*observer]map[source.Query]*dependency
	// waits holds the reads that are waiting, under WithWait.
	waits   map[source.Subscription]chan struct{}
	history history
	leases  leases
	stopped bool
	// released are the subscriptions for unlockAndCancel to cancel.
	released []source.Subscription
}

// A tenant holds the observers of one namespace, by name.
type tenant struct {
	tracker   *Tracker
	namespace string
	observers map[string]*observer
}

// unlockAndCancel unlocks mu, and then cancels what was released under it.
func (t *Tracker) unlockAndCancel() {
	released := t.released
	t.released = nil
	t.mu.Unlock()
	for _, s := range released {
		s.Cancel()
	}
}

// New returns a tracker on the informer factory of ctx; without one, every read
// fails and says so. It calls wake from any goroutine. wake may use the tracker and
// the factory, but must not block, because a watch waits for it. When ctx ends the
// tracker forgets all observers.
func New(ctx context.Context, wake func(types.NamespacedName), opts ...Option) *Tracker {
	t := &Tracker{
		options: options{referenceLimit: defaultReferenceLimit},
		wake:    source.WakerOf(ctx),
		logger:  logging.FromContext(ctx),
		values:  context.Background(),
		tenants: map[string]*tenant{},
		waits:   map[source.Subscription]chan struct{}{},
		indexes: map[*observer]map[source.Query]*dependency{},
		leases:  newLeases(controller.GetTrackerLease(ctx)),
	}
	if t.wake == nil {
		t.wake = func(key types.NamespacedName, _ source.Change) { wake(key) }
	}
	for _, opt := range opts {
		opt(&t.options)
	}
	for _, namespace := range t.namespaces {
		if namespace != AllNamespaces && !source.IsDNSLabel(namespace) {
			t.logger.Errorw("tracker.WithNamespaces was given a name that no namespace can have, so it allows nothing", "namespace", namespace)
		}
	}
	var handle *source.Handle
	if handle, t.sourceErr = source.From(ctx); t.sourceErr == nil {
		t.source, t.values = handle.Source(), source.Leave(t.values, handle)
	}
	context.AfterFunc(ctx, t.stop)
	return t
}

func (t *Tracker) stop() {
	t.mu.Lock()
	defer t.unlockAndCancel()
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
	defer t.unlockAndCancel()
	if o := t.find(key); o != nil {
		o.forget()
	}
}

func (t *Tracker) keys() []types.NamespacedName {
	t.mu.Lock()
	defer t.unlockAndCancel()
	var keys []types.NamespacedName
	for o := range t.all {
		keys = append(keys, o.Observer())
	}
	return keys
}

// observersPerLock bounds how many observers are gone through while reads wait.
const observersPerLock = 256

// all yields the observers. mu is held, but is let go of now and then.
func (t *Tracker) all(yield func(*observer) bool) {
	n := 0
	for _, tenant := range t.tenants {
		for _, o := range tenant.observers {
			if !yield(o) {
				return
			}
			if n++; n%observersPerLock == 0 {
				t.unlockAndCancel()
				t.mu.Lock()
			}
		}
	}
}

// find returns the observer for key, or nil. mu is held.
func (t *Tracker) find(key types.NamespacedName) *observer {
	if tenant := t.tenants[key.Namespace]; tenant != nil {
		return tenant.observers[key.Name]
	}
	return nil
}

// ensureObserver returns the observer for key, new if need be. mu is held.
func (t *Tracker) ensureObserver(key types.NamespacedName) *observer {
	if o := t.find(key); o != nil {
		return o
	}
	o := &observer{tenant: t.tenants[key.Namespace], name: key.Name, forgotten: t.stopped}
	if o.tenant == nil {
		o.tenant = &tenant{tracker: t, namespace: key.Namespace, observers: map[string]*observer{}}
	}
	if !o.forgotten {
		t.tenants[key.Namespace], o.observers[key.Name] = o.tenant, o
	}
	return o
}

// remove makes an observer deaf, and its key free for a new one. mu is held.
func (t *Tracker) remove(o *observer) {
	if o.forgotten {
		return
	}
	o.forgotten = true
	if delete(o.observers, o.name); len(o.observers) == 0 {
		delete(t.tenants, o.namespace)
	}
}
