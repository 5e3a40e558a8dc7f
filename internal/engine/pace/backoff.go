package pace

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/duckwatch/duckwatch/internal/kube/kubeapi"
)

const (
	minBackoff = 100 * time.Millisecond
	maxBackoff = 8 * time.Second
)

// A Backoff spaces out the retries of one request. The zero value starts afresh.
type Backoff struct{ last time.Duration }

// Next returns how long to wait after a failure: twice as long as the last time,
// with jitter, and no less than the server asked for.
func (b *Backoff) Next(err error) time.Duration {
	b.last = min(max(2*b.last, minBackoff), maxBackoff)
	asked := kubeapi.RetryAfter(err)
	return max(Jitter(b.last/2, b.last), Jitter(asked, asked*11/10))
}

// Sleep waits for Next, or for the end of ctx.
func (b *Backoff) Sleep(ctx context.Context, err error) {
	select {
	case <-ctx.Done():
	case <-time.After(b.Next(err)):
	}
}

// Jitter returns a random duration from low up to high.
func Jitter(low, high time.Duration) time.Duration {
	if high <= low {
		return low
	}
	return low + rand.N(high-low) // only spreads load
}
