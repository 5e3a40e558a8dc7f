package kubeapi

import (
	"io"
	"net/http"
	"time"
)

// The server sends an initial state one object at a time, and more slowly than it is decoded. To
// be woken for each, and to acknowledge each, would cost as much CPU as the decoding. So once
// gatherAfter bytes have come, a reader that has caught up lets more arrive for gatherFor.
const (
	gatherAfter = 256 << 10
	gatherFor   = 5 * time.Millisecond
)

// A gatherer reads the body of a watch.
type gatherer struct {
	body io.Reader
	// gathering is set until the initial state has ended.
	gathering bool
	received  int
	caughtUp  bool
}

func newGatherer(resp *http.Response, initial bool) *gatherer {
	// Only plain HTTP/2 gives a read all that has arrived, so that a short one has caught up.
	return &gatherer{body: resp.Body, gathering: initial && resp.ProtoMajor == 2 && !resp.Uncompressed}
}

func (g *gatherer) Read(p []byte) (int, error) {
	if g.gathering && g.caughtUp && g.received > gatherAfter {
		time.Sleep(gatherFor)
	}
	n, err := g.body.Read(p)
	g.received, g.caughtUp = g.received+n, n < len(p)
	return n, err
}
