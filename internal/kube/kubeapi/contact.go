package kubeapi

import (
	"context"
	"net/http"
	"sync"
	"time"
)

// contact remembers when a client last lost and regained contact with the server. It goes by
// requests and not by sockets, which a gateway closes whenever they are idle.
type contact struct {
	mu       sync.Mutex
	lost     bool
	regained time.Time
}

// warmUp is how long after contact is regained a denial is doubted. A starting
// server answers before it has loaded its RBAC rules and its CRDs: with 401 or
// 403, and with a discovery that lacks their groups.
const warmUp = 3 * time.Second

// outwaitWarmUp reports whether a request that began at start may have met a
// starting server. If so, it first waits until one would not.
func (c *contact) outwaitWarmUp(ctx context.Context, start time.Time) bool {
	c.mu.Lock()
	warm := c.regained.Add(warmUp)
	c.mu.Unlock()
	if !start.Before(warm) {
		return false
	}
	select {
	case <-ctx.Done():
	case <-time.After(time.Until(warm)):
	}
	return true
}

// broke notes that the request of ctx has failed, which says nothing if the client ended it.
func (c *contact) broke(ctx context.Context) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lost = c.lost || ctx.Err() == nil
}

func (c *contact) answered(resp *http.Response) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	// The server gives these codes for a broken aggregated API, but with that header.
	case isBadGateway(resp.StatusCode) && resp.Header.Get("Audit-Id") == "":
		c.lost = true
	case c.lost:
		c.lost, c.regained = false, time.Now()
	}
}

// forget is for when it was not the server that went away.
func (c *contact) forget() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lost = false
}
