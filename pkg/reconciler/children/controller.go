package children

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/cache"
	events "k8s.io/client-go/tools/record"
	"k8s.io/client-go/util/workqueue"
	"knative.dev/pkg/controller"
	"knative.dev/pkg/injection/clients/dynamicclient"
	"knative.dev/pkg/kmeta"
	"knative.dev/pkg/logging"

	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/internal/host/intercept"
	"github.com/duckwatch/duckwatch/internal/kube/shape"
	"github.com/duckwatch/duckwatch/pkg/duck"
)

// A Controller looks after one kind of child of one kind of parent. T is what
// the parent sees of a child, and all that is cached of it.
type Controller[T any] struct{ core *core }

// New returns the child controller of impl, whose objects are in the parents
// informer. T is a struct that embeds metav1.ObjectMeta, such as corev1.Pod,
// metav1.PartialObjectMetadata or a duck type.
//
// Call New before impl runs, either before or after reconciler.Attach. The
// context must hold the informer factory, Knative's dynamic client, and an event
// recorder or Knative's Kubernetes client; sharedmain provides them all. The
// controller starts when impl first leads, and ends with ctx. Under
// controller-runtime, call ctrlruntime.Children instead.
func New[T any, P interface {
	*T
	metav1.Object
}](ctx context.Context, impl *controller.Impl, parents cache.SharedInformer, config Config, opts ...Option) (*Controller[T], error) {
	c, err := newCore[T](ctx, impl, parents, config, opts)
	if err != nil {
		return nil, fmt.Errorf("cannot look after %s children: %w", config.Child.Kind, err)
	}
	return &Controller[T]{core: c}, nil
}

// core is the part of a Controller that does not depend on T.
type core struct {
	ctx    context.Context // the workers' lifetime; they start in a call that has no context
	config Config
	shapes shapes
	// scope holds the namespaces that are watched. It changes only in widenFor.
	scope atomic.Pointer[scope]
	// restricted says that the namespaces were given by WithNamespaces.
	restricted bool
	workers    int
	// parentFinalizer, if set, keeps a parent from counting as waiting.
	parentFinalizer string
	cleanUpOrphan   func(context.Context, metav1.Object) error

	parent   intercept.Host
	source   source.Source
	client   dynamic.Interface
	recorder events.EventRecorder
	logger   *zap.SugaredLogger
	queue    workqueue.TypedRateLimitingInterface[task]

	// clusterParent is written before resolved is set.
	clusterParent, resolved atomic.Bool
	startWorkers            sync.Once

	// leadership serializes promotions and demotions. It is taken before mu.
	leadership sync.Mutex
	buckets    sets.Set[string]

	// mu guards the rest. It is never held over a request or a call to the parent.
	mu      sync.Mutex
	watches map[string]*watch // by namespace; empty while no bucket is led
	index   *index
	claims  map[types.NamespacedName]*claims // by parent
	// requests are those of completed passes that are not yet on the child.
	requests map[types.NamespacedName]request
	// strays may have the finalizer and not the label. The value is what was last
	// seen of each, if anything.
	strays map[types.NamespacedName]link
	// written says when a worker last changed a child, so the cache may be behind.
	written map[types.NamespacedName]time.Time
	// locked has a channel for each child that is being read in order to write.
	locked map[types.NamespacedName]chan struct{}
	// failing and malformed are what has been reported, so it is reported once.
	failing   sets.Set[task]
	malformed map[types.NamespacedName]string
	// waiting are parents whose List failed. They move to due, to be woken, when
	// a watch changes state. changed are parents to wake for a child's change, by
	// the child's namespace. Its value is false if the child has only been loaded.
	waiting sets.Set[types.NamespacedName]
	changed map[types.NamespacedName]bool
	due     []types.NamespacedName
}

// shapes are what is kept of an object by the watch, a live read and a sweep.
type shapes struct{ watched, live, swept shape.Shape }

func shapesOf[T any]() (shapes, error) {
	var s shapes
	var errs [3]error
	s.watched, errs[0] = shape.Struct[T]()
	s.live, errs[1] = shape.Struct[metav1.PartialObjectMetadata]()
	s.swept, errs[2] = shape.Struct[swept]()
	return s, errors.Join(errs[:]...)
}

const (
	defaultWorkers = 2
	minBackoff     = 10 * time.Millisecond
	// recheck bounds the backoff, and is how often a child is looked at when no
	// event can be counted on.
	recheck = 30 * time.Second
)

func newCore[T any](ctx context.Context, impl *controller.Impl, parents cache.SharedInformer, config Config, opts []Option) (*core, error) {
	o := options{workers: defaultWorkers}
	for _, opt := range opts {
		opt(&o)
	}
	s, err := shapesOf[T]()
	if err := errors.Join(err, validate(config, o), refuseTarget(ctx)); err != nil {
		return nil, err
	}
	factory, err := duck.GetInformerFactory(ctx)
	if err != nil {
		return nil, err
	}
	client, ok := ctx.Value(dynamicclient.Key{}).(dynamic.Interface)
	if !ok {
		return nil, errors.New("the context holds no dynamic client: start with sharedmain, or store one under dynamicclient.Key")
	}
	recorder, err := newRecorder(ctx, config.Name)
	if err != nil {
		return nil, err
	}

	host := intercept.HostOf(ctx, impl, parents)
	watched := &scope{o.namespaces, true}
	if !o.restricted {
		watched.namespaces, watched.firm = host.Namespaces(config.Child)
	}
	if len(watched.namespaces) == 0 {
		watched = everywhere
	}

	c := &core{
		ctx: ctx, config: config, shapes: s,
		restricted: o.restricted, workers: o.workers, parentFinalizer: o.finalizer, cleanUpOrphan: o.cleanUpOrphan,
		parent:   host,
		source:   (*source.Handle)(factory).Source(),
		client:   client,
		recorder: recorder,
		logger:   logging.FromContext(ctx).With(zap.String("children", config.Name)),
		queue: workqueue.NewTypedRateLimitingQueue(
			workqueue.NewTypedItemExponentialFailureRateLimiter[task](minBackoff, recheck)),
		buckets: sets.New[string](),
		locked:  map[types.NamespacedName]chan struct{}{},
		waiting: sets.New[types.NamespacedName](),
	}
	c.scope.Store(watched)
	c.reset()
	context.AfterFunc(ctx, c.stop)
	if err := errors.Join(c.follow(ctx), c.measure(ctx)); err != nil {
		return nil, err
	}
	c.parent.Add(c)
	return c, nil
}

// follow watches for parents that go, which no event of their children shows.
func (c *core) follow(ctx context.Context) error {
	return c.parent.Follow(ctx, cache.ResourceEventHandlerFuncs{
		UpdateFunc: func(oldItem, newItem any) {
			old, wasObject := oldItem.(metav1.Object)
			current, isObject := newItem.(metav1.Object)
			if wasObject && isObject && c.stateOf(current, old.GetUID()) != parentPresent {
				c.parentChanged(old)
			}
		},
		DeleteFunc: func(item any) {
			if parent, err := kmeta.DeletionHandlingAccessor(item); err == nil {
				c.mu.Lock()
				c.waiting.Delete(keyOf(parent))
				if made := c.claims[keyOf(parent)]; made != nil && made.parent == idOf(parent) {
					delete(c.claims, keyOf(parent))
				}
				c.mu.Unlock()
				c.parentChanged(parent)
			}
		},
	})
}

func keyOf(object metav1.Object) types.NamespacedName {
	return cache.MetaObjectToName(object).AsNamespacedName()
}

func (c *core) describe(key types.NamespacedName) string {
	return fmt.Sprintf("%s %q", c.config.Child.Kind, cache.NamespacedNameAsObjectName(key))
}
