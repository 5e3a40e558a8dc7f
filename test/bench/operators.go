package main

import (
	"fmt"
	"net/http"
	"runtime"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/duckwatch/duckwatch/internal/testenv"
)

const operatorGroup = "operator"

// The sizes of the operators' works.
const (
	largeSettings, largeSettingsSize = 1000, 100_000
	readSettings                     = 20
	operatorWorkloads                = 500
	startingApps, startSettingsSize  = 2000, 2000
	firstReads, firstReadsSize       = 10_000, 100
	secretUpdates, podUpdates        = 500, 2500
	// updatesTake is how long the steady updates go on at the full size.
	updatesTake = 5 * time.Second
	// startLatency is added to each request of a start.
	startLatency = 5 * time.Millisecond
)

// operatorWorks run the same operator on each manager. A stock manager holds every object of
// a kind, so each set of data has a control plane to itself.
func operatorWorks(s size) (all []work) {
	for n, works := range [][]work{largeSettingsWorks(s), workloadWorks(s), startWorks(s), firstReadWorks(s)} {
		for _, w := range works {
			w.group, w.plane = operatorGroup, fmt.Sprint(operatorGroup, n)
			if s == smokeSize { // only the answers count
				w.plane = operatorGroup
			}
			all = append(all, w)
		}
	}
	return all
}

// syncWork starts an operator. If it is given keys, it then times the Get of those.
func syncWork(name string, seeds []seed, o operator, example client.Object, keys func() []types.NamespacedName) work {
	return work{name: name, seeds: seeds, want: o.answer, contenders: onBothManagers(func(t *trial, newManager newManager) string {
		r := o.meter(t, newManager, hooks{})
		if keys != nil {
			r.timeGets(t, example, keys())
		}
		return r.answer
	})}
}

func firstKeys(count int, key func(int) types.NamespacedName) func() []types.NamespacedName {
	return func() []types.NamespacedName { return keysOf(count, key) }
}

func largeSettingsWorks(s size) []work {
	large := settings{name: "large", count: s.of(largeSettings), size: largeSettingsSize, owned: s.of(readSettings)}
	more := large
	more.count *= 10
	secret := &corev1.Secret{}
	few, shared := large.reader(large.owned, secret), large.reader(large.owned, secret)
	shared.controllers = 3

	tenfold := syncWork("operator-secrets-tenfold", more.seeds(), few, nil, nil)
	tenfold.contenders = tenfold.contenders[:1]
	return []work{
		syncWork("operator-secrets", large.seeds(), few, nil, nil),
		syncWork("operator-secrets-all", large.seeds(), large.reader(large.count, secret), secret, firstKeys(large.count, large.key)),
		syncWork("operator-secrets-shared", large.seeds(), shared, nil, nil),
		metadataWork(large.seeds(), few),
		freshWork(s.of(freshTries)),
		syncWork("operator-secrets-on-demand", large.seeds(), large.reader(large.owned, nil), secret, firstKeys(large.owned, large.key)),
		updateWork("operator-secrets-updates", large.seeds(), few, updates{
			of: large.secretSeed(), count: s.of(secretUpdates), every: updatesTake / secretUpdates,
			sum:  func(o client.Object) string { return secretSum(o.(*corev1.Secret)) },
			want: func(i int) string { return secretSum(large.secret(i)) },
		}),
		tenfold,
	}
}

func workloadWorks(s size) []work {
	ws := workloads{count: s.of(operatorWorkloads), owned: s.of(operatorWorkloads / 100)}
	seeds, few := []seed{appSeed(ws.owned, appKey), ws.podSeed()}, ws.reader(ws.owned)
	return []work{
		syncWork("operator-pods", seeds, few, nil, nil),
		syncWork("operator-pods-all", seeds, ws.reader(ws.count), &corev1.Pod{}, firstKeys(ws.count*replicas, workloadPodKey)),
		updateWork("operator-pods-updates", seeds, few, updates{
			of: ws.podSeed(), count: s.of(podUpdates), every: updatesTake / podUpdates,
			sum: func(o client.Object) string { return podSum(o.(*corev1.Pod)) }, want: wantedPodSum,
		}),
	}
}

// updates change each of the last objects of a seed once. No app reads those.
type updates struct {
	of    seed
	count int
	every time.Duration
	// sum describes an object, and want is what it should give for object i.
	sum  func(client.Object) string
	want func(i int) string
}

// updateWork measures from the end of the start until a predicate has had every update. Its
// answer has the content of both objects of each.
func updateWork(name string, seeds []seed, o operator, u updates) work {
	first := u.of.count - u.count
	return work{
		name: name, seeds: seeds,
		want: func() string { return lines(u.count, func(n int) string { return u.want(first+n) + u.want(first+n) }) },
		contenders: onBothManagers(func(t *trial, newManager newManager) string {
			seen, base := make(chan string, u.count), liveHeap()
			r := o.start(t, newManager, hooks{updated: func(old, current client.Object) { seen <- u.sum(old) + u.sum(current) }})
			var answer string
			t.meter(func() any {
				t.ready()
				answer = lines(u.count, func(int) string { return <-seen })
				return r
			})
			t.figures = figures{cpu: t.figures[cpu], requests: t.figures[requests], received: t.figures[received], kept: liveHeap() - base}
			runtime.KeepAlive(r)
			return answer
		}),
		drive: func(t testenv.TB, c *cluster) {
			ticks := time.Tick(u.every)
			for i := first; i < u.of.count; i++ {
				object, err := u.of.object(c, i)
				fatal(t, err)
				changed := object.(client.Object)
				changed.SetAnnotations(labels.Merge(changed.GetAnnotations(), labels.Set{"example.com/written": (<-ticks).Format(time.RFC3339Nano)}))
				p, err := putOf(u.of.resource.Resource, u.of.key(i), object)
				fatal(t, err)
				fatal(t, c.Store(p))
			}
		},
	}
}

// startWorks have each app read a Secret and a ConfigMap of its own, from a server that is not near.
func startWorks(s size) (all []work) {
	own := settings{name: "own", count: s.of(startingApps), size: startSettingsSize, owned: s.of(startingApps)}
	for _, each := range []struct {
		name  string
		owned client.Object
	}{{"operator-start", &corev1.Secret{}}, {"operator-start-on-demand", nil}} {
		o := own.reader(own.count, each.owned)
		all = append(all, work{name: each.name, seeds: own.seeds(), want: o.answer, contenders: onBothManagers(func(t *trial, newManager newManager) string {
			t.config.Wrap(func(next http.RoundTripper) http.RoundTripper { return delayed(next, startLatency) })
			return o.meter(t, newManager, hooks{}).answer
		})})
	}
	return all
}

func delayed(next http.RoundTripper, latency time.Duration) http.RoundTripper {
	return testenv.RoundTripFunc(func(r *http.Request) (*http.Response, error) {
		time.Sleep(latency)
		return next.RoundTrip(r)
	})
}

// firstReadWorks read every ConfigMap of a namespace once, with no informer, at two sizes.
// Requests and the server's CPU count from the first reconcile.
func firstReadWorks(s size) (all []work) {
	for _, each := range []struct {
		suffix string
		count  int
	}{{"-tenth", s.of(firstReads / 10)}, {"", s.of(firstReads)}} {
		small := settings{name: "small", count: each.count, size: firstReadsSize, together: true}
		byName := operator{apps: 10, things: small.count, read: small.getConfigMap, line: func(i int) string { return configMapSum(small.configMap(i)) }}
		bySelector := byName
		bySelector.read = small.selectConfigMap
		firstReadWork := func(name string, o operator) work {
			return work{
				name: name + each.suffix, seeds: []seed{appSeed(o.apps, small.key), small.configMapSeed()}, want: o.answer,
				contenders: onBothManagers(func(t *trial, newManager newManager) string {
					return o.meter(t, newManager, hooks{synced: t.discovered}).answer
				}),
			}
		}
		all = append(all, firstReadWork("operator-names", byName), firstReadWork("operator-selectors", bySelector))
	}
	return all
}
