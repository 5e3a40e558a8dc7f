package tracker_test

import (
	"errors"
	"flag"
	"fmt"
	"runtime"
	"slices"
	"strconv"
	"testing"
	"time"

	"go.uber.org/zap"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/duckwatch/duckwatch/internal/testenv"
	"github.com/duckwatch/duckwatch/pkg/duck"
)

var soakDuration = flag.Duration("soak.duration", 0, "how long the soak test runs, beyond its fewest rounds")

const (
	soakMinRounds = 4
	soakObservers = 200 // that come and go in a round
)

// A sample is taken at the same point of every round, so it would be constant
// but for leaks and noise.
type sample struct{ heap, goroutines, watches, serverWatches int }

// flat compares the last quarter of a run with the second; the first is for
// warming up. Medians leave out what was in flight at a sample.
func flat(samples []sample) error {
	quarter := len(samples) / 4
	early, late := samples[quarter:2*quarter], samples[len(samples)-quarter:]
	compare := func(what string, noise int, of func(sample) int) error {
		median := func(samples []sample) int {
			var values []int
			for _, s := range samples {
				values = append(values, of(s))
			}
			slices.Sort(values)
			return values[len(values)/2]
		}
		if before, after := median(early), median(late); after > before+noise {
			return fmt.Errorf("%s grew from %d to %d", what, before, after)
		}
		return nil
	}
	return errors.Join(
		compare("the heap", 256<<10, func(s sample) int { return s.heap }),
		compare("goroutines", 4, func(s sample) int { return s.goroutines }),
		compare("watches", 0, func(s sample) int { return s.watches }),
		compare("the server's watches", 2, func(s sample) int { return s.serverWatches }),
	)
}

func TestFlatTellsALeakFromNoise(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		at   func(round int) sample
		flat bool
	}{
		"warming up":             {func(i int) sample { return sample{heap: min(i, 20) << 20} }, true},
		"spikes":                 {func(i int) sample { return sample{goroutines: i % 10 / 9 * i} }, true},
		"20 bytes per observer":  {func(i int) sample { return sample{heap: i * soakObservers * 20} }, false},
		"a goroutine per round":  {func(i int) sample { return sample{goroutines: i} }, false},
		"a watch now and then":   {func(i int) sample { return sample{watches: i / 100} }, false},
		"watches on server only": {func(i int) sample { return sample{serverWatches: i / 20} }, false},
	} {
		var samples []sample
		for round := range 200 {
			samples = append(samples, test.at(round))
		}
		if err := flat(samples); (err == nil) != test.flat {
			t.Errorf("%s: flat() = %v", name, err)
		}
	}
}

// Every round has a kind, a namespace, rights and observers that no round
// before it had, so that whatever is kept for each of them adds up.
func TestSoakKeepsHeapGoroutinesAndWatchesFlat(t *testing.T) {
	standing := plannedWidgets(t)
	standing.Plural = "soaks"
	standing.install()
	id, _ := reader(standing, standing.namespace)
	// No proxy and no log, which would keep a record of their own.
	r := startRig(t, zap.NewNop(), id.Config(), []duck.Option{briefGrace, duck.WithAccessRecheck(time.Second)}, nil)
	residents := r.crowd(standing, 0, manyNames)
	allSee(residents, "1")
	fillHistory(r, standing)

	var samples []sample
	began, reported := time.Now(), time.Now()
	for round := 1; round <= soakMinRounds || time.Since(began) < *soakDuration; round++ {
		soakRound(r, id, standing)
		for i, o := range residents {
			standing.set(nth(i), strconv.Itoa(round))
			o.sees(strconv.Itoa(round))
		}

		// What a round started has this long to stop. If it stays, it is counted.
		for deadline := time.Now().Add(5 * time.Second); len(r.factory.Watches()) > 1 && time.Now().Before(deadline); {
			time.Sleep(20 * time.Millisecond)
		}
		s := sample{
			serverWatches: int(env.Metric(t, "apiserver_longrunning_requests", map[string]string{"verb": "WATCH", "resource": standing.Plural})),
			watches:       len(r.factory.Watches()), heap: liveHeap(), goroutines: runtime.NumGoroutine(),
		}
		samples = append(samples, s)
		if round == 1 || time.Since(reported) > time.Minute {
			reported = time.Now()
			t.Logf("%6v, round %d: %+v", time.Since(began).Round(time.Second), round, s)
		}
	}
	t.Logf("%d rounds and %d observers in %v, ending with %+v",
		len(samples), len(samples)*soakObservers, time.Since(began).Round(time.Second), samples[len(samples)-1])
	check(t, flat(samples))
	for _, o := range residents {
		o.failedOnlyFor()
	}
	check(t, equal("observers", len(r.tracker.Observers()), len(residents)))
}

// fillHistory causes more wakes than a tracker remembers, since until then its
// bounded history would look like a leak.
func fillHistory(r *rig, w widgets) {
	var observers []*observer
	for range 500 {
		observers = append(observers, r.observe(w.namespace, get(w.ref("busy"))))
	}
	for i := range 12 {
		w.set("busy", strconv.Itoa(i))
		allSee(observers, strconv.Itoa(i))
	}
	forgetAll(observers)
}

// soakRound takes new observers of a new kind through every state. Half of them
// read the standing kind, whose watch outlives them.
func soakRound(r *rig, id *testenv.Identity, standing widgets) {
	t := r.t
	w := plannedWidgets(t)
	w.Plural = standing.Plural
	var named, listing, others []*observer
	for i := range soakObservers / 4 {
		named = append(named, r.observe(w.namespace, get(w.ref(nth(i)))))
		if i < 2 {
			listing = append(listing, r.observe(w.namespace, list(w.selector(env.Name("color")))))
			others = append(others, r.observe(w.namespace, field(w.ref(nth(i)), ".spec."+nth(i))))
			others = append(others, r.observe(w.namespace, track(w.ref(nth(i)), w)))
		} else {
			for range 3 {
				others = append(others, r.observe(standing.namespace, get(standing.ref(env.Name("absent")))))
			}
		}
	}
	allFail(named, "UnknownKind")

	grant := id.Grant(t, w.namespace, testenv.Rule(schema.GroupResource{Group: w.Group, Resource: "*"}))
	w.install()
	for i := range 10 {
		w.set(nth(i), "1")
	}
	allSee(named[:10], "1")
	allFail(named[10:], "NotFound")
	allSee(listing, "")

	grant.Revoke(t)
	allFail(slices.Concat(named, listing), "Forbidden")
	forgetAll(named[:len(named)/2]) // the rest see the kind go
	env.RemoveCRD(t, w.CRD)
	allFail(named[len(named)/2:], "UnknownKind")
	forgetAll(slices.Concat(named, listing, others))
}
