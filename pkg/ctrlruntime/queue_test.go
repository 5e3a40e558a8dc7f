package ctrlruntime

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	ctrlsource "sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/duckwatch/duckwatch/internal/engine/source"
)

func TestOnlyAnItemThatTheControllerNeverEnqueuedIsDiscarded(t *testing.T) {
	for _, enqueued := range []bool{true, false} {
		synctest.Test(t, func(t *testing.T) {
			work := priorityqueue.New[reconcile.Request]("")
			defer work.ShutDown()
			q, pod := newQueue(work), &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "web", DeletionTimestamp: new(metav1.Now())}}
			key := client.ObjectKeyFromObject(pod)
			q.changed(nil, pod, true)
			q.removed(key)
			if enqueued {
				work.Add(reconcile.Request{NamespacedName: key})
			}
			time.Sleep(time.Minute) // the workers are busy

			item, _ := work.Get()
			if discard := q.taken(item.NamespacedName); discard == enqueued || len(q.states)+len(q.leftovers) > 0 {
				t.Errorf("enqueued: %v, discarded: %v, leaving %v and %v", enqueued, discard, q.states, q.leftovers)
			}
		})
	}
}

func TestOnlyAWakeForNoChangeKeepsTheLowPriorityOfAStart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		work := priorityqueue.New[reconcile.Request]("")
		defer work.ShutDown()
		h, pod := &host{queue: newQueue(work)}, &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "web"}}
		key := client.ObjectKeyFromObject(pod)
		h.queue.changed(nil, pod, true)
		for i, step := range []struct {
			wake func()
			want int
		}{
			{func() { h.queue.wake(key, source.Change{Type: source.Synced}) }, handler.LowPriority},
			{func() { h.Enqueue(key, false) }, handler.LowPriority},
			{func() { h.Enqueue(key, true) }, 0},
			{func() { h.queue.wake(key, source.Change{Type: source.Synced}) }, 0},
		} {
			step.wake()
			item, priority, _ := work.GetWithPriority()
			if work.Done(item); priority != step.want {
				t.Errorf("wake %d has the priority %d, want %d", i, priority, step.want)
			}
		}
	})
}

// This and the next fail if controller-runtime changes what the two functions rely on.
func TestAControllersQueueIsKnownToHavePrioritiesOrNot(t *testing.T) {
	for _, priorities := range []bool{true, false} {
		c, err := controller.NewUnmanaged("test", controller.Options{
			SkipNameValidation: new(true), UsePriorityQueue: &priorities,
			Reconciler: reconcile.Func(func(context.Context, reconcile.Request) (reconcile.Result, error) { return reconcile.Result{}, nil }),
		})
		if err != nil {
			t.Fatal(err)
		}
		ctx, stop := context.WithCancel(t.Context())
		var known atomic.Bool
		err = c.Watch(ctrlsource.Func(func(_ context.Context, work workQueue) error {
			known.Store((withPriorities(work) != nil) == priorities)
			stop()
			return nil
		}))
		if err == nil {
			_ = c.Start(ctx) // it may say that it was stopped early
		}
		if stop(); !known.Load() {
			t.Errorf("with UsePriorityQueue %v, the queue was taken for the other sort (error %v)", priorities, err)
		}
	}
}

func TestRaisingARequestEnqueuesNothingAndHoldsForALaterAdd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		work := priorityqueue.New[reconcile.Request]("")
		defer work.ShutDown()
		key := client.ObjectKey{Name: "web"}
		newQueue(work).raise(key, deletionPriority)
		if time.Sleep(24 * time.Hour); work.Len() > 0 {
			t.Fatal("the request is ready")
		}
		work.Add(reconcile.Request{NamespacedName: key})
		if _, priority, _ := work.GetWithPriority(); priority != deletionPriority {
			t.Errorf("its priority is %d, want %d", priority, deletionPriority)
		}
	})
}
