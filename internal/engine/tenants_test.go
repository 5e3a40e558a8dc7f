package engine_test

import (
	"context"
	"strconv"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/duckwatch/duckwatch/internal/kube/kinds"
	"github.com/duckwatch/duckwatch/pkg/duck"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

// A demand is what the observer with a key reads, to need one more of something.
type demand func(ctx context.Context, key types.NamespacedName) error

func getSpec(ctx context.Context, kind kinds.Resource, key types.NamespacedName) error {
	_, err := tracker.Get[spec](ctx, refTo(kind, key))
	return err
}

// A tenants is a set of observers that make a pass when they are woken, and never otherwise.
type tenants struct {
	*rig
	demand  demand
	reasons map[types.NamespacedName]string
}

func (ts *tenants) pass(key types.NamespacedName) {
	err := ts.tracker.Observe(ts.ctx, key, func(ctx context.Context) error { return ts.demand(ctx, key) })
	ts.reasons[key] = tracker.Reason(err)
}

// settle returns how many observers of each tenant are served, and how many refused.
func (ts *tenants) settle() counts {
	for range 60 {
		elapse(500 * time.Millisecond)
		for key := range ts.reasons {
			if ts.takeWakes(key) > 0 {
				ts.pass(key)
			}
		}
	}
	elapse(time.Minute)
	expect(ts.t, "wakes once all is settled", ts.takeAllWakes(), 0)
	results := counts{}
	for key, reason := range ts.reasons {
		results[strings.TrimSpace(key.Namespace+" "+reason)]++
	}
	return results
}

func (ts *tenants) add(tenant, observers int) counts {
	for name := range observers {
		ts.pass(keyOf(tenant, name))
	}
	return ts.settle()
}

const objectSize = 10_000

// limited runs a test for each thing that is limited. Each observer needs one of it.
func limited(t *testing.T, process, each int, test func(*testing.T, *tenants)) {
	t.Helper()
	kindOf := func(key types.NamespacedName) kinds.Resource {
		return resourceOf(key.Name+"."+key.Namespace+".example.com", "Kind"+key.Namespace+key.Name)
	}
	for name, c := range map[string]struct {
		process duck.Option
		each    duck.TenantLimits
		demand  demand
	}{
		"kinds": {duck.WithKindLimit(process), duck.TenantLimits{Kinds: each}, func(ctx context.Context, key types.NamespacedName) error {
			return getSpec(ctx, kindOf(key), key)
		}},
		"watches": {duck.WithWatchLimit(process), duck.TenantLimits{Watches: each}, func(ctx context.Context, key types.NamespacedName) error {
			return getSpec(ctx, widgets, key)
		}},
		"connections": {duck.WithConnectionLimit(process), duck.TenantLimits{Connections: each}, func(ctx context.Context, key types.NamespacedName) error {
			return getSpec(duck.WithImpersonation(ctx, rest.ImpersonationConfig{UserName: key.String()}), widgets, key)
		}},
		"bytes": {duck.WithByteLimit(process*objectSize + objectSize*9/10), duck.TenantLimits{Bytes: each * objectSize * 11 / 10}, func(ctx context.Context, key types.NamespacedName) error {
			_, err := tracker.Field(ctx, refTo(widgets, key), ".spec.padding")
			return err
		}},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, r *rig) {
				r.server.fill(2, 8, objectSize)
				for key := range r.server.objects {
					r.server.resources = append(r.server.resources, kindOf(key))
				}
				test(t, &tenants{r, c.demand, map[types.NamespacedName]string{}})
			}, c.process, duck.WithTenantLimits(c.each), duck.WithWidestScope(duck.ScopeName), duck.WithIdleGrace(time.Second))
		})
	}
}

func TestATenantBorrowsWhatIsFreeAndGivesItBack(t *testing.T) {
	limited(t, 6, 0, func(t *testing.T, ts *tenants) {
		expect(t, "one tenant alone", ts.add(0, 8), counts{"n0": 6, "n0 Refused": 2})
		expect(t, "with a modest one", ts.add(1, 1), counts{"n0": 5, "n0 Refused": 3, "n1": 1})
		expect(t, "with a greedy one", ts.add(1, 8), counts{"n0": 3, "n0 Refused": 5, "n1": 3, "n1 Refused": 5})

		for name := range 8 {
			ts.tracker.Forget(keyOf(1, name))
			delete(ts.reasons, keyOf(1, name))
		}
		expect(t, "alone again", ts.settle(), counts{"n0": 6, "n0 Refused": 2})
	})
}

func TestATenantStaysWithinItsOwnLimitWhileThereIsRoom(t *testing.T) {
	limited(t, 100, 3, func(t *testing.T, ts *tenants) {
		ts.add(0, 8)
		expect(t, "the tenants", ts.add(1, 2), counts{"n0": 3, "n0 Refused": 5, "n1": 2})
		for _, held := range ts.factory.Tenants() {
			want := map[string]int{"n0": 3, "n1": 2}[held.Tenant]
			expect(t, "what "+held.Tenant+" is shown to hold", max(held.Kinds, held.Watches, held.Connections, held.Bytes/objectSize), want)
		}
	})
}

func TestIdentitiesAtRestMakeOneRequestAMinuteEach(t *testing.T) {
	const identities, minutes = 50, 10
	simulate(t, func(t *testing.T, r *rig) {
		r.server.fill(identities, 1, 0)
		ts := &tenants{r, func(ctx context.Context, key types.NamespacedName) error {
			return getSpec(duck.WithImpersonation(ctx, rest.ImpersonationConfig{UserName: key.Namespace}), widgets, key)
		}, map[types.NamespacedName]string{}}
		for i := range identities {
			ts.pass(keyOf(i, 0))
		}
		expect(t, "the last tenant", ts.settle()["n"+strconv.Itoa(identities-1)], 1)
		r.server.takeRequests()
		elapse(minutes * time.Minute)
		byUser := counts{}
		for _, request := range r.server.takeRequests() {
			byUser[request.user]++
		}
		delete(byUser, "") // discovery
		expect(t, "identities that made requests", len(byUser), identities)
		for user, requests := range byUser {
			atMost(t, "the requests of "+user, requests, minutes)
		}
	})
}

func TestATenantIsNotChargedForWhatOnlyOthersStillRead(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		r.server.fill(2, 1, 0)
		kind := map[string]kinds.Resource{"n0": widgets, "n1": widgets}
		ts := &tenants{r, func(ctx context.Context, key types.NamespacedName) error {
			return getSpec(ctx, kind[key.Namespace], key)
		}, map[types.NamespacedName]string{}}
		ts.add(0, 1)
		ts.add(1, 1)
		kind["n0"] = gadgets
		expect(t, "the reads", ts.add(0, 1), counts{"n0": 1, "n1": 1})
	}, duck.WithTenantLimits(duck.TenantLimits{Kinds: 1}), duck.WithIdleGrace(time.Second))
}
