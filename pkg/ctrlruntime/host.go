package ctrlruntime

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	expiring "k8s.io/apimachinery/pkg/util/cache"
	toolscache "k8s.io/client-go/tools/cache"
	"knative.dev/pkg/logging"
	pkgreconciler "knative.dev/pkg/reconciler"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	ctrlsource "sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/internal/host/intercept"
	"github.com/duckwatch/duckwatch/pkg/duck"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

// A host is an Adapter whose controller has started. It follows the reconciled objects.
type host struct {
	ctx     context.Context // the controller's lifetime
	cache   cache.Cache
	managed *managed // nil unless the manager is from NewManager
	kind    schema.GroupKind
	tracker *tracker.Tracker
	queue   *queue

	// hooks and handlers are those of the child controllers, and fixed once it has started.
	hooks    []intercept.Hook
	handlers []toolscache.ResourceEventHandler
	promote  func()

	// example is an object as the informer holds them. It is set before any event.
	example atomic.Pointer[client.Object]
	synced  chan struct{}
	// released holds the names whose references were dropped a moment ago.
	released *expiring.Expiring
}

var _ intercept.Host = (*host)(nil)

func startHost(ctx context.Context, a *Adapter, work workQueue) (*host, error) {
	gvk, err := apiutil.GVKForObject(a.object, a.mgr.GetScheme())
	if err != nil {
		return nil, err
	}
	h := &host{cache: a.mgr.GetCache(), kind: gvk.GroupKind(), queue: newQueue(work), synced: make(chan struct{}), released: expiring.NewExpiring()}
	if h.managed, _ = h.cache.(*managed); h.managed != nil && !source.Has(ctx) {
		ctx = duck.WithInformerFactory(ctx, h.managed.factory)
	}
	if h.ctx, err = withFactory(withLogger(ctx, a.mgr.GetLogger()), a.mgr); err != nil {
		return nil, err
	}
	h.tracker = tracker.New(source.WithWaker(h.ctx, h.queue.wake), nil, a.options...)
	if h.managed != nil {
		context.AfterFunc(ctx, h.managed.controllers.add(gvk.Kind, h.tracker))
	}
	if err := h.startChildren(a); err != nil {
		return nil, err
	}
	go h.follow(a.object, gvk)
	return h, nil
}

// informerPatience is how long the controller's other sources get to ask for an informer
// of the reconciled kind. They start at the same time as the Adapter.
const informerPatience = 2 * time.Second

// informerFor returns an object whose informer is to be followed. It must not be one of
// whole objects that For does not want.
func (h *host) informerFor(given client.Object, gvk schema.GroupVersionKind) client.Object {
	if h.managed != nil {
		ctx, cancel := context.WithTimeout(h.ctx, informerPatience)
		defer cancel()
		if shared := h.managed.AwaitInformer(ctx, h.kind); shared != nil {
			return shared
		}
		return given
	}
	// No other cache says which informers it has, and one of metadata suits every For. But
	// a cache that has options by object may have a transform that takes only the Go type.
	if !slices.Contains([]string{"*cache.informerCache", "*cache.multiNamespaceCache"}, fmt.Sprintf("%T", h.cache)) {
		return given
	}
	partial := &metav1.PartialObjectMetadata{}
	partial.SetGroupVersionKind(gvk)
	return partial
}

func (h *host) follow(given client.Object, gvk schema.GroupVersionKind) {
	defer close(h.synced)
	example := h.informerFor(given, gvk)
	h.example.Store(&example)

	objects := ctrlsource.Kind(h.cache, example, handler.Funcs{CreateFunc: h.created, UpdateFunc: h.updated, DeleteFunc: h.deleted})
	err := objects.Start(h.ctx, h.queue.work)
	if err == nil {
		err = objects.WaitForSync(h.ctx)
	}
	if err != nil && h.ctx.Err() == nil {
		logging.FromContext(h.ctx).Errorw("Cannot follow the reconciled kind, so the references of deleted objects may stay", "kind", h.kind.String(), "error", err.Error())
	}
}

func (h *host) created(_ context.Context, e event.CreateEvent, _ workQueue) {
	h.queue.changed(nil, e.Object, e.IsInInitialList)
	key := client.ObjectKeyFromObject(e.Object)
	if _, dropped := h.released.Get(key); dropped {
		h.Enqueue(key, true)
	}
}

func (h *host) updated(_ context.Context, e event.UpdateEvent, _ workQueue) {
	h.queue.changed(e.ObjectOld, e.ObjectNew, false)
	for _, each := range h.handlers {
		each.OnUpdate(e.ObjectOld, e.ObjectNew)
	}
}

// informerSkew is how far an informer of our own may be behind that of For.
const informerSkew = time.Minute

// deleted may run when the name belongs to a new object already, whose references it then
// drops. That object gets another pass.
func (h *host) deleted(_ context.Context, e event.DeleteEvent, _ workQueue) {
	key := client.ObjectKeyFromObject(e.Object)
	_, hadReferences := h.tracker.Explain(key)
	h.tracker.Forget(key)
	h.queue.removed(key)
	switch {
	case !hadReferences:
	case h.Cached(key) != nil:
		h.Enqueue(key, true)
	case h.managed == nil:
		h.released.Set(key, nil, informerSkew)
	}
	for _, each := range h.handlers {
		each.OnDelete(e.Object)
	}
}

// run makes one pass, inside the hooks.
func (h *host) run(ctx context.Context, key types.NamespacedName, reconcile func(context.Context) error) error {
	h.promote()
	for _, hook := range h.hooks {
		inner := reconcile
		reconcile = func(ctx context.Context) error { return hook.Around(ctx, key, inner) }
	}
	return h.tracker.Observe(ctx, key, reconcile)
}

func (h *host) Add(hook intercept.Hook) { h.hooks = append(h.hooks, hook) }

func (h *host) Enqueue(key types.NamespacedName, changed bool) {
	change := source.Change{Type: source.Synced}
	if changed {
		change.Type = source.Updated
	}
	h.queue.wake(key, change)
}

// IsLeaderFor is true, since a manager that loses its election exits.
func (h *host) IsLeaderFor(types.NamespacedName) bool { return h.ctx.Err() == nil }

func (h *host) Cached(key types.NamespacedName) metav1.Object {
	example := h.example.Load()
	if example == nil {
		return nil
	}
	object := (*example).DeepCopyObject().(client.Object)
	if h.cache.Get(h.ctx, key, object, client.UnsafeDisableDeepCopy) != nil {
		return nil
	}
	return object
}

func (h *host) Follow(_ context.Context, handler toolscache.ResourceEventHandler) error {
	h.handlers = append(h.handlers, handler)
	return nil
}

func (h *host) Namespaces(gvk schema.GroupVersionKind) (namespaces []string, firm bool) {
	if h.managed == nil {
		return nil, true
	}
	return h.managed.Namespaces(gvk), true
}

// promoteOnce returns what starts the hooks' work, the first time that it is called.
func (h *host) promoteOnce() func() {
	return sync.OnceFunc(func() {
		for _, hook := range h.hooks {
			hook.Promoted(pkgreconciler.UniversalBucket(), true)
		}
	})
}
