package ondemand

import (
	"sync"
	"time"

	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/internal/kube/kinds"
)

// A Listener hears of a Reader's leases. Its methods must not block.
type Listener interface {
	// Wake is also called, with an empty change, when a lease begins.
	source.Subscriber
	// Ended is called once a lease's subscription has been cancelled.
	Ended(source.Subscription)
}

// A leaseKey has no connection if that is the factory's own.
type leaseKey struct {
	connection source.Connection
	scope      kinds.Scope
}

// A lease keeps a name or a selector cached. Its fields but the waiter are guarded by
// the mutex of leases.
type lease struct {
	waiter
	listener Listener
	key      leaseKey
	// idle counts the checks since its last read, and nextCheck is when the next is due.
	idle      int
	nextCheck time.Time
	// reads counts those that are waiting.
	reads int
}

func (l *lease) Wake(s source.Subscription, change source.Change) {
	l.waiter.Wake(s, change)
	if l.listener != nil {
		l.listener.Wake(s, change)
	}
}

type leases struct {
	reader *Reader

	mu    sync.Mutex
	byKey map[leaseKey]*lease
	// order has the lease that is checked next at its front.
	order   []*lease
	timer   *time.Timer
	stopped bool
}

// checksPerLease is the precision of a lease, which ends at most one check late. A read
// then need not look at the clock.
const checksPerLease = 16

// minInterval lets the checks that are due close together go together.
const minInterval = 100 * time.Millisecond

func (ls *leases) checkLater(l *lease) {
	l.nextCheck = time.Now().Add(max(ls.reader.config.Lease/checksPerLease, minInterval))
	ls.order = append(ls.order, l)
}

// held renews the lease of a scope and returns it, or returns nil if there is none.
func (ls *leases) held(key leaseKey) *lease {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	l := ls.byKey[key]
	if l != nil {
		l.idle = 0
	}
	return l
}

// hold returns the lease of a scope, new if need be, which does not end until the
// function is called.
func (ls *leases) hold(key leaseKey, q source.Query) (*lease, func()) {
	config := &ls.reader.config
	ls.mu.Lock()
	l, held := ls.byKey[key]
	if !held {
		l = &lease{listener: config.Listener, key: key}
		l.observer.Namespace = key.scope.Namespace
		l.subscription = q.From.Subscribe(q, l)
		ls.byKey[key] = l
		ls.checkLater(l)
	}
	l.reads++
	if ls.timer == nil && !ls.stopped {
		ls.timer = time.AfterFunc(time.Until(l.nextCheck), ls.expire)
	}
	ls.mu.Unlock()

	if !held && l.listener != nil {
		l.listener.Wake(l.subscription, source.Change{})
	}
	return l, func() {
		ls.mu.Lock()
		defer ls.mu.Unlock()
		l.reads, l.idle = l.reads-1, 0
	}
}

func (ls *leases) expire() {
	for {
		ended, more := ls.checkNext()
		if !more {
			return
		}
		if ended != nil {
			ended.subscription.Cancel()
			if ended.listener != nil {
				ended.listener.Ended(ended.subscription)
			}
		}
	}
}

// checkNext makes one check, and returns the lease if it has ended. If none is due it sets
// the timer instead, and reports false.
func (ls *leases) checkNext() (ended *lease, checked bool) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if len(ls.order) == 0 || ls.stopped {
		ls.order, ls.timer = nil, nil
		return nil, false
	}
	l := ls.order[0]
	if left := time.Until(l.nextCheck); left > 0 {
		ls.timer.Reset(max(left, minInterval))
		return nil, false
	}
	ls.order[0], ls.order = nil, ls.order[1:]
	if l.idle++; l.idle <= checksPerLease || l.reads > 0 {
		ls.checkLater(l)
		return nil, true
	}
	delete(ls.byKey, l.key)
	return l, true
}

// stop leaves the subscriptions, so that those who drain a queue still get answers.
func (ls *leases) stop() {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if ls.stopped = true; ls.timer != nil {
		ls.timer.Stop()
	}
}
