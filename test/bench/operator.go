package main

import (
	"context"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"
	"sync"
	"testing"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	ctrlreconcile "sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/duckwatch/duckwatch/pkg/ctrlruntime"
)

// An operator is a program on controller-runtime that knows nothing of duckwatch. Its
// controllers are For apps, and have one worker each.
type operator struct {
	// apps is how many are reconciled. They share the things that are read between them.
	apps, things int
	// read reads thing i, and line is what it should give.
	read func(ctx context.Context, c client.Reader, i int) (string, error)
	line func(i int) string
	// owned, if set, is the kind of Owns, and has an index by controller. The controllers then
	// also have Watches for ConfigMaps, which they map to apps with another index.
	owned client.Object
	// onlyMetadata has those two watch with builder.OnlyMetadata.
	onlyMetadata bool
	// controllers is how many do the same. Zero means one.
	controllers int
}

const byController, byConfigMap = "controller", "configMap"

// A newManager is all that the contenders differ in.
type newManager func(*rest.Config, ctrl.Options) (ctrl.Manager, error)

func onBothManagers(run func(*trial, newManager) string) []contender {
	ourManager := func(config *rest.Config, options ctrl.Options) (ctrl.Manager, error) {
		return ctrlruntime.NewManager(config, options)
	}
	return []contender{
		{ours, func(t *trial) string { return run(t, ourManager) }},
		{stockManager, func(t *trial) string { return run(t, ctrl.NewManager) }},
	}
}

func (o operator) answer() string { return lines(o.things, o.line) }

// A running operator has reconciled each app once.
type running struct {
	ctrl.Manager
	answer string
}

// hooks are called by a running operator. Each may be nil.
type hooks struct {
	// synced is called before the first reconcile.
	synced func()
	// updated is the predicate's view of a change to an owned object.
	updated func(old, current client.Object)
}

func (o operator) start(t *trial, newManager newManager, h hooks) running {
	ctrl.SetLogger(logr.Discard())
	mgr := must(newManager(t.config, ctrl.Options{Scheme: operatorScheme(), Metrics: metricsserver.Options{BindAddress: "0"}}))
	if o.owned != nil {
		indexed := o.owned
		if o.onlyMetadata {
			indexed = &metav1.PartialObjectMetadata{}
			indexed.GetObjectKind().SetGroupVersionKind(must(mgr.GetClient().GroupVersionKindFor(o.owned)))
		}
		check(mgr.GetFieldIndexer().IndexField(t.ctx, indexed, byController, func(o client.Object) []string {
			if owner := metav1.GetControllerOfNoCopy(o); owner != nil {
				return []string{owner.Name}
			}
			return nil
		}))
		check(mgr.GetFieldIndexer().IndexField(t.ctx, &app{}, byConfigMap, func(o client.Object) []string { return []string{o.(*app).Spec.ConfigMap} }))
	}

	var first sync.Once
	var waiting sync.WaitGroup
	answers := make([]map[int][]string, max(1, o.controllers))
	for n := range answers {
		answers[n] = map[int][]string{}
		waiting.Add(o.apps)
		check(o.watching(mgr, h).Named(fmt.Sprint("app", n)).Complete(ctrlreconcile.Func(func(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
			if h.synced != nil {
				first.Do(h.synced)
			}
			var a app
			check(mgr.GetClient().Get(ctx, req.NamespacedName, &a))
			if a.Spec.Number >= o.apps { // it is another work's
				return ctrl.Result{}, nil
			}
			var read []string
			for i := a.Spec.Number; i < o.things; i += o.apps {
				read = append(read, must(o.read(ctx, mgr.GetClient(), i)))
			}
			if _, again := answers[n][a.Spec.Number]; !again {
				answers[n][a.Spec.Number] = read
				waiting.Done()
			}
			return ctrl.Result{}, nil
		})))
	}
	go func() { check(mgr.Start(t.ctx)) }()
	waiting.Wait()

	var digests []string
	for _, byApp := range answers {
		digests = append(digests, digest(slices.Concat(slices.Collect(maps.Values(byApp))...)))
	}
	if len(slices.Compact(digests)) > 1 {
		check(fmt.Errorf("the controllers have read different things: %q", digests))
	}
	return running{mgr, digests[0]}
}

func (o operator) watching(mgr ctrl.Manager, h hooks) *builder.Builder {
	b := ctrl.NewControllerManagedBy(mgr).For(&app{})
	if o.owned == nil {
		return b
	}
	changed := predicate.Funcs{UpdateFunc: func(e event.UpdateEvent) bool {
		differs := e.ObjectOld.GetResourceVersion() != e.ObjectNew.GetResourceVersion()
		if differs && h.updated != nil {
			h.updated(e.ObjectOld, e.ObjectNew)
		}
		return differs
	}}
	owns, watches := []builder.OwnsOption{builder.WithPredicates(changed)}, []builder.WatchesOption{}
	if o.onlyMetadata {
		owns, watches = append(owns, builder.OnlyMetadata), append(watches, builder.OnlyMetadata)
	}
	return b.Owns(o.owned, owns...).
		Watches(&corev1.ConfigMap{}, handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, configMap client.Object) (requests []ctrl.Request) {
			var users appList
			check(mgr.GetClient().List(ctx, &users, client.InNamespace(configMap.GetNamespace()), client.MatchingFields{byConfigMap: configMap.GetName()}))
			for i := range users.Items {
				requests = append(requests, ctrl.Request{NamespacedName: client.ObjectKeyFromObject(&users.Items[i])})
			}
			return requests
		}), watches...)
}

// meter records what it costs to start and to reconcile each app once.
func (o operator) meter(t *trial, newManager newManager, h hooks) (r running) {
	before := procBytes("/proc/self/status", "VmRSS")
	t.meter(func() any {
		r = o.start(t, newManager, h)
		return r
	})
	t.figures[residentGrowth] = t.figures[resident] - before
	t.figures[downloads] = float64(t.traffic.mostDownloads())
	return r
}

// timeGets records the mean time of a repeated Get.
func (r running) timeGets(t *trial, example client.Object, keys []types.NamespacedName) {
	defer t.startProfile(".gets")()
	result := testing.Benchmark(func(b *testing.B) {
		for i := range b.N {
			check(r.GetClient().Get(t.ctx, keys[i%len(keys)], example.DeepCopyObject().(client.Object)))
		}
	})
	t.figures[perGet] = result.T.Seconds() / float64(result.N)
}

// checksum is cheap enough not to hide the cost of a read.
func checksum(data []byte) string { return fmt.Sprintf("%08x", crc32.ChecksumIEEE(data)) }
