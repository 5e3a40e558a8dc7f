package ondemand

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"k8s.io/apimachinery/pkg/types"

	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/internal/failure"
)

// A waiter is a subscriber whose wakes any number of reads can wait for.
type waiter struct {
	subscription source.Subscription
	// observer has the namespace of the tenant whose turn the requests take.
	observer types.NamespacedName

	mu    sync.Mutex
	woken chan struct{}
}

var _ source.Observer = (*waiter)(nil)

// newWaiter subscribes on behalf of the tenant of ctx.
func newWaiter(ctx context.Context, q source.Query) *waiter {
	w := &waiter{observer: types.NamespacedName{Namespace: source.Tenant(ctx)}}
	q.Waits = false
	w.subscription = q.From.Subscribe(q, w)
	return w
}

// Prepare waits for a query's answer on a subscription of its own, before an observer
// subscribes. Otherwise the wake that ends the wait would cause a needless second pass.
func Prepare(ctx context.Context, stopped <-chan struct{}) source.Prepare {
	return func(q source.Query) (done func()) {
		w := newWaiter(ctx, q)
		_ = w.await(ctx, stopped, source.Subscription.Err) // the read meets the same error
		return w.subscription.Cancel
	}
}

func (w *waiter) Observer() types.NamespacedName { return w.observer }

// next returns a channel that the next wake closes.
func (w *waiter) next() <-chan struct{} {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.woken == nil {
		w.woken = make(chan struct{})
	}
	return w.woken
}

func (w *waiter) Wake(source.Subscription, source.Change) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.woken != nil {
		close(w.woken)
		w.woken = nil
	}
}

// unsettled reports whether waiting might give another answer soon.
func unsettled(err error) bool {
	return err != nil && (errors.Is(err, failure.ErrPending) || errors.Is(err, failure.ErrUnknownKind))
}

var errStopped = errors.New("the informer factory has stopped")

// await calls look until it has an answer, or ctx ends, or stopped is closed.
func (w *waiter) await(ctx context.Context, stopped <-chan struct{}, look func(source.Subscription) error) error {
	for {
		woken := w.next()
		err := look(w.subscription)
		if !unsettled(err) {
			return err
		}
		// Whoever has just installed a CRD expects to be able to read it.
		q := w.subscription.Query()
		if connection, ok := q.From.(source.Connection); ok && errors.Is(err, failure.ErrUnknownKind) {
			if _, unknown := connection.RESTMapping(source.WithTenant(ctx, w.observer.Namespace), q.Kind); unknown != nil {
				return err
			}
		}
		select {
		case <-woken:
		case <-ctx.Done():
			return fmt.Errorf("%s: %w", err.Error(), context.Cause(ctx))
		case <-stopped:
			return fmt.Errorf("%s: %w", err.Error(), errStopped)
		}
	}
}
