package engine_test

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.opentelemetry.io/otel"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	"go.uber.org/goleak"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
	"k8s.io/apimachinery/pkg/types"
	"knative.dev/pkg/logging"

	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/internal/kube/kinds"
	"github.com/duckwatch/duckwatch/pkg/duck"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var errRefused = errors.New("connection refused")

// spec is the shape that the tests read widgets in.
type spec struct {
	Metadata struct {
		Namespace       string `json:"namespace"`
		Name            string `json:"name"`
		ResourceVersion string `json:"resourceVersion"`
	} `json:"metadata"`
	Spec struct {
		Value int `json:"value"`
	} `json:"spec"`
}

// A rig is a tracker on a factory on a simulated server, in a synctest bubble.
type rig struct {
	t       *testing.T
	ctx     context.Context
	server  *server
	factory *duck.InformerFactory
	tracker *tracker.Tracker
	logs    *observer.ObservedLogs
	metrics *sdkmetric.ManualReader
	// kind is what get reads.
	kind kinds.Resource

	mu    sync.Mutex
	wakes map[types.NamespacedName]int
}

// simulate runs a test in a bubble, with a new rig.
func simulate(t *testing.T, test func(*testing.T, *rig), options ...duck.Option) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		test(t, newRig(t, newServer(0), options, func(s source.Source) source.Source { return s }))
	})
}

func newRig(t *testing.T, s *server, options []duck.Option, wrap func(source.Source) source.Source) *rig {
	t.Helper()
	core, logs := observer.New(zap.InfoLevel)
	metrics := sdkmetric.NewManualReader()
	otel.SetMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(metrics))) // no test here is parallel
	factory := must(duck.NewInformerFactory(logging.WithLogger(t.Context(), zap.New(core).Sugar()), s.config("cluster"), options...))
	r := &rig{t: t, server: s, factory: factory, logs: logs, metrics: metrics, kind: widgets, wakes: map[types.NamespacedName]int{}}
	r.ctx = source.With(t.Context(), source.NewHandle(wrap((*source.Handle)(factory).Source())))
	r.tracker = tracker.New(r.ctx, r.wake, tracker.WithNamespaces(tracker.AllNamespaces))
	return r
}

func (r *rig) wake(key types.NamespacedName) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.wakes[key]++
}

func keyOf(namespace, name int) types.NamespacedName {
	return types.NamespacedName{Namespace: namespaceOf(namespace), Name: nameOf(name)}
}

func refTo(kind kinds.Resource, key types.NamespacedName) tracker.Reference {
	return tracker.Reference{APIVersion: kind.GroupVersion().String(), Kind: kind.Kind, Namespace: key.Namespace, Name: key.Name}
}

// takeWakes returns how often an observer was woken since the last call.
func (r *rig) takeWakes(key types.NamespacedName) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	defer delete(r.wakes, key)
	return r.wakes[key]
}

func (r *rig) takeAllWakes() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	defer clear(r.wakes)
	total := 0
	for _, n := range r.wakes {
		total += n
	}
	return total
}

// get runs a pass in which the observer key reads the object of the same name.
// It returns the value, or the error's reason.
func (r *rig) get(key types.NamespacedName) string { return r.getRef(key, refTo(r.kind, key)) }

func (r *rig) getRef(key types.NamespacedName, ref tracker.Reference) string {
	value, err := r.read(key, ref)
	return value + tracker.Reason(err)
}

func (r *rig) read(key types.NamespacedName, ref tracker.Reference) (value string, err error) {
	err = r.tracker.Observe(r.ctx, key, func(ctx context.Context) error {
		got, err := tracker.Get[spec](ctx, ref)
		if err == nil {
			value = strconv.Itoa(got.Spec.Value)
		}
		return err
	})
	return value, err
}

type counts = map[string]int

// getAll makes a pass of each of so many names in so many namespaces, and counts
// the results.
func (r *rig) getAll(namespaces, names int) counts {
	results := counts{}
	for namespace := range namespaces {
		for name := range names {
			results[r.get(keyOf(namespace, name))]++
		}
	}
	return results
}

func (r *rig) forgetIf(gone func(types.NamespacedName) bool) {
	for _, key := range r.tracker.Observers() {
		if gone(key) {
			r.tracker.Forget(key)
		}
	}
}

// scopes counts the server's open watches by width.
func (r *rig) scopes() counts {
	found := counts{}
	for _, request := range r.server.open() {
		found[request.scope.Width()]++
	}
	return found
}

// cached returns how many objects the factory holds, as its metric says.
func (r *rig) cached() (objects int) {
	var collected metricdata.ResourceMetrics
	if err := r.metrics.Collect(r.ctx, &collected); err != nil {
		r.t.Fatal(err)
	}
	for _, m := range collected.ScopeMetrics[0].Metrics {
		if m.Name == "duckwatch.cached.objects" {
			return int(m.Data.(metricdata.Gauge[int64]).DataPoints[0].Value)
		}
	}
	r.t.Fatal("there is no metric of cached objects")
	return 0
}

// elapse moves the bubble's clock on, and lets all that it set off finish.
func elapse(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func expect[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

func atMost(t *testing.T, what string, got, limit int) {
	t.Helper()
	if got > limit {
		t.Fatalf("%s: got %d, want at most %d", what, got, limit)
	}
}
