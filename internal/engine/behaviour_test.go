package engine_test

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/duckwatch/duckwatch/internal/kube/kinds"
	"github.com/duckwatch/duckwatch/pkg/duck"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

func texts(requests []request) (all []string) {
	for _, r := range requests {
		all = append(all, r.String())
	}
	return all
}

func inNamespaces(_ string, s kinds.Scope) bool { return s.Namespace != "" }

var unknownKind = tracker.Reference{APIVersion: "example.com/v1", Kind: "Unknown", Namespace: "n", Name: "x"}

func TestSlowGrowthNeverHoldsMoreThanAHundredWatches(t *testing.T) {
	for _, namespaces := range []int{1, 4, 5, 32, 50, 64, 200} {
		simulate(t, func(t *testing.T, r *rig) {
			r.server.maxLag = 5 * time.Second
			for i := range 400 {
				r.get(keyOf(i%namespaces, i/namespaces))
				elapse(30 * time.Millisecond)
				atMost(t, fmt.Sprintf("watches for %d references in %d namespaces", i+1, namespaces), len(r.server.open()), 100)
			}
		})
	}
}

func TestTheWidestScopeCanBePinned(t *testing.T) {
	for scope, want := range map[duck.Scope]counts{duck.ScopeName: {"name": 200}, duck.ScopeNamespace: {"namespace": 20}} {
		simulate(t, func(t *testing.T, r *rig) {
			r.getAll(20, 10)
			elapse(10 * time.Second)
			expect(t, "watches", r.scopes(), want)
		}, duck.WithWidestScope(scope))
	}
}

func TestLosingTheClusterStepsDownUnnoticed(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		r.getAll(70, 10)
		elapse(time.Second)
		r.takeAllWakes()
		r.server.allow(func(_ string, s kinds.Scope) bool { return s.Namespace != "" && s.Namespace != "n9" })
		elapse(time.Minute)
		expect(t, "watches", r.scopes(), counts{"namespace": 69})
		expect(t, "wakes", r.takeAllWakes(), 10)
		expect(t, "reads", r.getAll(70, 10), counts{"NotFound": 690, "Forbidden": 10})
	})
}

func TestWaitingCostsUnderARequestASecondAndAGrantIsNoticedInTen(t *testing.T) {
	for _, c := range []struct {
		namespaces, names int
		listsRules        bool
	}{{1, 1, true}, {8, 1, true}, {2, 9, true}, {1, 1000, true}, {1, 1000, false}, {8, 125, true}, {50, 1, true}, {200, 5, true}} {
		t.Run(fmt.Sprintf("%+v", c), func(t *testing.T) {
			simulate(t, func(t *testing.T, r *rig) {
				r.server.allows, r.server.listsRules = nothing, c.listsRules
				r.getAll(c.namespaces, c.names)
				r.getRef(keyOf(-1, 0), unknownKind)
				elapse(time.Minute)
				expect(t, "reads", r.getAll(c.namespaces, c.names), counts{"Forbidden": c.namespaces * c.names})

				r.server.takeRequests()
				r.takeAllWakes()
				logged := r.logs.Len()
				elapse(100 * time.Second)
				atMost(t, "requests in 100 seconds", len(r.server.takeRequests()), 99)
				expect(t, "wakes while waiting", r.takeAllWakes(), 0)
				expect(t, "lines logged while waiting", r.logs.Len()-logged, 0)

				r.server.allow(everything)
				elapse(10 * time.Second)
				expect(t, "wakes", r.takeAllWakes(), c.namespaces*c.names)
				expect(t, "reads", r.getAll(c.namespaces, c.names), counts{"NotFound": c.namespaces * c.names})
			})
		})
	}
}

func TestEachOfEightScopesIsProbedWithinTenSeconds(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		r.server.allows = nothing
		r.getAll(1, 7)
		r.get(keyOf(1, 0))
		r.getRef(keyOf(-1, 0), unknownKind)
		elapse(time.Minute)
		for range 20 {
			r.server.takeRequests()
			elapse(10 * time.Second)
			expect(t, "distinct probes and discovery", len(slices.Compact(slices.Sorted(slices.Values(texts(r.server.takeRequests()))))), 9)
		}
	})
}

func TestAGrantForOneNameAmongManyWaitsAtMostTwoRounds(t *testing.T) {
	const namespaces, neighbours = 60, 12
	for granted := range neighbours {
		simulate(t, func(t *testing.T, r *rig) {
			key := keyOf(0, granted)
			r.server.allows = nothing
			r.getAll(namespaces, 1)
			r.getAll(1, neighbours)
			elapse(time.Minute)
			r.server.allow(func(_ string, s kinds.Scope) bool { return s == kinds.Scope{Namespace: key.Namespace, Name: key.Name} })
			elapse(2 * (namespaces + neighbours) * 1100 * time.Millisecond)
			expect(t, "read", r.get(key), "NotFound")
		}, duck.WithWidestScope(duck.ScopeName))
	}
}

func TestAnOutageServesTheLastValueUntilTheBound(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		key := keyOf(0, 0)
		r.server.set(key, 7)
		r.get(key)
		elapse(time.Second)
		r.takeAllWakes()
		logged := r.logs.Len()

		r.server.with(func() { r.server.down = errRefused })
		r.server.cut(1, io.ErrUnexpectedEOF)
		expect(t, "a new reference", r.get(keyOf(0, 1)), "Pending")
		elapse(119 * time.Second)
		expect(t, "a new reference", r.get(keyOf(0, 1)), "Unavailable")
		expect(t, "before the bound", r.get(key), "7")
		expect(t, "wakes", r.takeWakes(key), 0)
		elapse(2 * time.Second)
		expect(t, "after the bound", r.get(key), "Unavailable")
		expect(t, "wakes", r.takeWakes(key), 1)
		expect(t, "lines logged", r.logs.Len()-logged, 3)

		r.server.with(func() { r.server.down = nil })
		elapse(10 * time.Second)
		expect(t, "wakes", r.takeWakes(key), 1)
		expect(t, "afterwards", r.get(key), "7")
	})
}

func TestNothingStaysPendingWhenDiscoveryIsDown(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		key := keyOf(0, 0)
		r.server.down = errRefused
		r.get(key)
		elapse(10 * time.Second)
		expect(t, "read", r.get(key), "Unavailable")
		r.server.with(func() { r.server.down = nil })
		elapse(10 * time.Second)
		expect(t, "wakes", r.takeWakes(key), 2)
		expect(t, "read", r.get(key), "NotFound")
	})
}

func TestAKindThatChangesScopeIsSortedAgain(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		homeless, housed := types.NamespacedName{Name: "w0"}, keyOf(0, 0)
		r.get(homeless)
		r.get(housed)
		elapse(time.Second)
		expect(t, "wakes", r.takeAllWakes(), 2)
		expect(t, "reads", []string{r.get(homeless), r.get(housed)}, []string{"InvalidReference", "NotFound"})

		clusterScoped := widgets
		clusterScoped.Namespaced = false
		r.server.with(func() { r.server.resources = []kinds.Resource{clusterScoped} })
		r.server.set(homeless, 3)
		r.server.cut(1, io.EOF)
		elapse(time.Second)
		expect(t, "wakes", r.takeAllWakes(), 2)
		expect(t, "reads", []string{r.get(homeless), r.get(housed)}, []string{"3", "3"})
		expect(t, "watches", texts(r.server.open()), []string{"watch  w0"})
	})
}

func TestWhatALimitRefusedIsServedOnceThereIsRoom(t *testing.T) {
	for name, limit := range map[string]duck.Option{"kinds": duck.WithKindLimit(1), "watches": duck.WithWatchLimit(1)} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, r *rig) {
				first, late := keyOf(0, 0), keyOf(0, 1)
				second := refTo(gadgets, late)
				r.get(first)
				elapse(time.Second)
				r.getRef(late, second)
				elapse(10 * time.Millisecond)
				expect(t, "reads", []string{r.get(first), r.getRef(late, second)}, []string{"NotFound", "Refused"})

				r.takeAllWakes()
				r.tracker.Forget(first)
				elapse(32 * time.Second)
				expect(t, "wakes", r.takeWakes(late), 1)
				expect(t, "read", r.getRef(late, second), "NotFound")
			}, limit)
		})
	}
}

func TestFallingBackIsLoggedOnceAndRemembered(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		r.server.noStreaming = true
		r.get(keyOf(0, 0))
		elapse(time.Second)
		r.get(keyOf(0, 1))
		elapse(time.Second)
		expect(t, "requests", texts(r.server.takeRequests()),
			[]string{"discover", "discover", "watch n0 w0", "list n0 w0", "watch n0 w0", "list n0 w1", "watch n0 w1"})
		lines := r.logs.FilterMessageSnippet("paged LIST").All()
		if len(lines) != 1 || !strings.Contains(fmt.Sprint(lines[0].ContextMap()), "sendInitialEvents") {
			t.Errorf("logged %v, want one line with the cause", lines)
		}
	})
}

// getLive returns the reason of a live read's error.
func (r *rig) getLive(ctx context.Context) string {
	_, err := tracker.GetLive[spec](ctx, refTo(widgets, keyOf(0, 0)))
	return tracker.Reason(err)
}

func TestALiveReadStartsNoWatchAndDoubtsAnOldCatalog(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		expect(t, "missing", r.getLive(r.ctx), "NotFound")
		expect(t, "requests", texts(r.server.takeRequests()), []string{"discover", "discover", "get n0 w0"})
		r.server.allow(nothing)
		expect(t, "forbidden", r.getLive(r.ctx), "Forbidden")
		r.server.with(func() { r.server.resources = nil })
		expect(t, "forbidden because the kind is gone", r.getLive(r.ctx), "UnknownKind")
	})
}

func TestOnlyAFailureOfAWatchAndItsRecoveryAreLogged(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		r.get(keyOf(0, 0))
		elapse(time.Second)
		r.server.allow(nothing)
		elapse(time.Minute)
		r.server.allow(everything)
		elapse(time.Minute)
		r.tracker.Forget(keyOf(0, 0))
		elapse(time.Minute)
		var lines []string
		for _, line := range r.logs.All() {
			lines = append(lines, line.Level.String()+" "+line.ContextMap()["state"].(string))
		}
		expect(t, "lines at info level and above", lines, []string{"warn Forbidden", "info Live"})
	})
}
