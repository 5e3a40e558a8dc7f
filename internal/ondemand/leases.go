package ondemand

import (
	"container/list"
	"sync"
	"time"

	"github.com/duckwatch/duckwatch/internal/kinds"
	"github.com/duckwatch/duckwatch/internal/source"
)

// A Listener hears of a Reader's leases. Its methods must not block.
type Listener interface {
	// Wake is also called, with an empty change, when a lease begins.
	source.Subscriber
	// Ended is called once a lease's subscription has been cancelled.
	Ended(source.Subscription)
}

// A lease keeps a name or a selector cached. Its fields but the waiter are guarded by
// the mutex of leases.
type lease struct {
	waiter
	listener Listener
	scope    kinds.Scope
	until    time.Time
	// reads counts those that are waiting.
	reads int
	place *list.Element
}

func (l *lease) Wake(s source.Subscription, change source.Change) {
	l.waiter.Wake(s, change)
	if l.listener != nil {
		l.listener.Wake(s, change)
	}
}

type leases struct {
	reader *Reader

	mu      sync.Mutex
	byScope map[kinds.Scope]*lease
	// order has the lease that ends first at its front.
	order   list.List
	timer   *time.Timer
	stopped bool
}

// renew returns the lease of a scope, new if need be, and adds to its waiting reads.
func (ls *leases) renew(scope kinds.Scope, reads int) *lease {
	config := &ls.reader.config
	ls.mu.Lock()
	l, held := ls.byScope[scope]
	if held {
		ls.order.MoveToBack(l.place)
	} else {
		l = &lease{listener: config.Listener, scope: scope}
		l.observer.Namespace = scope.Namespace
		l.subscription = config.Source.Subscribe(ls.reader.query(scope), l)
		ls.byScope[scope], l.place = l, ls.order.PushBack(l)
	}
	l.until, l.reads = time.Now().Add(config.Lease), l.reads+reads
	if ls.timer == nil && !ls.stopped {
		ls.timer = time.AfterFunc(config.Lease, ls.expire)
	}
	ls.mu.Unlock()

	if !held && l.listener != nil {
		l.listener.Wake(l.subscription, source.Change{})
	}
	return l
}

func (ls *leases) expire() {
	for l := ls.takeEnded(); l != nil; l = ls.takeEnded() {
		l.subscription.Cancel()
		if l.listener != nil {
			l.listener.Ended(l.subscription)
		}
	}
}

// minInterval lets leases that end close together go together.
const minInterval = 100 * time.Millisecond

// takeEnded removes a lease that has ended. If there is none it sets the timer for the
// next, and returns nil.
func (ls *leases) takeEnded() *lease {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	for ls.order.Len() > 0 && !ls.stopped {
		l := ls.order.Front().Value.(*lease)
		switch left := time.Until(l.until); {
		case left > 0:
			ls.timer.Reset(max(left, minInterval))
			return nil
		case l.reads > 0:
			l.until = time.Now().Add(max(ls.reader.config.Lease, minInterval))
			ls.order.MoveToBack(l.place)
		default:
			delete(ls.byScope, l.scope)
			ls.order.Remove(l.place)
			return l
		}
	}
	ls.timer = nil
	return nil
}

// stop leaves the subscriptions, so that those who drain a queue still get answers.
func (ls *leases) stop() {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if ls.stopped = true; ls.timer != nil {
		ls.timer.Stop()
	}
}
