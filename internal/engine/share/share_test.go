package share

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"go.uber.org/goleak"
	"k8s.io/apimachinery/pkg/types"

	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/internal/failure"
)

var modelSeeds = flag.Uint64("model.seeds", 100, "how many seeds the model test runs")

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func expect[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

// A rig does what is due in a seeded order, or all at once.
type rig struct {
	*origin
	watches Watches
	luck    *rand.Rand

	dueMu sync.Mutex
	due   []func()
}

func newRig(seed uint64) *rig {
	r := &rig{luck: rand.New(rand.NewPCG(seed, 0))}
	r.origin = newOrigin(func(do func()) {
		r.dueMu.Lock()
		defer r.dueMu.Unlock()
		r.due = append(r.due, do)
	})
	return r
}

// takeDue returns at most n.
func (r *rig) takeDue(n int) (taken []func()) {
	r.dueMu.Lock()
	defer r.dueMu.Unlock()
	r.luck.Shuffle(len(r.due), func(i, j int) { r.due[i], r.due[j] = r.due[j], r.due[i] })
	n = min(n, len(r.due))
	taken, r.due = slices.Clone(r.due[:n]), r.due[n:]
	return taken
}

func (r *rig) drain() {
	for next := r.takeDue(1); len(next) > 0; next = r.takeDue(1) {
		next[0]()
	}
}

// A reader lists its set's objects when it starts, and after each wake.
type reader struct {
	rig           *rig
	tenant, value string
	deaf          bool
	wakes         atomic.Int64

	mu           sync.Mutex
	subscription source.Subscription
	seen         []string
}

func (r *rig) subscribe(tenant, value string) *reader {
	s := &reader{rig: r, tenant: tenant, value: value}
	s.mu.Lock()
	s.subscription = r.watches.Subscribe(r.origin, source.Query{Namespace: "ns", Selector: "set=" + value, Set: s}, s)
	s.mu.Unlock()
	s.read()
	return s
}

func (s *reader) Observer() types.NamespacedName         { return types.NamespacedName{Namespace: s.tenant} }
func (s *reader) Wakes(source.Query, source.Change) bool { return !s.deaf }

func (s *reader) Wake(source.Subscription, source.Change) {
	s.wakes.Add(1)
	s.rig.later(s.read)
}

func (s *reader) read() {
	s.mu.Lock()
	defer s.mu.Unlock()
	objects, err := s.subscription.List()
	if s.seen = nil; err != nil {
		s.seen = []string{err.Error()}
	}
	for _, o := range objects {
		s.seen = append(s.seen, o.Name+"@"+o.ResourceVersion)
	}
}

func (r *rig) truth(value string) (all []string) {
	for _, name := range slices.Sorted(maps.Keys(r.objects)) {
		if o := r.objects[name]; o.Labels.Get("set") == value {
			all = append(all, name+"@"+o.ResourceVersion)
		}
	}
	return all
}

func TestNoWakeIsLostAndNothingIsLeftWhateverTheOrder(t *testing.T) {
	values, states := []string{"", "a", "b", "c"}, []error{nil, nil, errPending, failure.New(failure.Forbidden, "forbidden")}
	for seed := range *modelSeeds {
		r := newRig(seed)
		var readers []*reader
		var running sync.WaitGroup
		// Odd seeds deliver wakes and read on goroutines, while the steps go on.
		start := map[bool]func(func()){false: func(do func()) { do() }, true: running.Go}[seed%2 == 1]
		for step := 1; step <= 200; step++ {
			name := fmt.Sprint("object-", r.luck.IntN(6))
			switch choice := r.luck.IntN(20); {
			case choice < 7:
				r.put(name, values[r.luck.IntN(4)], fmt.Sprint(step))
			case choice < 13:
				for _, do := range r.takeDue(3) {
					start(do)
				}
			case choice < 15:
				readers = append(readers, r.subscribe(values[r.luck.IntN(2)], values[1+r.luck.IntN(3)]))
			case choice < 17 && len(readers) > 0:
				n := r.luck.IntN(len(readers))
				start(readers[n].subscription.Cancel)
				readers = slices.Delete(readers, n, n+1)
			case choice == 17:
				r.setState(states[r.luck.IntN(4)])
			case choice == 18:
				r.doubt(name)
			default:
				r.settle()
			}
			if step%20 != 0 {
				continue
			}
			r.setState(nil)
			r.settle()
			running.Wait()
			r.drain()
			tenants := map[string]bool{}
			for _, s := range readers {
				tenants[s.tenant] = true
				expect(t, fmt.Sprintf("seed %d, step %d: what set %s has last read", seed, step, s.value), s.seen, r.truth(s.value))
			}
			expect(t, fmt.Sprintf("seed %d, step %d: the shared subscriptions", seed, step), len(r.open), len(tenants))
		}
		for _, s := range readers {
			s.subscription.Cancel()
			s.subscription.Cancel()
		}
		expect(t, fmt.Sprintf("seed %d: the subscriptions and groups that are left", seed), len(r.open)+len(r.watches.groups), 0)
	}
}

func TestManySetsShareOneSubscriptionForEachTenant(t *testing.T) {
	r := newRig(0)
	var all sync.WaitGroup
	for n := range 100 {
		all.Go(func() { r.subscribe(fmt.Sprint("tenant-", n%2), fmt.Sprint(n)) })
	}
	all.Wait()
	var shared []string
	for _, h := range r.open {
		shared = append(shared, fmt.Sprint(source.TenantOf(h.subscriber), " ", h.query.Selector, " ", h.query.Set))
	}
	expect(t, "the subscriptions", slices.Sorted(slices.Values(shared)), []string{"tenant-0 set <nil>", "tenant-1 set <nil>"})
	expect(t, "those that were ever made", r.opened, 2)
}

func TestASetSeesAndIsWokenForOnlyItsOwn(t *testing.T) {
	r := newRig(0)
	a, b, deaf := r.subscribe("", "a"), r.subscribe("", "b"), r.subscribe("", "a")
	deaf.deaf = true
	wakes := func() []int64 {
		r.drain()
		return []int64{a.wakes.Swap(0), b.wakes.Swap(0), deaf.wakes.Swap(0)}
	}
	r.put("x", "a", "1")
	expect(t, "wakes for a new object", wakes(), []int64{1, 0, 0})
	_, err := b.subscription.Get("ns", "x")
	expect(t, "what another set gets for it", failure.ReasonOf(err), failure.NotFound)

	r.doubt("x")
	a.read()
	b.read()
	expect(t, "what they read while a write to it is in doubt", [][]string{a.seen, b.seen}, [][]string{{"pending"}, nil})
	r.settle()
	expect(t, "wakes when that is settled", wakes(), []int64{1, 0, 0})

	r.put("x", "b", "2")
	expect(t, "wakes for a move", wakes(), []int64{1, 1, 0})
	r.setState(failure.New(failure.Forbidden, "forbidden"))
	expect(t, "wakes for a failure", wakes(), []int64{1, 1, 1})
	expect(t, "the error of a set with no objects", failure.ReasonOf(a.subscription.Err()), failure.Forbidden)
}

func TestTheNamesOfDeletedObjectsGoEvenIfNoSetReadsThem(t *testing.T) {
	r := newRig(0)
	r.subscribe("", "a")
	for n := range 20 {
		r.put(fmt.Sprint(n), fmt.Sprint("gone-", n), "1")
		r.put(fmt.Sprint(n), "", "")
	}
	r.drain()
	expect(t, "the values that have names", len(r.open[0].subscriber.(*group).names), 0)
}
