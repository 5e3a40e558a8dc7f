package informers_test

import (
	"net/http"
	"sync"

	"github.com/duckwatch/duckwatch/internal/testenv"
)

// A gate holds back whoever comes while it is shut. The zero value is open.
type gate struct {
	mu sync.Mutex
	// opening is nil while the gate is open.
	opening chan struct{}
}

func (g *gate) shut() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.opening = make(chan struct{})
}

func (g *gate) open() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.opening != nil {
		close(g.opening)
		g.opening = nil
	}
}

// opened returns a channel that is closed once the gate is open.
func (g *gate) opened() <-chan struct{} {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.opening != nil {
		return g.opening
	}
	now := make(chan struct{})
	close(now)
	return now
}

// wrap has requests wait at the gate. Unlike an outage, that makes no client back off, so
// both caches come back at once and to the same state.
func (g *gate) wrap(next http.RoundTripper) http.RoundTripper {
	return testenv.RoundTripFunc(func(r *http.Request) (*http.Response, error) {
		select {
		case <-g.opened():
			return next.RoundTrip(r)
		case <-r.Context().Done():
			return nil, r.Context().Err()
		}
	})
}
