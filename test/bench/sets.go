package main

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"golang.org/x/sync/errgroup"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	ctrlcontroller "sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	ctrlreconcile "sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/duckwatch/duckwatch/internal/testenv"
	"github.com/duckwatch/duckwatch/pkg/ctrlruntime"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

const (
	setsGroup  = "children"
	setParents = 500
	// drifts is how many children are changed behind the operator's back.
	drifts = 20

	createOrUpdate = "Owns, CreateOrUpdate"
	alwaysApply    = "Owns, an apply in every pass"
)

// A fleet is the apps of one work, and how the operator runs.
type fleet struct {
	name, title         string
	parents, namespaces int
	workers             int
}

func fleets(s size) []fleet {
	n := s.of(setParents)
	of := func(parents int) string {
		return fmt.Sprintf("%s parents with %d children each", count(parents), partsEach)
	}
	return []fleet{
		{"sets", of(n) + ", 1 worker", n, s.of(namespaces), 1},
		{"sets-workers", of(n) + ", 8 workers", n, s.of(namespaces), 8},
		{"sets-spread", of(n) + " and a namespace each, 1 worker", n, n, 1},
		{"sets-tenth", of(s.of(setParents/10)) + ", 1 worker", s.of(setParents / 10), s.of(namespaces / 10), 1},
	}
}

func (f fleet) key(i int) types.NamespacedName {
	return types.NamespacedName{Namespace: fmt.Sprint("shops-", i%f.namespaces), Name: fmt.Sprint("shop-", i)}
}

// A writer is one way to write children.
type writer struct {
	write func(context.Context, client.Client, *app) error
	// owns holds the options of its Owns. It is nil for a set, which needs none.
	owns []builder.OwnsOption
}

func setWorks(s size) (all []work) {
	for _, f := range fleets(s) {
		contend := func(name string, w writer) contender {
			return contender{name, func(t *trial) string { return f.run(t, w) }}
		}
		contenders := []contender{contend(ours, writer{write: writeWithSet}), contend(createOrUpdate, writer{writeWithCreateOrUpdate, []builder.OwnsOption{}})}
		if f.namespaces < f.parents || s == smokeSize { // it is the slowest by far, and namespaces make no difference to it
			contenders = append(contenders, contend(alwaysApply, writer{writeWithApply, []builder.OwnsOption{builder.OnlyMetadata}})) // it reads no child
		}
		all = append(all, work{name: f.name, group: setsGroup, plane: setsGroup, want: f.answer, reset: f.reset, contenders: contenders})
	}
	if s == smokeSize { // the others differ only in numbers
		return all[:1]
	}
	return all
}

// reset leaves the apps, and nothing of any earlier run.
func (f fleet) reset(t testenv.TB, c *cluster) {
	admin, err := client.New(c.Config(), client.Options{Scheme: operatorScheme()})
	fatal(t, err)
	var writes errgroup.Group
	writes.SetLimit(writers)
	var old appList
	fatal(t, admin.List(t.Context(), &old))
	used := sets.New[string]()
	for i := range old.Items {
		used.Insert(old.Items[i].Namespace)
	}
	for namespace := range used {
		for _, kind := range append([]client.Object{&app{}, &corev1.Event{}}, partKinds...) {
			writes.Go(func() error { return admin.DeleteAllOf(t.Context(), kind, client.InNamespace(namespace)) })
		}
	}
	fatal(t, writes.Wait())
	for i := range f.parents {
		a := &app{ObjectMeta: metav1.ObjectMeta{Namespace: f.key(i).Namespace, Name: f.key(i).Name}}
		a.Spec.Number = i
		fatal(t, client.IgnoreAlreadyExists(admin.Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: a.Namespace}})))
		fatal(t, admin.Create(t.Context(), a))
	}
}

func (f fleet) answer() string {
	var all []string
	for i := range f.parents {
		for _, p := range partsOf(&app{ObjectMeta: metav1.ObjectMeta{Name: f.key(i).Name}}) {
			all = append(all, fmt.Sprintf("%T %s of %s", p.object, p.object.GetName(), f.key(i).Name))
		}
	}
	return digest(all)
}

// run goes through an operator's life: its first start, a pass at rest, drift, and a restart.
func (f fleet) run(t *trial, w writer) string {
	ctrl.SetLogger(logr.Discard())
	writesOf := func(do func()) float64 {
		before := t.traffic.writes.Load()
		do()
		return float64(t.traffic.writes.Load() - before)
	}
	var o *shopOperator
	var converged float64
	first := writesOf(func() {
		t.meter(func() any {
			start := time.Now()
			o = f.start(t, w)
			o.await(f.parents)
			converged = time.Since(start).Seconds()
			o.settle()
			return o
		})
	})
	t.figures[elapsed], t.figures[firstWrites] = converged, first
	t.figures[firstEvents] = float64(t.traffic.events.Load())

	before := cpuTime(os.Getpid())
	t.figures[restWrites] = writesOf(func() {
		o.expect()
		for i := range f.parents {
			o.again <- event.GenericEvent{Object: &app{ObjectMeta: metav1.ObjectMeta{Namespace: f.key(i).Namespace, Name: f.key(i).Name}}}
		}
		o.await(f.parents)
		o.settle()
	})
	t.figures[perRestPass] = (cpuTime(os.Getpid()) - before) / float64(f.parents)

	admin := must(client.New(uncounted(t), client.Options{Scheme: operatorScheme()}))
	drifted := min(drifts, f.parents)
	t.figures[perRepair] = writesOf(func() {
		for i := range drifted {
			d := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: f.key(i).Namespace, Name: f.key(i).Name + "-web"}}
			check(admin.Patch(t.ctx, d, client.RawPatch(types.JSONPatchType, []byte(`[{"op":"replace","path":"/spec/template/spec/containers/0/image","value":"other"}]`))))
			until(func() bool {
				check(admin.Get(t.ctx, client.ObjectKeyFromObject(d), d))
				return d.Spec.Template.Spec.Containers[0].Image == partImage
			})
		}
		o.settle()
	}) / float64(drifted)

	o.stop()
	runtime.GC()
	t.figures[restartWrites] = writesOf(func() {
		start := time.Now()
		o = f.start(t, w)
		o.await(f.parents)
		t.figures[restartTime] = time.Since(start).Seconds()
		o.settle()
	})
	return childrenIn(t.ctx, admin)
}

func uncounted(t *trial) *rest.Config {
	config := must(clientcmd.BuildConfigFromFlags("", t.Kubeconfig))
	config.QPS = -1
	return config
}

// childrenIn describes every object that an app controls.
func childrenIn(ctx context.Context, c client.Client) string {
	var all []string
	for _, example := range partKinds {
		list := &metav1.PartialObjectMetadataList{}
		list.SetGroupVersionKind(must(c.GroupVersionKindFor(example)))
		check(c.List(ctx, list))
		for i := range list.Items {
			if owner := metav1.GetControllerOf(&list.Items[i]); owner != nil {
				all = append(all, fmt.Sprintf("%T %s of %s", example, list.Items[i].Name, owner.Name))
			}
		}
	}
	return digest(all)
}

// A shopOperator is running.
type shopOperator struct {
	manager ctrl.Manager
	stop    func()
	// again asks for a pass.
	again chan event.GenericEvent

	mu sync.Mutex
	// done holds the apps that have had a pass which wrote or found all their children.
	done     sets.Set[types.NamespacedName]
	running  int
	lastPass time.Time
}

func (f fleet) start(t *trial, w writer) *shopOperator {
	o := &shopOperator{again: make(chan event.GenericEvent), done: sets.New[types.NamespacedName]()}
	options := ctrl.Options{Scheme: operatorScheme(), Metrics: metricsserver.Options{BindAddress: "0"}}
	if w.owns == nil {
		o.manager = must(ctrlruntime.NewManager(t.config, options))
	} else {
		o.manager = must(ctrl.NewManager(t.config, options))
	}
	var r ctrlreconcile.Reconciler = ctrlreconcile.Func(func(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
		o.note(req.NamespacedName, 1, false)
		var a app
		check(o.manager.GetClient().Get(ctx, req.NamespacedName, &a))
		err := w.write(ctx, o.manager.GetClient(), &a)
		o.note(req.NamespacedName, -1, err == nil || tracker.Reason(err) == "NotReady") // no pod runs here
		return ctrl.Result{}, err
	})
	b := ctrl.NewControllerManagedBy(o.manager).For(&app{}).WatchesRawSource(source.Channel(o.again, &handler.EnqueueRequestForObject{})).
		WithOptions(ctrlcontroller.Options{MaxConcurrentReconciles: f.workers, SkipNameValidation: new(true)})
	if w.owns == nil {
		adapter := ctrlruntime.Attach(o.manager, &app{}, r)
		b, r = b.WatchesRawSource(adapter), adapter
	} else {
		for _, kind := range partKinds {
			b = b.Owns(kind, w.owns...)
		}
	}
	check(b.Complete(r))
	ctx, cancel := context.WithCancel(t.ctx)
	var running sync.WaitGroup
	running.Go(func() { check(o.manager.Start(ctx)) })
	o.stop = func() {
		cancel()
		running.Wait()
	}
	return o
}

func (o *shopOperator) note(key types.NamespacedName, running int, done bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.running, o.lastPass = o.running+running, time.Now(); done {
		o.done.Insert(key)
	}
}

func (o *shopOperator) locked(look func() bool) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return look()
}

// expect has await count from now.
func (o *shopOperator) expect() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.done.Clear()
}

func (o *shopOperator) await(parents int) {
	for !o.locked(func() bool { return o.done.Len() == parents }) {
		time.Sleep(5 * time.Millisecond)
	}
}

// settle returns once there has been no pass for half a second.
func (o *shopOperator) settle() {
	for !o.locked(func() bool { return o.running == 0 && time.Since(o.lastPass) > time.Second/2 }) {
		time.Sleep(50 * time.Millisecond)
	}
}
