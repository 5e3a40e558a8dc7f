package tracker_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/duckwatch/duckwatch/internal/testenv"
	"github.com/duckwatch/duckwatch/internal/testenv/proxy"
	"github.com/duckwatch/duckwatch/pkg/duck"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

// noticeTime is the promise for a grant and for a new CRD.
const noticeTime = 10 * time.Second

// slack is for a starved machine, where a bound leaves no room. The tests of
// internal/engine hold the exact bounds, on a virtual clock.
const slack = 5 * time.Second

const recheck = 3 * time.Second

func denied(r proxy.Request) bool { return r.Status == http.StatusForbidden }

func TestForbiddenNamesWhatToGrantAndAGrantWakesEveryShape(t *testing.T) {
	t.Parallel()
	w, id := newWidgets(t), env.Identity(t)
	w.set("a", "1")
	r := newRig(t, id.Config())
	var observers []*observer
	for _, shape := range []string{"struct", "field"} {
		observers = append(observers, r.observe(w.namespace, shapes[shape](w, "a")).
			fails("Forbidden", "list", "watch", w.Name(), w.namespace, id.User))
	}
	observers = append(observers, r.observe(w.namespace, track(w.ref("a"), w)).tracks("Forbidden").sees("1"))
	all := r.observe(w.namespace, list(w.in(tracker.AllNamespaces).selector(""))).fails("Forbidden", w.Name(), "all namespaces")
	w.set("a", "2")

	id.Grant(t, w.namespace, testenv.Rule(w.Resource()))
	granted := time.Now()
	allSee(observers, "2")
	promptly(t, "noticing the grant", granted, noticeTime)
	all.fails("Forbidden")
}

func TestEachOfEightForbiddenScopesIsProbedInTime(t *testing.T) {
	t.Parallel()
	// Each scope has a kind of its own, so that no probe says anything about another.
	unknown := plannedWidgets(t)
	var scopes []widgets
	for i := range 8 {
		w := unknown.in(env.Name("empty"))
		w.Kind = fmt.Sprintf("Widget%d", i)
		scopes = append(scopes, w.install())
	}
	for _, references := range []int{1, 5} {
		t.Run(fmt.Sprint(references, " references each"), func(t *testing.T) {
			t.Parallel()
			id := env.Identity(t)
			r := newRig(t, id.Config())
			r.observe(unknown.namespace, get(unknown.ref("a"))).fails("UnknownKind") // discovery wants turns too
			var observers []*observer
			for _, w := range scopes {
				for i := range references {
					observers = append(observers, r.observe(w.namespace, get(w.ref(nth(i)))))
				}
			}
			allFail(observers, "Forbidden")

			id.Grant(t, "", testenv.Rule(schema.GroupResource{Group: unknown.Group, Resource: "*"}))
			granted := time.Now()
			allFail(observers, "NotFound")
			t.Logf("the last observer had its answer after %v", time.Since(granted))
			// The turns leave little room, so this times the factory and not how long
			// a busy server takes to answer it.
			for _, w := range scopes {
				allowed := r.requested(1, func(r proxy.Request) bool { return r.Namespace == w.namespace && r.Status == http.StatusOK })
				if took := allowed[0].Time.Sub(granted); took > noticeTime+slack {
					t.Errorf("namespace %s was tried %v after the grant, want at most %v", w.namespace, took, noticeTime+slack)
				}
			}
		})
	}
}

func TestOneProbeServesEveryReferenceInANamespace(t *testing.T) {
	t.Parallel()
	for name, count := range map[string]int{"watched by name": 12, "watched whole": 100} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w, id := newWidgets(t), env.Identity(t)
			r := newRig(t, id.Config())
			var observers []*observer
			for i := range count {
				observers = append(observers, r.observe(w.namespace, get(w.ref(nth(i)))))
			}
			allFail(observers, "Forbidden")

			// Taking turns, even the smaller number would overrun the promise.
			id.Grant(t, w.namespace, testenv.Rule(w.Resource()))
			granted := time.Now()
			allFail(observers, "NotFound")
			promptly(t, "noticing the grant", granted, noticeTime)
		})
	}
}

func TestOneProbeServesEveryReferenceInTheCluster(t *testing.T) {
	t.Parallel()
	w, id := newWidgets(t), env.Identity(t)
	r := newRig(t, id.Config())
	observers := r.spread(w, manyNamespaces)
	allFail(observers, "Forbidden")

	id.Grant(t, "", testenv.Rule(w.Resource()))
	granted := time.Now()
	allFail(observers, "NotFound")
	promptly(t, "noticing the grant", granted, noticeTime)
	r.watches(map[string]int{"cluster": 1})
}

func TestRevokedAccessDropsTheCacheAndANewGrantBringsFreshData(t *testing.T) {
	t.Parallel()
	w := newWidgets(t)
	w.set("a", "1")
	id, grant := reader(w, w.namespace)
	r := newRig(t, id.Config(), duck.WithAccessRecheck(recheck))
	readers := []*observer{r.follow("struct", w, "a", "1"), r.follow("field", w, "a", "1")}
	tracking := r.follow("metadata", w, "a", "1")

	// Re-checks that succeed neither wake anybody nor fetch the state again.
	r.proxy.ClearLog()
	r.requested(2*watchesOfAName, proxy.Resuming)
	check(t, equal("initial syncs", len(r.proxy.Requests(proxy.Streaming)), 0))
	for _, o := range append(readers, tracking) {
		o.wokenSinceMark(0)
	}

	grant.Revoke(t)
	revoked := time.Now()
	allFail(readers, "Forbidden")
	tracking.tracks("Forbidden")
	promptly(t, "noticing the revocation", revoked, recheck+slack)
	check(t, equal("cached objects", r.cached(), 0))
	serverWatches(t, w.CRD, 0)
	tracking.wokenSinceMark(1)

	w.set("a", "2")
	id.Grant(t, w.namespace, testenv.Rule(w.Resource()))
	for _, o := range append(readers, tracking) {
		o.sees("2")
	}
	for _, o := range readers {
		o.wokenSinceMark(1) // so never with the old value
	}
}

func TestARoleWorksAtAnyNumberOfReferencesAndAnotherNamespaceFailsAlone(t *testing.T) {
	t.Parallel()
	w := newWidgets(t)
	id, _ := reader(w, w.namespace)
	second := w.in(env.Namespace(t))
	id.Grant(t, second.namespace, testenv.Rule(w.Resource()))
	r := newRig(t, id.Config())

	allowed := append(r.crowd(w, 0, manyNamespaces), r.crowd(second, 0, 2)...)
	// These raise the demand to where the cluster would be watched whole.
	outside := r.spread(w, manyNamespaces)
	allFail(outside, "Forbidden")
	outside[0].fails("Forbidden", outside[0].key.Namespace)
	for _, o := range allowed {
		o.sees("1").failedOnlyFor("Pending")
	}
	w.set(nth(0), "2")
	allowed[0].sees("2")

	// Nothing but the kind itself was needed: no CRDs, no APIServices.
	for _, request := range r.proxy.Requests(denied) {
		check(t, equal("a denied request's resource", request.Resource, "widgets"))
	}
}

func TestARoleWithResourceNamesWorksAtAnyNumberOfReferences(t *testing.T) {
	t.Parallel()
	w, id := newWidgets(t), env.Identity(t)
	rule := testenv.Rule(w.Resource())
	for i := range manyNames {
		rule.ResourceNames = append(rule.ResourceNames, nth(i))
	}
	id.Grant(t, w.namespace, rule)
	r := newRig(t, id.Config())

	crowd := r.crowd(w, 0, manyNames+1)
	unlisted := crowd[manyNames].fails("Forbidden", nth(manyNames))
	for i, o := range crowd[:manyNames] {
		w.set(nth(i), "2")
		o.sees("2").failedOnlyFor("Pending")
	}

	rule.ResourceNames = []string{nth(manyNames)}
	id.Grant(t, w.namespace, rule)
	granted := time.Now()
	unlisted.sees("1")
	promptly(t, "noticing the grant", granted, noticeTime)
}

func TestLosingClusterRightsStepsDownWithNoLostWake(t *testing.T) {
	t.Parallel()
	w := newWidgets(t)
	id, everywhere := reader(w, "")
	id.Grant(t, w.namespace, testenv.Rule(w.Resource()))
	// The revoked cache bridges the move to narrower watches for a share of this
	// interval only, so the test keeps it long, and ends the watch itself to have
	// access checked.
	r := newRig(t, id.Config(), duck.WithAccessRecheck(time.Hour), briefGrace)
	crowd, outside := r.crowd(w, 0, manyNames), r.spread(w, manyNamespaces)
	r.watches(map[string]int{"cluster": 1})
	allSee(crowd, "1")
	allFail(outside, "NotFound")

	// Hold the narrower watch back, so that a write surely falls in the gap.
	inNamespace := func(r proxy.Request) bool { return r.Namespace == w.namespace }
	gap := r.proxy.Inject(inNamespace, proxy.TooManyRequests(1))
	everywhere.Revoke(t)
	r.proxy.EndWatches(clusterWide)
	r.requested(1, inNamespace)
	w.set(nth(0), "2")
	gap.Remove()

	crowd[0].sees("2").failedOnlyFor()
	allFail(outside, "Forbidden")
	w.set(nth(1), "2")
	crowd[1].sees("2").wokenSinceMark(1)
	for _, o := range crowd[2:] {
		o.wokenSinceMark(0)
	}
	serverWatches(t, w.CRD, 1)
}

func TestGetAndListWithoutWatchIsForbiddenAndNeverPassedOffAsLive(t *testing.T) {
	t.Parallel()
	w, id := newWidgets(t), env.Identity(t)
	w.set("a", "1")
	id.Grant(t, w.namespace, testenv.Rule(w.Resource(), "get", "list"))
	for name, fault := range map[string]proxy.Fault{"streaming": {}, "listing": proxy.RefuseStreaming()} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, id.Config())
			r.proxy.Inject(proxy.Streaming, fault)
			o := r.observe(w.namespace, func(ctx context.Context) (string, error) {
				value, err := get(w.ref("a"))(ctx)
				if err == nil {
					t.Errorf("read %q with no watch behind it", value)
				}
				return value, err
			}).fails("Forbidden", "watch").mark()
			r.requested(len(r.proxy.Requests())+3, proxy.Any)
			o.fails("Forbidden").wokenSinceMark(0)
		})
	}
}

func TestAKindWithNoWatchVerbPointsToGetLive(t *testing.T) {
	t.Parallel()
	id := env.Identity(t)
	id.Grant(t, "", testenv.Rule(schema.GroupResource{Resource: "componentstatuses"}))
	r := newRig(t, id.Config())
	ref := tracker.Reference{APIVersion: "v1", Kind: "ComponentStatus", Name: "etcd-0"}
	r.observe("default", getUnstructured(ref)).fails("Unavailable", "watch", "GetLive").failedOnlyFor("Pending", "Unavailable")

	live, err := tracker.GetLive[unstructured.Unstructured](r.ctx, ref)
	check(t, err)
	check(t, errors.Join(equal("the live name", live.GetName(), "etcd-0"), equal("watch requests", len(r.proxy.Requests(proxy.Watch)), 0)))
}
