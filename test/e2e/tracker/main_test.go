package tracker_test

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	zapobserver "go.uber.org/zap/zaptest/observer"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/workqueue"
	"knative.dev/pkg/logging"

	"github.com/duckwatch/duckwatch/internal/testenv"
	"github.com/duckwatch/duckwatch/internal/testenv/proxy"
	"github.com/duckwatch/duckwatch/pkg/duck"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

// Tests that stop the server, or count this process's memory or goroutines, are
// the ones that do not call t.Parallel.
var env *testenv.Env

func TestMain(m *testing.M) { os.Exit(testenv.Main(m, &env)) }

// needsStreaming stands in for t.Parallel in a test of what only a server can do that streams
// a watch's initial state. On any other, the test runs alone on one that does.
func needsStreaming(t *testing.T) {
	t.Helper()
	shared := env
	if streaming := env.Streaming(t); streaming == shared {
		t.Parallel()
	} else {
		env = streaming
		t.Cleanup(func() { env = shared })
	}
}

// A rig is a small controller. It runs a pass when an observer is added and
// when it is woken, and never otherwise, so a lost wake shows as a stale answer.
type rig struct {
	t       *testing.T
	ctx     context.Context
	stop    func()
	factory *duck.InformerFactory
	tracker *tracker.Tracker
	proxy   *proxy.Proxy
	logs    *zapobserver.ObservedLogs
	queue   workqueue.TypedInterface[types.NamespacedName]

	mu        sync.Mutex
	observers map[types.NamespacedName]*observer
}

// newRig starts a rig that reaches the server through a proxy of its own.
func newRig(t *testing.T, config *rest.Config, options ...duck.Option) *rig {
	t.Helper()
	return newRigWith(t, config, options, nil)
}

func newRigWith(t *testing.T, config *rest.Config, options []duck.Option, trackerOptions []tracker.Option) *rig {
	t.Helper()
	p := env.Proxy(t)
	core, logs := zapobserver.New(zapcore.InfoLevel)
	r := startRig(t, zap.New(core), p.Config(config), options, trackerOptions)
	r.proxy, r.logs = p, logs
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("watches:\n%s\nrequests:\n%s\nlog:\n%s", last(r.factory.Watches()), last(p.Requests()), last(r.logged("")))
		}
	})
	return r
}

func startRig(t *testing.T, logger *zap.Logger, config *rest.Config, options []duck.Option, trackerOptions []tracker.Option) *rig {
	t.Helper()
	ctx, cancel := context.WithCancel(logging.WithLogger(context.Background(), logger.Sugar()))
	r := &rig{t: t, queue: workqueue.NewTyped[types.NamespacedName](), observers: map[types.NamespacedName]*observer{}}
	var workers sync.WaitGroup
	r.stop = func() {
		r.queue.ShutDown()
		workers.Wait()
		cancel()
	}
	t.Cleanup(r.stop)

	var err error
	r.factory, err = duck.NewInformerFactory(ctx, config, options...)
	check(t, err)
	r.ctx = duck.WithInformerFactory(ctx, r.factory)
	r.tracker = tracker.New(r.ctx, r.wake, append(trackerOptions, tracker.WithNamespaces(tracker.AllNamespaces))...)
	for range 4 {
		workers.Go(r.work)
	}
	return r
}

func (r *rig) lookup(key types.NamespacedName) *observer {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.observers[key]
}

func (r *rig) wake(key types.NamespacedName) {
	if o := r.lookup(key); o != nil {
		o.wakes.Add(1)
		r.queue.Add(key)
	}
}

func (r *rig) work() {
	for {
		key, done := r.queue.Get()
		if done {
			return
		}
		if o := r.lookup(key); o != nil {
			o.pass()
		} else {
			r.tracker.Forget(key)
		}
		r.queue.Done(key)
	}
}

// watches waits until the factory's watches by scope are exactly these, all live.
func (r *rig) watches(want map[string]int) {
	r.t.Helper()
	testenv.Eventually(r.t, func() error {
		got := map[string]int{}
		for _, w := range r.factory.Watches() {
			if w.State == "Live" {
				got[w.Scope]++
			} else {
				got[w.State+" "+w.Scope]++
			}
		}
		return equal("watches", fmt.Sprint(got), fmt.Sprint(want))
	})
}

// cached returns how many objects the factory holds.
func (r *rig) cached() (objects int) {
	for _, w := range r.factory.Watches() {
		objects += w.Objects
	}
	return objects
}

// requested waits until the proxy has logged n requests that match.
func (r *rig) requested(n int, matches ...proxy.Match) []proxy.Request {
	r.t.Helper()
	testenv.Eventually(r.t, func() error { return atLeast("matching requests", len(r.proxy.Requests(matches...)), n) })
	return r.proxy.Requests(matches...)
}

// logged returns the log lines, with their fields, that hold text.
func (r *rig) logged(text string) (lines []string) {
	for _, entry := range r.logs.All() {
		if line := fmt.Sprint(entry.Time.Format("15:04:05.000 "), entry.Message, " ", entry.ContextMap()); strings.Contains(line, text) {
			lines = append(lines, line)
		}
	}
	return lines
}

func serverWatches(t *testing.T, crd testenv.CRD, want int) {
	t.Helper()
	testenv.Eventually(t, func() error { return equal("the server's watches", env.OpenWatches(t, crd.Resource()), want) })
}

// promptly fails if what has just been waited for took longer than promised.
func promptly(t *testing.T, what string, start time.Time, promised time.Duration) {
	t.Helper()
	took := time.Since(start).Round(time.Millisecond)
	if t.Logf("%s took %v", what, took); took > promised {
		t.Errorf("that is more than the promised %v", promised)
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](what string, got, want T) error {
	if got != want {
		return fmt.Errorf("%s: got %v, want %v", what, got, want)
	}
	return nil
}

func atLeast(what string, got, want int) error {
	if got < want {
		return fmt.Errorf("%s: got %d, want at least %d", what, got, want)
	}
	return nil
}

func atMost(what string, got, want int) error {
	if got > want {
		return fmt.Errorf("%s: got %d, want at most %d", what, got, want)
	}
	return nil
}

func mentions(err error, parts ...string) error {
	if err == nil && len(parts) > 0 {
		return fmt.Errorf("got no error, want one that mentions %q", parts)
	}
	if i := slices.IndexFunc(parts, func(part string) bool { return !strings.Contains(err.Error(), part) }); i >= 0 {
		return fmt.Errorf("the error %q does not mention %q", err.Error(), parts[i])
	}
	return nil
}

// last formats the end of a list for a failure's report.
func last[T any](items []T) string {
	var text strings.Builder
	for _, item := range items[max(0, len(items)-25):] {
		fmt.Fprintf(&text, "  %+v\n", item)
	}
	return text.String()
}
