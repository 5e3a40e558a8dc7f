package engine_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/duckwatch/duckwatch/internal/kinds"
	"github.com/duckwatch/duckwatch/internal/shape"
	"github.com/duckwatch/duckwatch/internal/source"
	"github.com/duckwatch/duckwatch/pkg/duck"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

var modelSeeds = flag.Uint64("model.seeds", 10, "how many seeds the model test runs")

// TestRandomHistoriesKeepTheGuarantees runs random passes, writes, faults and
// changes of demand and access against a log of what was true at each version.
func TestRandomHistoriesKeepTheGuarantees(t *testing.T) {
	rungsSeen := map[string]bool{}
	for seed := range *modelSeeds {
		t.Run(fmt.Sprintf("seed=%d", seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				m := newModel(t, seed)
				for range 4 {
					m.era()
					for _, w := range m.engine.Watches() {
						rungsSeen[w.Scope] = true
					}
				}
				m.finish()
			})
		})
	}
	if *modelSeeds >= 10 && !strings.Contains(flag.Lookup("test.run").Value.String(), "/") {
		for _, scope := range []string{"name", "namespace", "cluster"} {
			if !rungsSeen[scope] {
				t.Errorf("no history reached the %s rung", scope)
			}
		}
	}
}

// A need is one tracked call.
type need struct {
	scope kinds.Scope
	// tracks makes it Track, which returns nothing, instead of Get or List.
	tracks bool
}

func (n need) reference() tracker.Reference {
	ref := tracker.Reference{APIVersion: "example.com/v1", Kind: "Widget", Namespace: n.scope.Namespace, Name: n.scope.Name}
	if n.scope.Name == "" {
		ref.Selector = &metav1.LabelSelector{}
	}
	if id, selects := strings.CutPrefix(n.scope.Selector, "id="); selects {
		ref.Selector.MatchLabels = map[string]string{"id": id}
	}
	if ref.Namespace == "" {
		ref.Namespace = tracker.AllNamespaces
	}
	return ref
}

// A sighting is what a pass learned of one need.
type sighting struct {
	// version is the earliest at which the answer can have been true. For Track
	// it is the server's at the time.
	version int
	err     error
}

type modelObserver struct {
	// last holds the reads of the last pass, and kept those of the last settled.
	last, kept map[need]sighting
}

type model struct {
	*rig
	auditor           *auditor
	random            *rand.Rand
	namespaces, names int
	observers         map[types.NamespacedName]*modelObserver
	// readAt is the version that each need's reads have reached.
	readAt map[need]int
	// hot objects get most writes and reads, so that they race with handovers.
	hot        []types.NamespacedName
	restricted bool
}

func newModel(t *testing.T, seed uint64) *model {
	m := &model{random: rand.New(rand.NewPCG(seed, 2)), observers: map[types.NamespacedName]*modelObserver{}, readAt: map[need]int{}}
	m.namespaces, m.names = []int{1, 2, 8, 200}[m.random.IntN(4)], 30
	s := newServer(seed)
	s.maxLag, s.noStreaming, s.listsRules = 200*time.Millisecond, seed%5 == 4, seed%2 == 0
	config := defaults()
	config.IdleGrace = []time.Duration{time.Microsecond, 300 * time.Millisecond}[m.random.IntN(2)]
	config.AccessRecheck = 40 * time.Second
	m.rig = newRigOn(t, s, config, func(s source.Source) source.Source {
		m.auditor = &auditor{Source: s, t: t, woken: map[types.NamespacedName]map[need]source.ChangeType{}}
		return m.auditor
	})
	for range 4 {
		m.hot = append(m.hot, m.coldKey())
	}
	return m
}

func (m *model) coldKey() types.NamespacedName {
	return keyOf(m.random.IntN(m.namespaces), m.random.IntN(m.names))
}

func (m *model) key() types.NamespacedName {
	if m.random.IntN(2) == 0 {
		return m.hot[m.random.IntN(len(m.hot))]
	}
	return m.coldKey()
}

func (m *model) need() need {
	key := m.key()
	n := need{scope: kinds.Scope{Namespace: key.Namespace, Name: key.Name}, tracks: m.random.IntN(5) == 0}
	switch roll := m.random.IntN(200); {
	case roll == 0:
		n.scope.Name = ""
	case roll < 5:
		n.scope = kinds.Scope{Selector: "id=" + strconv.Itoa(m.random.IntN(3))}
	case roll < 30:
		n.scope.Name, n.scope.Selector = "", "id="+strconv.Itoa(m.random.IntN(3))
	}
	return n
}

// era is a stretch of activity, and then a calm in which all must come right.
func (m *model) era() {
	if m.random.IntN(4) == 0 {
		m.changeAccess()
	}
	demand := 0
	for step := range 150 {
		if step%30 == 0 {
			demand = []int{1, 1, 2, 12, 80}[m.random.IntN(5)]
		}
		m.step(demand)
		if m.random.IntN(2) == 0 {
			time.Sleep(time.Duration(m.random.IntN(60)) * time.Millisecond)
		}
	}
	elapse(time.Minute)
	// Forbidden scopes take turns, and only those that were granted matter.
	for range 30 {
		if !slices.ContainsFunc(m.engine.Watches(), m.awaitsProbe) {
			break
		}
		elapse(time.Minute)
	}
	elapse(10 * time.Second)
	for key, o := range m.observers {
		m.checkWakes(key, o)
	}
	for key, o := range m.observers {
		m.pass(key, slices.Collect(maps.Keys(o.last)), nil)
		m.checkTruth(key, o)
	}
}

// awaitsProbe reports whether a denial that readers see may be out of date.
func (m *model) awaitsProbe(w source.WatchStatus) bool {
	if w.State != "Forbidden" || w.Dependents == 0 {
		return false
	}
	// A namespace's denial also stands for the names that its rules leave out.
	if w.Scope == "namespace" && w.Selector == "" && m.server.listsRules && m.allowed(need{scope: kinds.Scope{Namespace: w.Namespace, Name: "w1"}}) {
		return true
	}
	return m.allowed(need{scope: kinds.Scope{Namespace: w.Namespace, Name: w.Name}})
}

func (m *model) step(demand int) {
	observer := types.NamespacedName{Namespace: "observers", Name: strconv.Itoa(m.random.IntN(5))}
	switch roll := m.random.IntN(100); {
	case roll < 35:
		m.server.edit(m.key(), func(w *widget) {
			*[]*int{&w.value, &w.noise, &w.labelID}[m.random.IntN(3)] = m.random.IntN(3)
		})
	case roll < 45:
		m.server.remove(m.key())
	case roll < 65:
		needs := make([]need, demand)
		for i := range needs {
			needs[i] = m.need()
		}
		m.pass(observer, needs, []error{nil, nil, nil, errors.New("failed write")}[m.random.IntN(4)])
	case roll < 93:
		if o := m.observers[observer]; o != nil {
			m.pass(observer, slices.Collect(maps.Keys(o.last)), nil)
		}
	case roll < 97:
		m.tracker.Forget(observer)
		delete(m.observers, observer)
	case roll < 99:
		m.server.cut(0.3, []error{io.EOF, io.ErrUnexpectedEOF}[m.random.IntN(2)])
	default:
		m.server.with(func() { m.server.compacted = len(m.server.log) })
		m.server.cut(0.5, apierrors.NewResourceExpired("too old resource version"))
	}
}

func (m *model) changeAccess() {
	allows := []func(kinds.Scope) bool{
		func(kinds.Scope) bool { return true },
		func(s kinds.Scope) bool { return s.Namespace != "" },
		func(s kinds.Scope) bool { return s.Namespace != "" && s.Namespace != "n1" },
		func(s kinds.Scope) bool { return strings.HasPrefix(s.Name, "w1") },
	}[m.random.IntN(4)]
	m.server.with(func() { m.server.allows = allows })
	m.restricted = true
}

func (m *model) allowed(n need) (allowed bool) {
	m.server.with(func() { allowed = m.server.allows(n.scope) })
	return allowed
}

func (m *model) pass(key types.NamespacedName, needs []need, result error) {
	o := m.observers[key]
	if o == nil {
		o = &modelObserver{}
		m.observers[key] = o
	}
	// Wakes that are under way belong to the pass before.
	synctest.Wait()
	m.takeWakes(key)
	m.auditor.take(key)
	o.last = map[need]sighting{}
	err := m.tracker.Observe(m.t.Context(), key, func(ctx context.Context) error {
		errs := []error{result}
		for _, n := range needs {
			o.last[n] = m.read(ctx, n)
			errs = append(errs, o.last[n].err)
		}
		return errors.Join(errs...)
	})
	if result == nil && !errors.Is(err, duck.ErrPending) {
		o.kept = o.last
	}

	// Guarantee 6: the dependencies are those of this pass and the last settled.
	want := map[need]sighting{}
	maps.Copy(want, o.kept)
	maps.Copy(want, o.last)
	explanation, _ := m.tracker.Explain(key)
	if len(explanation.References) != len(want) {
		m.t.Fatalf("%s has %d dependencies, want %d", key, len(explanation.References), len(want))
	}
}

func (m *model) read(ctx context.Context, n need) sighting {
	var seen []*spec
	var err error
	switch {
	case n.tracks:
		if err := tracker.Track(ctx, n.reference()); err != nil {
			m.t.Fatal(err)
		}
		return sighting{version: m.version()}
	case n.scope.Name == "":
		seen, err = tracker.List[spec](ctx, n.reference())
	default:
		var one *spec
		if one, err = tracker.Get[spec](ctx, n.reference()); err == nil {
			seen = append(seen, one)
		}
	}
	if err != nil && !apierrors.IsNotFound(err) {
		return sighting{err: err}
	}

	// Guarantee 2: the answer was true at some version not before the last read.
	got := map[types.NamespacedName]int{}
	for _, s := range seen {
		got[types.NamespacedName{Namespace: s.Metadata.Namespace, Name: s.Metadata.Name}], _ = strconv.Atoi(s.Metadata.ResourceVersion)
	}
	for version, state := range m.history(n.scope, m.readAt[n]) {
		if maps.EqualFunc(state, got, func(w *widget, version int) bool { return w.version == version }) {
			m.readAt[n] = version
			return sighting{version: version}
		}
	}
	m.t.Fatalf("read of %+v gave versions %v, which were not current at or after version %d", n, got, m.readAt[n])
	return sighting{}
}

func (m *model) version() (version int) {
	m.server.with(func() { version = len(m.server.log) })
	return version
}

// history yields a scope's objects at a version, and after each later change.
func (m *model) history(scope kinds.Scope, from int) func(func(int, map[types.NamespacedName]*widget) bool) {
	return func(yield func(int, map[types.NamespacedName]*widget) bool) {
		state := map[types.NamespacedName]*widget{}
		for i, w := range m.server.log { // only this goroutine appends to it
			was, is := w.old.in(scope), w.current.in(scope)
			if was {
				delete(state, w.old.key)
			}
			if is {
				state[w.current.key] = w.current
			}
			if version := i + 1; (version == max(from, 1) || version > from && (was || is)) && !yield(version, state) {
				return
			}
		}
	}
}

// changesSince reports whether a need's shape has ever differed from what it was
// at a version, and whether it differs now.
func (m *model) changesSince(n need, from int) (ever, now bool) {
	var first map[types.NamespacedName]*widget
	for _, state := range m.history(n.scope, from) {
		if first == nil {
			first = maps.Clone(state)
		}
		now = !maps.EqualFunc(first, state, func(a, b *widget) bool {
			return a.uid == b.uid && a.value == b.value && (!n.tracks || a.version == b.version)
		})
		ever = ever || now
	}
	return ever, now
}

// checkWakes holds each need to guarantees 1 and 4 on its own, so that a wake for
// one cannot cover up for another.
func (m *model) checkWakes(key types.NamespacedName, o *modelObserver) {
	woken := m.auditor.take(key)
	if len(woken) > 0 && m.takeWakes(key) == 0 {
		m.t.Fatalf("guarantee 1: the tracker did not pass on the wakes of %s", key)
	}
	for n, s := range o.last {
		var must, may bool
		switch {
		case n.tracks:
			// Its cache may have been behind by any amount, or not served at all.
			// What came and went in a gap that it skipped is no change to it.
			must = true
			for version := range m.history(n.scope, m.readAt[n]) {
				if version <= s.version && must {
					_, must = m.changesSince(n, version)
				}
			}
			may, _ = m.changesSince(n, m.readAt[n])
			must, may = must && m.allowed(n), may || woken[n] == source.Synced || !m.allowed(n)
		case s.err != nil:
			must = !errors.Is(s.err, duck.ErrForbidden) || m.allowed(n)
			may = must
		case !m.allowed(n):
			must, may = true, true
		default:
			may, must = m.changesSince(n, s.version)
		}
		// A slow step down the ladder shows as a sync, and a grant may come just
		// after a denial was met.
		may = may || m.restricted && woken[n] == source.Synced
		if change, was := woken[n]; must && !was {
			m.t.Fatalf("guarantee 1: %s was not woken for %+v after %+v", key, n, s)
		} else if was && !may {
			m.t.Fatalf("guarantee 4: %s was woken for %+v by %s after %+v", key, n, change, s)
		}
	}
}

func (m *model) checkTruth(key types.NamespacedName, o *modelObserver) {
	for n, s := range o.last {
		switch {
		case n.tracks:
			if m.allowed(n) {
				m.readAt[n] = s.version
			}
		case !m.allowed(n):
			if !errors.Is(s.err, duck.ErrForbidden) {
				m.t.Fatalf("%s read the forbidden %+v: %v", key, n, s.err)
			}
		case s.err != nil:
			m.t.Fatalf("%s cannot read %+v: %v", key, n, s.err)
		default:
			if _, differs := m.changesSince(need{n.scope, true}, s.version); differs {
				m.t.Fatalf("%s still reads %+v as of version %d", key, n, s.version)
			}
		}
	}
}

// finish checks the rest of guarantee 6.
func (m *model) finish() {
	m.forgetIf(func(types.NamespacedName) bool { return true })
	time.Sleep(time.Second)
	synctest.Wait()
	if open, known := m.server.openScopes(), m.engine.Watches(); len(open) > 0 || len(known) > 0 {
		m.t.Fatalf("with no observers, %v are open and %+v are known", open, known)
	}
}

// An auditor sees each wake's need. It also checks the half of guarantee 2 that a
// pass cannot: at the instant of a wake, a read already reflects its cause.
type auditor struct {
	source.Source
	t *testing.T

	mu    sync.Mutex
	woken map[types.NamespacedName]map[need]source.ChangeType
}

func (a *auditor) take(key types.NamespacedName) map[need]source.ChangeType {
	a.mu.Lock()
	defer a.mu.Unlock()
	defer delete(a.woken, key)
	return a.woken[key]
}

func (a *auditor) Subscribe(q source.Query, s source.Subscriber) source.Subscription {
	n := need{kinds.Scope{Namespace: strings.TrimPrefix(q.Namespace, "*"), Name: q.Name, Selector: q.Selector}, q.Shape == shape.Metadata}
	return a.Source.Subscribe(q, audited{s.(observerSubscriber), a, n}) // only a tracker subscribes
}

type observerSubscriber interface {
	source.Subscriber
	Observer() types.NamespacedName
}

type audited struct {
	observerSubscriber
	*auditor
	need need
}

func (a audited) Wake(s source.Subscription, change source.Change) {
	if cause := change.New; cause != nil {
		if o, err := s.Get(cause.Namespace, cause.Name); err == nil {
			read, _ := strconv.Atoi(o.ResourceVersion)
			if caused, _ := strconv.Atoi(cause.ResourceVersion); read < caused {
				a.t.Errorf("woken by version %d of %s, and read version %d", caused, cause.Name, read)
			}
		}
	}
	a.mu.Lock()
	if a.woken[a.Observer()] == nil {
		a.woken[a.Observer()] = map[need]source.ChangeType{}
	}
	a.woken[a.Observer()][a.need] = change.Type
	a.mu.Unlock()
	a.observerSubscriber.Wake(s, change)
}
