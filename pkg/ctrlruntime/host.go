package ctrlruntime

import (
	"context"
	"sync"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/record"
	"knative.dev/pkg/controller"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/utils/lru"
	pkgreconciler "knative.dev/pkg/reconciler"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"

	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/internal/host/intercept"
	"github.com/duckwatch/duckwatch/pkg/duck"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

// A host is an Adapter whose controller has started.
type host struct {
	ctx     context.Context // the controller's lifetime
	managed *managed        // nil unless the manager is from NewManager
	kind    schema.GroupKind
	tracker *tracker.Tracker
	queue   *queue
	scheme  *runtime.Scheme
	// recorder takes the events of sets and of child controllers.
	recorder record.EventRecorder

	// hooks and handlers are those of the child controllers, and fixed once it has started.
	hooks    []intercept.Hook
	handlers []toolscache.ResourceEventHandler
	promote  func()

	// objects is set, and then following closed, before Start returns. ensureFollowing is called before every pass.
	objects         reconciledObjects
	following       chan struct{}
	ensureFollowing func()
	synced          chan struct{}

	mu sync.Mutex
	// unfinished holds the names whose pass is running, or has ended only to wait for a first answer.
	unfinished sets.Set[types.NamespacedName]
	// released holds the names whose references were last dropped. It is nil if the informer is
	// known to be that of For. Any other may be behind, and then the object was not gone but new.
	released *lru.Cache
}

var _ intercept.Host = (*host)(nil)

func startHost(ctx context.Context, a *Adapter, work workQueue) (*host, error) {
	gvk, err := apiutil.GVKForObject(a.object, a.mgr.GetScheme())
	if err != nil {
		return nil, err
	}
	h := &host{
		kind: gvk.GroupKind(), scheme: a.mgr.GetScheme(), queue: newQueue(work), unfinished: sets.New[types.NamespacedName](),
		following: make(chan struct{}), synced: make(chan struct{}),
	}
	// The newer recorder would need rights on events.k8s.io, which nothing needs under Knative.
	h.recorder = a.mgr.GetEventRecorderFor("duckwatch") //nolint:staticcheck // see above
	// The context may be that of a reconcile which starts this controller, for another cluster.
	ctx = source.WithTarget(ctx, source.Target{})
	if h.managed, _ = a.mgr.GetCache().(*managed); h.managed != nil && !source.Given(ctx) {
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
	h.follow(a.mgr.GetCache(), a.object, gvk)
	close(h.following)
	return h, nil
}

// run makes one pass, inside the hooks.
func (h *host) run(ctx context.Context, key types.NamespacedName, reconcile func(context.Context) error) error {
	h.promote()
	for _, hook := range h.hooks {
		inner := reconcile
		reconcile = func(ctx context.Context) error { return hook.Around(ctx, key, inner) }
	}
	return h.tracker.Observe(controller.WithEventRecorder(source.WithScheme(ctx, h.scheme), h.recorder), key, reconcile)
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
	select {
	case <-h.following:
		return h.objects.Cached(key)
	default:
		return nil
	}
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
