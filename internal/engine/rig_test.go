package engine_test

import (
	"context"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.opentelemetry.io/otel/metric/noop"
	"go.uber.org/goleak"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
	"k8s.io/apimachinery/pkg/types"

	"github.com/duckwatch/duckwatch/internal/engine"
	"github.com/duckwatch/duckwatch/internal/source"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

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

// A rig is a tracker on an engine on a simulated server, in a synctest bubble.
type rig struct {
	t       *testing.T
	server  *server
	engine  *engine.Engine
	tracker *tracker.Tracker
	logs    *observer.ObservedLogs

	mu    sync.Mutex
	wakes map[types.NamespacedName]int
}

func defaults() engine.Config {
	return engine.Config{
		IdleGrace: 30 * time.Second, AccessRecheck: time.Minute, StalenessBound: 2 * time.Minute, StallTimeout: 10 * time.Second,
		WidestRung: engine.RungCluster, KindLimit: 500, WatchLimit: 5000,
	}
}

func newRig(t *testing.T, config engine.Config) *rig {
	t.Helper()
	return newRigOn(t, newServer(0), config, func(s source.Source) source.Source { return s })
}

func newRigOn(t *testing.T, s *server, config engine.Config, wrap func(source.Source) source.Source) *rig {
	t.Helper()
	core, logs := observer.New(zap.InfoLevel)
	config.Logger, config.Meters = zap.New(core).Sugar(), noop.NewMeterProvider()
	e, err := engine.New(t.Context(), s, config)
	if err != nil {
		t.Fatal(err)
	}
	r := &rig{t: t, server: s, engine: e, logs: logs, wakes: map[types.NamespacedName]int{}}
	r.tracker = tracker.New(source.With(t.Context(), source.NewHandle(wrap(e))), func(key types.NamespacedName) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.wakes[key]++
	})
	return r
}

func keyOf(namespace, name int) types.NamespacedName {
	return types.NamespacedName{Namespace: namespaceOf(namespace), Name: nameOf(name)}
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

// get runs a pass in which the observer key reads the widget of the same name.
// It returns the value, or the error's reason.
func (r *rig) get(key types.NamespacedName) string {
	return r.getRef(key, tracker.Reference{APIVersion: "example.com/v1", Kind: "Widget", Name: key.Name})
}

func (r *rig) getRef(key types.NamespacedName, ref tracker.Reference) (result string) {
	err := r.tracker.Observe(r.t.Context(), key, func(ctx context.Context) error {
		got, err := tracker.Get[spec](ctx, ref)
		if err == nil {
			result = strconv.Itoa(got.Spec.Value)
		}
		return err
	})
	return result + tracker.Reason(err)
}

// getAll makes a pass of each of so many names in so many namespaces, and counts
// the results.
func (r *rig) getAll(namespaces, names int) map[string]int {
	results := map[string]int{}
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

// rungs counts the server's open watches by width.
func (r *rig) rungs() map[string]int {
	counts := map[string]int{}
	for _, scope := range r.server.openScopes() {
		switch {
		case scope.Name != "":
			counts["name"]++
		case scope.Namespace != "":
			counts["namespace"]++
		default:
			counts["cluster"]++
		}
	}
	return counts
}

// elapse moves the bubble's clock on, and lets all that it set off finish.
func elapse(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}
