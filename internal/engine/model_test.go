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
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/dynamic/dynamicinformer"

	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/internal/kube/kinds"
	"github.com/duckwatch/duckwatch/internal/kube/writes"
	"github.com/duckwatch/duckwatch/pkg/duck"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

var modelSeeds = flag.Uint64("model.seeds", 18, "how many seeds the model test runs")

// TestRandomHistoriesKeepTheGuarantees runs random passes, writes, faults and
// changes of demand, rights and kinds against a log of what was true at each
// version. The checks are in oracle_test.go.
func TestRandomHistoriesKeepTheGuarantees(t *testing.T) {
	scopesSeen := map[string]bool{}
	for seed := range *modelSeeds {
		t.Run(fmt.Sprintf("seed=%d", seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				m := newModel(t, seed)
				for range 4 {
					m.era()
					for _, w := range m.factory.Watches() {
						scopesSeen[w.Scope] = true
					}
				}
				m.finish()
			})
		})
	}
	if *modelSeeds >= 10 && !strings.Contains(flag.Lookup("test.run").Value.String(), "/") {
		for _, scope := range []string{"name", "namespace", "cluster"} {
			if !scopesSeen[scope] {
				t.Errorf("no history had a watch of %s scope", scope)
			}
		}
	}
}

// longGrace lets spare entries outlive many steps.
const longGrace = 15 * time.Second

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
	// hot objects get most writes and reads, so that they race with fills.
	hot []types.NamespacedName

	// user and token say which connection the observers read from. Both are empty for the
	// factory's own, and a token means another cluster.
	user, token string
	rotations   int
	// outsiders is a tracker for the reads of other connections.
	outsiders *tracker.Tracker

	// watchLimit is set if it is low enough to be met.
	watchLimit int
	// borrowed is the namespace of a registered informer, if there is one.
	borrowed string
	// troubled says that reads may have failed or turned pending in this era.
	troubled bool
	// restricted says that access has been changed. A write in doubt may then be
	// impossible to ask about, so that a cache starts afresh or an informer is waited for.
	restricted bool
	// kindRemoved says that in this era a write may have had no resource to go to.
	kindRemoved bool

	// calm is the version that every read must have reached, since all was quiet
	// after it. readAt is how far each need's reads have come beyond it.
	calm   int
	readAt map[need]map[types.NamespacedName]int
	// heard holds, for each object, the version of the last own write that was answered.
	heard sync.Map
}

// newModel takes each trait of the server from a remainder of the seed, so that
// a few seeds have them all.
func newModel(t *testing.T, seed uint64) *model {
	m := &model{
		random: rand.New(rand.NewPCG(seed, 2)), names: 30, calm: 1,
		observers: map[types.NamespacedName]*modelObserver{}, readAt: map[need]map[types.NamespacedName]int{},
	}
	m.namespaces = []int{1, 2, 8, 200}[m.random.IntN(4)]
	s := newServer(seed)
	s.maxLag, s.noStreaming, s.listsRules, s.unordered = 200*time.Millisecond, seed%5 == 4, seed%2 == 0, seed%11 == 10
	options := []duck.Option{
		duck.WithIdleGrace([]time.Duration{time.Microsecond, 300 * time.Millisecond, longGrace}[m.random.IntN(3)]),
		duck.WithAccessRecheck(40 * time.Second), duck.WithStalenessBound(30 * time.Second),
	}
	if seed%7 == 6 {
		m.watchLimit = 12
		options = append(options, duck.WithWatchLimit(m.watchLimit))
	}
	m.rig = newRig(t, s, options, func(s source.Source) source.Source {
		m.auditor = &auditor{Source: s, t: t, woken: map[types.NamespacedName]map[need]source.ChangeType{}}
		return m.auditor
	})
	if seed%18 >= 12 {
		m.user, m.token = []string{"tenant", "", "tenant"}[seed%3], []string{"", "first", "first"}[seed%3]
	} else if seed%6 == 3 {
		m.borrowed = namespaceOf(0)
		informer := dynamicinformer.NewFilteredDynamicInformer(must(dynamic.NewForConfig(s.config("admin"))), widgets.GroupVersionResource, m.borrowed, 0, nil, nil).Informer()
		go informer.RunWithContext(t.Context())
		if err := m.factory.RegisterInformer(widgets.GroupVersionKind(), m.borrowed, informer); err != nil {
			t.Fatal(err)
		}
	}
	m.outsiders = tracker.New(duck.WithInformerFactory(t.Context(), m.factory), func(types.NamespacedName) {}, tracker.WithNamespaces(tracker.AllNamespaces))
	for range 4 {
		m.hot = append(m.hot, m.coldKey())
	}
	for range 40 {
		m.edit(m.key())
	}
	elapse(time.Minute) // for the informer to catch up
	m.calm = s.version()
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
	n := need{
		scope: kinds.Scope{Namespace: key.Namespace, Name: key.Name},
		how:   []how{byTrack, byMetadata, byField, byStruct, byStruct, byOtherStruct}[m.random.IntN(6)],
	}
	switch roll := m.random.IntN(200); {
	case n.how == byField:
	case roll == 0:
		n.scope.Name = ""
	case roll < 5:
		n.scope = kinds.Scope{Selector: "id=" + strconv.Itoa(m.random.IntN(3))}
	case roll < 30:
		n.scope.Name, n.scope.Selector = "", "id="+strconv.Itoa(m.random.IntN(3))
	case roll < 40:
		n.scope.Name, n.scope.Selector = "", "id notin ("+strconv.Itoa(m.random.IntN(3))+")"
	}
	return n
}

// era is a stretch of activity, and then a calm in which all must come right.
func (m *model) era() {
	m.troubled = m.watchLimit > 0 || m.server.unordered || m.restricted
	m.kindRemoved = false
	if m.random.IntN(3) == 0 {
		m.changeAccess()
	}
	rotated := m.random.IntN(300)
	disruption, disrupted := m.disruption(), m.random.IntN(100)
	mend, demand := func() {}, 0
	for step := range 150 {
		switch {
		case step%30 == 0:
			demand = []int{1, 1, 2, 12, 80}[m.random.IntN(5)]
		case step == disrupted && disruption != nil:
			m.troubled, mend = true, disruption()
		case step == disrupted+20:
			time.Sleep([]time.Duration{time.Millisecond, 7 * time.Second, 40 * time.Second}[m.random.IntN(3)])
		case step == disrupted+40:
			m.server.with(mend)
		}
		if step == rotated && m.token != "" {
			m.rotate()
		}
		m.step(demand)
		if m.random.IntN(2) == 0 {
			time.Sleep(time.Duration(m.random.IntN(60)) * time.Millisecond)
		}
	}
	m.server.with(mend)
	m.followRotation()
	elapse(time.Minute)
	if m.restricted && m.borrowed != "" {
		elapse(writes.MaxLag)
	}
	// Forbidden scopes take turns, and only those that were granted matter.
	for range 40 {
		if !slices.ContainsFunc(m.factory.Watches(), m.awaitsProbe) {
			break
		}
		elapse(time.Minute)
	}
	elapse(20 * time.Second)
	for key, o := range m.observers {
		m.checkWakes(key, o)
	}
	m.calm = m.server.version()
	for key, o := range m.observers {
		m.pass(key, slices.Collect(maps.Keys(o.last)), nil)
		m.checkTruth(key, o)
	}
}

// disruption returns nil, or what begins one and returns its end. The end runs
// under the server's mutex, and may run twice.
func (m *model) disruption() func() (mend func()) {
	s := m.server
	outage := func(err error) func() func() {
		return func() func() {
			s.with(func() { s.down = err })
			s.cut(1, io.ErrUnexpectedEOF)
			return func() { s.down = nil }
		}
	}
	failing := func(fails func(request) bool) func() func() {
		return func() func() {
			s.with(func() {
				s.intercept = func(r request, answer answerFunc) (*response, error) {
					if fails(r) {
						return fail(apierrors.NewInternalError(errors.New("on fire")))
					}
					return answer()
				}
			})
			s.cut(0.5, io.EOF)
			return func() { s.intercept = nil }
		}
	}
	removeKind := func() func() {
		for _, key := range slices.SortedFunc(maps.Keys(s.objects), func(a, b types.NamespacedName) int { return strings.Compare(a.String(), b.String()) }) {
			s.remove(key)
		}
		successor := widgets
		successor.Resource = "widgets" + strconv.Itoa(m.random.IntN(2))
		m.kind, m.kindRemoved = successor, true
		s.with(func() { s.resources = nil })
		s.cut(1, io.EOF)
		return func() { s.resources = []kinds.Resource{successor} }
	}
	return []func() func(){
		nil, nil, nil, nil, outage(errRefused), outage(apierrors.NewTooManyRequests("slow down", 1)), removeKind,
		failing(request.wide), failing(func(r request) bool { return r.verb == "list" && !r.wide() }),
	}[m.random.IntN(9)]
}

// awaitsProbe reports whether a denial that readers see may be out of date.
func (m *model) awaitsProbe(w source.WatchStatus) bool {
	if w.State != "Forbidden" || w.Dependents == 0 || w.User == stranger {
		return false
	}
	// A namespace's denial also stands for the names that its rules leave out.
	if w.Scope == "namespace" && w.Selector == "" && m.server.listsRules && m.allowed(kinds.Scope{Namespace: w.Namespace, Name: "w1"}) {
		return true
	}
	return m.allowed(kinds.Scope{Namespace: w.Namespace, Name: w.Name})
}

// ownSometimes makes a change of an object, and every other time lets the factory hear
// of it, at once or much later.
func (m *model) ownSometimes(key types.NamespacedName, change func()) {
	if m.random.IntN(2) == 0 || m.kindRemoved {
		change()
		return
	}
	existed := m.server.objects[key] != nil
	answer := answers[max(m.random.IntN(10)-5, 0)]
	if answer == otherServer && m.token != "" {
		answer = whole // only the factory's own cluster is taken to have other addresses
	}
	hear, version := m.own(key, answer, change), m.server.version()
	if !existed && m.server.objects[key] == nil {
		return // the deletion was refused
	}
	delay := []time.Duration{0, 0, 50 * time.Millisecond, 7 * time.Second}[m.random.IntN(4)]
	go func() {
		pause(m.ctx, delay)
		hear()
		if earlier, ok := m.heard.Load(key); !ok || earlier.(int) < version {
			m.heard.Store(key, version)
		}
	}()
	synctest.Wait()
}

func (m *model) write() {
	key := m.key()
	m.ownSometimes(key, func() { m.edit(key) })
}

func (m *model) edit(key types.NamespacedName) {
	m.server.edit(key, func(w *widget) {
		switch m.random.IntN(3) {
		case 0:
			w.value = len(m.server.log)
		case 1:
			w.noise++
		default:
			w.labelID = m.random.IntN(3)
		}
	})
}

func (m *model) step(demand int) {
	observer := types.NamespacedName{Namespace: "observers", Name: strconv.Itoa(m.random.IntN(5))}
	switch roll := m.random.IntN(100); {
	case roll < 35:
		m.write()
	case roll < 45:
		key := m.key()
		m.ownSometimes(key, func() { m.server.remove(key) })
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
		m.server.cut(0.5, io.EOF)
	}
}

func (m *model) changeAccess() {
	where := []func(kinds.Scope) bool{
		func(kinds.Scope) bool { return true },
		func(s kinds.Scope) bool { return s.Namespace != "" },
		func(s kinds.Scope) bool { return s.Namespace != "" && s.Namespace != "n1" },
		func(s kinds.Scope) bool { return strings.HasPrefix(s.Name, "w1") },
	}[m.random.IntN(4)]
	verbs := []string{"get list watch", "get list watch", "list watch", "get watch", "watch"}[m.random.IntN(5)]
	if m.server.noStreaming {
		verbs += " list" // or whether a read works would depend on when its watch began
	}
	m.server.allow(func(verb string, s kinds.Scope) bool { return where(s) && strings.Contains(verbs, verb) })
	m.troubled, m.restricted = true, true
}

func (m *model) allowed(scope kinds.Scope) (allowed bool) {
	m.server.with(func() { allowed = m.server.allows("watch", scope) })
	return allowed || m.borrowed != "" && scope.Namespace == m.borrowed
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
			if _, read := o.last[n]; !read {
				// An earlier read of the pass may have set off a fill that concerns this one.
				synctest.Wait()
				m.auditor.forget(key, n)
				o.last[n] = m.sight(m.connect(ctx), n)
				errs = append(errs, o.last[n].err)
			}
		}
		return errors.Join(errs...)
	})
	if result == nil && !errors.Is(err, duck.ErrPending) {
		o.kept = o.last
	}

	// Guarantee 6: the dependencies are those of this pass and the last settled.
	want := map[string]bool{}
	for _, reads := range []map[need]sighting{o.kept, o.last} {
		for n, s := range reads {
			want[fmt.Sprint(n.scope, n.how == byTrack, n.how == byMetadata, n.how == byField, n.how == byStruct, s.token)] = true
		}
	}
	explanation, _ := m.tracker.Explain(key)
	if len(explanation.References) != len(want) {
		m.t.Fatalf("%s has %d dependencies, want %d", key, len(explanation.References), len(want))
	}
	m.readAsOutsiders(key, needs)
}

// finish checks the rest of guarantee 6.
func (m *model) finish() {
	if afresh := m.logs.FilterMessageSnippet("afresh").All(); len(afresh) > 0 && !m.server.unordered {
		m.t.Fatalf("a cache was thrown away although the server's versions are in order: %v", afresh[0].ContextMap())
	}
	m.forgetIf(func(types.NamespacedName) bool { return true })
	for _, key := range m.outsiders.Observers() {
		m.outsiders.Forget(key)
	}
	elapse(longGrace + 3*time.Second)
	expect(m.t, "connections", len(m.factory.Connections()), 1)
	known := slices.DeleteFunc(m.factory.Watches(), func(w source.WatchStatus) bool { return w.Registered && w.Objects == 0 })
	if open := m.server.open(); len(open) > 0 || len(known) > 0 {
		m.t.Fatalf("with no observers, %v are open and %+v are known", open, known)
	}
}
