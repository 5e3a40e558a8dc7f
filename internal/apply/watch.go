package apply

import (
	"errors"
	"fmt"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/internal/failure"
)

// This file subscribes to the places of a set.

// firstAnswerWait bounds how long a call waits for a new watch, before it says that the answer is pending.
const firstAnswerWait = 5 * time.Second

// queryOf returns the query for the set's children of a kind in a namespace.
func (c *call) queryOf(kind schema.GroupVersionKind, namespace string) source.Query {
	return source.Query{From: c.connection, Kind: kind, Namespace: namespace, Selector: c.selector(), Shape: childShape, Set: c.memory}
}

// subscribe gives each child its subscription and what is cached of it, or else an error.
func (c *call) subscribe(entries []*entry) {
	byQuery := map[source.Query][]*entry{}
	for _, e := range entries {
		if e.resource.Kind != "" {
			q := c.queryOf(e.gvk(), e.namespace)
			byQuery[q] = append(byQuery[q], e)
		}
	}
	var all sync.WaitGroup
	for q, entries := range byQuery {
		all.Go(func() {
			subscription, err := c.pass.Depend(q, c.awaitAnswer)
			for _, e := range entries {
				if e.subscription, e.err = subscription, err; err == nil {
					e.current, e.err = cached(subscription, e.key)
				}
			}
		})
	}
	all.Wait()
}

// cached returns nil for a child that the cache does not have.
func cached(subscription source.Subscription, k key) (*child, error) {
	o, err := subscription.Get(k.namespace, k.name)
	switch failure.ReasonOf(err) {
	case "":
		if err != nil {
			return nil, err
		}
		c, err := childOf(o)
		return c, failure.Tracked(err)
	case failure.NotFound:
		return nil, nil
	case failure.Forbidden:
		if !errors.Is(err, failure.ErrCannotImpersonate) {
			return nil, fmt.Errorf("%w; a set also needs create, patch and delete", failure.Tracked(err))
		}
	}
	return nil, failure.Tracked(err)
}

// awaitAnswer is a source.Prepare. It waits on a subscription of its own, so that the parent is
// not woken for the answer that this pass is about to use.
func (c *call) awaitAnswer(q source.Query) (done func()) {
	w := &waiter{tenant: c.pass.Observer().Namespace, woken: make(chan struct{}, 1)}
	q.Set = w
	subscription := q.From.Subscribe(q, w)
	timeout := time.After(firstAnswerWait)
	for errors.Is(subscription.Err(), failure.ErrPending) && !source.IsFake(c.ctx) {
		select {
		case <-w.woken:
			continue
		case <-timeout:
		case <-c.ctx.Done():
		}
		break
	}
	return subscription.Cancel
}

// A waiter hears only of its subscription's state.
type waiter struct {
	tenant string
	woken  chan struct{}
}

func (w *waiter) Observer() types.NamespacedName       { return types.NamespacedName{Namespace: w.tenant} }
func (*waiter) Wakes(source.Query, source.Change) bool { return false }

func (w *waiter) Wake(source.Subscription, source.Change) {
	select {
	case w.woken <- struct{}{}:
	default:
	}
}
