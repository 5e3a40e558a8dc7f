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

// connections remembers what a client has dialled, and when each connection
// last carried anything from the server.
type connections struct {
	next dialFunc

	mu     sync.Mutex
	open   map[*connection]struct{}
	closed bool
}

func newConnections(dial dialFunc) *connections {
	if dial == nil {
		dial = (&net.Dialer{Timeout: 30 * time.Second, KeepAlive: 30 * time.Second}).DialContext
	}
	return &connections{next: dial, open: map[*connection]struct{}{}}
}

func (cs *connections) dial(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := cs.next(ctx, network, address)
	if err != nil {
		return nil, err
	}
	cs.mu.Lock()
	defer cs.mu.Unlock()
	if cs.closed {
		_ = conn.Close()
		return nil, net.ErrClosed
	}
	c := &connection{Conn: conn, owner: cs, dialled: time.Now()}
	cs.open[c] = struct{}{}
	return c, nil
}

// closeSilent closes the connections that have received nothing for d. One
// that was merely quiet costs its watches a resume, and nobody a wake.
func (cs *connections) closeSilent(d time.Duration) {
	cs.mu.Lock()
	open := slices.Collect(maps.Keys(cs.open))
	cs.mu.Unlock()
	for _, c := range open {
		if time.Since(c.dialled)-time.Duration(c.heard.Load()) >= d {
			_ = c.Close()
		}
	}
}

func (cs *connections) closeAll() {
	cs.mu.Lock()
	cs.closed = true
	cs.mu.Unlock()
	cs.closeSilent(0)
}

type connection struct {
	net.Conn
	owner   *connections
	dialled time.Time
	// heard is the time from dialled to the last read.
	heard atomic.Int64
}

func (c *connection) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if n > 0 {
		c.heard.Store(int64(time.Since(c.dialled)))
	}
	return n, err
}

func (c *connection) Close() error {
	c.owner.mu.Lock()
	delete(c.owner.open, c)
	c.owner.mu.Unlock()
	return c.Conn.Close()
}
