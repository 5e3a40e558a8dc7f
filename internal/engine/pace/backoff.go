package pace

import (
	"cmp"
	"context"
	"math"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/duckwatch/duckwatch/internal/kube/kubeapi"
)

// retries waits for 50 to 100 ms at first, and for 4 to 8 s in the end.
var retries = wait.Backoff{Duration: 50 * time.Millisecond, Factor: 2, Jitter: 1, Steps: math.MaxInt, Cap: 4 * time.Second}

// A Backoff spaces out the retries of one request. The zero value starts afresh.
type Backoff struct{ steps wait.Backoff }

// Next returns how long to wait after a failure, which is no less than the server asked for.
func (b *Backoff) Next(err error) time.Duration {
	b.steps = cmp.Or(b.steps, retries)
	return max(b.steps.Step(), wait.Jitter(kubeapi.RetryAfter(err), 0.1))
}

// Sleep waits for Next, or for the end of ctx.
func (b *Backoff) Sleep(ctx context.Context, err error) {
	select {
	case <-ctx.Done():
	case <-time.After(b.Next(err)):
	}
}
