// Package pace decides when each request of a connection is made. It bounds the
// requests in flight, so the pace follows the speed of the server's answers, and
// it hands out turns so that no tenant and no resource can hold up the others.
package pace

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/duckwatch/duckwatch/internal/kube/kubeapi"
)

const (
	// MaxInFlight is the bound on requests in flight. Each 429 halves it, down to
	// minInFlight, and each success raises it by one.
	MaxInFlight = 32
	minInFlight = 4
	// A request stops counting after slowAfter. It is then hanging or downloading,
	// and either way says nothing about how busy the server is.
	slowAfter = time.Second
	// A request that found no server counts for unreachablePause longer. It fails
	// so fast that thousands of watches would otherwise retry in a tight loop.
	unreachablePause = 100 * time.Millisecond
)

// A Claim says on whose behalf a request is made.
type Claim struct {
	Resource schema.GroupResource
	Tenant   string
	// Reconnect is set for a watch that was serving readers. Those go first.
	Reconnect bool
}

// A Scheduler hands out turns. It is safe for concurrent use.
type Scheduler struct {
	mu                 sync.Mutex
	limit              int
	reconnects, others queue
	inFlight           tally
}

// NewScheduler returns a Scheduler, which has no goroutine of its own.
func NewScheduler() *Scheduler {
	return &Scheduler{limit: MaxInFlight, inFlight: tally{resources: map[schema.GroupResource]int{}, tenants: map[string]int{}}}
}

// A tally counts the requests in flight.
type tally struct {
	all, reconnects int
	resources       map[schema.GroupResource]int
	tenants         map[string]int
}

func (t *tally) add(c Claim, n int) {
	t.all += n
	addCount(t.resources, c.Resource, n)
	if c.Reconnect {
		t.reconnects += n
	} else {
		addCount(t.tenants, c.Tenant, n)
	}
}

func addCount[K comparable](counts map[K]int, key K, n int) {
	if counts[key] += n; counts[key] == 0 {
		delete(counts, key)
	}
}

// Go runs work on a new goroutine when its turn comes, unless ctx has ended or the
// ticket has been cancelled by then. Until then it costs no goroutine. work must end
// the turn.
func (s *Scheduler) Go(ctx context.Context, c Claim, work func(*Turn)) *Ticket {
	s.mu.Lock()
	defer s.mu.Unlock()
	q := &s.others
	if c.Reconnect {
		q = &s.reconnects
	}
	ticket := &Ticket{ctx: ctx, claim: c, work: work}
	q.push(ticket)
	s.dispatch()
	return ticket
}

// Wait blocks until the claim's turn, or the end of ctx.
func (s *Scheduler) Wait(ctx context.Context, c Claim) (*Turn, error) {
	granted := make(chan *Turn)
	s.Go(ctx, c, func(t *Turn) {
		select {
		case granted <- t:
		case <-ctx.Done():
			t.Release()
		}
	})
	select {
	case t := <-granted:
		return t, nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// dispatch starts all that may start. A resource, a tenant and the reconnects
// may each take three quarters of the limit, so the rest always find room soon.
func (s *Scheduler) dispatch() {
	share := s.limit * 3 / 4
	resourceHasRoom := func(r schema.GroupResource) bool { return s.inFlight.resources[r] < share }
	for s.inFlight.all < s.limit {
		var w *Ticket
		var found bool
		if s.inFlight.reconnects < share {
			w, found = s.reconnects.pop(resourceHasRoom, func(string) bool { return true })
		}
		if !found {
			w, found = s.others.pop(resourceHasRoom, func(tenant string) bool { return s.inFlight.tenants[tenant] < share })
		}
		if !found {
			return
		}
		if !w.cancelled.Load() && w.ctx.Err() == nil {
			s.inFlight.add(w.claim, 1)
			t := &Turn{scheduler: s, claim: w.claim}
			t.timer = time.AfterFunc(slowAfter, t.Release)
			go w.work(t)
		}
	}
}

// A Turn is the right to make a request.
type Turn struct {
	scheduler *Scheduler
	claim     Claim
	// The rest is guarded by the scheduler's mutex.
	timer           *time.Timer
	ended, released bool
}

// End ends the turn with the outcome of its request. Only the first call counts.
func (t *Turn) End(err error) {
	s := t.scheduler
	s.mu.Lock()
	defer s.mu.Unlock()
	if t.ended {
		return
	}
	t.ended = true
	switch {
	case err == nil:
		s.limit = min(s.limit+1, MaxInFlight)
	case kubeapi.Code(err) == http.StatusTooManyRequests:
		s.limit = max(s.limit/2, minInFlight)
	case kubeapi.Unreachable(err) && !errors.Is(err, context.Canceled) && !t.released:
		t.timer.Reset(unreachablePause)
		return
	}
	t.release()
}

// Release ends a turn in which no request was made.
func (t *Turn) Release() {
	t.scheduler.mu.Lock()
	defer t.scheduler.mu.Unlock()
	t.release()
}

func (t *Turn) release() {
	if !t.released {
		t.released = true
		t.timer.Stop()
		t.scheduler.inFlight.add(t.claim, -1)
	}
	t.scheduler.dispatch()
}
