package informer_test

import (
	"bytes"
	"cmp"
	"context"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/duckwatch/duckwatch/internal/engine/informer"
	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/internal/kube/writes"
)

var seeds = flag.Int("seeds", 16, "how many histories the model test tries")

func TestEveryHistoryGivesOrderedEventsAndReadsThatNeverGoBack(t *testing.T) {
	for seed := range uint64(*seeds) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			inBubble(t, 0, 0, func(_ *testing.T, r *rig) {
				m := newModel(r, seed)
				for range 3 {
					for range 80 {
						m.step()
					}
					m.settle()
				}
				m.checkBudget()
			})
		})
	}
}

// A model does random things to a rig. Its handlers check their own events, and it checks the reads.
type model struct {
	*rig
	random *rand.Rand
	keys   []key
	// compacts says that old versions may be lost.
	compacts bool
	handlers []*handler
	fields   []string
	busy     sync.WaitGroup

	mu sync.Mutex
	// floors holds the oldest version of the server at which a read may show each name.
	floors    map[key]int
	observers []observer
}

// An observer has subscribed to a question, and has been given these versions.
type observer struct {
	*subscriber
	question
	answer map[key]int
}

// A question is one read. Each field may be empty.
type question struct {
	key
	color, field, parity string
}

var colors = []string{"red", "red", "blue", "grey"}

func newModel(r *rig, seed uint64) *model {
	r.server = newServer(seed)
	r.server.maxLag, r.server.noStreaming = 50*time.Millisecond, seed%3 == 0
	m := &model{rig: r, random: rand.New(rand.NewPCG(seed, 2)), compacts: seed&1 != 0, floors: map[key]int{}}
	scope := informer.Scope{Resync: 5 * time.Minute}
	if seed&2 != 0 {
		scope.Labels = must(labels.Parse("color!=grey"))
	}
	if seed&4 != 0 {
		scope.Transform = rejectBlack
	}
	if seed&8 != 0 {
		r.config.Scopes["n0"] = scope
		scope.Fields = fields.OneTermNotEqualSelector("metadata.namespace", "n0")
	}
	r.config.Scopes[""] = scope
	for n := range 24 {
		m.keys = append(m.keys, key{Namespace: "n" + strconv.Itoa(n%2), Name: name(n).Name})
		m.put(m.keys[n])
	}
	r.run()
	// The first sync may meet anything, or else nothing but a standby.
	pass(pick(m, 0, 2*time.Second))
	return m
}

func pick[T any](m *model, from ...T) T { return from[m.random.IntN(len(from))] }

// So many names are favoured, so that things happen to them at the same time.
const favoured = 2

func (m *model) someKey() key { return pick(m, m.keys[:pick(m, favoured, favoured, len(m.keys))]...) }

func (m *model) put(k key) *item {
	return m.server.put(k, pick(m, small, large, large, 2*large), colored(pick(m, colors...)))
}

func (m *model) step() {
	switch n := m.random.IntN(100); {
	case n < 18:
		m.put(m.someKey())
	case n < 25:
		m.server.remove(m.someKey())
	case n < 50:
		m.write()
	case n < 62:
		q := m.someQuestion()
		m.busy.Go(func() { m.read(q) })
	case n < 65:
		m.handlers = append(m.handlers, m.addHandler(&handler{
			delay: pick(m, 0, 0, 20*time.Millisecond, 1500*time.Millisecond), resync: pick(m, 0, 0, 5*time.Minute), mayLackData: m.compacts,
		}))
	case n < 66 && len(m.handlers) > 0:
		if err := m.RemoveEventHandler(m.handlers[0].registration); err != nil {
			m.t.Error(err)
		}
		m.handlers = m.handlers[1:]
	case n < 68:
		field := "f" + strconv.Itoa(len(m.fields))
		if err := m.AddIndexers(informer.FieldIndex(field, func(s *corev1.Secret) []string { return must(byParity("")[""](s)) })); err != nil {
			m.t.Error(err)
		}
		m.fields = append(m.fields, field)
	case n < 73:
		m.server.pause(pick(m, true, true, false))
	case n < 75:
		m.server.cut(pick[error](m, errDown, errExpired))
	case n < 77:
		m.server.goDown()
	case n < 78:
		m.server.refuse(errForbidden, "watch")
	case n < 83:
		m.server.comeUp()
	case n < 85 && m.compacts:
		m.server.compact()
	case n < 88:
		m.server.bookmark()
	case n < 89:
		pass(pick(m, time.Minute, 11*time.Minute))
	default:
		pass(pick(m, 10*time.Millisecond, 100*time.Millisecond, time.Second))
	}
	// A watch that is paused creeps on, and the favoured names are read at each of its steps.
	if m.random.IntN(4) == 0 {
		m.server.with(func() {
			if m.server.pausedAfter > 0 {
				m.server.pausedAfter++
			}
		})
	}
	for _, k := range m.keys[:favoured] {
		m.busy.Go(func() { m.read(question{key: k}) })
	}
	pass(pick(m, 0, 10*time.Millisecond, 100*time.Millisecond))
}

// write makes a write of the process, whose answer may be overtaken.
func (m *model) write() {
	k := m.someKey()
	var write writes.Write
	var version int
	if m.random.IntN(3) > 0 {
		it := m.put(k)
		write, version = stored(it), it.version
		write.Body = pick(m, write.Body, write.Body, nil)
	} else if it, at := m.server.remove(k); it != nil {
		write, version = deletion(it), at
	} else {
		return
	}
	write = pick(m, write, write, write, write, unknown(k), unknown(key{Namespace: k.Namespace}))
	delay := pick(m, 0, 0, 100*time.Millisecond)
	m.busy.Go(func() {
		time.Sleep(delay)
		m.Wrote(write)
		m.raise(k, version)
	})
}

func (m *model) raise(k key, floor int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.floors[k] = max(m.floors[k], floor)
}

func (m *model) someQuestion() question {
	q := question{key: m.someKey()}
	if m.random.IntN(3) > 0 {
		return q
	}
	q = question{key: key{Namespace: pick(m, q.Namespace, "")}, color: pick(m, "blue", "blue", "")}
	if len(m.fields) > 0 && m.random.IntN(3) > 0 {
		q.field, q.parity = pick(m, m.fields...), pick(m, "0", "1")
	}
	return q
}

func (q question) query() (source.Query, informer.Selection) {
	query, s := source.Query{Namespace: cmp.Or(q.Namespace, source.AllNamespaces), Name: q.Name}, informer.Selection{Namespace: q.Namespace, Name: q.Name}
	if q.color != "" {
		s.Labels = ofColor(q.color)
		query.Selector = s.Labels.String()
	}
	if q.field != "" {
		equal := fields.OneTermEqualSelector(q.field, q.parity)
		query.Fields, s.Keys = equal.String(), informer.FieldKeys(q.Namespace, equal.Requirements())
	}
	return query, s
}

func (q question) concerns(k key) bool {
	return cmp.Or(q.Namespace, k.Namespace) == k.Namespace && cmp.Or(q.Name, k.Name) == k.Name
}

// answerFor returns the version at which a question has an object, which may be nil, or else 0.
func (m *model) answerFor(q question, it *item) int {
	if m.covers(it) && q.concerns(it.key) && cmp.Or(q.color, it.color) == it.color && (q.field == "" || parity(it.data()) == q.parity) {
		return it.version
	}
	return 0
}

// read checks that the server has given that answer for each name, at its floor or since.
func (m *model) read(q question) (answered bool) {
	query, selection := q.query()
	o := observer{m.subscribe(query), q, map[key]int{}}
	m.mu.Lock()
	floors := maps.Clone(m.floors)
	m.mu.Unlock()
	ctx, cancel := context.WithTimeout(m.t.Context(), time.Hour)
	defer cancel()
	found, err := m.List(ctx, selection)
	if err != nil {
		if !apierrors.IsServiceUnavailable(err) {
			m.t.Errorf("%+v fails with %v", q, err)
		}
		return false
	}

	m.server.mu.Lock()
	defer m.server.mu.Unlock()
	for _, each := range found {
		s := each.(*corev1.Secret)
		if o.answer[keyOf(s)] != 0 || !q.concerns(keyOf(s)) || !bytes.Equal(s.Data["data"], m.server.at(keyOf(s), versionOf(s)).data()) {
			m.t.Errorf("%+v gives %v twice, by mistake, or with the wrong data", q, keyOf(s))
		}
		o.answer[keyOf(s)] = versionOf(s)
	}
	for _, k := range slices.DeleteFunc(slices.Clone(m.keys), func(k key) bool { return !q.concerns(k) }) {
		version := floors[k]
		for version <= len(m.server.log) && m.answerFor(q, m.server.at(k, version)) != o.answer[k] {
			version++
		}
		if version > len(m.server.log) {
			m.t.Errorf("%+v gives %v at version %d, which is older than the server at %d: %s", q, k, o.answer[k], floors[k], m.history(k))
			continue
		}
		m.raise(k, version)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.observers = append(m.observers, o)
	return true
}

// history needs the server's mutex.
func (m *model) history(k key) (text string) {
	for n, r := range m.server.log {
		if r.current != nil && r.current.key == k {
			text += fmt.Sprintf("%d %s, ", n+1, r.current.color)
		} else if r.old != nil && r.old.key == k {
			text += fmt.Sprintf("%d deleted, ", n+1)
		}
	}
	return text
}

// settle ends every fault, and checks that everybody catches up.
func (m *model) settle() {
	m.server.comeUp()
	m.server.pause(false)
	m.busy.Wait()
	m.read(question{key: m.keys[0]}) // a standby has nothing to catch up with
	pass(4 * time.Minute)
	for _, h := range m.handlers {
		h.wantCurrent()
	}
	all := m.server.all()
	for _, o := range m.observers {
		current := map[key]int{}
		for _, it := range all {
			if version := m.answerFor(o.question, it); version != 0 {
				current[it.key] = version
			}
		}
		if o.wakes.Load() == 0 && !maps.Equal(o.answer, current) {
			m.t.Errorf("%+v has gone from %v to %v with no wake", o.question, o.answer, current)
		}
	}
	for _, k := range m.keys {
		m.raise(k, len(m.server.log))
	}
	for range 5 {
		if q := m.someQuestion(); !m.read(q) {
			m.t.Errorf("%+v fails though all is well", q)
		}
	}
}

func (m *model) checkBudget() {
	for _, h := range m.handlers {
		if err := m.RemoveEventHandler(h.registration); err != nil {
			m.t.Error(err)
		}
	}
	pass(12 * time.Minute)
	if s := m.status(); s.Decoded.Objects > 0 || s.Packed.Bytes > 1<<20+len(m.keys)*3*small || s.Inexact > 0 && !m.compacts {
		m.t.Errorf("long after the last read, the status is %+v", s)
	}
	m.server.takeTraffic()
	pass(10 * time.Minute)
	m.wantTraffic(traffic{})
}
