package tracker_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"testing"
	"time"

	"go.uber.org/goleak"
	"go.uber.org/zap"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/duckwatch/duckwatch/internal/testenv"
	"github.com/duckwatch/duckwatch/internal/testenv/proxy"
	"github.com/duckwatch/duckwatch/pkg/duck"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

func TestWaitingCostsUnderARequestASecondAndNoPasses(t *testing.T) {
	t.Parallel()
	installed, absent := newWidgets(t), plannedWidgets(t)
	for name, test := range map[string]struct {
		observers int
		reason    string
		ref       func(i int) tracker.Reference
	}{
		"one forbidden kind":                   {1000, "Forbidden", func(i int) tracker.Reference { return installed.ref(nth(i)) }},
		"one forbidden kind in 100 namespaces": {1000, "Forbidden", func(i int) tracker.Reference { return installed.in(nth(i % 100)).ref(nth(i)) }},
		"one unknown kind":                     {1000, "UnknownKind", func(i int) tracker.Reference { return absent.ref(nth(i)) }},
		"200 unknown kinds": {200, "UnknownKind", func(i int) tracker.Reference {
			return tracker.Reference{APIVersion: nth(i) + ".example.com/v1", Kind: "Kind" + nth(i), Name: "a"}
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, env.Identity(t).Config())
			var observers []*observer
			for i := range test.observers {
				observers = append(observers, r.observe("default", get(test.ref(i))))
			}
			for _, o := range observers {
				o.fails(test.reason)
			}
			// Two more requests, and whatever the start had set off is over.
			r.requested(len(r.proxy.Requests())+2, proxy.Any)
			allFail(observers, test.reason)

			// A rate can only be seen over time.
			const seconds = 12
			r.proxy.ClearLog()
			began := time.Now()
			r.requested(1, func(r proxy.Request) bool { return r.Time.Sub(began) > seconds*time.Second })
			requests := r.proxy.Requests(func(r proxy.Request) bool { return r.Time.Sub(began) <= seconds*time.Second })
			t.Logf("%d requests in %d s", len(requests), seconds)
			check(t, atMost("requests", len(requests), seconds))
			for _, o := range observers {
				o.wokenSinceMark(0)
			}
		})
	}
}

func TestRequestsInFlightAreBounded(t *testing.T) {
	t.Parallel()
	// A request that has had no answer for a second no longer counts.
	const watches, perSecond = 100, 24
	w, r := newWidgets(t), newRig(t, env.Config(), duck.WithWidestScope(duck.ScopeName))
	r.proxy.Inject(proxy.Watch, proxy.Hang())
	began := time.Now()
	r.spread(w, watches)
	for i, request := range r.requested(watches, proxy.Watch)[:watches] {
		if after := request.Time.Sub(began); i >= perSecond*(1+int(after.Seconds())) {
			t.Fatalf("watch %d started after %v, with more than %d in flight", i, after, perSecond)
		}
	}
}

func TestPastTheKindLimitOneReferenceIsRefusedUntilThereIsRoom(t *testing.T) {
	t.Parallel()
	first, second := newWidgets(t), newWidgets(t)
	first.set("a", "1")
	second.set("a", "1")
	r := newRig(t, env.Config(), duck.WithKindLimit(1), briefGrace)
	// Kinds that do not exist take no room.
	r.observe(first.namespace, get(plannedWidgets(t).ref("a"))).fails("UnknownKind")
	within := []*observer{r.follow("struct", first, "a", "1"), r.follow("field", first, "a", "1")}

	past := r.observe(second.namespace, get(second.ref("a"))).fails("Refused", "WithKindLimit")
	check(t, equal("requests for the refused kind", len(r.proxy.Requests(func(r proxy.Request) bool { return r.Group == second.Group })), 0))
	first.set("a", "2")
	allSee(within, "2")

	forgetAll(within)
	past.sees("1")
}

func TestPastTheWatchLimitOneReferenceIsRefusedUntilThereIsRoom(t *testing.T) {
	t.Parallel()
	w := newWidgets(t)
	id, _ := reader(w, w.namespace)
	r := newRig(t, id.Config(), duck.WithWatchLimit(3), briefGrace)
	// Forbidden scopes take no room.
	r.observe(w.namespace, get(w.in("default").ref("a"))).fails("Forbidden")
	within := r.crowd(w, 0, 3)
	allSee(within, "1")

	past := r.crowd(w, 3, 1)[0].fails("Refused", "WithWatchLimit")
	serverWatches(t, w.CRD, 3)
	r.observe(w.namespace, get(w.ref(nth(0)))).sees("1") // shares a watch
	w.set(nth(1), "2")
	within[1].sees("2")

	within[2].forget()
	past.sees("1")
}

func TestPastTheReferenceLimitOneReadIsRefused(t *testing.T) {
	t.Parallel()
	w := newWidgets(t)
	r := newRigWith(t, env.Config(), nil, []tracker.Option{tracker.WithReferenceLimit(2)})
	w.set(nth(0), "1")
	greedy := r.observe(w.namespace, func(ctx context.Context) (string, error) {
		var answers []string
		for _, i := range []int{0, 1, 2, 0} {
			value, err := get(w.ref(nth(i)))(ctx)
			answers = append(answers, value+tracker.Reason(err))
		}
		return fmt.Sprint(answers), nil
	}).sees("[1 NotFound Refused 1]")
	w.set(nth(1), "2")
	greedy.sees("[1 2 Refused 1]")
	r.watches(map[string]int{"name": 2})
	r.observe(w.namespace, get(w.ref(nth(2)))).fails("NotFound")
}

func TestAPolicyRefusesBeforeAnyRequest(t *testing.T) {
	t.Parallel()
	w := newWidgets(t)
	w.set("a", "1")
	r := newRigWith(t, env.Config(), nil, []tracker.Option{
		tracker.WithOwnNamespaceOnly(),
		tracker.WithPolicy(func(request tracker.Request) error {
			if request.Kind == (schema.GroupKind{Kind: "Secret"}) {
				return errors.New("secrets are off limits")
			}
			return nil
		}),
	})
	secret := tracker.Reference{APIVersion: "v1", Kind: "Secret", Name: "a"}
	live := func(ref tracker.Reference) read {
		return func(ctx context.Context) (string, error) {
			_, err := tracker.GetLive[widget](ctx, ref)
			return "", err
		}
	}
	for _, read := range []read{get(secret), field(secret, ".data"), track(secret, w), live(secret)} {
		r.observe(w.namespace, read).fails("Refused", "secrets are off limits")
	}
	for _, read := range []read{get(w.in("default").ref("a")), live(w.in("default").ref("a")), list(w.in(tracker.AllNamespaces).selector(""))} {
		r.observe(w.namespace, read).fails("Refused", "namespace")
	}
	check(t, equal("requests", len(r.proxy.Requests()), 0))

	// Neither another spelling nor a cluster-scoped kind leads round it.
	for _, kind := range []string{"secret", "secrets"} {
		r.observe(w.namespace, get(tracker.Reference{APIVersion: "v1", Kind: kind, Name: "a"})).fails("UnknownKind")
	}
	namespace := tracker.Reference{APIVersion: "v1", Kind: "Namespace", Namespace: w.namespace, Name: "default"}
	r.observe(w.namespace, get(namespace)).fails("Refused")
	r.observe(w.namespace, live(namespace)).fails("Refused")
	check(t, equal("requests besides discovery", len(r.proxy.Requests())-len(r.proxy.Requests(proxy.Discovery)), 0))

	r.follow("struct", w, "a", "1")
}

func TestFiftyReleasedKindsLeaveNothingBehind(t *testing.T) {
	const kinds, payload = 50, 64 << 10
	first := plannedWidgets(t)
	var all []widgets
	var definitions []*apiextensionsv1.CustomResourceDefinition
	for i := range kinds + 1 {
		w := first
		w.Kind = fmt.Sprintf("Widget%d", i)
		all, definitions = append(all, w), append(definitions, w.Definition())
	}
	env.InstallDefinitions(t, definitions...)
	for _, w := range all {
		w.write("a", object{"spec": object{"value": "1", "payload": fmt.Sprintf("%0*d", payload, 0)}})
	}
	group := schema.GroupResource{Group: first.Group}

	before := goleak.IgnoreCurrent()
	r := startRig(t, zap.NewNop(), env.Config(), []duck.Option{briefGrace}, nil)
	cycle := func(kinds []widgets) (peak int) {
		var observers []*observer
		for _, w := range kinds {
			observers = append(observers, r.observe(w.namespace, getUnstructured(w.ref("a"))), r.observe(w.namespace, track(w.ref("a"), w)))
		}
		allSee(observers, "1")
		r.watches(map[string]int{"name": len(observers)})
		check(t, atLeast("the server's watches in use", env.OpenWatches(t, group), len(observers)))
		peak = liveHeap()

		forgetAll(observers)
		r.watches(nil)
		testenv.Eventually(t, func() error { return equal("the server's watches", env.OpenWatches(t, group), 0) })
		return peak
	}

	cycle(all[:1]) // opens the connection, and fetches discovery
	goroutines, heap := runtime.NumGoroutine(), liveHeap()
	peak := cycle(all[1:])
	check(t, atLeast("the heap in use", peak-heap, kinds*payload))
	testenv.Eventually(t, func() error {
		return errors.Join(atMost("goroutines", runtime.NumGoroutine(), goroutines), atMost("the heap's growth", liveHeap()-heap, kinds*payload/8))
	})
	t.Logf("the heap went from %d KiB to %d KiB, and back to %d KiB", heap>>10, peak>>10, liveHeap()>>10)

	r.stop()
	testenv.Eventually(t, func() error { return goleak.Find(before) })
}
