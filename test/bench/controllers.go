package main

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"knative.dev/pkg/apis"
	knativeduck "knative.dev/pkg/apis/duck"
	"knative.dev/pkg/controller"
	knativetracker "knative.dev/pkg/tracker"

	"github.com/duckwatch/duckwatch/pkg/duck"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

// A loop is the least that a controller is: a tracker, a queue and its workers.
type loop struct {
	factory *duck.InformerFactory
	tracker *tracker.Tracker
	queue   workqueue.TypedInterface[types.NamespacedName]
	wakes   atomic.Int64
}

func (t *trial) newLoop(options ...duck.Option) *loop { return t.newLoopWith(options) }

func (t *trial) newLoopWith(options []duck.Option, trackerOptions ...tracker.Option) *loop {
	l := &loop{factory: must(duck.NewInformerFactory(t.ctx, t.config, options...)), queue: workqueue.NewTyped[types.NamespacedName]()}
	l.tracker = tracker.New(duck.WithInformerFactory(t.ctx, l.factory), func(key types.NamespacedName) {
		l.wakes.Add(1)
		l.queue.Add(key)
	}, append(trackerOptions, tracker.WithNamespaces(tracker.AllNamespaces))...)
	return l
}

// A reconcile is one pass. It says whether the observer has what it waits for.
type reconcile func(context.Context, types.NamespacedName) (done bool, err error)

// start reconciles the keys, and again whenever they are woken. The function it
// returns waits until each has been done, and gives the most passes that took.
func (l *loop) start(ctx context.Context, keys []types.NamespacedName, pass reconcile) (wait func() (mostPasses int)) {
	var mu sync.Mutex
	var most int
	counts := make(map[types.NamespacedName]int, len(keys))
	var waiting sync.WaitGroup
	waiting.Add(len(keys))
	for _, key := range keys {
		counts[key] = 0
		l.queue.Add(key)
	}
	for range controller.DefaultThreadsPerController {
		go func() {
			for key, stopped := l.queue.Get(); !stopped; key, stopped = l.queue.Get() {
				var done bool
				err := l.tracker.Observe(ctx, key, func(ctx context.Context) (err error) {
					done, err = pass(ctx, key)
					return err
				})
				if !errors.Is(err, duck.ErrPending) {
					check(err)
				}
				mu.Lock()
				if count, ok := counts[key]; ok && done && err == nil {
					most = max(most, count+1)
					delete(counts, key)
					waiting.Done()
				} else if ok {
					counts[key]++
				}
				mu.Unlock()
				l.queue.Done(key)
			}
		}()
	}
	return func() int {
		waiting.Wait()
		return most
	}
}

// synced reports whether the factory has watches, and all are live.
func synced(factory *duck.InformerFactory) bool {
	all := factory.Watches()
	for _, w := range all {
		if w.State != "Live" {
			return false
		}
	}
	return len(all) > 0
}

func reference(kind schema.GroupVersionKind, key types.NamespacedName) tracker.Reference {
	return tracker.Reference{APIVersion: kind.GroupVersion().String(), Kind: kind.Kind, Namespace: key.Namespace, Name: key.Name}
}

func selectAll(kind schema.GroupVersionKind, namespace string) tracker.Reference {
	ref := reference(kind, types.NamespacedName{Namespace: namespace})
	ref.Selector = everything
	return ref
}

// lease is the default of Knative's controller.GetTrackerLease.
const lease = 3 * controller.DefaultResyncPeriod

// knativeInformer wires a duck informer to a tracker as Knative's own resolver
// does, and returns once it has synced.
func (t *trial) knativeInformer(resource schema.GroupVersionResource, duckType apis.Listable, to knativetracker.Interface) (cache.SharedIndexInformer, cache.GenericLister) {
	factory := &knativeduck.CachedInformerFactory{Delegate: &knativeduck.EnqueueInformerFactory{
		Delegate: &knativeduck.TypedInformerFactory{
			Client: must(dynamic.NewForConfig(t.config)), Type: duckType,
			ResyncPeriod: controller.DefaultResyncPeriod, StopChannel: t.ctx.Done(),
		},
		EventHandler: controller.HandleAll(to.OnChanged),
	}}
	informer, lister, err := factory.Get(t.ctx, resource)
	check(err)
	return informer, lister
}

// until polls, for waits that are not being timed.
func until(condition func() bool) {
	for !condition() {
		time.Sleep(time.Millisecond)
	}
}
