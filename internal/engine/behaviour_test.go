package engine_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/types"

	"github.com/duckwatch/duckwatch/internal/engine"
	"github.com/duckwatch/duckwatch/internal/kinds"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

type counts = map[string]int

func expect[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

func TestABurstGoesWideAtOnceAndWakesEachObserverOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, defaults())
		expect(t, "first passes", r.getAll(100, 100), counts{"Pending": 10_000})
		elapse(time.Second)
		expect(t, "requests", r.server.takeRequests(), []string{"discover", "watch {  }"})
		expect(t, "wakes", r.takeAllWakes(), 10_000)
		expect(t, "second passes", r.getAll(100, 100), counts{"NotFound": 10_000})
	})
}

func TestSlowGrowthNeverHoldsMoreThanAHundredWatches(t *testing.T) {
	for _, namespaces := range []int{1, 4, 5, 32, 50, 64, 200} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, defaults())
			r.server.maxLag = 5 * time.Second
			for i := range 400 {
				r.get(keyOf(i%namespaces, i/namespaces))
				elapse(30 * time.Millisecond)
				if open := len(r.server.openScopes()); open > 100 {
					t.Fatalf("%d references in %d namespaces hold %d watches", i+1, namespaces, open)
				}
			}
		})
	}
}

func TestTheLadderComesBackDownWithoutAWake(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, defaults())
		r.getAll(10, 10)
		elapse(time.Second)
		expect(t, "rungs while namespaces are few", r.rungs(), counts{"namespace": 10})
		r.getAll(70, 10)
		elapse(time.Second)
		expect(t, "rungs", r.rungs(), counts{"cluster": 1})
		r.takeAllWakes()

		r.forgetIf(func(key types.NamespacedName) bool { return key.Namespace >= "n3" })
		elapse(time.Minute)
		expect(t, "rungs within the hysteresis", r.rungs(), counts{"cluster": 1})

		r.forgetIf(func(key types.NamespacedName) bool { return key.Namespace > "n1" })
		elapse(time.Minute)
		expect(t, "rungs", r.rungs(), counts{"namespace": 2})

		r.forgetIf(func(key types.NamespacedName) bool { return key.Namespace > "n0" || key.Name > "w2" })
		elapse(time.Minute)
		expect(t, "rungs", r.rungs(), counts{"name": 3})
		expect(t, "wakes", r.takeAllWakes(), 0)
	})
}

func TestTheWidestRungCanBePinned(t *testing.T) {
	for rung, want := range map[engine.Rung]counts{engine.RungName: {"name": 200}, engine.RungNamespace: {"namespace": 20}} {
		synctest.Test(t, func(t *testing.T) {
			config := defaults()
			config.WidestRung = rung
			r := newRig(t, config)
			r.getAll(20, 10)
			elapse(10 * time.Second)
			expect(t, "rungs", r.rungs(), want)
		})
	}
}

func TestLosingTheClusterStepsDownUnnoticed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, defaults())
		r.getAll(70, 10)
		elapse(time.Second)
		r.takeAllWakes()
		r.server.with(func() { r.server.allows = func(s kinds.Scope) bool { return s.Namespace != "" && s.Namespace != "n9" } })
		elapse(time.Minute)
		expect(t, "rungs", r.rungs(), counts{"namespace": 69})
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
			synctest.Test(t, func(t *testing.T) {
				r := newRig(t, defaults())
				r.server.allows, r.server.listsRules = func(kinds.Scope) bool { return false }, c.listsRules
				r.getAll(c.namespaces, c.names)
				r.getRef(keyOf(-1, 0), tracker.Reference{APIVersion: "example.com/v1", Kind: "Unknown", Namespace: "n", Name: "x"})
				elapse(time.Minute)
				expect(t, "reads", r.getAll(c.namespaces, c.names), counts{"Forbidden": c.namespaces * c.names})

				r.server.takeRequests()
				r.takeAllWakes()
				logged := r.logs.Len()
				elapse(100 * time.Second)
				if n := len(r.server.takeRequests()); n >= 100 {
					t.Errorf("%d requests in 100 seconds", n)
				}
				expect(t, "wakes while waiting", r.takeAllWakes(), 0)
				expect(t, "lines logged while waiting", r.logs.Len()-logged, 0)

				r.server.with(func() { r.server.allows = func(kinds.Scope) bool { return true } })
				elapse(10 * time.Second)
				expect(t, "wakes", r.takeAllWakes(), c.namespaces*c.names)
				expect(t, "reads", r.getAll(c.namespaces, c.names), counts{"NotFound": c.namespaces * c.names})
			})
		})
	}
}

func TestEachOfEightScopesIsProbedWithinTenSeconds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, defaults())
		r.server.allows = func(kinds.Scope) bool { return false }
		r.getAll(1, 7)
		r.get(keyOf(1, 0))
		r.getRef(keyOf(-1, 0), tracker.Reference{APIVersion: "example.com/v1", Kind: "Unknown", Namespace: "n", Name: "x"})
		elapse(time.Minute)
		for range 20 {
			r.server.takeRequests()
			elapse(10 * time.Second)
			requests := r.server.takeRequests()
			slices.Sort(requests)
			expect(t, "distinct probes and discovery", len(slices.Compact(requests)), 9)
		}
	})
}

func TestAGrantForOneNameAmongManyWaitsAtMostTwoRounds(t *testing.T) {
	const namespaces, neighbours = 60, 12
	for granted := range neighbours {
		synctest.Test(t, func(t *testing.T) {
			config := defaults()
			config.WidestRung = engine.RungName
			r, key := newRig(t, config), keyOf(0, granted)
			r.server.allows = func(kinds.Scope) bool { return false }
			r.getAll(namespaces, 1)
			r.getAll(1, neighbours)
			elapse(time.Minute)
			r.server.with(func() {
				r.server.allows = func(s kinds.Scope) bool { return s == kinds.Scope{Namespace: key.Namespace, Name: key.Name} }
			})
			elapse(2 * (namespaces + neighbours) * 1100 * time.Millisecond)
			expect(t, "read", r.get(key), "NotFound")
		})
	}
}

func TestAnOutageServesTheLastValueUntilTheBound(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, key := newRig(t, defaults()), keyOf(0, 0)
		r.server.edit(key, func(w *widget) { w.value = 7 })
		r.get(key)
		elapse(time.Second)
		r.takeAllWakes()
		logged := r.logs.Len()

		r.server.with(func() { r.server.down = errors.New("connection refused") })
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
	synctest.Test(t, func(t *testing.T) {
		r, key := newRig(t, defaults()), keyOf(0, 0)
		r.server.down = errors.New("connection refused")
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
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, defaults())
		homeless, housed := types.NamespacedName{Name: "w0"}, keyOf(0, 0)
		r.get(homeless)
		r.get(housed)
		elapse(time.Second)
		expect(t, "wakes", r.takeAllWakes(), 2)
		expect(t, "reads", []string{r.get(homeless), r.get(housed)}, []string{"InvalidReference", "NotFound"})

		clusterScoped := widgets
		clusterScoped.Namespaced = false
		r.server.with(func() { r.server.entries = []kinds.Entry{{Resource: clusterScoped}} })
		r.server.edit(homeless, func(w *widget) { w.value = 3 })
		r.server.cut(1, io.EOF)
		elapse(time.Second)
		expect(t, "wakes", r.takeAllWakes(), 2)
		expect(t, "reads", []string{r.get(homeless), r.get(housed)}, []string{"3", "3"})
		expect(t, "watches", r.server.openScopes(), []kinds.Scope{{Name: "w0"}})
	})
}

func TestWhatALimitRefusedIsServedOnceThereIsRoom(t *testing.T) {
	gadgets := widgets
	gadgets.Kind, gadgets.Resource = "Gadget", "gadgets"
	second := tracker.Reference{APIVersion: "example.com/v1", Kind: "Gadget", Name: "x"}
	for name, limit := range map[string]func(*engine.Config){
		"kinds":   func(c *engine.Config) { c.KindLimit = 1 },
		"watches": func(c *engine.Config) { c.WatchLimit = 1 },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				config := defaults()
				limit(&config)
				r, first, late := newRig(t, config), keyOf(0, 0), keyOf(0, 1)
				r.server.entries = append(r.server.entries, kinds.Entry{Resource: gadgets})
				r.get(first)
				elapse(time.Second)
				r.getRef(late, second)
				elapse(10 * time.Millisecond)
				expect(t, "reads", []string{r.get(first), r.getRef(late, second)}, []string{"NotFound", "Refused"})

				r.takeAllWakes()
				r.tracker.Forget(first)
				elapse(config.IdleGrace + 2*time.Second)
				expect(t, "wakes", r.takeWakes(late), 1)
				expect(t, "read", r.getRef(late, second), "NotFound")
			})
		})
	}
}

func TestFallingBackIsLoggedOnceAndRemembered(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, defaults())
		r.server.noStreaming = true
		r.get(keyOf(0, 0))
		elapse(time.Second)
		r.get(keyOf(0, 1))
		elapse(time.Second)
		expect(t, "requests", r.server.takeRequests(),
			[]string{"discover", "watch {n0 w0 }", "list {n0 w0 }", "watch {n0 w0 }", "list {n0 w1 }", "watch {n0 w1 }"})
		lines := r.logs.FilterMessageSnippet("paged LIST").All()
		if len(lines) != 1 || !strings.Contains(fmt.Sprint(lines[0].ContextMap()), "sendInitialEvents") {
			t.Errorf("logged %v, want one line with the cause", lines)
		}
	})
}

func TestALiveReadStartsNoWatchAndDoubtsAnOldCatalog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, key := newRig(t, defaults()), keyOf(0, 0)
		getLive := func() string {
			return tracker.Reason(r.tracker.Observe(t.Context(), key, func(ctx context.Context) error {
				_, err := tracker.GetLive[spec](ctx, tracker.Reference{APIVersion: "example.com/v1", Kind: "Widget", Name: "w0"})
				return err
			}))
		}
		expect(t, "missing", getLive(), "NotFound")
		expect(t, "requests", r.server.takeRequests(), []string{"discover", "get {n0 w0 }"})
		r.server.with(func() { r.server.allows = func(kinds.Scope) bool { return false } })
		expect(t, "forbidden", getLive(), "Forbidden")
		r.server.with(func() { r.server.entries = nil })
		expect(t, "forbidden because the kind is gone", getLive(), "UnknownKind")
	})
}
