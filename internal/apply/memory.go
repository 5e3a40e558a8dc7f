package apply

import (
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/internal/kube/shape"
)

// A memory is what a set keeps from one pass to the next. It only saves requests and wakes, so a
// restart loses nothing. It is a subscription, and so lasts as long as its parent's others do.
type memory struct {
	query      source.Query
	subscriber source.Subscriber

	mu sync.Mutex
	// running holds the set of each pass that has not ended, and touched the objects that have changed
	// meanwhile. One is true if that would matter to a pass which has not declared it.
	running map[source.Pass]*Set
	touched map[key]bool
	last    recollection
	// timer is for the wakes that no watch would bring, and retries counts those in a row.
	timer     *time.Timer
	retries   int
	cancelled bool
}

// A recollection is what one pass leaves to the next. It is immutable.
type recollection struct {
	children map[key]remembered
	rules    map[schema.GroupKind]Rule
	status   source.SetStatus
	// parentVersion is the one that the parent had when the set last wrote it.
	parentVersion string
	// witnessWritten says that the witness has been written, and has not been seen since.
	witnessWritten bool
	// unserved holds the places whose kind is not served, and is not known to have gone.
	unserved []place
	gauge    gauge
}

// A remembered child was declared by the last pass.
type remembered struct {
	// seen is the child as that pass judged it.
	seen sighting
	// matched is the mark of the declaration that it was last known to match, and settled says that it still did.
	matched string
	settled bool
	// foreign says that the name was taken by an object that is not the set's.
	foreign bool
	kept    bool
	fight   *fight
}

// A sighting is all of a child that its parent is woken for. It is zero for one that is absent.
type sighting struct {
	fingerprint uint64
	readiness   readiness
}

func sight(c *child, rule Rule) (s sighting) {
	if c == nil {
		return s
	}
	s.fingerprint = c.fingerprint
	s.readiness, _ = c.readinessBy(rule) // the pass reports the error
	return s
}

// sightCached takes an object in childShape, or nil.
func sightCached(o *shape.Object, rule Rule) (s sighting) {
	if o == nil {
		return s
	}
	defer func() {
		if recover() != nil { // the rule has panicked, and may do so again in a pass
			s = sighting{fingerprint: 1}
		}
	}()
	c, _ := childOf(o)
	return sight(c, rule)
}

// memories is the origin of every memory.
type memories struct{}

func (memories) Subscribe(q source.Query, subscriber source.Subscriber) source.Subscription {
	return &memory{query: q, subscriber: subscriber}
}

func noPreparation(source.Query) func() { return func() {} }

func memoryOf(pass source.Pass, i *identity) (*memory, error) {
	q := source.Query{From: memories{}, Kind: schema.GroupVersionKind{Kind: "set"}, Name: i.name, Selector: i.selector(), OfHost: true}
	subscription, err := pass.Depend(q, noPreparation)
	m, _ := subscription.(*memory)
	return m, err
}

// join returns the set that a pass already has, or else makes s that set.
func (m *memory) join(s *Set) *Set {
	m.mu.Lock()
	defer m.mu.Unlock()
	if earlier := m.running[s.pass]; earlier != nil {
		return earlier
	}
	if m.running == nil {
		m.running, m.touched = map[source.Pass]*Set{}, map[key]bool{}
	}
	m.running[s.pass], s.memory, s.past = s, m, m.last
	s.parentVersion, s.witnessWritten = m.last.parentVersion, m.last.witnessWritten
	return s
}

// Wakes compares a child with what the last pass saw, and not with what the cache had before. So the
// set's own writes wake nobody, and nor does it matter which versions the cache has skipped.
func (m *memory) Wakes(q source.Query, change source.Change) bool {
	o := change.New
	if o == nil {
		o = change.Old
	}
	k := key{place{q.Kind.GroupKind(), o.Namespace}, o.Name}
	differs := sightCached(change.Old, nil) != sightCached(change.New, nil)
	m.mu.Lock()
	running, last := len(m.running) > 0, m.last
	if running {
		m.touched[k] = m.touched[k] || differs
	}
	m.mu.Unlock()
	if past, declared := last.children[k]; declared && !running {
		return sightCached(change.New, last.rules[k.kind]) != past.seen
	}
	return differs && !running
}

// leave takes what a pass leaves, and returns the objects that have changed during it.
func (m *memory) leave(s *Set, left recollection) (touched map[key]bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.cancelled {
		left.gauge.replace(m.last.gauge)
		m.last = left
	}
	touched = maps.Clone(m.touched)
	if delete(m.running, s.pass); len(m.running) == 0 {
		m.running, m.touched = nil, nil
	}
	return touched
}

// A retry comes after a quarter of a second at first, and in the end after 7 to 8 seconds, so that a
// grant takes effect within 10.
const firstRetry, lastRetry = 250 * time.Millisecond, 7 * time.Second

// schedule sets the timer: to the next retry if one is wanted, and to no later than due, unless that is zero.
func (m *memory) schedule(retry bool, due time.Time) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.timer != nil {
		m.timer.Stop()
		m.timer = nil
	}
	if retry {
		next := time.Now().Add(wait.Jitter(min(firstRetry<<m.retries, lastRetry), 0.14))
		if m.retries = min(m.retries+1, 8); due.IsZero() || next.Before(due) {
			due = next
		}
	} else {
		m.retries = 0
	}
	if !due.IsZero() && !m.cancelled {
		m.timer = time.AfterFunc(time.Until(due), func() { m.wake("Retry") })
	}
}

func (m *memory) wake(why source.ChangeType) { m.subscriber.Wake(m, source.Change{Type: why}) }

func (m *memory) Status() source.SetStatus {
	m.mu.Lock()
	defer m.mu.Unlock()
	status := m.last.status
	status.Children = slices.Clone(status.Children)
	return status
}

func (m *memory) Cancel() {
	m.mu.Lock()
	m.cancelled = true
	gauge{}.replace(m.last.gauge)
	m.last = recollection{}
	m.mu.Unlock()
	m.schedule(false, time.Time{})
}

func (m *memory) Query() source.Query                     { return m.query }
func (m *memory) Subscriber() source.Subscriber           { return m.subscriber }
func (*memory) Err() error                                { return nil }
func (*memory) Get(string, string) (*shape.Object, error) { return nil, nil }
func (*memory) List() ([]*shape.Object, error)            { return nil, nil }
