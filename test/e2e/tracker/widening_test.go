package tracker_test

import (
	"strconv"
	"testing"
	"time"

	"github.com/duckwatch/duckwatch/internal/testenv/proxy"
	"github.com/duckwatch/duckwatch/pkg/duck"
)

// Enough demand to widen a watch.
const (
	manyNames      = 20
	manyNamespaces = 70
)

var briefGrace = duck.WithIdleGrace(200 * time.Millisecond)

// spread gives each of count new namespaces an observer of a widget that does
// not exist.
func (r *rig) spread(w widgets, count int) (observers []*observer) {
	for range count {
		namespace := env.Name("empty")
		observers = append(observers, r.observe(namespace, get(w.in(namespace).ref("a"))))
	}
	return observers
}

func forgetAll(observers []*observer) {
	for _, o := range observers {
		o.forget()
	}
}

func clusterWide(r proxy.Request) bool { return r.Resource == "widgets" && r.Namespace == "" }

func TestWatchesWidenAndNarrowWithNoLostOrNeedlessWake(t *testing.T) {
	t.Parallel()
	w, r := newWidgets(t), newRig(t, env.Config(), briefGrace)
	w.set("busy", "0")
	w.set("quiet", "0")
	w.set("unread", "0")
	busy, quiet := r.follow("struct", w, "busy", "0"), r.follow("struct", w, "quiet", "0")
	writes := 0
	settle := func(scope string, watches int) {
		t.Helper()
		for range 5 { // these fall before, while and after the watches change
			writes++
			w.set("busy", strconv.Itoa(writes))
			busy.sees(strconv.Itoa(writes))
		}
		r.watches(map[string]int{scope: watches})
		serverWatches(t, w.CRD, watches)
	}
	settle("name", 2)
	check(t, equal("objects cached by name", r.cached(), 2))

	crowd := r.crowd(w, 0, manyNames)
	settle("namespace", 1)
	allSee(crowd, "1")
	check(t, equal("objects cached under the namespace's watch", r.cached(), 2+manyNames))

	spread := r.spread(w, manyNamespaces)
	settle("cluster", 1)
	allFail(spread, "NotFound")

	forgetAll(spread)
	settle("namespace", 1)
	for _, o := range crowd {
		o.wokenSinceMark(0)
	}

	forgetAll(crowd)
	settle("name", 2)
	check(t, equal("objects cached by name again", r.cached(), 2))

	w.set("quiet", "1")
	quiet.sees("1").wokenSinceMark(1)
	busy.wokenSinceMark(writes)
	busy.failedOnlyFor()
}

func TestSelectorsShareTheirNamespacesWatchOnceThereAreMany(t *testing.T) {
	t.Parallel()
	w, r := newWidgets(t), newRig(t, env.Config(), briefGrace)
	w.paint("a", "1", "red")
	w.paint("b", "1", "unwanted")
	red := r.observe(w.namespace, list(w.selector("red"))).sees("a=1").mark()
	check(t, equal("objects cached for one selector", r.cached(), 1))

	var others []*observer
	for i := range manyNames {
		others = append(others, r.observe(w.namespace, list(w.selector(nth(i)))))
	}
	allSee(others, "")
	r.watches(map[string]int{"namespace": 1})

	w.paint("a", "1", nth(0))
	others[0].sees("a=1").wokenSinceMark(1)
	red.sees("").wokenSinceMark(1)
	others[1].wokenSinceMark(0)
}

func TestDemandAtTheThresholdDoesNotFlap(t *testing.T) {
	t.Parallel()
	w, r := newWidgets(t), newRig(t, env.Config(), duck.WithIdleGrace(0))
	crowd := r.crowd(w, 0, manyNames)
	allSee(crowd, "1")
	r.watches(map[string]int{"namespace": 1})

	r.proxy.ClearLog()
	for range 3 {
		forgetAll(crowd[manyNames/2:])
		crowd = append(crowd[:manyNames/2], r.crowd(w, manyNames/2, manyNames/2)...)
		allSee(crowd, "1")
	}
	check(t, equal("new watch requests", len(r.proxy.Requests(proxy.Watch)), 0))
}

func TestTheWidestScopeIsNeverPassed(t *testing.T) {
	t.Parallel()
	w := newWidgets(t)
	byName := newRig(t, env.Config(), duck.WithWidestScope(duck.ScopeName))
	allSee(byName.crowd(w, 0, manyNames), "1")
	byName.watches(map[string]int{"name": manyNames})

	byNamespace := newRig(t, env.Config(), duck.WithWidestScope(duck.ScopeNamespace))
	allFail(byNamespace.spread(w, manyNamespaces), "NotFound")
	check(t, equal("cluster-wide requests", len(byNamespace.proxy.Requests(clusterWide)), 0))
}
