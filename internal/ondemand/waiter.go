package ondemand

import (
	"sync"

	"k8s.io/apimachinery/pkg/types"

	"github.com/duckwatch/duckwatch/internal/source"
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
