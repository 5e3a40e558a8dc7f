package informers_test

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"github.com/duckwatch/duckwatch/internal/testenv"
	"github.com/duckwatch/duckwatch/internal/testenv/proxy"
)

// A round is some pairs of managers that follow the same writes.
type round struct {
	*writer
	pairs   []*pair
	proxies [2]*proxy.Proxy
	gate    gate
	// historyLost is set, for our side only, while an old object may lack its data.
	historyLost [2]atomic.Bool
	// compared counts what has been compared, by its sort.
	compared map[string]int
}

// playRounds plays as many as the flags say.
func playRounds(t *testing.T, play func(*round)) {
	first := cmp.Or(*seed, rand.Uint64())
	for i := range uint64(*rounds) {
		if !t.Run(fmt.Sprint("seed=", first+i), func(t *testing.T) {
			play(&round{writer: newWriter(t, first+i), proxies: [2]*proxy.Proxy{env.Proxy(t), env.Proxy(t)}, compared: map[string]int{}})
		}) {
			t.Fatalf("repeat with -differential.seed %d -differential.writes %d", first+i, *writes)
		}
	}
}

func (r *round) config(side int) *rest.Config {
	config := r.proxies[side].Config(env.Config())
	config.Wrap(r.gate.wrap)
	return config
}

// act does something, and then compares the events so far and some reads.
func (r *round) act(name string, do func()) {
	began := time.Now()
	r.t.Log(name)
	do()
	r.settle()
	r.historyLost[ours].Store(false)
	for _, p := range r.pairs {
		p.compareSomeReads()
	}
	r.t.Log("  the same after", time.Since(began).Round(time.Millisecond))
}

func (r *round) eachView(do func(*pair, view)) {
	for _, p := range r.pairs {
		for _, v := range p.views {
			do(p, v)
		}
	}
}

func (r *round) eachTwin(do func(*twin)) {
	for _, p := range r.pairs {
		for _, tw := range p.twins {
			do(tw)
		}
	}
}

func (r *round) start() {
	r.awaitServersCache()
	for _, p := range r.pairs {
		p.start()
	}
	r.eachTwin((*twin).awaitBarriers)
}

// settle waits until every handler has had every write, and compares their events.
func (r *round) settle() {
	r.raiseBarriers()
	r.eachTwin((*twin).awaitBarriers)
	r.eachTwin((*twin).compare)
}

// apart keeps every manager from making a request while it does something. That must end
// their watches.
func (r *round) apart(do func()) {
	r.gate.shut()
	defer r.gate.open()
	do()
	r.raiseBarriers()
	r.awaitServersCache()
	r.gate.open()
	r.eachTwin((*twin).awaitBarriers)
}

func (r *round) endWatches() {
	for _, p := range r.proxies {
		testenv.Eventually(r.t, func() error {
			p.EndWatches(proxy.Any)
			if open := p.Requests(proxy.Watch, func(r proxy.Request) bool { return r.Open }); len(open) > 0 {
				return fmt.Errorf("watches are still open: %v", open)
			}
			return nil
		})
	}
}

// requireCompared fails a round that has not met each of some sorts of event and read.
func (r *round) requireCompared(sorts ...string) {
	var lacking int
	r.eachTwin(func(tw *twin) {
		got := tw.recorders[ours].recording()
		lacking += got.lacking
		for _, events := range got.events {
			for _, e := range events {
				r.compared[string(e.Type)]++
			}
		}
	})
	r.t.Logf("compared %v", r.compared)
	r.t.Logf("duckwatch asked for %d old versions, and %d events had an object without its data", len(r.proxies[ours].Requests(forOldVersion)), lacking)
	for _, sort := range sorts {
		if r.compared[sort] == 0 {
			r.t.Errorf("no %s was compared", sort)
		}
	}
}

func forOldVersion(r proxy.Request) bool { return r.Query.Get("resourceVersionMatch") == "Exact" }
