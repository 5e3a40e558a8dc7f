package ctrlruntime

import (
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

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
