package tracker_test

import (
	"cmp"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/duckwatch/duckwatch/internal/testenv"
	"github.com/duckwatch/duckwatch/internal/testenv/proxy"
	"github.com/duckwatch/duckwatch/pkg/duck"
)

var (
	chaosDuration = flag.Duration("chaos.duration", 20*time.Second, "how long the chaos test starts new rounds")
	chaosSeed     = flag.Uint64("chaos.seed", 1, "the seed of the chaos test's steps, or 0 for a new one")
)

const (
	chaosSteps     = 150 // in a round
	chaosPace      = 60 * time.Millisecond
	chaosObservers = 30
	chaosNames     = 6 // that are written; references name more
)

var colors = []string{"red", "green", "blue"}

// chaos holds what the steps have done to the cluster. The seed decides every
// step, but not how the steps interleave with the factory's own work.
type chaos struct {
	*rig
	rand       *rand.Rand
	id         *testenv.Identity
	namespaces []string
	kinds      []*chaosKind
	witnesses  []*witness
	informed   *informed
	writes     int
	taken      map[string]int
	// undone holds the values that a restore of etcd has taken back.
	undone sync.Map
	// restored says that there has been such a restore.
	restored atomic.Bool
}

type chaosKind struct {
	widgets
	installed bool
	grants    map[chaosRight]*testenv.Grant
}

// A chaosRight has no namespace for the cluster, and no name for all names.
type chaosRight struct{ namespace, name string }

// Each round ends with the network healed, and with rights and kinds as the
// steps left them. Then every observer must come to the server's truth on wakes
// alone, and so must the handlers and the reads of every informer.
func TestChaosEndsWithEveryObserverAtTheServersTruth(t *testing.T) {
	t.Parallel()
	c := newChaos(t)
	c.run(1, func(int) { c.takeSteps(chaosSteps, c.step) })
}

func (c *chaos) takeSteps(count int, step func()) {
	pace := time.NewTicker(chaosPace)
	defer pace.Stop()
	for range count {
		<-pace.C
		step()
	}
}

// run plays rounds for as long as the flag says, and at least so many.
func (c *chaos) run(rounds int, play func(round int)) {
	t, verified := c.t, map[string]int{}
	for began, round := time.Now(), 0; round < rounds || time.Since(began) < *chaosDuration; round++ {
		c.proxy.ClearLog()
		c.logs.TakeAll()
		play(round)
		c.proxy.Heal()
		healed := time.Now()
		references := c.converge(verified)
		c.informed.converge(verified, false)
		t.Logf("round %d: %d references agree with the server after %v, on %d watches",
			round+1, references, time.Since(healed).Round(100*time.Millisecond), len(c.factory.Watches()))
	}
	c.informed.converge(verified, true)
	c.informed.stop()
	t.Logf("steps: %v", c.taken)
	t.Logf("answers verified: %v", verified)
	check(t, atLeast("values verified", verified["value"], 1))

	for _, w := range c.witnesses {
		w.forget()
	}
	c.watches(nil)
	for _, k := range c.kinds {
		serverWatches(t, k.CRD, 0)
	}
}

func newChaos(t *testing.T) *chaos {
	seed := cmp.Or(*chaosSeed, rand.Uint64())
	t.Logf("seed %d; repeat with make chaos CHAOS_SEED=%[1]d", seed)
	c := &chaos{rand: rand.New(rand.NewPCG(seed, 0)), id: env.Identity(t), taken: map[string]int{}}
	options := []duck.Option{
		duck.WithIdleGrace(time.Second), duck.WithAccessRecheck(5 * time.Second),
		duck.WithStalenessBound(4 * time.Second), duck.WithStallTimeout(3 * time.Second),
	}
	c.rig = newRig(t, c.id.Config(), options...)
	for range 3 {
		c.namespaces = append(c.namespaces, env.Namespace(t))
		k := &chaosKind{widgets: plannedWidgets(t), grants: map[chaosRight]*testenv.Grant{}}
		c.kinds = append(c.kinds, k)
		c.toggleKind(k)
		c.toggleRight(k, chaosRight{})
	}
	for range chaosObservers {
		c.witnesses = append(c.witnesses, c.newWitness())
	}
	c.informed = c.newInformed(options...)
	return c
}

func pick[T any](c *chaos, from []T) T { return from[c.rand.IntN(len(from))] }

func (c *chaos) paint(w widgets, name string) {
	c.writes++
	w.paint(name, strconv.Itoa(c.writes), pick(c, colors))
}

func (c *chaos) step() {
	k := pick(c, c.kinds)
	w, name := k.in(pick(c, c.namespaces)), nth(c.rand.IntN(chaosNames))
	watcher := c.rand.IntN(len(c.witnesses))
	strikes := 1 + c.rand.IntN(8)
	inject := func(match proxy.Match, fault proxy.Fault) func() {
		return func() { c.proxy.Inject(match, fault.Times(strikes)) }
	}
	write := func(do func()) func() {
		return func() {
			if k.installed {
				do()
			}
		}
	}
	paint := func() { c.paint(w, name) }

	steps := []struct {
		name   string
		weight int
		take   func()
	}{
		{"write", 240, write(paint)},
		{"touch", 20, write(func() { paint(); w.touch(name) })},
		{"delete", 30, write(func() { w.remove(name) })},
		{"recreate", 20, write(func() { w.remove(name); paint() })},

		{"retarget", 30, func() { c.witnesses[watcher].aim(c.targets()) }},
		{"replace observer", 15, func() { c.witnesses[watcher].forget(); c.witnesses[watcher] = c.newWitness() }},

		{"change a Secret", 60, c.informed.changeSecret},
		{"read a Secret", 10, c.informed.readSecret},
		{"replace handler", 10, c.informed.replaceHandler},

		{"cluster right", 6, func() { c.toggleRight(k, chaosRight{}) }},
		{"namespace right", 12, func() { c.toggleRight(k, chaosRight{namespace: w.namespace}) }},
		{"name right", 6, func() { c.toggleRight(k, chaosRight{w.namespace, name}) }},
		{"remove kind", 3, write(func() { c.toggleKind(k) })},
		{"install kind", 15, func() {
			if !k.installed {
				c.toggleKind(k)
			}
		}},

		{"reset", 4, c.proxy.ResetConnections},
		{"black hole", 1, c.proxy.Blackhole},
		{"outage", 2, func() { c.proxy.SetDown(true) }},
		{"heal", 10, c.proxy.Heal},
		{"end watches", 4, func() { c.proxy.EndWatches(proxy.Resource(k.GVR().Resource)) }},
		{"410", 4, inject(proxy.Resuming, proxy.Expired())},
		{"429", 3, inject(proxy.Any, proxy.TooManyRequests(1))},
		{"5xx", 3, inject(proxy.Any, proxy.Status(http.StatusServiceUnavailable, "on fire"))},
		{"hang", 2, inject(proxy.Any, proxy.Hang())},
		{"truncate", 4, inject(proxy.Watch, proxy.Truncate())},
		{"garble", 4, inject(proxy.Watch, proxy.Garble())},
		// One kind alone, so that the others go on streaming.
		{"no bookmark", 1, inject(func(r proxy.Request) bool { return r.Group == c.kinds[0].Group }, proxy.DropEndBookmark())},
	}
	total := 0
	for _, step := range steps {
		total += step.weight
	}
	roll := c.rand.IntN(total)
	for _, step := range steps {
		if roll -= step.weight; roll < 0 {
			c.taken[step.name]++
			step.take()
			return
		}
	}
}

// toggleKind brings a kind back in another version half of the time.
func (c *chaos) toggleKind(k *chaosKind) {
	if k.installed = !k.installed; k.installed {
		k.Versions = pick(c, [][]string{{"v1"}, {"v1", "v2"}})
		k.install()
	} else {
		env.RemoveCRD(c.t, k.CRD)
	}
}

func (c *chaos) toggleRight(k *chaosKind, right chaosRight) {
	if grant := k.grants[right]; grant != nil {
		grant.Revoke(c.t)
		delete(k.grants, right)
		return
	}
	rule := testenv.Rule(k.Resource())
	if right.name != "" {
		rule.ResourceNames = []string{right.name}
	}
	k.grants[right] = c.id.Grant(c.t, right.namespace, rule)
}

// converge waits until all observers at once have the truth, and returns how
// many references that took in. It counts their answers by class.
func (c *chaos) converge(verified map[string]int) int {
	truth := c.truth()
	// A forbidden scope gets at least every other turn of a second in its round.
	testenv.Within(c.t, testenv.Timeout+time.Duration(len(c.factory.Watches()))*2200*time.Millisecond, func() error {
		var wrong []string
		for _, w := range c.witnesses {
			wrong = append(wrong, w.disagreements(truth)...)
		}
		if len(wrong) > 0 {
			slices.Sort(wrong)
			return fmt.Errorf("%d references disagree with the server:\n%s", len(wrong), last(wrong))
		}
		return nil
	})
	references := 0
	for _, w := range c.witnesses {
		for _, target := range w.targets {
			verified[truth(target).class()]++
			references++
		}
	}
	return references
}
