package sets_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"path"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/zap"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"knative.dev/pkg/logging"

	"github.com/duckwatch/duckwatch/internal/failure"
	"github.com/duckwatch/duckwatch/internal/testenv"
	"github.com/duckwatch/duckwatch/pkg/apply"
	"github.com/duckwatch/duckwatch/pkg/duck"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

var (
	crashSeed  = flag.Uint64("crash.seed", 1, "the first seed of the crash test")
	crashSeeds = flag.Uint64("crash.seeds", 1, "how many seeds the crash test runs")
)

// Each case follows one parent while its children are created, then changed and pruned, and then
// finalized. In each of those stages a new controller dies at its n-th request, and another takes over.
// The cases go on until n is more than any stage has requests.
func TestACrashAtAnyRequestOrphansNothingAndDeletesNothingThatShouldStay(t *testing.T) {
	t.Parallel()
	const workerCount = 8
	near, far := env.Namespace(t), env.Namespace(t)
	for seed := *crashSeed; seed < *crashSeed+*crashSeeds; seed++ {
		var cases atomic.Int64
		var outlived atomic.Bool
		var workers sync.WaitGroup
		for range workerCount {
			workers.Go(func() {
				// The bound is for a run that picks one case by its name.
				for n := cases.Add(1) + 1; n < 1000 && !outlived.Load() && !t.Failed(); n = cases.Add(1) + 1 {
					at := death{request: n / 2, answered: n%2 == 1}
					t.Run(fmt.Sprintf("seed %d %s", seed, at), func(t *testing.T) {
						if !crashes(newWorld(t, near, far), seed, at) {
							outlived.Store(true)
						}
					})
				}
			})
		}
		workers.Wait()
		// A controller cannot create the children with fewer.
		if requests := (cases.Load() - 2*workerCount) / 2; requests < int64(len(firstChildren)) && !t.Failed() {
			t.Errorf("the controller has died at no more than %d requests", requests)
		}
	}
}

// crashes plays one case, and reports whether a controller has died in it.
func crashes(w *world, seed uint64, at death) (died bool) {
	// The stages are the same for all cases of a seed, so that n counts the same requests. Those of
	// the first seed are chosen, and the others are random.
	stages, luck := rand.New(rand.NewPCG(seed, 0)), rand.New(rand.NewPCG(seed, uint64(2*at.request)+map[bool]uint64{true: 1}[at.answered]))
	policies := []metav1.DeletionPropagation{metav1.DeletePropagationBackground, metav1.DeletePropagationForeground, metav1.DeletePropagationOrphan}
	first, second := firstChildren, secondChildren
	if seed > 1 {
		first, second = append(someOf(stages), "near-1", "far-1", "role"), append(someOf(stages), "far-2")
	}

	w.createParent()
	survivor := w.start(death{}, 0)
	for _, goal := range [][]string{first, second, nil} {
		// The survivor of the stage before hears nothing of this one.
		release := survivor.holdWatches()
		if goal != nil {
			w.declare(goal)
		} else {
			w.deleteParent(policies[(seed-1)%3])
		}
		victim := w.start(at, time.Duration(luck.IntN(2))*20*time.Millisecond)
		victim.runUntilDeadOrDone()
		died = died || victim.dead.Load()
		victim.end()
		w.isSafe("after the crash")

		meanwhile := luck.IntN(4)
		switch {
		case goal == nil:
		case meanwhile == 0:
			w.deleteParent(policies[luck.IntN(2)])
		case meanwhile == 1:
			w.declare(someOf(luck))
		}
		if luck.IntN(3) == 0 {
			survivor.end()
			survivor = w.start(death{}, 0)
		}
		if luck.IntN(3) > 0 {
			outdated := w.copies[len(w.copies)-1-luck.IntN(min(len(w.copies), 4))]
			w.t.Logf("a pass on version %s of the parent ends on: %v", outdated.GetResourceVersion(), survivor.pass(outdated))
			w.isSafe("after a pass on an outdated parent")
		}
		if parent := w.parent(); parent != nil {
			w.t.Logf("the first pass ends on: %v", survivor.pass(parent))
			w.isSafe("after the first pass")
		}
		release()
		survivor.converges()

		if goal != nil && meanwhile < 2 {
			if meanwhile == 0 {
				w.createParent()
			}
			w.declare(goal)
			survivor.converges()
		}
	}
	return died
}

// A death says at which of its requests a controller dies: before it is sent, or once the server has answered.
type death struct {
	request  int64
	answered bool
}

func (d death) String() string {
	return fmt.Sprint(map[bool]string{false: "before", true: "after"}[d.answered], " request ", d.request)
}

// A mortal is a controller that can die. It is immortal with the zero death.
type mortal struct {
	*world
	at       death
	requests atomic.Int64
	dead     atomic.Bool
	// writing is held for reading by each write that is under way.
	writing sync.RWMutex
	// lags[n] has the watches that were opened after n holds. There is one hold for each stage.
	lags  [4]testenv.Lag
	holds atomic.Int64

	ctx     context.Context // it ends with the controller
	stop    context.CancelFunc
	tracker *tracker.Tracker
	woken   atomic.Bool
	// These are of the last pass.
	err     error
	version string
}

func (w *world) start(at death, delay time.Duration) *mortal {
	m := &mortal{world: w, at: at}
	config := env.Config()
	for n := range m.lags {
		lag := &m.lags[n]
		lag.Delay, lag.Only = delay, func(*http.Request) bool { return m.holds.Load() == int64(n) }
		for _, resource := range crashResources {
			config = lag.Config(config, resource.Resource)
		}
	}
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return testenv.RoundTripFunc(func(r *http.Request) (*http.Response, error) { return m.send(next, r) })
	})
	m.ctx, m.stop = context.WithCancel(logging.WithLogger(w.t.Context(), zap.NewNop().Sugar()))
	w.t.Cleanup(m.end)
	factory, err := duck.NewInformerFactory(m.ctx, config)
	must(w.t, err)
	m.tracker = tracker.New(duck.WithInformerFactory(m.ctx, factory), func(types.NamespacedName) { m.woken.Store(true) })
	return m
}

var errDead = errors.New("the controller has died")

func (m *mortal) send(next http.RoundTripper, r *http.Request) (*http.Response, error) {
	if r.Method != http.MethodGet {
		// A write that has been sent takes effect, and does so before the next controller starts.
		m.writing.RLock()
		defer m.writing.RUnlock()
		r = r.WithContext(context.WithoutCancel(r.Context()))
	}
	fatal := m.requests.Add(1) == m.at.request
	if m.dead.Load() || fatal && !m.at.answered {
		m.die()
		return nil, errDead
	}
	resp, err := next.RoundTrip(r)
	if err != nil {
		return nil, err
	}
	if name := path.Base(r.URL.Path); r.Method == http.MethodDelete && resp.StatusCode < 300 && m.mustStay(name) {
		m.t.Errorf("the controller has deleted %s", name)
	}
	if fatal {
		m.t.Logf("dying after %s %s", r.Method, r.URL.Path)
	}
	if fatal || m.dead.Load() {
		m.die()
		return nil, errors.Join(errDead, resp.Body.Close())
	}
	return resp, nil
}

func (m *mortal) die() {
	m.dead.Store(true)
	m.stop()
}

// end returns once none of the controller's writes is under way.
func (m *mortal) end() {
	m.die()
	m.writing.Lock()
	defer m.writing.Unlock()
}

// holdWatches holds back the events of the watches that are open. Those that open later are not held.
func (m *mortal) holdWatches() (release func()) {
	var releases []func()
	for n := range m.holds.Add(1) {
		releases = append(releases, m.lags[n].Hold())
	}
	return func() {
		for _, each := range releases {
			each()
		}
	}
}

func (m *mortal) pass(parent *unstructured.Unstructured) error {
	m.woken.Store(false)
	parent, m.version = parent.DeepCopy(), parent.GetResourceVersion()
	m.err = m.tracker.Observe(m.ctx, types.NamespacedName{Namespace: m.near, Name: m.name}, func(ctx context.Context) error {
		set := apply.NewSet(ctx, m.name, parent, apply.Anywhere())
		if parent.GetDeletionTimestamp() != nil {
			return set.Finalize(ctx)
		}
		return set.Sync(ctx, m.childrenOf(parent)...)
	})
	return m.err
}

// step makes a pass if a framework would: for a wake, a new version of the parent, or an error that
// no wake follows. It returns nil if the parent has gone or the last pass has succeeded.
func (m *mortal) step() error {
	parent := m.parent()
	if parent == nil {
		return nil
	}
	if m.woken.Load() || parent.GetResourceVersion() != m.version || m.err != nil && !failure.AllTracked(m.err) {
		return m.pass(parent)
	}
	return m.err
}

func (m *mortal) runUntilDeadOrDone() {
	m.t.Helper()
	testenv.Eventually(m.t, func() error {
		if err := m.step(); !m.dead.Load() {
			return err
		}
		return nil
	})
}

func (m *mortal) converges() {
	m.t.Helper()
	testenv.Eventually(m.t, func() error {
		if err := m.step(); err != nil {
			return err
		}
		return m.isSettled(m.isSafe("while the next controller runs"))
	})
}

func someOf(luck *rand.Rand) []string {
	return slices.DeleteFunc(slices.Clone(allChildren), func(string) bool { return luck.IntN(2) == 0 })
}
