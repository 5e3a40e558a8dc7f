package engine

import (
	"iter"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/duckwatch/duckwatch/internal/kinds"
	"github.com/duckwatch/duckwatch/internal/shape"
	"github.com/duckwatch/duckwatch/internal/source"
)

type familyKey struct {
	kind  schema.GroupVersionKind
	shape shape.Shape
}

// A family serves all queries for one kind in one shape.
type family struct {
	familyKey
	engine *Engine
	// unresolved is read by discovery, without mu.
	unresolved atomic.Bool

	mu sync.Mutex
	// closed families have left the engine, and take no more subscriptions.
	closed bool
	// opened is the family's place in Engine.order.
	opened uint64

	// resource is what the tree was built for, or zero before discovery. The
	// family is usable while it is good, and holds a kind of the quota then.
	resource kinds.Resource
	usable   bool
	// blocked is why the family is not usable, or nil while that is unknown.
	blocked *answer
	since   time.Time

	root *space
	// spaces holds the namespaces, and the root under "".
	spaces map[string]*space
	// rejected holds the subscriptions that resource does not admit. Their
	// leaves are in no space, and cause no watch.
	rejected      map[*subscription]struct{}
	subscriptions int

	idle      map[*leaf]time.Time
	idleTimer *time.Timer
	planner   planner
	outbox    []wake
}

type wake struct {
	to     *subscription
	change source.Change
}

func newFamily(e *Engine, key familyKey) *family {
	f := &family{familyKey: key, engine: e, since: time.Now()}
	f.clearTree()
	return f
}

func (f *family) clearTree() {
	f.root = newSpace(f, "")
	f.spaces = map[string]*space{"": f.root}
	f.rejected = map[*subscription]struct{}{}
	f.idle = nil
}

// unlock releases mu and then sends the wakes that were queued under it.
func (f *family) unlock() {
	outbox := f.outbox
	f.outbox = nil
	f.mu.Unlock()
	f.engine.metrics.Wakes.Add(int64(len(outbox)))
	for _, w := range outbox {
		w.to.subscriber.Wake(w.to, w.change)
	}
}

func (f *family) wake(l *leaf, change source.Change) {
	for s := l.first; s != nil; s = s.next {
		f.outbox = append(f.outbox, wake{s, change})
	}
}

// after runs do with mu held, unless the engine has stopped by then.
func (f *family) after(d time.Duration, do func()) *time.Timer {
	return time.AfterFunc(d, func() {
		f.mu.Lock()
		defer f.unlock()
		if f.engine.ctx.Err() == nil && !f.closed {
			do()
		}
	})
}

func stopTimer(t *time.Timer) {
	if t != nil {
		t.Stop()
	}
}

func (f *family) stopTimers() {
	stopTimer(f.idleTimer)
	stopTimer(f.planner.timer)
	for w := range f.watches() {
		stopTimer(w.deadline)
	}
}

// spacesOver returns the spaces whose leaves can match an object in namespace.
// The first may be nil.
func (f *family) spacesOver(namespace string) [2]*space {
	if namespace == "" {
		return [2]*space{nil, f.root}
	}
	return [2]*space{f.spaces[namespace], f.root}
}

func (f *family) watches() iter.Seq[*watch] {
	return func(yield func(*watch) bool) {
		for _, s := range f.spaces {
			if s.watch != nil && !yield(s.watch) {
				return
			}
			for _, w := range s.narrow {
				if !yield(w) {
					return
				}
			}
		}
	}
}

// attach puts a subscription on the leaf for its query. It queues no wake.
func (f *family) attach(s *subscription, q source.Query) {
	f.subscriptions++
	resource := f.resource
	if resource.Kind == "" {
		// Assume the commoner scope. The tree is rebuilt once it is known.
		resource.Namespaced = true
	} else if resource.Admit(q) != nil {
		newLeaf(f.root, q).link(s)
		f.rejected[s] = struct{}{}
		return
	}

	namespace := resource.ScopeOf(q).Namespace
	home := f.spaces[namespace]
	if home == nil {
		home = newSpace(f, namespace)
		f.spaces[namespace] = home
	}
	l := home.find(q)
	if l == nil {
		l = newLeaf(home, q)
		home.add(l)
		f.hold(l, f.answerFor(l))
		f.demandGrew()
	}
	delete(f.idle, l)
	l.link(s)
}

// detach leaves the subscription's leaf, and so its watch, for the idle grace.
func (f *family) detach(s *subscription) {
	f.subscriptions--
	l := s.leaf.Load()
	l.unlink(s)
	if _, rejected := f.rejected[s]; rejected {
		delete(f.rejected, s)
	} else if l.first == nil {
		if f.idle == nil {
			f.idle = map[*leaf]time.Time{}
		}
		f.idle[l] = time.Now().Add(f.engine.config.IdleGrace)
	}
	if f.idleTimer == nil && l.first == nil {
		f.idleTimer = f.after(f.engine.config.IdleGrace, f.sweep)
	}
}

// sweepInterval bounds how often the idle leaves are gone through.
const sweepInterval = 100 * time.Millisecond

// sweep removes the leaves whose grace is over, and then the family if nothing
// is left of it.
func (f *family) sweep() {
	f.idleTimer = nil
	now, next := time.Now(), f.engine.config.IdleGrace
	for l, deadline := range f.idle {
		if left := deadline.Sub(now); left > 0 {
			next = min(next, left)
			continue
		}
		delete(f.idle, l)
		f.prune(l)
	}
	switch {
	case len(f.idle) > 0:
		f.idleTimer = f.after(max(next, sweepInterval), f.sweep)
	case f.subscriptions == 0:
		f.close()
	default:
		f.idle = nil // a map does not shrink
	}
}

func (f *family) prune(l *leaf) {
	s := l.space
	f.release(l)
	s.remove(l)
	if w := s.narrow[l]; w != nil {
		w.stop()
	}
	if s.size() == 0 && s != f.root {
		if s.watch != nil {
			s.watch.stop()
		}
		delete(f.spaces, s.namespace)
	}
	f.replan()
}

func (f *family) close() {
	f.suspend()
	f.stopTimers()
	f.clearTree()
	f.closed = true
	f.engine.mu.Lock()
	defer f.engine.mu.Unlock()
	delete(f.engine.families, f.familyKey)
}
