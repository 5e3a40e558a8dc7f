package informers_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	toolscache "k8s.io/client-go/tools/cache"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/duckwatch/duckwatch/internal/testenv"
	"github.com/duckwatch/duckwatch/pkg/ctrlruntime"
)

// These index every array of two.
const stock, ours = 0, 1

var sides = [2]string{"controller-runtime", "duckwatch"}

// A pair is the two managers of one setup.
type pair struct {
	*round
	setup
	managers [2]ctrl.Manager
	twins    []*twin
}

// A twin is the same handler on both managers of a pair.
type twin struct {
	pair          *pair
	view          view
	role          string
	recorders     [2]*recorder
	registrations [2]toolscache.ResourceEventHandlerRegistration
	// barriers are those that the informer covers.
	barriers []client.ObjectKey
	// racing says that the two began at different versions. A held twin is left out of
	// comparisons. A removed one must get no more events.
	racing, held, removed bool
}

func (tw *twin) String() string {
	return fmt.Sprintf("%s: the %s of %v", tw.pair.name, tw.role, tw.view)
}

func (r *round) addPair(s setup) *pair {
	p := &pair{round: r, setup: s}
	options := func() ctrl.Options {
		return ctrl.Options{
			Scheme: r.scheme, Cache: s.options, Client: client.Options{Cache: &client.CacheOptions{Unstructured: true}},
			Controller: config.Controller{SkipNameValidation: new(true)}, Metrics: metricsserver.Options{BindAddress: "0"},
		}
	}
	var errs [2]error
	p.managers[stock], errs[stock] = ctrl.NewManager(r.config(stock), options())
	p.managers[ours], errs[ours] = ctrlruntime.NewManager(r.config(ours), options())
	must(r.t, errors.Join(errs[:]...))

	builders := [2]*builder.Builder{ctrl.NewControllerManagedBy(p.managers[stock]), ctrl.NewControllerManagedBy(p.managers[ours])}
	for i, v := range s.views {
		tw := p.newTwin(v, "controller's predicate", s.options.SyncPeriod != nil)
		for side, b := range builders {
			switch recording := builder.WithPredicates(tw.recorders[side].predicate()); i {
			case 0:
				b.For(v.object(), recording)
			case 1:
				b.Owns(v.object(), recording)
			default:
				b.Watches(v.object(), &handler.EnqueueRequestForObject{}, recording)
			}
		}
	}
	for _, b := range builders {
		must(r.t, b.Complete(reconcile.Func(func(context.Context, ctrl.Request) (ctrl.Result, error) { return ctrl.Result{}, nil })))
	}
	r.pairs = append(r.pairs, p)
	return p
}

func (p *pair) start() {
	var running sync.WaitGroup
	for side, mgr := range p.managers {
		running.Go(func() {
			if err := mgr.Start(p.t.Context()); err != nil {
				p.t.Errorf("%s: the manager of %s: %v", p.name, sides[side], err)
			}
		})
	}
	p.t.Cleanup(running.Wait)
}

func (p *pair) newTwin(v view, role string, periodic bool) *twin {
	tw := &twin{pair: p, view: v, role: role}
	for side := range sides {
		tw.recorders[side] = newRecorder(p.options.DefaultNamespaces == nil, periodic, &p.historyLost[side])
	}
	p.twins = append(p.twins, tw)
	return tw
}

func (p *pair) informer(side int, v view) cache.Informer {
	ctx, cancel := context.WithTimeout(p.t.Context(), testenv.Timeout)
	defer cancel()
	informer, err := p.managers[side].GetCache().GetInformer(ctx, v.object())
	must(p.t, err)
	return informer
}

func (p *pair) addHandler(v view, role string, options toolscache.HandlerOptions) *twin {
	periodic := p.options.SyncPeriod != nil
	if options.ResyncPeriod != nil {
		periodic = *options.ResyncPeriod > 0
	}
	tw := p.newTwin(v, role, periodic)
	for side := range sides {
		var err error
		tw.registrations[side], err = p.informer(side, v).AddEventHandlerWithOptions(tw.recorders[side], options)
		must(p.t, err)
	}
	return tw
}

func (p *pair) addIndex(v view, name string) {
	for _, mgr := range p.managers {
		must(p.t, mgr.GetFieldIndexer().IndexField(p.t.Context(), v.object(), name, indexes[name]))
	}
}

// bothRefuse requires an error of each side.
func (p *pair) bothRefuse(what string, do func(side int) error) {
	for side, name := range sides {
		if do(side) == nil {
			p.t.Fatalf("%s: %s accepts %s", p.name, name, what)
		}
	}
}

// awaitInitialList requires that a handler has had its initial list as soon as its
// registration says so. Nothing may be written meanwhile.
func (tw *twin) awaitInitialList() {
	t := tw.pair.t
	ctx, cancel := context.WithTimeout(t.Context(), testenv.Timeout)
	defer cancel()
	var got [2]recording
	for _, side := range []int{ours, stock} {
		if !toolscache.WaitFor(ctx, "", tw.registrations[side].HasSyncedChecker()) || !tw.registrations[side].HasSynced() {
			t.Fatalf("%v has not synced under %s", tw, sides[side])
		}
		got[side] = tw.recorders[side].recording()
	}
	if err := sameEvents(got[stock], got[ours]); err != nil {
		t.Fatalf("%v, once it has synced: %v", tw, err)
	}
}

// findBarriers asks controller-runtime's cache, which waits until the informer has synced.
func (tw *twin) findBarriers() {
	testenv.Eventually(tw.pair.t, func() error {
		all := tw.view.list()
		if err := tw.pair.managers[stock].GetCache().List(tw.pair.t.Context(), all, client.UnsafeDisableDeepCopy); err != nil {
			return err
		}
		return meta.EachListItem(all, func(item runtime.Object) error {
			if o := item.(client.Object); o.GetName() == barrierName {
				tw.barriers = append(tw.barriers, client.ObjectKeyFromObject(o))
			}
			return nil
		})
	})
	if len(tw.barriers) == 0 {
		tw.pair.t.Fatalf("%v covers no barrier", tw)
	}
}

// awaitBarriers waits until both handlers have the barriers as they were last written.
func (tw *twin) awaitBarriers() {
	if tw.held || tw.removed {
		return
	}
	if tw.barriers == nil {
		tw.findBarriers()
	}
	for side, r := range tw.recorders {
		testenv.Eventually(tw.pair.t, func() error {
			if slices.ContainsFunc(tw.barriers, func(key client.ObjectKey) bool {
				return r.version(key) != tw.pair.barriers[tw.view.kind][key].GetResourceVersion()
			}) {
				return fmt.Errorf("%v has not had the last writes under %s", tw, sides[side])
			}
			return nil
		})
	}
}

// compare follows a barrier that came in a watch, so controller-runtime's handler has had all
// its events. Ours may still wait for an old object.
func (tw *twin) compare() {
	if tw.held {
		return
	}
	same := sameEvents
	if tw.racing {
		same = sameState
	}
	t, want := tw.pair.t, tw.recorders[stock].recording()
	if want.fault != nil {
		t.Fatalf("%v, under %s: %v", tw, sides[stock], want.fault)
	}
	testenv.Eventually(t, func() error {
		got := tw.recorders[ours].recording()
		err := got.fault
		if err == nil {
			err = same(want, got)
		}
		if err == nil {
			return nil
		} else if !errors.Is(err, errBehind) {
			t.Fatalf("%v: %v", tw, err)
		}
		return fmt.Errorf("%v: %w", tw, err)
	})
}
