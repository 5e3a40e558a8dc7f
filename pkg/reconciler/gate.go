package reconciler

import (
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
)

// A side is one of the two queues.
type side int

const (
	ordinary side = iota
	deletion
)

func (s side) other() side { return 1 - s }

// A gate shares one controller's workers between the two queues, and keeps a key
// to one pass at a time. Either side may use every slot that the other does not
// want; when both want them, they get half each.
type gate struct {
	// queued reports whether a side has keys that no worker has taken yet.
	queued func(side) bool

	mu sync.Mutex
	// slots is never less than the number of ordinary callers, so the gate costs
	// nothing while there is no deletion, however many workers the Impl was given.
	slots   int
	running [2]int
	waiting [2][]waiter
	busy    sets.Set[types.NamespacedName]
	last    side
}

type waiter struct {
	key      types.NamespacedName
	admitted chan struct{}
}

// allow raises the number of slots to n.
func (g *gate) allow(n int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.slots = max(g.slots, n)
	g.dispatch()
}

// enter waits for a slot and for the key, and returns what gives them back.
func (g *gate) enter(s side, key types.NamespacedName) (leave func()) {
	w := waiter{key: key, admitted: make(chan struct{})}
	g.mu.Lock()
	if g.busy == nil {
		g.busy = sets.New[types.NamespacedName]()
	}
	g.waiting[s] = append(g.waiting[s], w)
	g.slots = max(g.slots, g.running[ordinary]+len(g.waiting[ordinary]))
	g.dispatch()
	g.mu.Unlock()

	<-w.admitted
	return func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.running[s]--
		g.busy.Delete(key)
		g.dispatch()
	}
}

// dispatch offers each free slot first to the side that holds fewer, and on a
// tie to the one that was not served last. The caller holds mu.
func (g *gate) dispatch() {
	for g.running[ordinary]+g.running[deletion] < g.slots {
		first := g.last.other()
		if g.running[first] > g.running[g.last] {
			first = g.last
		}
		if !g.admitOne(first) && !g.admitOne(first.other()) {
			return
		}
	}
}

func (g *gate) admitOne(s side) bool {
	// A side with a backlog has no waiter while its workers fetch their next keys.
	// Slow passes of the other must not take the last slot in that instant.
	if g.slots > 1 && g.running[s] == g.slots-1 && g.queued(s.other()) {
		return false
	}
	i := slices.IndexFunc(g.waiting[s], func(w waiter) bool { return !g.busy.Has(w.key) })
	if i < 0 {
		return false
	}
	w := g.waiting[s][i]
	g.waiting[s] = slices.Delete(g.waiting[s], i, i+1)
	g.running[s]++
	g.busy.Insert(w.key)
	g.last = s
	close(w.admitted)
	return true
}
