package plan_test

import (
	"testing"

	"github.com/duckwatch/duckwatch/internal/engine/plan"
)

func TestDemandNearAThresholdKeepsThePlanAsItIs(t *testing.T) {
	const room = 1000
	for _, c := range []struct {
		name   string
		many   func(plan.Demand, bool) bool
		demand plan.Demand
		// The answers after a no, and after a yes.
		want [2]bool
	}{
		{"few references", plan.ManyReferences, plan.Demand{Watches: 4, Room: room}, [2]bool{false, false}},
		{"just more", plan.ManyReferences, plan.Demand{Watches: 5, Room: room}, [2]bool{false, true}},
		{"at the threshold", plan.ManyReferences, plan.Demand{Watches: 16, Room: room}, [2]bool{false, true}},
		{"many references", plan.ManyReferences, plan.Demand{Watches: 17, Room: room}, [2]bool{true, true}},
		{"few, with no room for their watches", plan.ManyReferences, plan.Demand{Watches: 4, Room: 2}, [2]bool{false, true}},
		{"few, with just the room", plan.ManyReferences, plan.Demand{Watches: 4, Room: 3}, [2]bool{false, false}},
		{"few watches", plan.ManyWatches, plan.Demand{Watches: 8, Room: room}, [2]bool{false, false}},
		{"some watches", plan.ManyWatches, plan.Demand{Watches: 32, Room: room}, [2]bool{false, true}},
		{"many watches", plan.ManyWatches, plan.Demand{Watches: 33, Room: room}, [2]bool{true, true}},
		{"many, in a noisy cluster", plan.ManyWatches, plan.Demand{Watches: 80, Room: room, Noisy: true}, [2]bool{false, false}},
		{"too many even there", plan.ManyWatches, plan.Demand{Watches: 81, Room: room, Noisy: true}, [2]bool{true, true}},
	} {
		if got := [2]bool{c.many(c.demand, false), c.many(c.demand, true)}; got != c.want {
			t.Errorf("%s: got %v, want %v", c.name, got, c.want)
		}
	}
}

func TestAScopeIsWatchedWideOnlyWhereThatSavesWatches(t *testing.T) {
	namespace := func(references int, manyReferences, manyWatches bool) plan.Scope {
		return plan.Scope{Width: plan.Namespace, Widest: plan.Cluster, References: references, ManyReferences: manyReferences, ManyWatches: manyWatches}
	}
	for _, c := range []struct {
		scope plan.Scope
		want  [2]bool
	}{
		{namespace(10, false, false), [2]bool{false, false}},
		{namespace(20, true, false), [2]bool{true, true}},
		{namespace(2, false, true), [2]bool{true, true}},
		{namespace(1, false, true), [2]bool{false, true}},
		{namespace(0, false, true), [2]bool{false, false}},
		{plan.Scope{Width: plan.Namespace, Widest: plan.Name, References: 20, ManyReferences: true}, [2]bool{false, false}},
		{plan.Scope{Width: plan.Cluster, Widest: plan.Cluster, ManyWatches: true}, [2]bool{true, true}},
		{plan.Scope{Width: plan.Cluster, Widest: plan.Cluster, References: 20, ManyReferences: true}, [2]bool{true, true}},
		{plan.Scope{Width: plan.Cluster, Widest: plan.Namespace, ManyWatches: true}, [2]bool{false, false}},
	} {
		if got := [2]bool{plan.Wide(c.scope, false), plan.Wide(c.scope, true)}; got != c.want {
			t.Errorf("%+v: got %v, want %v", c.scope, got, c.want)
		}
	}
}

func TestAFailingWatchGivesWayOnlyToAsManyAsThereIsRoomFor(t *testing.T) {
	for demand, want := range map[plan.Demand]bool{{Watches: 500, Room: 500}: true, {Watches: 501, Room: 4000}: false, {Watches: 20, Room: 19}: false} {
		if got := plan.FallsBack(demand); got != want {
			t.Errorf("%+v: got %v, want %v", demand, got, want)
		}
	}
}

func TestWholeObjectsAreCarriedWhileTheyAreCheaperThanFills(t *testing.T) {
	for traffic, want := range map[plan.Traffic][2]bool{
		{Wanted: 19}: {false, true},
		{Wanted: 18, Unwanted: 2, UnwantedBytes: 2000}:    {true, true},
		{Wanted: 10, Unwanted: 10, UnwantedBytes: 10_000}: {false, true},
		{Wanted: 3, Unwanted: 1, UnwantedBytes: 200_000}:  {false, false},
	} {
		if got := [2]bool{plan.Whole(traffic, false), plan.Whole(traffic, true)}; got != want {
			t.Errorf("%+v: got %v, want %v", traffic, got, want)
		}
	}
}

func TestNoiseCountsOnlyWhereNarrowWatchesCouldTakeOver(t *testing.T) {
	for c, want := range map[[2]int]bool{{1 << 20, 5}: false, {2 << 20, 20}: true, {2 << 20, 40}: false, {1 << 30, 81}: false} {
		if got := plan.Noisy(c[0], c[1]); got != want {
			t.Errorf("%d bytes in place of %d watches: got %v, want %v", c[0], c[1], got, want)
		}
	}
}

func TestABulkReadIsChosenWhereItIsCheaper(t *testing.T) {
	const room = 32 << 20
	for backlog, want := range map[plan.Backlog]bool{
		{Waiting: 31, Count: 31}:                                                      false,
		{Waiting: 1, Made: 31, Room: room, Count: 2000, Size: 2500}:                   false,
		{Waiting: 1, Made: 31, Blocked: 31, Room: room, Count: 2000, Size: 2500}:      true,
		{Waiting: 1, Made: 20, Blocked: 20, Room: room, Count: 100, Size: 2500}:       false,
		{Waiting: 1, Made: 900, Blocked: 900, Room: room, Count: 1000, Size: 100_000}: false,
		{Waiting: 32}:                                                       true,
		{Waiting: 100, Count: 400, Size: 5000}:                              true,
		{Waiting: 100, Count: 400, Size: 200_000}:                           false,
		{Waiting: 1000, Count: 20_000}:                                      false,
		{Waiting: 10_000, Count: 20_000}:                                    true,
		{Waiting: 1, Made: 40, Room: room, Count: 1000, Size: 500}:          true,
		{Waiting: 1, Made: 40, Room: room, Count: 10_000, Size: 500}:        false,
		{Waiting: 1, Made: 280, Room: room, Count: 300, Size: 100_000}:      false,
		{Waiting: 1, Made: 200, Room: room, Count: 10_000, Size: 500}:       true,
		{Waiting: 1, Made: 9000, Room: room, Count: 100_000, Size: 500}:     false, // too many for spare entries
		{Waiting: 1, Made: 40, Room: room, Count: 100, References: 100_000}: false,
		{Waiting: 5000, Count: 100, References: 100_000}:                    true,
	} {
		if got := plan.Bulk(backlog); got != want {
			t.Errorf("%+v: got %v, want %v", backlog, got, want)
		}
	}
}

func TestAFewBlockedReadsWidenTheirNamespaceAndOnlySeveralNamespacesTheCluster(t *testing.T) {
	for _, c := range []struct {
		backlog    plan.Backlog
		width      plan.Width
		namespaces int
		want       bool
	}{
		{plan.Backlog{Made: 100, Blocked: 3}, plan.Namespace, 1, false},
		{plan.Backlog{Made: 4, Blocked: 4}, plan.Namespace, 1, true},
		{plan.Backlog{Made: 4, Blocked: 4}, plan.Cluster, 1, false},
		{plan.Backlog{Made: 4, Blocked: 4}, plan.Cluster, 2, true},
	} {
		if got := plan.Starting(c.backlog, c.width, c.namespaces); got != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}

func TestABulkReadIsAbandonedWhenTheUnwantedObjectsOutweighIt(t *testing.T) {
	saving := plan.Saving{Fills: 100}
	for progress, want := range map[plan.Progress]bool{
		{Saving: saving, Wanted: 2, Remaining: 1_000_000}:                     false,
		{Saving: saving, Unwanted: 2, UnwantedBytes: 400_000, Remaining: 498}: true,
		{Saving: saving, Unwanted: 2, UnwantedBytes: 400_000, Remaining: 105}: false,
		{Saving: saving, Unwanted: 2, UnwantedBytes: 10_000, Remaining: 398}:  false,
		{Saving: saving, Unwanted: 40, UnwantedBytes: 8_000_000}:              true,
	} {
		if got := plan.Abandon(progress); got != want {
			t.Errorf("%+v: got %v, want %v", progress, got, want)
		}
	}
}
