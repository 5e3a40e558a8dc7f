package engine_test

import (
	"context"
	"io"
	"slices"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/duckwatch/duckwatch/internal/engine/plan"
	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/internal/host/ondemand"
	"github.com/duckwatch/duckwatch/internal/kube/kinds"
	"github.com/duckwatch/duckwatch/pkg/duck"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

// waiting makes the rig's reads wait, so that they come one at a time.
func (r *rig) waiting() {
	r.tracker = tracker.New(r.ctx, r.wake, tracker.WithWait(time.Minute), tracker.WithNamespaces(tracker.AllNamespaces))
}

// byID runs a pass of a new observer that lists the widgets with a label, and returns their names.
func (r *rig) byID(namespace string, id int) (names []string) {
	n := need{kinds.Scope{Namespace: namespace, Selector: "id=" + strconv.Itoa(id)}, byStruct}
	err := r.tracker.Observe(r.ctx, types.NamespacedName{Namespace: "n0", Name: namespace + n.scope.Selector}, func(ctx context.Context) error {
		all, err := tracker.List[spec](ctx, n.reference())
		for _, each := range all {
			names = append(names, each.Metadata.Name)
		}
		return err
	})
	if err != nil {
		return []string{tracker.Reason(err)}
	}
	return names
}

// numbered creates so many widgets, spread over namespaces, each with its number as its label.
func (r *rig) numbered(namespaces, count int) {
	for i := range count {
		r.server.edit(keyOf(i%namespaces, i), func(w *widget) { w.value, w.labelID = 1, i })
	}
}

// leaveSpares has n0 hold 200 numbered widgets, and reads the first half one by one.
func (r *rig) leaveSpares() {
	r.waiting()
	r.numbered(1, 200)
	r.getAll(1, 100)
	atMost(r.t, "requests for 100 first reads", len(r.server.takeRequests()), 50)
}

func TestFirstReadsThatComeOneAtATimeShareOneReadOfTheirScope(t *testing.T) {
	const count = 2000
	for _, namespaces := range []int{1, 100} {
		for how, read := range map[string]func(r *rig, i int) bool{
			"by name": func(r *rig, i int) bool { return r.get(keyOf(i%namespaces, i)) == "1" },
			"by selector": func(r *rig, i int) bool {
				return slices.Equal(r.byID(namespaceOf(i%namespaces), i), []string{nameOf(i)})
			},
			"in all": func(r *rig, i int) bool { return slices.Equal(r.byID("", i), []string{nameOf(i)}) },
		} {
			t.Run(how+" of "+strconv.Itoa(namespaces), func(t *testing.T) {
				simulate(t, func(t *testing.T, r *rig) {
					r.waiting()
					r.numbered(namespaces, count)
					r.lagWatches(0) // so that a bulk read is not outrun by other tenants' fills
					for i := range count {
						expect(t, "the answer is right", read(r, i), true)
						// A read is answered in the middle of a page. If the next came before that page's end,
						// whether another tenant's fill began first would be up to the goroutine schedule.
						synctest.Wait()
					}
					atMost(t, "requests", len(r.server.takeRequests()), 50)
					atMost(t, "bytes", r.server.takeSent(), count*250)
				})
			})
		}
	}
}

func TestWhatASpareEntryFillsIsFollowedLikeAnyOther(t *testing.T) {
	for name, narrow := range map[string]func(*rig, types.NamespacedName){
		"the watch stays": func(*rig, types.NamespacedName) {},
		"the others go": func(r *rig, key types.NamespacedName) {
			r.forgetIf(func(other types.NamespacedName) bool { return other != key })
		},
		"the namespace is revoked": func(r *rig, _ types.NamespacedName) {
			r.server.allow(func(_ string, s kinds.Scope) bool { return s.Name != "" })
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, r *rig) {
				r.leaveSpares()
				key := keyOf(0, 150)
				expect(t, "the first read", r.get(key), "1")
				expect(t, "requests for it", texts(r.server.takeRequests()), nil)
				synctest.Wait()
				atMost(t, "wakes for an answer that came as it was read", r.takeWakes(key), 1)
				narrow(r, key)
				elapse(5 * time.Minute)
				expect(t, "cached objects", r.cached(), len(r.tracker.Observers()))
				r.server.set(key, 2)
				elapse(time.Second)
				expect(t, "wakes", r.takeWakes(key), 1)
				expect(t, "read", r.get(key), "2")
			})
		})
	}
}

func TestOnlyTheServerAnswersForWhatHasChangedSinceTheSpareEntriesWereRead(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		r.leaveSpares()
		r.server.set(keyOf(0, 150), 2)
		r.server.remove(keyOf(0, 151))
		r.server.edit(keyOf(0, 152), func(w *widget) { w.labelID = 153 })
		r.server.edit(keyOf(0, 300), func(w *widget) { w.labelID = 154 })
		elapse(time.Second)
		expect(t, "requests for the changes", texts(r.server.takeRequests()), nil)

		expect(t, "names", []string{r.get(keyOf(0, 150)), r.get(keyOf(0, 151)), r.get(keyOf(0, 160)), r.get(keyOf(0, 999))}, []string{"2", "NotFound", "1", "NotFound"})
		expect(t, "selectors", [][]string{r.byID("n0", 151), r.byID("n0", 152), r.byID("n0", 153), r.byID("n0", 154), r.byID("n0", 160)},
			[][]string{nil, nil, {"w152", "w153"}, {"w154", "w300"}, {"w160"}})
		expect(t, "requests", texts(r.server.takeRequests()), []string{"list n0 w150", "list n0 w151", "list n0 w999", "list n0 id=153", "list n0 id=154"})
	})
}

func TestASpareEntryIsNeverOlderThanAnOwnWrite(t *testing.T) {
	for _, how := range append([]answer{failed}, answers...) {
		t.Run(string(how), func(t *testing.T) {
			simulate(t, func(t *testing.T, r *rig) {
				r.leaveSpares()
				r.lagWatches(5 * time.Second)
				moved, deleted := keyOf(0, 150), keyOf(0, 151)
				r.server.edit(moved, func(w *widget) { w.labelID = 160 })
				r.own(moved, how, func() { r.server.edit(moved, func(w *widget) { w.value, w.labelID = 2, 170 }) })()
				elapse(time.Second) // in which a write in doubt is asked about
				expect(t, "a selector that it has passed through", r.byID("n0", 160), []string{"w160"})
				elapse(5 * time.Second)
				expect(t, "the same once the watch is half way", r.byID("n0", 160), []string{"w160"})
				expect(t, "the selectors that it has left and entered", [][]string{r.byID("n0", 150), r.byID("n0", 170)}, [][]string{nil, {"w150", "w170"}})
				expect(t, "its name", r.get(moved), "2")

				r.own(deleted, how, func() { r.server.remove(deleted) })()
				elapse(time.Second)
				expect(t, "a selector after a deletion", r.byID("n0", 151), nil)
				expect(t, "its name", r.get(deleted), "NotFound")
			})
		})
	}
}

func TestSpareEntriesGoWithTheGraceAndWithAGapInTheirWatch(t *testing.T) {
	for name, end := range map[string]func(*rig){
		"grace": func(*rig) { elapse(31 * time.Second) },
		"gap": func(r *rig) {
			busy := r.failWhile(errRefused, func(request) bool { return true })
			r.server.cut(1, io.EOF)
			r.server.set(keyOf(0, 150), 2)
			elapse(time.Second)
			busy.Store(false)
			elapse(10 * time.Second)
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, r *rig) {
				r.leaveSpares()
				end(r)
				r.server.takeRequests()
				r.get(keyOf(0, 150))
				expect(t, "requests", texts(r.server.takeRequests()), []string{"list n0 w150"})
			})
		})
	}
}

func TestSpareEntriesGiveWayToTheLimitOnBytes(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		r.waiting()
		r.numbered(1, 1000)
		expect(t, "reads", r.getAll(1, 100), counts{"1": 100})
		elapse(2 * time.Second)
		expect(t, "reads once the limit has been checked", r.getAll(1, 100), counts{"1": 100})
		r.server.takeRequests()
		r.get(keyOf(0, 150))
		expect(t, "a new name takes a request", len(r.server.takeRequests()) > 0, true)
	}, duck.WithByteLimit(200<<10))
}

func TestSecretsAreReadInBulkOnlyWhereTheStockCacheWouldDownloadThem(t *testing.T) {
	tenant := source.Target{Identity: source.NewIdentity(rest.ImpersonationConfig{UserName: "tenant"})}
	for name, c := range map[string]struct {
		stock            plan.Width
		target           source.Target
		namespaces, size int
		want             []string
	}{
		"a tracked read":          {namespaces: 1},
		"a tenant's connection":   {stock: plan.Cluster, target: tenant, namespaces: 1},
		"a namespace":             {stock: plan.Namespace, namespaces: 1, want: []string{"list n0"}},
		"namespaces":              {stock: plan.Namespace, namespaces: 2, want: []string{"list n0", "list n1"}},
		"too few in each":         {stock: plan.Namespace, namespaces: 50},
		"the cluster":             {stock: plan.Cluster, namespaces: 50, want: []string{"list"}},
		"dearer than their fills": {stock: plan.Cluster, namespaces: 1, size: 200_000},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, r *rig) {
				r.server.fill(c.namespaces, 200/c.namespaces, c.size)
				handle, _ := source.From(r.ctx)
				reader := ondemand.NewReader(r.ctx, ondemand.Config{Source: handle.Source(), Kind: secrets.GroupVersionKind(), Shape: byStruct, Stock: c.stock, Lease: time.Minute})
				for i := range 100 {
					key := keyOf(i%c.namespaces, i/c.namespaces)
					must(reader.Get(source.WithTarget(r.ctx, c.target), key.Namespace, key.Name))
				}
				downloads := slices.DeleteFunc(r.server.takeRequests(), func(r request) bool { return !r.wide() || r.metadata })
				expect(t, "requests for whole scopes", slices.Compact(slices.Sorted(slices.Values(texts(downloads)))), c.want)
			})
		})
	}
}

func TestAManagerThatStartsOneNamespaceAfterAnotherPaysForOnlyTheFirst(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		const namespaces, names = 6, 300
		r.server.fill(namespaces, names, 2000)
		r.lagWatches(0)
		handle, _ := source.From(r.ctx)
		reader := ondemand.NewReader(r.ctx, ondemand.Config{Source: handle.Source(), Kind: secrets.GroupVersionKind(), Shape: byStruct, Stock: plan.Cluster, Lease: time.Hour})
		for i := range namespaces * names {
			must(reader.Get(r.ctx, namespaceOf(i/names), nameOf(i%names)))
		}
		requests := r.server.takeRequests()
		atMost(t, "requests", len(requests), 55)
		atMost(t, "narrow watches", len(slices.DeleteFunc(requests, func(r request) bool { return !r.initial() })), 5)
		elapse(time.Minute)
		expect(t, "watches once it has started", r.scopes(), counts{"namespace": namespaces})
		expect(t, "fills for those", texts(fillsOf(r.server.takeRequests())), nil)
	})
}
