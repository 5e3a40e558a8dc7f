package tracker_test

import (
	"net/http"
	"slices"
	"testing"
	"time"

	"go.uber.org/zap"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/duckwatch/duckwatch/internal/testenv"
	"github.com/duckwatch/duckwatch/internal/testenv/proxy"
	"github.com/duckwatch/duckwatch/pkg/duck"
)

// A gap follows, in every shape, one widget for each thing that can happen
// while a watch is broken.
type gap struct {
	rig       *rig
	widgets   widgets
	observers map[string][]*observer
}

func newGap(r *rig, w widgets) gap {
	r.t.Helper()
	g := gap{rig: r, widgets: w, observers: map[string][]*observer{}}
	for _, name := range []string{"updated", "deleted", "replaced", "unchanged"} {
		w.set(name, "1")
	}
	for name, value := range map[string]string{"updated": "1", "deleted": "1", "replaced": "1", "unchanged": "1", "created": ""} {
		for shape, read := range shapes {
			if value == "" && shape != "metadata" {
				g.observers[name] = append(g.observers[name], r.observe(w.namespace, read(w, name)).fails("NotFound").mark())
			} else {
				g.observers[name] = append(g.observers[name], r.follow(shape, w, name, value))
			}
		}
	}
	return g
}

func (g gap) write() {
	g.rig.t.Helper()
	g.widgets.set("updated", "2")
	g.widgets.set("created", "2")
	g.widgets.remove("deleted")
	g.widgets.remove("replaced")
	g.widgets.set("replaced", "1") // only the UID tells
}

func (g gap) verify() {
	t := g.rig.t
	t.Helper()
	for _, o := range slices.Concat(g.observers["updated"], g.observers["created"]) {
		o.sees("2").wokenSinceMark(1)
		o.failedOnlyFor()
	}
	for _, o := range slices.Concat(g.observers["deleted"], g.observers["replaced"]) {
		testenv.Eventually(t, func() error { return atLeast("wakes of "+o.key.Name, int(o.wakes.Load()-o.marked), 1) })
	}
	for _, o := range g.observers["deleted"] {
		testenv.Eventually(t, func() error {
			value, _ := o.answer()
			return equal("whether the deleted widget is still seen", value == "1", false)
		})
	}
	allSee(g.observers["replaced"], "1")

	g.rig.watches(map[string]int{"name": len(g.observers) * watchesOfAName})
	g.widgets.set("unchanged", "2")
	for _, o := range g.observers["unchanged"] {
		o.sees("2").wokenSinceMark(1)
	}
}

func TestOnlyWhatChangedDuringAFaultWakes(t *testing.T) {
	t.Parallel()
	const watches = 5 * watchesOfAName
	refused := func(fault proxy.Fault) func(*rig, func()) {
		return func(r *rig, write func()) {
			injection := r.proxy.Inject(proxy.Resource("widgets"), fault)
			r.proxy.EndWatches(proxy.Any)
			write()
			struck(r.t, injection, watches+1)
			injection.Remove()
		}
	}
	corrupted := func(fault proxy.Fault) func(*rig, func()) {
		return func(r *rig, write func()) {
			// Once for each watch that has a change, on average.
			injection := r.proxy.Inject(proxy.Watch, fault.Times(watches-watchesOfAName))
			write()
			struck(r.t, injection, watches-watchesOfAName)
		}
	}
	for name, fault := range map[string]func(r *rig, write func()){
		"reset connections": func(r *rig, write func()) {
			r.proxy.ResetConnections()
			write()
		},
		"an outage": func(r *rig, write func()) {
			r.proxy.SetDown(true)
			write()
			r.proxy.SetDown(false)
		},
		"a silently dead connection": func(r *rig, write func()) {
			r.proxy.Blackhole()
			write()
		},
		"410 in the stream": expired(proxy.Expired()),
		"410 as the status": expired(proxy.Status(http.StatusGone, "too old resource version")),
		"429":               refused(proxy.TooManyRequests(1)),
		"500":               refused(proxy.Status(http.StatusInternalServerError, "on fire")),
		"503 in the stream": refused(proxy.StreamError(http.StatusServiceUnavailable, "on fire")),
		"502 as a web page": refused(proxy.Respond(func(w http.ResponseWriter, _ *http.Request) {
			http.Error(w, "<html>Bad Gateway</html>", http.StatusBadGateway)
		})),
		"truncated frames": corrupted(proxy.Truncate()),
		"garbled frames":   corrupted(proxy.Garble()),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWidgets(t)
			id, _ := reader(w, w.namespace)
			g := newGap(newRig(t, id.Config()), w)
			fault(g.rig, g.write)
			g.verify()
		})
	}
}

// expired loses the history of the time in which the server was busy, so that every
// watch must sync again.
func expired(fault proxy.Fault) func(*rig, func()) {
	return func(r *rig, write func()) {
		open := len(r.proxy.Requests(proxy.Watch, proxy.Open))
		busy := r.proxy.Inject(proxy.Watch, proxy.TooManyRequests(1))
		r.proxy.EndWatches(proxy.Any)
		write()
		injection := r.proxy.Inject(proxy.Resuming, fault.Times(open))
		busy.Remove()
		struck(r.t, injection, open)
	}
}

func struck(t *testing.T, injection *proxy.Injection, times int) {
	t.Helper()
	testenv.Eventually(t, func() error { return atLeast("strikes of the fault", injection.Hits(), times) })
}

func TestOnlyWhatChangedAcrossAServerRestartWakes(t *testing.T) {
	w := newWidgets(t)
	id, _ := reader(w, w.namespace)
	// The one misses the writes. The other has so many watches that some retry
	// falls in every phase of the server's start.
	cutOff := newGap(newRig(t, id.Config()), w)
	direct := startRig(t, zap.NewNop(), id.Config(), []duck.Option{duck.WithWidestScope(duck.ScopeName)}, nil)
	steady := direct.crowd(w, 0, 100)
	allSee(steady, "1")

	cutOff.rig.proxy.SetDown(true)
	env.RestartAPIServer(t)
	testenv.Eventually(t, func() error { // CRDs are served a moment after the server is ready
		_, err := w.client().Get(t.Context(), "unchanged", metav1.GetOptions{})
		return err
	})
	cutOff.write()
	cutOff.rig.proxy.SetDown(false)

	cutOff.verify()
	for i, o := range steady {
		w.set(nth(i), "2")
		o.sees("2").wokenSinceMark(1)
	}
}

func TestRetriesBackOffWithJitterAndLogNothingMore(t *testing.T) {
	t.Parallel()
	w, r := newWidgets(t), newRig(t, env.Config())
	const watches, attempts = 8, 5
	allSee(r.crowd(w, 0, watches), "1")
	r.proxy.Inject(proxy.Resource("widgets"), proxy.Status(http.StatusInternalServerError, "on fire"))
	r.proxy.ClearLog()
	r.logs.TakeAll()
	r.proxy.EndWatches(proxy.Any)

	var firsts, lasts []time.Duration
	for i := range watches {
		tries := r.requested(attempts, func(r proxy.Request) bool { return r.Name == nth(i) })
		firsts = append(firsts, tries[1].Time.Sub(tries[0].Time))
		lasts = append(lasts, tries[attempts-1].Time.Sub(tries[attempts-2].Time))
	}
	slices.Sort(firsts)
	slices.Sort(lasts)
	if lasts[watches/2] < 2*firsts[watches/2] {
		t.Errorf("the pauses went from %v to %v, want them to grow", firsts, lasts)
	}
	if lasts[watches-1]-lasts[0] < lasts[0]/10 {
		t.Errorf("the pauses are %v, want them spread", lasts)
	}
	check(t, atMost("log lines", r.logs.Len(), 2*watches))
}

func TestRetryAfterIsObeyed(t *testing.T) {
	t.Parallel()
	w, r := newWidgets(t), newRig(t, env.Config())
	r.proxy.Inject(proxy.Resource("widgets"), proxy.TooManyRequests(3).Times(1))
	r.observe(w.namespace, get(w.ref("a"))).fails("NotFound")
	tries := r.requested(2, proxy.Resource("widgets"))
	if pause := tries[1].Time.Sub(tries[0].Time); pause < 3*time.Second || !proxy.Streaming(tries[1]) {
		t.Errorf("after %v came %v, want the streaming request again after 3s", pause, tries[1])
	}
}

func TestAnOutageServesTheLastValueUntilTheStalenessBound(t *testing.T) {
	t.Parallel()
	const bound = 6 * time.Second
	w, r := newWidgets(t), newRig(t, env.Config(), duck.WithStalenessBound(bound))
	w.set("a", "1")
	o := r.follow("struct", w, "a", "1")

	began := time.Now()
	r.proxy.SetDown(true)
	w.set("a", "2")
	r.watches(map[string]int{"Reconnecting name": 1})
	r.observe(w.namespace, get(w.ref("a"))).sees("1")

	o.fails("Unavailable", "widgets").wokenSinceMark(1)
	if took := time.Since(began); took < bound/2 {
		t.Errorf("unavailable after %v, well before the bound of %v", took, bound)
	}
	promptly(t, "giving up on the cache", began, bound+slack)

	r.proxy.SetDown(false)
	o.sees("2")
}

func TestNothingStaysPendingAndNoReadWaits(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]func(*proxy.Proxy){
		"no server":         func(p *proxy.Proxy) { p.SetDown(true) },
		"discovery hangs":   func(p *proxy.Proxy) { p.Inject(proxy.Discovery, proxy.Hang()) },
		"the kind hangs":    func(p *proxy.Proxy) { p.Inject(proxy.Resource("widgets"), proxy.Hang()) },
		"429 for ever":      func(p *proxy.Proxy) { p.Inject(proxy.Resource("widgets"), proxy.TooManyRequests(1)) },
		"404 for ever":      func(p *proxy.Proxy) { p.Inject(proxy.Resource("widgets"), proxy.Status(http.StatusNotFound, "lost")) },
		"nothing is intact": func(p *proxy.Proxy) { p.Inject(proxy.Watch, proxy.Garble()); p.Inject(proxy.List, proxy.Hang()) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w, r := newWidgets(t), newRig(t, env.Config(), duck.WithStalenessBound(2*time.Second), duck.WithStallTimeout(4*time.Second))
			w.set("a", "1")
			fault(r.proxy)
			o := r.observe(w.namespace, get(w.ref("a"))).fails("Unavailable")
			// The first pass had returned before the factory gave up.
			check(t, atLeast("wakes", int(o.wakes.Load()), 1))
			o.failedOnlyFor("Pending", "Unavailable")
			r.proxy.Heal()
			o.sees("1")
		})
	}
}
