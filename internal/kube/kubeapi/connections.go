package kubeapi

import (
	"context"
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

type dialFunc = func(ctx context.Context, network, address string) (net.Conn, error)

// connections remembers what a client has dialled, and when it last lost and
// regained contact with the server.
type connections struct {
	next dialFunc

	mu     sync.Mutex
	open   map[*connection]struct{}
	closed bool
	// lost says that contact with the server is broken, and regained when it last
	// came back.
	lost     bool
	regained time.Time
}

// warmUp is how long after contact is regained a denial is doubted. A starting
// server answers before it has loaded its RBAC rules and its CRDs: with 401 or
// 403, and with a discovery that lacks their groups.
const warmUp = 3 * time.Second

// outwaitWarmUp reports whether a request that began at start may have met a
// starting server. If so, it first waits until one would not.
func (cs *connections) outwaitWarmUp(ctx context.Context, start time.Time) bool {
	cs.mu.Lock()
	warm := cs.regained.Add(warmUp)
	cs.mu.Unlock()
	if !start.Before(warm) {
		return false
	}
	select {
	case <-ctx.Done():
	case <-time.After(time.Until(warm)):
	}
	return true
}

func newConnections(dial dialFunc) *connections {
	if dial == nil {
		dial = (&net.Dialer{Timeout: 30 * time.Second, KeepAlive: 30 * time.Second}).DialContext
	}
	return &connections{next: dial, open: map[*connection]struct{}{}}
}

func (cs *connections) dial(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := cs.next(ctx, network, address)
	cs.mu.Lock()
	defer cs.mu.Unlock()
	if err != nil {
		cs.lost = cs.lost || ctx.Err() == nil
		return nil, err
	}
	if cs.closed {
		_ = conn.Close()
		return nil, net.ErrClosed
	}
	c := &connection{Conn: conn, owner: cs}
	cs.open[c] = struct{}{}
	return c, nil
}

func (cs *connections) closeAll() {
	cs.mu.Lock()
	cs.closed = true
	cs.mu.Unlock()
	for _, c := range cs.list() {
		_ = c.Close()
	}
}

func (cs *connections) reopen() {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	if cs.closed {
		cs.closed, cs.lost = false, false // it was not the server that went away
	}
}

func (cs *connections) list() []*connection {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	return slices.Collect(maps.Keys(cs.open))
}

type connection struct {
	net.Conn
	owner *connections
	heard atomic.Bool
}

func (c *connection) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	// The first read, not the dial: a server listens long before it serves.
	if n > 0 && !c.heard.Swap(true) {
		c.owner.answered()
	}
	return n, err
}

func (cs *connections) answered() {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	if cs.lost {
		cs.lost, cs.regained = false, time.Now()
	}
}

func (c *connection) Close() error {
	c.owner.mu.Lock()
	delete(c.owner.open, c)
	c.owner.lost = c.owner.lost || len(c.owner.open) == 0
	c.owner.mu.Unlock()
	return c.Conn.Close()
}
