package kubeapi

import (
	"context"
	"maps"
	"net"
	"slices"
	"sync"
	"time"
)

type dialFunc = func(ctx context.Context, network, address string) (net.Conn, error)

// connections remembers what a client has dialled, so that it can close them.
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

// reopen reports whether they were closed.
func (cs *connections) reopen() (wasClosed bool) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	wasClosed, cs.closed = cs.closed, false
	return wasClosed
}

func (cs *connections) list() []*connection {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	return slices.Collect(maps.Keys(cs.open))
}

type connection struct {
	net.Conn
	owner *connections
}

func (c *connection) Close() error {
	c.owner.mu.Lock()
	delete(c.owner.open, c)
	c.owner.mu.Unlock()
	return c.Conn.Close()
}
