package ctrlruntime

import (
	"reflect"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/duckwatch/duckwatch/internal/engine/source"
)

type workQueue = workqueue.TypedRateLimitingInterface[reconcile.Request]

// deletionPriority is that of an object with a deletion timestamp.
const deletionPriority = -handler.LowPriority

// A queue gives wakes and deletions their priorities in a controller's work queue.
type queue struct {
	work workQueue
	// ranked is work, if that has priorities.
	ranked priorityqueue.PriorityQueue[reconcile.Request]

	mu sync.Mutex
	// states holds the informer's objects.
	states map[types.NamespacedName]state
	// leftovers holds the objects that were raised, and went before they had another pass.
	leftovers map[types.NamespacedName]leftover
	sweeping  bool
}

type state struct {
	// initial says that the object came with the informer's initial list, and has the
	// same spec still.
	initial, terminating bool
	// raised says that the work queue may hold it for its priority alone.
	raised bool
}

// A leftover is an item that the work queue would keep for ever, unless the controller has
// enqueued it too. An item leaves only by being reconciled, which a predicate may forbid.
type leftover int

const (
	// mayBeReady may have been enqueued by the controller.
	mayBeReady leftover = iota
	// notReady was still there when the work queue had nothing ready.
	notReady
	// discarded has been enqueued only to get rid of it.
	discarded
)

const sweepInterval = 10 * time.Second

func newQueue(work workQueue) *queue {
	return &queue{work: work, ranked: withPriorities(work), states: map[types.NamespacedName]state{}, leftovers: map[types.NamespacedName]leftover{}}
}

// withPriorities returns a controller's queue if it has priorities, or else nil. A controller wraps
// any other queue in the same interface and ignores the priority, so only the type's package tells.
func withPriorities(work workQueue) priorityqueue.PriorityQueue[reconcile.Request] {
	ranked, ok := work.(priorityqueue.PriorityQueue[reconcile.Request])
	if !ok || reflect.Indirect(reflect.ValueOf(work)).Type().PkgPath() != reflect.TypeFor[priorityqueue.AddOpts]().PkgPath() {
		return nil
	}
	return ranked
}

// raise gives a request a priority without asking for a reconcile. The queue has no call for that,
// but it keeps an item's earliest time and highest priority, so a delay that never ends will do.
func (q *queue) raise(key types.NamespacedName, priority int) {
	const never = 100 * 365 * 24 * time.Hour
	q.ranked.AddWithOpts(priorityqueue.AddOpts{After: never, Priority: &priority}, reconcile.Request{NamespacedName: key})
}

// wake enqueues an observer. After a start, each one is woken when its references have
// been read. That is the rest of its first reconcile, and has the same low priority.
func (q *queue) wake(key types.NamespacedName, change source.Change) {
	if q.ranked == nil {
		q.work.Add(reconcile.Request{NamespacedName: key})
		return
	}
	q.mu.Lock()
	s := q.states[key]
	if s.initial && (change.Old != nil || change.New != nil || change.CaughtUp || change.Type == source.Updated) {
		s.initial = false
		q.states[key] = s
	}
	q.mu.Unlock()

	priority := 0
	switch {
	case s.terminating:
		priority = deletionPriority
	case s.initial:
		priority = handler.LowPriority
	}
	q.ranked.AddWithOpts(priorityqueue.AddOpts{Priority: &priority}, reconcile.Request{NamespacedName: key})
}

// changed takes an object of the informer, and its previous version unless it is new.
func (q *queue) changed(old, current client.Object, inInitialList bool) {
	if q.ranked == nil {
		return
	}
	key := client.ObjectKeyFromObject(current)
	q.mu.Lock()
	defer q.mu.Unlock()
	s := q.states[key]
	if old == nil {
		_, raised := q.leftovers[key]
		delete(q.leftovers, key)
		s = state{initial: inInitialList, raised: raised}
	} else if current.GetGeneration() != old.GetGeneration() || current.GetGeneration() == 0 && current.GetResourceVersion() != old.GetResourceVersion() {
		s.initial = false
	}
	wasTerminating := s.terminating
	if s.terminating = current.GetDeletionTimestamp() != nil; s.terminating && !wasTerminating {
		// Whether the object is to be reconciled is for the controller's predicates to say.
		// This only raises what they let in, before or after.
		s.raised = true
		q.raise(key, deletionPriority)
	}
	q.states[key] = s
}

// removed forgets an object that has left the informer.
func (q *queue) removed(key types.NamespacedName) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.states[key].raised {
		q.leftovers[key] = mayBeReady
		q.sweepLater()
	}
	delete(q.states, key)
}

func (q *queue) sweepLater() {
	if !q.sweeping && !q.work.ShuttingDown() {
		q.sweeping = true
		time.AfterFunc(sweepInterval, q.sweep)
	}
}

// sweep takes two rounds over a leftover, since a worker may just have taken it.
func (q *queue) sweep() {
	idle := q.work.Len() == 0
	q.mu.Lock()
	defer q.mu.Unlock()
	q.sweeping = false
	for key, l := range q.leftovers {
		switch {
		case l == notReady:
			q.leftovers[key] = discarded
			q.work.Add(reconcile.Request{NamespacedName: key})
		case l == mayBeReady && idle:
			q.leftovers[key] = notReady
			fallthrough
		case l == mayBeReady:
			q.sweepLater()
		}
	}
}

// taken is called as a reconcile begins, and reports whether nobody asked for it.
func (q *queue) taken(key types.NamespacedName) (discard bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if s := q.states[key]; s.raised {
		s.raised = false
		q.states[key] = s
	}
	defer delete(q.leftovers, key)
	return q.leftovers[key] == discarded
}
