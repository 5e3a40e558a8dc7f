package engine

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	apiwatch "k8s.io/apimachinery/pkg/watch"

	"github.com/duckwatch/duckwatch/internal/kubeapi"
	"github.com/duckwatch/duckwatch/internal/shape"
)

const (
	minBackoff = 100 * time.Millisecond
	maxBackoff = 8 * time.Second
	// maxRetryAfter keeps one bad header from parking a watch for good.
	maxRetryAfter = time.Minute
	// A watch that was followed for steadyAfter starts its backoff afresh.
	steadyAfter = 2 * time.Second
	// minProof is the least that a quiet watch must last to count as connected:
	// the server answers 200 before it says that it cannot resume.
	minProof = 250 * time.Millisecond
)

var (
	errRecheck = errors.New("access is due to be checked again")
	errClosed  = errors.New("the server ended the watch early")
)

// A runner makes the requests of one watch, on a goroutine of its own.
type runner struct {
	engine *Engine
	watch  *watch
	target kubeapi.Target

	// version is where to resume, or empty if the state must be read again.
	version string
	// objects is the cache that this runner last filled. Nobody else writes it,
	// so the runner reads it without the mutex.
	objects store
	// verb is the one that the last request needed.
	verb    string
	backoff time.Duration
	// denied says that the last answer was 403, and spread that a sync would be
	// news to the other forbidden scopes of the kind.
	denied, spread bool
	// interrupted says that the watch has yet to hear that all is well again.
	interrupted bool
	// barren is the longest that a resume has lasted, and then failed with no
	// event, since all was last well.
	barren time.Duration
}

func (r *runner) run(ctx context.Context) {
	// The routine resume after an access check is spread by its jitter instead.
	for paced := true; !paced || r.engine.starts.Wait(ctx) == nil; {
		err := r.attempt(ctx)
		paced = err != nil
		switch {
		case ctx.Err() != nil:
			return
		case err == nil:
		case statusCode(err) == http.StatusForbidden:
			r.awaitAccess(ctx, err)
		default:
			r.backOff(ctx, err)
		}
	}
}

// attempt returns nil when the watch ran until its access was due for a check.
// The server authorizes a watch only as it starts, so resuming is the check.
func (r *runner) attempt(ctx context.Context) error {
	requestCtx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	recheck := r.engine.config.AccessRecheck
	// What is left of the interval is for stepping down the ladder.
	lifetime := jitter(recheck*7/10, recheck*85/100)

	var stream kubeapi.Stream
	var err error
	if r.version == "" {
		stream, err = r.sync(requestCtx)
	} else {
		stream, err = r.open(requestCtx, kubeapi.WatchOptions{ResourceVersion: r.version, Timeout: lifetime})
	}
	if err != nil {
		return err
	}
	defer stream.Close()

	// The clock starts here, since a large sync may outlast the interval.
	start := time.Now()
	defer time.AfterFunc(lifetime, func() { cancel(errRecheck) }).Stop()
	err = r.follow(requestCtx, stream)
	lasted := time.Since(start)
	if lasted >= min(steadyAfter, lifetime/2) {
		r.backoff = 0
	}
	timedOut := lifetime >= time.Second && lasted >= lifetime.Truncate(time.Second)*9/10
	switch {
	case errors.Is(context.Cause(requestCtx), errRecheck), errors.Is(err, io.EOF) && timedOut:
		r.barren = 0
		return nil
	case errors.Is(err, io.EOF):
		err = errClosed
	}
	if r.interrupted {
		r.barren = max(r.barren, lasted)
	}
	return err
}

func (r *runner) open(ctx context.Context, opts kubeapi.WatchOptions) (kubeapi.Stream, error) {
	r.verb = "watch"
	return r.engine.server.Watch(ctx, r.target, opts)
}

// follow applies events until the stream ends.
func (r *runner) follow(ctx context.Context, stream kubeapi.Stream) error {
	w := r.watch
	if r.interrupted {
		// Outlasting the resumes that failed keeps a server that fails each one
		// late from passing for healthy. Once ctx ends, report does nothing.
		c := &r.engine.config
		proof := min(max(minProof, 2*r.barren), c.StallTimeout, c.AccessRecheck/4, c.StalenessBound/4)
		defer time.AfterFunc(proof, func() { w.report(ctx, w.connected) }).Stop()
	}
	for {
		event, err := stream.Next()
		if err != nil {
			return err
		}
		applied := w.report(ctx, func() {
			switch event.Type {
			case apiwatch.Bookmark:
				w.bookmarked(event.Object.ResourceVersion)
			case apiwatch.Deleted:
				w.changed(event.Object, nil)
			default:
				w.changed(event.Object, event.Object)
			}
			if r.interrupted {
				w.connected()
			}
		})
		if !applied {
			return context.Cause(ctx)
		}
		r.version, r.interrupted, r.barren = event.Object.ResourceVersion, false, 0
	}
}

// backOff reports a failure, and waits until it is time to try again.
func (r *runner) backOff(ctx context.Context, err error) {
	code := statusCode(err)
	// Resuming would meet a garbled frame again, and a version from the future
	// means that the server was restored from a backup.
	garbled := errors.Is(err, shape.ErrGarbled)
	r.target.AnyDepth = r.target.AnyDepth || garbled
	if code == http.StatusGone || garbled || apierrors.HasStatusCause(err, "ResourceVersionTooLarge") {
		r.version = ""
	}
	// This is how a change to the kind's definition looks from here.
	if code == http.StatusNotFound || code == http.StatusGone || code == http.StatusMethodNotAllowed || errors.Is(err, errClosed) {
		r.engine.discovery.suspect()
	}
	r.engine.metrics.Restarts.Add(1)
	r.denied, r.interrupted = false, true
	r.watch.report(ctx, func() { r.watch.interrupt(err) })

	r.backoff = min(max(2*r.backoff, minBackoff), maxBackoff)
	delay := jitter(r.backoff/2, r.backoff)
	if status, ok := errors.AsType[*apierrors.StatusError](err); ok && status.ErrStatus.Details != nil {
		asked := min(time.Duration(status.ErrStatus.Details.RetryAfterSeconds)*time.Second, maxRetryAfter)
		delay = max(delay, jitter(asked, asked*11/10))
	}
	select {
	case <-ctx.Done():
	case <-time.After(delay):
	}
}

// statusCode returns the server's code for an error, or 0.
func statusCode(err error) int {
	if status, ok := errors.AsType[*apierrors.StatusError](err); ok {
		return int(status.ErrStatus.Code)
	}
	return 0
}

func jitter(low, high time.Duration) time.Duration {
	if high <= low {
		return low
	}
	return low + rand.N(high-low) // only spreads load
}
