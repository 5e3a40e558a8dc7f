// Package watch keeps one watch going, and reports its state. A watch holds no
// objects: it hands what it reads to a Sink.
//
// A narrow watch, of one name or selector, begins with its initial state. A wide
// one, of a namespace or the cluster, begins at a version and has none.
package watch

import (
	"context"
	"errors"
	"io"
	"net/http"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/duckwatch/duckwatch/internal/engine/pace"
	"github.com/duckwatch/duckwatch/internal/engine/telemetry"
	"github.com/duckwatch/duckwatch/internal/kube/kinds"
	"github.com/duckwatch/duckwatch/internal/kube/kubeapi"
	"github.com/duckwatch/duckwatch/internal/kube/shape"
)

// A Sink receives what a watch reads. Calls of Report do not overlap, and the
// other methods are called by the watch's own goroutine. An error that one of them
// returns fails the request.
type Sink interface {
	// Format is asked before each request and after each event. If the answer
	// changes, the watch resumes in the new format.
	Format() shape.Format
	// Initial begins a narrow watch's read of its initial state.
	Initial(context.Context) Initial
	// Check is called before the server is asked for its current version, and the
	// function that it returns is given the answer.
	Check() func(current metav1.ListMeta) error
	// Known returns the version up to which the sink has followed a wide watch's
	// scope by other means, or "". Starting there leaves no gap.
	Known() string
	Event(shape.Event) error
	// Report is told of each failure and change of state. It is told that the watch
	// is Live before it gets any event.
	Report(Status)
}

// An Initial receives a narrow watch's initial state.
type Initial interface {
	Add(*shape.Raw) error
	Remove(*shape.Raw)
	// Finish is called once the state is complete and the watch is open.
	Finish(version string) error
	Close()
}

// Shared is what the watches of one connection have in common.
type Shared struct {
	Server    kubeapi.Server
	Scheduler *pace.Scheduler
	Metrics   *telemetry.Metrics
	Logger    *zap.SugaredLogger
	// These are package duck's options of the same names.
	AccessRecheck, StalenessBound, StallTimeout time.Duration

	// Frugal is set for a connection of which there may be thousands.
	Frugal bool
	// Hangs, if set, reports whether a resource's watches are known to get no answer. The
	// silence of another is then not taken to mean that it is open.
	Hangs func(schema.GroupResource) bool

	streaming streamingSupport
}

// Patience is how long requests must keep failing before a reference that never
// had an answer is told. It lets a blip, or the 429 with which the server greets
// the first watch of a new kind, pass without turning any condition false.
func (s *Shared) Patience() time.Duration { return min(5*time.Second, s.StalenessBound) }

// lifetime is how long a request lasts before the watch is opened again, which has its
// access checked.
func (s *Shared) lifetime(wide bool) time.Duration {
	if s.Frugal && !wide { // a wide one needs time to hand over to narrow ones
		return s.AccessRecheck
	}
	return wait.Jitter(s.AccessRecheck*70/100, 15.0/70) // up to 85%
}

// AfterRecheck is how much of the re-check interval is certain to be left when a watch
// finds that its access has been revoked.
func (s *Shared) AfterRecheck() time.Duration { return s.AccessRecheck * 14 / 100 }

// A Spec says what to watch.
type Spec struct {
	Resource kinds.Resource
	Scope    kinds.Scope
	// Fields is the text of a field selector.
	Fields      string
	Wide        bool
	Tenant      string
	NoBookmarks bool
	// Probe says that the last attempt at this watch was denied.
	Probe bool
}

// Claim is what the watch's first request waits for its turn as.
func (s Spec) Claim() pace.Claim {
	return pace.Claim{Resource: s.Resource.GroupResource(), Tenant: s.Tenant}
}

// ErrClosed is the failure of a watch that the server ended before its time.
var ErrClosed = errors.New("the server ended the watch early")

// errReopen ends a request that is to be made again at once, for no fault.
var errReopen = errors.New("the watch is to be opened again")

const (
	// A watch that was followed for steadyAfter starts its backoff afresh.
	steadyAfter = 2 * time.Second
	// minProof is the least that a quiet watch must last to count as connected
	// again: the server answers 200 before it says that it cannot resume.
	minProof = 250 * time.Millisecond
	// A server cannot be stopped, restored and started within minRestore. A watch that has not
	// looked for longer may have missed that.
	minRestore = time.Second
)

// A Watch makes the requests of one watch.
type Watch struct {
	shared *Shared
	spec   Spec
	sink   Sink
	state  *state

	// resync and endRequest are how Resync reaches the watch's goroutine.
	resync     atomic.Bool
	endRequest atomic.Pointer[context.CancelCauseFunc]

	// The rest belongs to that goroutine.

	// version is where to resume, or empty if the watch must begin again.
	version string
	// mustVerify says that the server's version must be checked before a resume.
	mustVerify bool
	// historyLost keeps a wide watch from beginning in the past.
	historyLost bool
	// verb and format are those of the last request.
	verb     string
	format   shape.Format
	anyDepth bool
	backoff  pace.Backoff
	// listTook is how long the last LIST did.
	listTook time.Duration
	// refused says that the last attempt was, and slowestRefusal is the longest that one has taken since a watch was open.
	refused        bool
	slowestRefusal time.Duration
	// longestFailure is the longest that a resume has lasted, and then failed with no
	// event, since all was last well.
	longestFailure time.Duration
}

// New returns a watch that has yet to Run.
func New(shared *Shared, spec Spec, sink Sink) *Watch {
	return &Watch{shared: shared, spec: spec, sink: sink, state: &state{shared: shared, report: sink.Report}}
}

// Resync has a narrow watch read its initial state again.
func (w *Watch) Resync() {
	w.resync.Store(true)
	if end := w.endRequest.Load(); end != nil {
		(*end)(errReopen)
	}
}

// Run keeps the watch going until ctx ends or the server denies it. Its first
// request is made in the given turn.
func (w *Watch) Run(ctx context.Context, turn *pace.Turn) {
	defer w.state.stop()
	for {
		w.state.attempting()
		err := w.attempt(ctx, turn)
		switch {
		case ctx.Err() != nil:
			return
		case kubeapi.Denied(err):
			w.state.denied(err, kubeapi.DenialOf(err, w.verb, w.spec.Resource))
			return
		case err != nil:
			w.state.failed(err)
			failed := time.Now()
			w.backoff.Sleep(ctx, err)
			if time.Since(failed) > minRestore && kubeapi.Code(err) != http.StatusTooManyRequests {
				w.version, w.historyLost = "", true
			}
		}
		claim := w.spec.Claim()
		w.state.stop() // the wait for a turn is no outage
		state := w.state.current()
		claim.Reconnect = state == Live || state == Reconnecting
		if turn, err = w.shared.Scheduler.Wait(ctx, claim); err != nil {
			return
		}
	}
}

// attempt returns nil when the watch is to be opened again at once, as it is when
// its access is due for a check. The server authorizes a watch only as it starts,
// so resuming is the check.
func (w *Watch) attempt(ctx context.Context, turn *pace.Turn) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	w.endRequest.Store(&cancel)
	if w.resync.Swap(false) {
		w.version = ""
	}
	lifetime, began := w.shared.lifetime(w.spec.Wide), time.Now()

	stream, err := w.connect(ctx, lifetime)
	if reopens(ctx, err) {
		turn.Release()
		return nil
	}
	if err != nil {
		turn.End(err)
		w.noteFailure(err, began)
		w.prepareRetry(err, false)
		return err
	}
	defer stream.Close()

	start, opened := time.Now(), func() bool { return true }
	r, resumed := stream.(*resumption)
	if resumed {
		start, opened = r.began, r.opened
	}
	if !resumed || r.isAnswered() && r.opened() {
		turn.End(nil)
	} else {
		turn.Release()
	}
	// The clock starts here, since a large initial state may outlast the interval. A request that has no
	// answer by then may hang, so it is left to fail.
	defer time.AfterFunc(lifetime, func() {
		if opened() {
			cancel(errReopen)
		}
	}).Stop()
	err = w.follow(ctx, stream)
	lasted, wasOpen := time.Since(start), opened()
	if wasOpen {
		w.refused, w.slowestRefusal = false, 0
	} else {
		turn.End(err)
		w.noteFailure(err, start)
	}
	if wasOpen && lasted >= min(steadyAfter, lifetime/2) {
		w.backoff = pace.Backoff{}
	}
	switch {
	case reopens(ctx, err), wasOpen && errors.Is(err, io.EOF) && lasted >= timeoutOf(lifetime)*9/10:
		w.state.connected(ctx, w.version) // a gateway may have shown nothing of it but this end
		w.longestFailure = 0
		return nil
	case wasOpen && errors.Is(err, io.EOF):
		err = ErrClosed
	}
	w.prepareRetry(err, wasOpen)
	return err
}

// reopens reports whether a request ended for no fault of the server's.
func reopens(ctx context.Context, err error) bool {
	return err != nil && (errors.Is(err, errReopen) || errors.Is(err, shape.ErrNeedsJSON) || errors.Is(context.Cause(ctx), errReopen))
}

// prepareRetry decides whether the next attempt may resume.
//
// A server that was restored from a backup accepts a resume from a version that
// it has never had, and then drops events. It must have been down for that, so a
// watch that could not connect begins again. One whose connection merely broke
// asks for the server's version first.
func (w *Watch) prepareRetry(err error, wasOpen bool) {
	// A resume would meet a garbled frame again.
	garbled := errors.Is(err, shape.ErrGarbled)
	w.anyDepth = w.anyDepth || garbled
	switch code := kubeapi.Code(err); {
	case garbled, code == http.StatusGone, apierrors.HasStatusCause(err, metav1.CauseTypeResourceVersionTooLarge),
		!wasOpen && kubeapi.Unreachable(err):
		w.version, w.historyLost = "", true
	case code == 0 && !errors.Is(err, ErrClosed):
		w.mustVerify = true
	}
}

// follow hands on events until the stream ends.
func (w *Watch) follow(ctx context.Context, stream kubeapi.Stream) error {
	start, from := time.Now(), w.version
	unproven := w.state.interrupted()
	if unproven {
		// Outlasting the resumes that failed keeps a server that fails each one late
		// from passing for healthy.
		s := w.shared
		proof := min(max(minProof, 2*w.longestFailure), s.StallTimeout, s.AccessRecheck/4, s.StalenessBound/4)
		defer time.AfterFunc(proof, func() { w.state.connected(ctx, from) }).Stop()
	} else {
		w.state.connected(ctx, from)
	}
	for {
		event, err := stream.Next()
		if err != nil {
			if unproven {
				w.longestFailure = max(w.longestFailure, time.Since(start))
			}
			return err
		}
		if unproven {
			w.state.connected(ctx, from)
			unproven, w.longestFailure = false, 0
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if err := w.sink.Event(event); err != nil {
			return err
		}
		w.version = event.Version
		if w.sink.Format() != w.format {
			return errReopen
		}
	}
}
