package watch_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.opentelemetry.io/otel/metric/noop"
	"go.uber.org/goleak"
	"go.uber.org/zap"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	apiwatch "k8s.io/apimachinery/pkg/watch"

	"github.com/duckwatch/duckwatch/internal/engine/pace"
	"github.com/duckwatch/duckwatch/internal/engine/telemetry"
	"github.com/duckwatch/duckwatch/internal/engine/watch"
	"github.com/duckwatch/duckwatch/internal/kube/kinds"
	"github.com/duckwatch/duckwatch/internal/kube/kubeapi"
	"github.com/duckwatch/duckwatch/internal/kube/shape"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A world is both the server and the sink of one watch, and logs what passes between
// them. The server is always at version 9.
type world struct {
	kubeapi.Server
	shared *watch.Shared
	watch  *watch.Watch
	// ends takes the error that the open stream is to end with.
	ends chan error

	mu  sync.Mutex
	log []string
	// refusals are the errors of the next requests, and down that of all.
	refusals []error
	down     error
	state    string
}

func start(t *testing.T, spec watch.Spec) *world {
	t.Helper()
	metrics, err := telemetry.New(noop.NewMeterProvider(), nil)
	if err != nil {
		t.Fatal(err)
	}
	w := &world{ends: make(chan error)}
	w.shared = &watch.Shared{
		Server: w, Scheduler: pace.NewScheduler(), Metrics: metrics, Logger: zap.NewNop().Sugar(),
		AccessRecheck: time.Hour, StalenessBound: 20 * time.Second, StallTimeout: 10 * time.Second,
	}
	w.watch = watch.New(w.shared, spec, w)
	w.shared.Scheduler.Go(t.Context(), spec.Claim(), func(turn *pace.Turn) { w.watch.Run(t.Context(), turn) })
	return w
}

func (w *world) with(edit func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	edit()
}

// after returns what is logged until some time has passed.
func (w *world) after(d time.Duration) (log string) {
	time.Sleep(d)
	synctest.Wait()
	w.with(func() { log, w.log = strings.Join(w.log, ", "), nil })
	return log
}

func (w *world) request(text string) (err error) {
	w.with(func() {
		if err = w.down; err == nil {
			w.log = append(w.log, text)
		}
		if len(w.refusals) > 0 {
			err, w.refusals = w.refusals[0], w.refusals[1:]
		}
	})
	return err
}

func (w *world) List(_ context.Context, _ kubeapi.Target, opts kubeapi.ListOptions, _ func(*shape.Raw) error) (metav1.ListMeta, error) {
	return metav1.ListMeta{ResourceVersion: "9"}, w.request(fmt.Sprint("list ", opts.Limit))
}

func (w *world) Watch(ctx context.Context, _ kubeapi.Target, opts kubeapi.WatchOptions) (kubeapi.Stream, error) {
	return &stream{ctx, w.ends, opts.Initial}, w.request("watch " + cmp.Or(opts.ResourceVersion, "initial"))
}

type stream struct {
	ctx     context.Context
	ends    chan error
	initial bool
}

func (*stream) Close() error { return nil }

func (s *stream) Next() (shape.Event, error) {
	if s.initial {
		s.initial = false
		return shape.Event{Type: apiwatch.Bookmark, Version: "9", InitialEventsEnd: true}, nil
	}
	select {
	case err := <-s.ends:
		return shape.Event{}, err
	case <-s.ctx.Done():
		return shape.Event{}, context.Cause(s.ctx)
	}
}

func (*world) Format() shape.Format                    { return shape.JSON }
func (w *world) Initial(context.Context) watch.Initial { return w }
func (*world) Check() func(metav1.ListMeta) error      { return func(metav1.ListMeta) error { return nil } }
func (*world) Known() string                           { return "5" }
func (*world) Event(shape.Event) error                 { return nil }
func (*world) Add(*shape.Raw) error                    { return nil }
func (*world) Remove(*shape.Raw)                       {}
func (*world) Finish(string) error                     { return nil }
func (*world) Close()                                  {}

func (w *world) Report(status watch.Status) {
	state := [...]string{"Pending", "Live", "Reconnecting", "Unavailable", "Denied"}[status.State]
	if status.Lasting {
		state += " lasting"
	}
	w.with(func() {
		if state != w.state || status.State == watch.Live {
			w.log, w.state = append(w.log, strings.TrimSpace(state+" "+status.Version+status.Denial.Verb)), state
		}
	})
}

var (
	byName     = watch.Spec{Scope: kinds.Scope{Name: "a"}}
	bySelector = watch.Spec{Scope: kinds.Scope{Selector: "a=b"}}
	wide       = watch.Spec{Wide: true}

	errRefused   = errors.New("connection refused")
	errForbidden = apierrors.NewForbidden(schema.GroupResource{}, "", errors.New("no"))
	errExpired   = apierrors.NewResourceExpired("too old")
)

func expect(t *testing.T, got, want string) {
	t.Helper()
	if got != want {
		t.Fatalf("got  %s\nwant %s", got, want)
	}
}

func TestAWatchResumesOnlyWhereTheServerCannotHaveBeenRestored(t *testing.T) {
	for name, c := range map[string]struct {
		spec     watch.Spec
		end      error
		refusals []error
		want     string
	}{
		"a clean end":           {wide, io.EOF, nil, "watch 5, Live 5"},
		"a 429":                 {byName, io.EOF, []error{apierrors.NewTooManyRequests("busy", 1)}, "watch 9, watch 9, Live 9"},
		"a broken connection":   {wide, io.ErrUnexpectedEOF, nil, "list 1, watch 5, Live 5"},
		"the same for a name":   {byName, io.ErrUnexpectedEOF, nil, "watch initial, Live 9"},
		"and with no list verb": {bySelector, io.ErrUnexpectedEOF, []error{errForbidden}, "list 1, watch initial, Live 9"},
		"a server that is away": {wide, io.EOF, []error{errRefused}, "watch 5, list 1, watch 9, Live 9"},
		"lost history":          {wide, errExpired, nil, "list 1, watch 9, Live 9"},
		"a garbled frame":       {bySelector, shape.ErrGarbled, nil, "watch initial, Live 9"},
		"a revoked right":       {wide, io.EOF, []error{errForbidden}, "watch 5, Denied watch"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				w := start(t, c.spec)
				expect(t, w.after(time.Second), map[bool]string{true: "list 1, watch 5, Live 5", false: "watch initial, Live 9"}[c.spec.Wide])
				w.with(func() { w.refusals = c.refusals })
				w.ends <- c.end
				expect(t, w.after(time.Minute), "Reconnecting, "+c.want)
			})
		})
	}
}

func TestARecheckIsNoChangeOfStateAndAResyncIsReported(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := start(t, byName)
		expect(t, w.after(time.Hour), "watch initial, Live 9, watch 9")
		w.watch.Resync()
		expect(t, w.after(time.Second), "watch initial, Live 9")
	})
}

func TestAnOutageLastsBeforeItIsUnavailable(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := start(t, byName)
		w.after(time.Second)
		w.with(func() { w.down = errRefused })
		w.ends <- io.EOF
		expect(t, w.after(4*time.Second), "Reconnecting")
		expect(t, w.after(15*time.Second), "Reconnecting lasting")
		expect(t, w.after(2*time.Second), "Unavailable lasting")
		w.with(func() { w.down = nil })
		expect(t, w.after(10*time.Second), "watch initial, Live 9")
	})
}

func TestTimeInTheSchedulersQueueIsNoOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := start(t, byName)
		w.after(time.Second)
		for range 60 * pace.MaxInFlight { // these hang, and take over a minute to go through
			w.shared.Scheduler.Go(t.Context(), pace.Claim{Reconnect: true}, func(*pace.Turn) {})
		}
		w.ends <- io.EOF
		expect(t, w.after(time.Minute), "Reconnecting")
		expect(t, w.after(time.Minute), "watch 9, Live 9")
	})
}

func TestAWatchBeginsAgainAfterABackoffThatCouldHideARestore(t *testing.T) {
	for want, spec := range map[string]watch.Spec{"watch initial": bySelector, "list 1, watch 9": wide} {
		synctest.Test(t, func(t *testing.T) {
			w := start(t, spec)
			for range 7 { // each send waits for the watch to be open again
				w.ends <- io.EOF
			}
			w.after(0)
			expect(t, w.after(time.Minute), want+", Live 9")
		})
	}
}
