// Package intercept stands between a controller.Impl and its reconciler.
// Attach and the child controller share one wrapper for each Impl, so the order
// in which they are set up does not matter.
package intercept

import (
	"context"
	"fmt"
	"reflect"
	"sync/atomic"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/record"
	"knative.dev/pkg/controller"
	"knative.dev/pkg/leaderelection"
	"knative.dev/pkg/reconciler"

	"github.com/duckwatch/duckwatch/internal/engine/source"
)

// A Hook takes part in every reconcile and every change of leadership.
type Hook interface {
	// Around runs one reconcile by calling next.
	Around(ctx context.Context, key types.NamespacedName, next func(context.Context) error) error
	// Promoted is called once the reconciler leads the bucket, maybe again for
	// the same one. Unless running is set, a test drives the reconciler by hand
	// and nothing may happen in the background.
	Promoted(bucket reconciler.Bucket, running bool)
	// Demoted is called once the reconciler no longer leads the bucket.
	Demoted(bucket reconciler.Bucket)
}

// A Wrapper is an Impl's reconciler with hooks. It is set up before the Impl
// runs, and only its leadership changes from then on.
type Wrapper struct {
	inner   controller.Reconciler
	objects cache.Store
	// unaware is set when there is an election that inner knows nothing of.
	// sharedmain refuses such a reconciler, but cannot see it through a wrapper.
	unaware bool
	buckets reconciler.LeaderAwareFuncs
	// runs says that a promotion comes from a running Impl, and not from a table test.
	runs atomic.Bool

	hooks   []Hook // outermost first
	enqueue func(types.NamespacedName)
}

// For returns the wrapper of impl, and installs one if it has none. The store
// holds the objects that impl reconciles.
func For(ctx context.Context, impl *controller.Impl, objects cache.Store) *Wrapper {
	if installed, ok := impl.Reconciler.(interface{ wrapper() *Wrapper }); ok {
		return installed.wrapper()
	}
	_, aware := impl.Reconciler.(reconciler.LeaderAware)
	w := &Wrapper{
		inner:   impl.Reconciler,
		objects: objects,
		unaware: !aware && leaderelection.HasLeaderElection(ctx),
		enqueue: impl.EnqueueKey,
	}
	w.runs.Store(mayBeElected(ctx))
	impl.Reconciler = withWebhook(w)
	return w
}

func (w *Wrapper) wrapper() *Wrapper { return w }

// Add runs h inside the hooks that are there.
func (w *Wrapper) Add(h Hook) { w.hooks = append(w.hooks, h) }

// AddOutermost runs h around all other hooks, and sends their keys to enqueue.
func (w *Wrapper) AddOutermost(h Hook, enqueue func(types.NamespacedName)) {
	w.hooks = append([]Hook{h}, w.hooks...)
	w.enqueue = enqueue
}

// Enqueue asks for a reconcile. Knative's queue has no priorities.
func (w *Wrapper) Enqueue(key types.NamespacedName, _ bool) { w.enqueue(key) }

// IsLeaderFor reports whether this replica leads the key.
func (w *Wrapper) IsLeaderFor(key types.NamespacedName) bool { return w.buckets.IsLeaderFor(key) }

// Cached returns one of the reconciled objects, or nil.
func (w *Wrapper) Cached(key types.NamespacedName) metav1.Object {
	item, _, _ := w.objects.GetByKey(cache.NamespacedNameAsObjectName(key).String()) // a store in memory cannot fail
	object, _ := item.(metav1.Object)
	return object
}

// Recorder returns what a generated reconciler reports its errors with, or nil if the
// reconciler is of another sort. Its type has no exported name, but that field has.
func (w *Wrapper) Recorder() record.EventRecorder {
	inner := reflect.Indirect(reflect.ValueOf(w.inner))
	if inner.Kind() != reflect.Struct || inner.Type().Name() != "reconcilerImpl" || !inner.FieldByName("Recorder").IsValid() {
		return nil
	}
	recorder, _ := reflect.TypeAssert[record.EventRecorder](inner.FieldByName("Recorder"))
	return recorder
}

// Reconcile runs the wrapped reconciler inside the hooks.
func (w *Wrapper) Reconcile(ctx context.Context, key string) error {
	name, err := cache.ParseObjectName(key)
	if err != nil {
		// What a malformed key means is for the reconciler to say.
		return w.inner.Reconcile(ctx, key)
	}
	return w.run(ctx, w.hooks, name.AsNamespacedName(), key)
}

func (w *Wrapper) run(ctx context.Context, hooks []Hook, name types.NamespacedName, key string) error {
	switch {
	case len(hooks) > 0:
	case w.unaware && !w.IsLeaderFor(name):
		// The hooks run first, as they do around a reconciler that skips the key itself.
		return controller.NewSkipKey(key)
	default:
		return w.inner.Reconcile(ctx, key)
	}
	return hooks[0].Around(ctx, name, func(ctx context.Context) error {
		return w.run(ctx, hooks[1:], name, key)
	})
}

// Promote tells the reconciler first, so that it does not skip what the hooks
// enqueue.
func (w *Wrapper) Promote(bucket reconciler.Bucket, enqueue func(reconciler.Bucket, types.NamespacedName)) error {
	if err := w.buckets.Promote(bucket, nil); err != nil {
		return fmt.Errorf("recording the promotion: %w", err)
	}
	if inner, ok := w.inner.(reconciler.LeaderAware); ok {
		if err := inner.Promote(bucket, enqueue); err != nil {
			return err
		}
	} else if w.unaware && enqueue != nil {
		for _, key := range w.objects.ListKeys() {
			if name, err := cache.ParseObjectName(key); err == nil {
				enqueue(bucket, name.AsNamespacedName())
			}
		}
	}
	// An Impl has no other hook on its start. With no election it promotes with nil.
	if enqueue == nil {
		w.runs.Store(true)
	}
	running := w.runs.Load()
	for _, h := range w.hooks {
		h.Promoted(bucket, running)
	}
	return nil
}

// Demote gives the bucket up.
func (w *Wrapper) Demote(bucket reconciler.Bucket) {
	w.buckets.Demote(bucket)
	if inner, ok := w.inner.(reconciler.LeaderAware); ok {
		inner.Demote(bucket)
	}
	for _, h := range w.hooks {
		h.Demoted(bucket)
	}
}

// mayBeElected reports whether a controller with this context can be run by an elector that
// passes a function to Promote. It cannot in a table test, which has no election and no server.
func mayBeElected(ctx context.Context) bool {
	return leaderelection.HasLeaderElection(ctx) || source.Has(ctx) && !source.IsFake(ctx)
}
