package access_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/duckwatch/duckwatch/internal/engine/access"
	"github.com/duckwatch/duckwatch/internal/kube/kinds"
)

func TestOnlyExhaustiveRulesExcludeAScope(t *testing.T) {
	for scope, want := range map[kinds.Scope]bool{{Name: "a"}: false, {Name: "b"}: true, {Selector: "app=a"}: true, {}: true} {
		if got := (access.Rules{Names: []string{"a", "c"}, Exhaustive: true}).Exclude(scope); got != want {
			t.Errorf("%+v: got %v, want %v", scope, got, want)
		}
		if (access.Rules{Names: []string{"a"}}).Exclude(scope) {
			t.Errorf("%+v is excluded by rules that may be incomplete", scope)
		}
	}
}

// A wall denies every probe, which then waits again.
type wall struct {
	access.Prober
	tried []string
}

func (w *wall) add(ctx context.Context, name string, probe access.Probe, urgent bool) {
	probe.Urgent = func() bool { return urgent }
	probe.Try = func(bool) {
		w.tried = append(w.tried, name)
		w.add(ctx, name, probe, urgent)
	}
	time.Sleep(time.Millisecond)
	w.Add(ctx, probe)
}

// turns returns who tries in so many turns.
func (w *wall) turns(count int) (tried []string) {
	for range count {
		time.Sleep(access.TurnInterval)
		w.GiveTurn(time.Minute)
	}
	tried, w.tried = w.tried, nil
	return tried
}

func in(namespace, tenant string) access.Probe {
	return access.Probe{Grant: access.Grant{Namespace: namespace}, Tenant: tenant}
}

func TestAFewProbesTakeTurnsAndACancelledOneLeaves(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var w wall
		ctx, cancel := context.WithCancel(t.Context())
		w.add(ctx, "gone", in("a", "a"), true)
		for _, name := range []string{"1", "2", "3"} {
			w.add(t.Context(), name, in("a", "a"), true)
		}
		cancel()
		if got := w.turns(6); !slices.Equal(got, []string{"1", "2", "3", "1", "2", "3"}) {
			t.Errorf("got %v", got)
		}
	})
}

func TestAProbeThatNoReaderWaitsForTriesOnceAnInterval(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var w wall
		w.add(t.Context(), "wide", in("a", "a"), false)
		if got := w.turns(130); len(got) != 2 || w.LongestWait() != 0 {
			t.Errorf("got %v, and a longest wait of %v", got, w.LongestWait())
		}
	})
}

func TestATenantsManyProbesDoNotCrowdOutAnothersOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var w wall
		for i := range 500 {
			w.add(t.Context(), "noisy", in(fmt.Sprint(i), "noisy"), true)
		}
		w.add(t.Context(), "quiet", in("home", "quiet"), true)
		for range 5 {
			if got := w.turns(5); !slices.Contains(got, "quiet") {
				t.Fatalf("got %v", got)
			}
		}
	})
}

func TestAGrantSetsOffTheResourcesWidestAndNearestProbesFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var w wall
		w.add(t.Context(), "elsewhere", in("b", "b"), true)
		w.add(t.Context(), "neighbour", in("a", "a"), true)
		w.add(t.Context(), "cluster", access.Probe{Wide: true}, false)
		w.add(t.Context(), "another resource", access.Probe{Grant: access.Grant{Resource: schema.GroupResource{Resource: "pods"}, Namespace: "a"}}, true)
		w.Granted(access.Grant{Namespace: "a"})
		if !slices.Equal(w.tried, []string{"cluster", "neighbour", "elsewhere"}) {
			t.Errorf("got %v", w.tried)
		}
	})
}
