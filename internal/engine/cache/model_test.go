package cache

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/duckwatch/duckwatch/internal/kube/kinds"
)

var modelSeeds = flag.Uint64("model.seeds", 1000, "how many seeds the model test runs")

// Each watch and each read is answered by a replica of its own, which lags as far as it may.
// There are two objects, so that nearly every step races with another.
func TestEveryReferenceComesToTheTruthHoweverWatchesAndFillsInterleave(t *testing.T) {
	for seed := range *modelSeeds {
		m := newModel(t, seed)
		for range 20 + seed%101 {
			m.step()
		}
		m.settle()
	}
}

var modelScopes = []kinds.Scope{reds, blues, {Namespace: "shop", Selector: "color"}, nameA, {Namespace: "shop", Name: "b"}}

// A model plays the server, and the engine around a cache.
type model struct {
	fixture
	random *rand.Rand
	steps  [][]any
	// narrows says that the wide watch sometimes gives way to narrow ones.
	narrows bool
	// log[i] has the version i+1. An object with no color has been deleted.
	log      []object
	readers  map[kinds.Scope]*modelReader
	watching map[kinds.Scope]*modelWatch
	reading  []*modelRead
	demanded []kinds.Scope
}

type modelReader struct {
	*reader
	// newest holds the latest version that it has seen of each object.
	newest map[string]int
}

type modelWatch struct {
	// Watch is nil while a narrow one reads its initial state.
	*Watch
	ctx      context.Context // it ends with the watch, and so do its reads
	cancel   context.CancelFunc
	position int
	metadata bool
}

type modelRead struct {
	*Read
	under *modelWatch
	// version is that of the answer once there is one, and objects are those still to be added.
	version int
	objects []object
}

func newModel(t *testing.T, seed uint64) *model {
	m := &model{
		fixture: setUp(t, time.Duration(seed%2)*time.Minute), random: rand.New(rand.NewPCG(seed, 0)), narrows: seed%3 == 0,
		log: []object{red("a", 1)}, readers: map[kinds.Scope]*modelReader{}, watching: map[kinds.Scope]*modelWatch{},
	}
	m.note("seed", seed)
	m.startWide(1)
	m.toggle(reds)
	m.toggle(blues)
	return m
}

func (m *model) note(words ...any) { m.steps = append(m.steps, words) }

func (m *model) fail(format string, args ...any) {
	for _, words := range m.steps {
		m.t.Log(words...)
	}
	m.t.Fatalf(format, args...)
}

func (o object) String() string { return fmt.Sprint(o.name, "@", o.version, ":", o.color) }

func (o object) in(scope kinds.Scope) bool {
	color, byColor := strings.CutPrefix(scope.Selector, "color=")
	return o.color != "" && (scope.Name == "" || scope.Name == o.name) && (!byColor || color == o.color)
}

func (m *model) stateAt(version int, scope kinds.Scope) (found []object) {
	for _, name := range []string{"a", "b"} {
		var last object
		for _, o := range m.log[:version] {
			if o.name == name {
				last = o
			}
		}
		if last.in(scope) {
			found = append(found, last)
		}
	}
	return found
}

// since returns some version from one to the server's latest, and often one of those two.
func (m *model) since(version int) int {
	return pick(m, version, len(m.log), version+m.random.IntN(len(m.log)-version+1))
}

func pick[T any](m *model, from ...T) T { return from[m.random.IntN(len(from))] }

func compareScopes(a, b kinds.Scope) int {
	return cmp.Or(strings.Compare(a.Name, b.Name), strings.Compare(a.Selector, b.Selector))
}

func (m *model) step() {
	switch roll, wide := m.random.IntN(100), m.watching[shop]; {
	case roll < 15:
		o := object{name: pick(m, "a", "a", "a", "b"), color: pick(m, "red", "red", "blue", "blue", ""), version: len(m.log) + 1}
		m.log = append(m.log, o)
		m.note("write", o)
	case roll < 30:
		m.deliver()
	case roll < 60:
		m.goOnReading()
	case roll < 68:
		m.toggle(pick(m, modelScopes...))
	case roll < 72:
		m.note("sweep")
		m.sweep(time.Now().Add(time.Hour))
	case roll < 76 && wide == nil:
		m.resumeWide()
	case wide == nil:
		m.startNarrow(pick(m, modelScopes...))
	case roll < 76 && m.narrows:
		m.stop(shop)
	case roll < 75:
		m.stop(shop)
		m.startWide(m.since(wide.position)) // as after a 410
	case roll < 81:
		m.begin(m.ReadAll(wide.ctx, Bulk{Namespace: "shop", OnlyMetadata: roll < 80}), wide)
	case roll < 88 && m.narrows:
		m.stop(pick(m, modelScopes...))
	default:
		m.beginFill()
	}
	m.look()
}

func (m *model) toggle(scope kinds.Scope) {
	if r := m.readers[scope]; r != nil {
		m.note("cancel", scope)
		r.Cancel()
		delete(m.readers, scope)
		return
	}
	path := pick(m, ".value", ".other")
	m.note("subscribe", scope, path)
	m.readers[scope] = &modelReader{m.subscribeTo(scope, path), map[string]int{}}
}

func (m *model) newWatch(scope kinds.Scope) *modelWatch {
	w := &modelWatch{}
	w.ctx, w.cancel = context.WithCancel(m.t.Context())
	m.watching[scope] = w
	return w
}

func (m *model) startWide(version int) {
	w := m.newWatch(shop)
	w.Watch, w.position, w.metadata = m.attach(shop, version), version, m.random.IntN(4) > 0
	m.note("watch from", version, "metadata:", w.metadata)
}

// resumeWide starts where the watches before had come, or later if that history is lost.
func (m *model) resumeWide() {
	m.startWide(m.since(must(strconv.Atoi(cmp.Or(m.Known("shop"), strconv.Itoa(len(m.log)))))))
}

func (m *model) startNarrow(scope kinds.Scope) {
	if m.watching[scope] == nil && m.Referenced(scope) {
		w := m.newWatch(scope)
		m.begin(m.ReadReference(w.ctx, scope), w)
	}
}

func (m *model) stop(scope kinds.Scope) {
	if w := m.watching[scope]; w != nil {
		m.note("stop", scope)
		delete(m.watching, scope)
		if w.cancel(); w.Watch != nil {
			w.Detach()
		}
	}
}

// behind returns the scopes of the watches that have events to deliver.
func (m *model) behind() []kinds.Scope {
	return slices.DeleteFunc(slices.SortedFunc(maps.Keys(m.watching), compareScopes), func(scope kinds.Scope) bool {
		return m.watching[scope].Watch == nil || m.watching[scope].position == len(m.log)
	})
}

func (m *model) deliver() {
	behind := m.behind()
	if len(behind) == 0 {
		return
	}
	scope := pick(m, behind...)
	w := m.watching[scope]
	o := m.log[w.position]
	m.note("event", o, "for", scope)
	switch o.metadata = w.metadata; {
	case o.in(scope):
		must(w.Changed(o))
	case slices.ContainsFunc(m.stateAt(w.position, scope), func(was object) bool { return was.name == o.name }):
		must(w.Deleted(o))
	}
	w.position++
}

// due returns the fills that have been demanded, are still due, and are not being read.
func (m *model) due() []kinds.Scope {
	for _, d := range m.TakeChanges().Demands {
		m.demanded = append(m.demanded, d.Scope)
	}
	slices.SortFunc(m.demanded, compareScopes)
	m.demanded = slices.DeleteFunc(slices.Compact(m.demanded), func(scope kinds.Scope) bool {
		return m.Due(scope) == NotDue || slices.ContainsFunc(m.reading, func(r *modelRead) bool { return r.scope == scope })
	})
	return m.demanded
}

func (m *model) beginFill() {
	if due, wide := m.due(), m.watching[shop]; len(due) > 0 {
		m.begin(m.ReadReference(wide.ctx, pick(m, due...)), wide)
	}
}

func (m *model) begin(r *Read, under *modelWatch) {
	m.note("begin", r.scope, "not older than", r.oldest, "metadata:", r.onlyMetadata, "narrow:", under.Watch == nil)
	m.reading = append(m.reading, &modelRead{Read: r, under: under})
}

// goOnReading has one read add an object, or finish.
func (m *model) goOnReading() {
	if len(m.reading) == 0 {
		return
	}
	i := m.random.IntN(len(m.reading))
	r := m.reading[i]
	if r.version == 0 {
		r.version = m.since(int(r.oldest))
		r.objects = m.stateAt(r.version, r.scope)
	}
	if len(r.objects) > 0 {
		o := r.objects[0]
		o.metadata, r.objects = r.onlyMetadata, r.objects[1:]
		m.note("add", o, "to", r.scope, "not older than", r.oldest, "metadata:", r.onlyMetadata)
		must(r.Add(o))
		return
	}
	m.note("finish", r.scope, "not older than", r.oldest, "at", r.version)
	m.finish(r.Read, r.version)
	if w := r.under; w.Watch == nil && r.open() {
		w.Watch, w.position = m.attach(r.scope, r.version), r.version
	}
	m.reading, m.demanded = slices.Delete(m.reading, i, i+1), append(m.demanded, r.scope)
}

// look checks that no reader's object goes back in time.
func (m *model) look() {
	for scope, r := range m.readers {
		objects, _ := r.List()
		for _, o := range objects {
			if o.Value.(int) < r.newest[o.Name] {
				m.fail("%v has gone back to %s@%d", scope, o.Name, o.Value)
			}
			r.newest[o.Name] = o.Value.(int)
		}
	}
}

// settle lets one wide watch and its fills catch up, and compares each answer with the server's.
func (m *model) settle() {
	if m.watching[shop] == nil {
		m.resumeWide()
	}
	for _, scope := range modelScopes {
		m.stop(scope)
	}
	for steps := 0; len(m.behind())+len(m.due())+len(m.reading) > 0; steps++ {
		if steps > 1000 {
			m.fail("the fills never end")
		}
		pick(m, m.deliver, m.beginFill, m.goOnReading)()
		m.look()
	}
	for scope, r := range m.readers {
		objects, err := r.List()
		var got []object
		for _, o := range objects {
			got = append(got, m.log[o.Value.(int)-1])
		}
		if want := m.stateAt(len(m.log), scope); err != nil || fmt.Sprint(got) != fmt.Sprint(want) {
			m.fail("%v is %v (%v), want %v", scope, got, err, want)
		}
	}
}
