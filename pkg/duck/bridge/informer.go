package bridge

import (
	"cmp"
	"context"
	"errors"
	"reflect"
	"sync"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
	"knative.dev/pkg/apis"
	"knative.dev/pkg/controller"
	"knative.dev/pkg/injection"
	"knative.dev/pkg/logging"

	"github.com/duckwatch/duckwatch/internal/engine"
	"github.com/duckwatch/duckwatch/internal/engine/informer"
	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/internal/kube/kinds"
	"github.com/duckwatch/duckwatch/internal/kube/kubeapi"
	"github.com/duckwatch/duckwatch/internal/kube/shape"
	"github.com/duckwatch/duckwatch/internal/kube/writes"
)

// A lazyInformer starts one of the engine's informers when it is first needed. Like Knative's,
// it is running and has synced whenever a caller can tell.
type lazyInformer struct {
	ctx      context.Context // its lifetime
	source   source.Source
	resource kinds.Resource
	// namespace is empty for all of them.
	namespace string
	forwarder *forwarder

	once sync.Once
	// mu is held while started is set, and while indexes are added.
	mu sync.Mutex
	// started is nil until it is needed, and on the fake.
	started atomic.Pointer[informer.Informer]
	// refusals counts the requests that the server has turned down since it last sent an object.
	refusals atomic.Int64
}

var _ cache.SharedIndexInformer = (*lazyInformer)(nil)

func newLazyInformer(ctx context.Context, from source.Source, resource kinds.Resource, example apis.Listable) *lazyInformer {
	l := &lazyInformer{ctx: ctx, source: from, resource: resource, forwarder: startForwarder(ctx, resource.GroupVersionKind(), example)}
	if resource.Namespaced {
		l.namespace = injection.GetNamespaceScope(ctx)
	}
	return l
}

// need returns the engine's informer once it has synced or been refused, or nil on the fake.
// Without the wait, an object that a lister returns could go before a handler has heard of it.
func (l *lazyInformer) need() *informer.Informer {
	l.once.Do(func() {
		if factory, ok := l.source.(*engine.Factory); ok {
			l.start(factory)
		} else {
			l.forwardAll()
		}
	})
	return l.started.Load()
}

func (l *lazyInformer) start(factory *engine.Factory) {
	logger := logging.FromContext(l.ctx).With("resource", l.resource.GroupResource().String())
	refused := make(chan struct{})
	giveUp := sync.OnceFunc(func() { close(refused) })
	i := factory.NewInformer(informer.Config{
		Resource: l.resource, Type: reflect.TypeOf(l.forwarder.example).Elem(), Duck: true,
		Scopes: map[string]informer.Scope{l.namespace: {Transform: l.keep, Resync: controller.GetResyncPeriod(l.ctx)}},
		Changed: func(change writes.Write) {
			l.refusals.Store(0)
			factory.Announce(change)
		},
		OnError: func(_ context.Context, _ *cache.Reflector, err error) {
			if !kubeapi.Denied(err) && !apierrors.IsNotFound(err) {
				logger.Warnw("An informer cannot watch", "error", err.Error())
				return
			}
			switch l.refusals.Add(1) {
			case 1:
				logger.Warnw("An informer's handlers hear only of what its listers have read", "error", err.Error())
			case 2: // it may not list either
				giveUp()
			}
		},
	}, nil)

	l.mu.Lock()
	for name, index := range l.forwarder.store.GetIndexers() {
		_ = i.AddIndexers(cache.Indexers{name: index}) // it has that of namespaces already
	}
	l.started.Store(i)
	l.mu.Unlock()
	go i.RunWithContext(l.ctx)
	select {
	case <-i.Done():
	case <-refused:
	case <-i.Lifetime().Done():
	}
}

// keep is a transform, so that what is packed is the duck type's value and not all that the server sent.
func (l *lazyInformer) keep(value any) (any, error) {
	// This annotation repeats a Secret's data.
	if o, ok := value.(metav1.Object); ok && l.resource.GroupResource() == corev1.Resource("secrets") {
		annotations := o.GetAnnotations()
		if delete(annotations, corev1.LastAppliedConfigAnnotation); len(annotations) == 0 {
			o.SetAnnotations(nil)
		}
	}
	return value, nil
}

// forwardAll stands in for an informer on the fake, with a subscription that never ends.
func (l *lazyInformer) forwardAll() {
	all := l.source.Subscribe(source.Query{
		From: l.source, Kind: l.resource.GroupVersionKind(), Shape: shapeOf(l.forwarder.example),
		Namespace: cmp.Or(l.namespace, source.AllNamespaces), OfHost: true,
	}, l.forwarder)
	context.AfterFunc(l.ctx, all.Cancel)
	select {
	case <-l.forwarder.inTurn(func() { l.forwarder.publishAll(all) }):
	case <-l.ctx.Done():
	}
}

// misses reports whether the engine's informer tells its handlers nothing of an object.
func (l *lazyInformer) misses(o *shape.Object) bool {
	return l.refusals.Load() > 0 || o.Err != nil || l.namespace != "" && o.Namespace != l.namespace
}

// GetIndexer returns what the listers have read if the informer has never been allowed to sync.
func (l *lazyInformer) GetIndexer() cache.Indexer {
	if i := l.need(); i != nil && i.HasSynced() {
		return i.GetIndexer()
	}
	return l.forwarder.store
}

func (l *lazyInformer) AddIndexers(indexers cache.Indexers) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	err := l.forwarder.store.AddIndexers(indexers)
	if i := l.started.Load(); i != nil && err == nil {
		return i.AddIndexers(indexers)
	}
	return err
}

func (l *lazyInformer) LastSyncResourceVersion() string {
	if i := l.started.Load(); i != nil {
		return i.LastSyncResourceVersion()
	}
	return ""
}

func (l *lazyInformer) HasSyncedChecker() cache.DoneChecker {
	done := make(chan struct{})
	close(done)
	return checker{l, done}
}

var errStarted = errors.New("informer has already started")

func (l *lazyInformer) GetStore() cache.Store                            { return l.GetIndexer() }
func (l *lazyInformer) GetController() cache.Controller                  { return l }
func (l *lazyInformer) IsStopped() bool                                  { return l.ctx.Err() != nil }
func (*lazyInformer) HasSynced() bool                                    { return true }
func (*lazyInformer) Run(<-chan struct{})                                {}
func (*lazyInformer) RunWithContext(context.Context)                     {}
func (*lazyInformer) SetTransform(cache.TransformFunc) error             { return errStarted }
func (*lazyInformer) SetWatchErrorHandler(cache.WatchErrorHandler) error { return errStarted }

func (*lazyInformer) SetWatchErrorHandlerWithContext(cache.WatchErrorHandlerWithContext) error {
	return errStarted
}
