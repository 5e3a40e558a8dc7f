package kubeapi

import (
	"net"
	"testing"
	"testing/synctest"
	"time"
)

// endlessConn has so many bytes ready for every read.
type endlessConn struct {
	net.Conn
	ready int
}

func (c endlessConn) Read(p []byte) (int, error) { return min(c.ready, len(p)), nil }

func TestOnlyAFloodOfShortReadsIsDelayed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		buffer, g := make([]byte, 16<<10), &gatherer{}
		// The phases share g, so each also shows that the one before is over.
		for _, phase := range []struct {
			name  string
			ready int
			gap   time.Duration
			want  time.Duration
		}{
			{"a flood", 5 << 10, 100 * time.Microsecond, gatherPause},
			{"200 pods a second", 5 << 10, 5 * time.Millisecond, 0},
			{"a backlog", len(buffer), 0, 0},
			{"a rare event", 5 << 10, time.Minute, 0},
		} {
			g.Conn = endlessConn{ready: phase.ready}
			var took time.Duration
			for range 300 {
				time.Sleep(phase.gap)
				start := time.Now()
				if n, err := g.Read(buffer); n != phase.ready || err != nil {
					t.Fatalf("%s: read %d, %v", phase.name, n, err)
				}
				took = time.Since(start)
			}
			if took != phase.want {
				t.Errorf("%s: a read took %v, want %v", phase.name, took, phase.want)
			}
		}
	})
}
