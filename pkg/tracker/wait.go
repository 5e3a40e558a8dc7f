package tracker

import (
	"context"
	"errors"
	"time"

	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/internal/failure"
)

// beginWait is called, with mu held, for a pass's first read of a subscription.
//
// The wake that ends a wait is not passed on, since the read that follows makes
// another pass needless. That is why a later read begins none: an earlier one may
// have returned ErrPending, and the pass would end on it and never be woken.
func (t *Tracker) beginWait(subscription source.Subscription) {
	t.endWait(subscription)
	t.waits[subscription] = make(chan struct{})
}

// endWait reports whether some read was waiting for the subscription. mu is held.
func (t *Tracker) endWait(subscription source.Subscription) bool {
	if len(t.waits) == 0 {
		return false
	}
	answered, waiting := t.waits[subscription]
	if waiting {
		close(answered)
		delete(t.waits, subscription)
	}
	return waiting
}

// awaitAnswer returns when a subscription is not pending, or the time is up. The
// caller must then read it. Concurrent reads share a wait, and the first of them
// to leave ends it.
func (t *Tracker) awaitAnswer(ctx context.Context, subscription source.Subscription) {
	t.mu.Lock()
	answered, waiting := t.waits[subscription]
	t.mu.Unlock()
	if !waiting {
		return
	}
	if errors.Is(subscription.Err(), failure.ErrPending) {
		select {
		case <-answered:
		case <-ctx.Done():
		case <-time.After(t.wait):
		}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.endWait(subscription)
}
