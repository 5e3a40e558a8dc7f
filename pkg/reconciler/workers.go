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

// A workerPool shares one controller's workers between the two queues, and keeps a key
// to one pass at a time. Either side may use every slot that the other does not
// want; when both want them, they get half each.
type workerPool struct {
	// queued reports whether a side has keys that no worker has taken yet.
	queued func(side) bool

	mu sync.Mutex
	// slots is never less than the number of ordinary callers, so the pool costs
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
func (p *workerPool) allow(n int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.slots = max(p.slots, n)
	p.dispatch()
}

// enter waits for a slot and for the key, and returns what gives them back.
func (p *workerPool) enter(s side, key types.NamespacedName) (leave func()) {
	w := waiter{key: key, admitted: make(chan struct{})}
	p.mu.Lock()
	if p.busy == nil {
		p.busy = sets.New[types.NamespacedName]()
	}
	p.waiting[s] = append(p.waiting[s], w)
	p.slots = max(p.slots, p.running[ordinary]+len(p.waiting[ordinary]))
	p.dispatch()
	p.mu.Unlock()

	<-w.admitted
	return func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.running[s]--
		p.busy.Delete(key)
		p.dispatch()
	}
}

// dispatch offers each free slot first to the side that holds fewer, and on a
// tie to the one that was not served last. The caller holds mu.
func (p *workerPool) dispatch() {
	for p.running[ordinary]+p.running[deletion] < p.slots {
		first := p.last.other()
		if p.running[first] > p.running[p.last] {
			first = p.last
		}
		if !p.admitOne(first) && !p.admitOne(first.other()) {
			return
		}
	}
}

func (p *workerPool) admitOne(s side) bool {
	// A side with a backlog has no waiter while its workers fetch their next keys.
	// Slow passes of the other must not take the last slot in that instant.
	if p.slots > 1 && p.running[s] == p.slots-1 && p.queued(s.other()) {
		return false
	}
	i := slices.IndexFunc(p.waiting[s], func(w waiter) bool { return !p.busy.Has(w.key) })
	if i < 0 {
		return false
	}
	w := p.waiting[s][i]
	p.waiting[s] = slices.Delete(p.waiting[s], i, i+1)
	p.running[s]++
	p.busy.Insert(w.key)
	p.last = s
	close(w.admitted)
	return true
}
