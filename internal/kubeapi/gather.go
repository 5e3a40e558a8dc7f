package kubeapi

import (
	"net"
	"time"
)

const (
	// A connection is flooded while floodBytes arrive in each floodWindow, as
	// they do in a large initial stream.
	floodBytes  = 256 << 10
	floodWindow = 100 * time.Millisecond
	gatherPause = time.Millisecond
)

// A gatherer lets data pile up before it reads a flooded connection again. The
// server flushes each event of an initial stream, and waking for every one is a
// fifth of a sync's CPU. It has one reader, the transport's.
type gatherer struct {
	net.Conn
	// bytes arrived since the window opened, and before in the one before it.
	opened        time.Time
	bytes, before int
	// drained says that the last read took all there was.
	drained bool
}

func (g *gatherer) Read(p []byte) (int, error) {
	if g.drained && max(g.bytes, g.before) >= floodBytes {
		time.Sleep(gatherPause)
	}
	n, err := g.Conn.Read(p)
	if age := time.Since(g.opened); age >= 2*floodWindow {
		g.opened, g.bytes, g.before = time.Now(), 0, 0
	} else if age >= floodWindow {
		g.opened, g.bytes, g.before = time.Now(), 0, g.bytes
	}
	g.bytes += n
	g.drained = n < len(p)
	return n, err
}
