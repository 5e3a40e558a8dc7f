package informers_test

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/duckwatch/duckwatch/internal/testenv"
	"github.com/duckwatch/duckwatch/internal/testenv/proxy"
)

const (
	lateRole = "late handler"
	slowRole = "slow handler"
)

func TestNoHandlerAndNoReadCanTellTheCachesApart(t *testing.T) {
	playRounds(t, func(r *round) {
		for _, s := range setups(r.writer) {
			r.addPair(s)
		}
		r.act("the start", func() {
			r.eachView(func(p *pair, v view) {
				if p.early {
					p.addIndex(v, byColour)
					p.addHandler(v, "early handler", toolscache.HandlerOptions{})
				}
			})
			r.start()
		})
		r.act("writes", r.churnAlsoAsOurs)
		r.act("late handlers and indexes", r.addLateHandlersAndIndexes)
		r.act("handlers that come during writes", r.addHandlersDuringWrites)
		r.act("slow handlers", func() { r.withSlowHandlers(r.churnAlsoAsOurs) })
		r.act("watches that resume after a gap", func() {
			r.apart(func() { r.endWatches(); r.churn(*writes) })
		})
		r.act("handlers that are removed", r.removeHandlers)
		r.act("a gap that ends in 410", r.expireWatches)
		r.act("compaction during a gap", r.compactDuringAGap)
		// The versions that the objects had are gone, but not that just before each write.
		r.act("writes after compaction", r.churnAlsoAsOurs)
		r.act("a crash of the server", func() {
			r.apart(func() { r.nextVersion(); env.RestartAPIServer(r.t); r.churn(*writes) })
		})
		r.act("informers that are removed and asked for again", r.replaceInformers)
		r.act("every read", func() {
			for _, p := range r.pairs {
				p.compareAllReads()
			}
		})
		r.act("writes to what has been read", r.churnAlsoAsOurs)
		r.requireCompared(string(listed), string(added), string(updated), string(resynced), string(deleted), string(tombstone),
			"object read", "missing object", "failed read")
		if len(r.proxies[ours].Requests(forOldVersion)) == 0 {
			r.t.Error("no old object came from the server, so no dropped object was put to the test")
		}
	})
}

// churnAlsoAsOurs makes some writes with our managers' clients, whose answers their caches see.
func (r *round) churnAlsoAsOurs() { r.churn(*writes, pick(r.rand, r.pairs).managers[ours].GetClient()) }

func (r *round) addLateHandlersAndIndexes() {
	var late []*twin
	r.eachView(func(p *pair, v view) {
		late = append(late, p.addHandler(v, lateRole, toolscache.HandlerOptions{}), p.addHandler(v, slowRole, toolscache.HandlerOptions{}))
	})
	for _, tw := range late {
		tw.awaitInitialList()
	}
	r.eachView(func(p *pair, v view) {
		if !p.early {
			p.addIndex(v, byColour)
		}
		p.addIndex(v, byContent)
		p.compareList(v, client.MatchingLabels{shelfLabel: "0"}, client.MatchingFields{byContent: "0"})
		p.bothRefuse("a second index of the same name", func(side int) error {
			return p.managers[side].GetFieldIndexer().IndexField(r.t.Context(), v.object(), byContent, indexes[byContent])
		})
	})
}

func (r *round) addHandlersDuringWrites() {
	r.eachView(func(p *pair, v view) {
		r.churn(1)
		p.addHandler(v, "handler that came during writes", toolscache.HandlerOptions{}).racing = true
		// These meet the read that the new handler may need.
		for range 3 {
			must(r.t, r.write(v.kind, r.rand.IntN(v.count), r.admin))
		}
	})
	// A barrier in an initial list may come before other objects.
	r.raiseBarriers()
	r.eachTwin((*twin).awaitBarriers)
}

// withSlowHandlers holds some handlers until the others have had all that do causes.
func (r *round) withSlowHandlers(do func()) {
	r.eachTwin(func(tw *twin) {
		if tw.held = tw.role == slowRole; tw.held {
			for _, each := range tw.recorders {
				each.slow.shut()
				r.t.Cleanup(each.slow.open)
			}
		}
	})
	do()
	r.settle()
	r.eachTwin(func(tw *twin) {
		if tw.held {
			tw.held = false
			for _, each := range tw.recorders {
				each.slow.open()
			}
		}
	})
}

func (r *round) removeHandlers() {
	r.eachTwin(func(tw *twin) {
		if tw.role == lateRole {
			tw.removed = true
			for side, registration := range tw.registrations {
				for range 2 { // the second does nothing
					must(r.t, tw.pair.informer(side, tw.view).RemoveEventHandler(registration))
				}
			}
		}
	})
	r.churn(*writes / 2)
}

// expireWatches leaves etcd its history, so every old object must be whole.
func (r *round) expireWatches() {
	r.apart(func() {
		r.endWatches()
		oldest := number(r.nextVersion())
		for _, p := range r.proxies {
			p.Inject(func(request proxy.Request) bool {
				return proxy.Resuming(request) && number(request.Query.Get("resourceVersion")) < oldest
			}, proxy.Expired())
		}
		r.churn(*writes)
	})
}

// compactDuringAGap also takes away the versions in the backlog of the slow handlers.
func (r *round) compactDuringAGap() {
	r.withSlowHandlers(func() {
		r.churn(*writes / 2)
		r.settle()
		r.historyLost[ours].Store(true)
		r.apart(func() {
			r.endWatches()
			before := r.nextVersion()
			r.churn(*writes)
			env.CompactEtcd(r.t, r.nextVersion())
			env.RestartAPIServer(r.t) // its cache has old versions too
			_, err := env.Kube.CoreV1().Secrets("").List(r.t.Context(), metav1.ListOptions{ResourceVersion: before, ResourceVersionMatch: metav1.ResourceVersionMatchExact})
			if !apierrors.IsResourceExpired(err) {
				r.t.Fatalf("a LIST at a version from before the compaction gives %v, want 410", err)
			}
		})
	})
}

// replaceInformers removes two informers of each pair, one of them of Secrets.
func (r *round) replaceInformers() {
	replaced := func(p *pair, v view) bool { return slices.Contains(p.views[:2], v) }
	r.eachView(func(p *pair, v view) {
		if !replaced(p, v) {
			return
		}
		informers := [2]cache.Informer{p.informer(stock, v), p.informer(ours, v)}
		for side, informer := range informers {
			must(r.t, p.managers[side].GetCache().RemoveInformer(r.t.Context(), v.object()))
			testenv.Eventually(r.t, func() error {
				if !informer.IsStopped() {
					return fmt.Errorf("%s: the removed informer of %v has not stopped under %s", p.name, v, sides[side])
				}
				return nil
			})
		}
		p.bothRefuse("a handler for a removed informer", func(side int) error {
			_, err := informers[side].AddEventHandler(toolscache.ResourceEventHandlerFuncs{})
			return err
		})
	})
	r.eachTwin(func(tw *twin) { tw.removed = tw.removed || replaced(tw.pair, tw.view) })
	r.churn(*writes)
	r.settle()
	r.awaitServersCache()
	r.eachView(func(p *pair, v view) {
		if replaced(p, v) {
			p.addHandler(v, "handler of a new informer", toolscache.HandlerOptions{}).awaitInitialList()
			p.compareList(v, client.MatchingFields{byColour: "red"}) // the indexes went with the informer
			p.addIndex(v, byColour)
			p.addIndex(v, byContent)
		}
	})
}

// The two clocks differ, so resyncs are not compared one by one. Each must give the object
// that the handler last got, which the recorder checks.
func TestResyncsGiveEveryObjectWholeToTheHandlersThatAskForThem(t *testing.T) {
	playRounds(t, func(r *round) {
		period := 2 * time.Second
		ofCache := r.addPair(setup{
			name: "a period for the cache", views: []view{widgets.as(typed), secrets.as(typed), pods.as(metadata)},
			options: cache.Options{SyncPeriod: &period, DefaultTransform: trim},
		})
		ofHandler := r.addPair(setup{name: "a period for one handler", views: []view{widgets.as(untyped), configMaps.as(typed)}})
		for _, v := range ofCache.views {
			ofCache.addHandler(v, "handler with no resync", toolscache.HandlerOptions{ResyncPeriod: new(time.Duration(0))})
		}
		for _, v := range ofHandler.views {
			ofHandler.addHandler(v, "handler with a period", toolscache.HandlerOptions{ResyncPeriod: &period})
		}
		r.act("the start", r.start)
		r.act("writes during resyncs", func() {
			r.eachTwin(func(tw *twin) {
				testenv.Eventually(r.t, func() error {
					r.churn(1)
					return tw.resyncedAny()
				})
			})
			r.churn(*writes)
		})
		r.act("resyncs at rest", func() {
			r.eachTwin(func(tw *twin) { testenv.Eventually(r.t, tw.resyncedAll) })
		})
		r.requireCompared(string(listed), string(updated), "object read")
	})
}

func (tw *twin) resyncedAny() error {
	for side, each := range tw.recorders {
		if each.periodic && len(each.recording().resyncs) == 0 {
			return fmt.Errorf("%v has had no resync under %s", tw, sides[side])
		}
	}
	return nil
}

func (tw *twin) resyncedAll() (err error) {
	for side, each := range tw.recorders {
		if got := each.recording(); each.periodic && len(got.resyncs) != len(got.state) {
			err = errors.Join(err, fmt.Errorf("%v has had resyncs of %d of %d objects under %s", tw, len(got.resyncs), len(got.state), sides[side]))
		}
	}
	return err
}
