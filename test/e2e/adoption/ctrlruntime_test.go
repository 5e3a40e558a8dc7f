package adoption_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-logr/logr/funcr"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/event"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/duckwatch/duckwatch/pkg/ctrlruntime"
	"github.com/duckwatch/duckwatch/pkg/duck"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

// An operator is a manager whose controllers reconcile one object.
type operator struct {
	ctrl.Manager
	t       *testing.T
	parents objects
	errors  atomic.Int32 // logged
}

func newOperator(t *testing.T, base func() context.Context) *operator {
	t.Helper()
	o := &operator{t: t, parents: newKind(t, "Parent", env.Namespace(t))}
	o.parents.create("parent", `"spec": {}`)
	var err error
	o.Manager, err = ctrl.NewManager(env.Config(), ctrl.Options{
		BaseContext: base,
		Cache:       cache.Options{DefaultNamespaces: map[string]cache.Config{o.parents.namespace: {}}},
		Controller:  config.Controller{SkipNameValidation: new(true)},
		Metrics:     metricsserver.Options{BindAddress: "0"},
		Logger: funcr.New(func(_, line string) {
			if strings.Contains(line, `"error"=`) && !strings.Contains(line, `"level"=`) {
				o.errors.Add(1)
			}
		}, funcr.Options{}),
	})
	must(t, err)
	return o
}

func (o *operator) control(r reconcile.Func, predicates ...predicate.Predicate) *ctrlruntime.Adapter {
	o.t.Helper()
	parent := &unstructured.Unstructured{}
	parent.SetGroupVersionKind(o.parents.crd.GVK())
	tracked := ctrlruntime.Attach(o.Manager, parent, r)
	must(o.t, ctrl.NewControllerManagedBy(o.Manager).For(parent, builder.WithPredicates(predicates...)).WatchesRawSource(tracked).Complete(tracked))
	return tracked
}

// reading adds a controller that makes one read, and returns its last answer.
func (o *operator) reading(read func(context.Context) (string, error), predicates ...predicate.Predicate) (*ctrlruntime.Adapter, func() string) {
	var seen atomic.Pointer[string]
	seen.Store(new(""))
	adapter := o.control(func(ctx context.Context, _ ctrl.Request) (ctrl.Result, error) {
		answer, err := read(ctx)
		seen.Store(new(answer + tracker.Reason(err)))
		return ctrl.Result{}, err
	}, predicates...)
	return adapter, func() string { return *seen.Load() }
}

func (o *operator) start() (stop func()) {
	ctx, cancel := context.WithCancel(o.t.Context())
	var wg sync.WaitGroup
	wg.Go(func() {
		if err := o.Start(ctx); err != nil {
			o.t.Error(err)
		}
	})
	stop = func() {
		cancel()
		wg.Wait()
	}
	o.t.Cleanup(stop)
	return stop
}

func TestAdapterGivesEveryReadWithNoWatchesDeclared(t *testing.T) {
	t.Parallel()
	o := newOperator(t, nil)
	builds := newKind(t, "Build", o.parents.namespace)
	_, got := o.reading(getImage(builds.ref("app")))
	_, listed := o.reading(listImages(builds.selector("")))
	_, field := o.reading(func(ctx context.Context) (string, error) {
		value, err := tracker.Field(ctx, builds.ref("app"), ".status.image")
		return fmt.Sprint(value), err
	})
	_, tracked := o.reading(func(ctx context.Context) (string, error) {
		if err := tracker.Track(ctx, builds.ref("app")); err != nil {
			return "", err
		}
		if b, err := tracker.GetLive[build](ctx, builds.ref("app")); err == nil {
			return b.Status.Image, nil
		}
		return "", nil
	})
	builds.create("app", selected+image("0"))
	o.start()

	for _, want := range []string{"1", "2"} {
		builds.patch("app", image(want))
		becomes(t, "Get", want, got)
		becomes(t, "List", want+" ", listed)
		becomes(t, "Field", want, field)
		becomes(t, "Track", want, tracked)
	}
}

func TestAManagersControllersShareWatchesThatStopWithIt(t *testing.T) {
	t.Parallel()
	o := newOperator(t, nil)
	builds := newKind(t, "Build", o.parents.namespace)
	builds.create("app", image("1"))
	_, first := o.reading(getImage(builds.ref("app")))
	_, second := o.reading(getImage(builds.ref("app")))
	stop := o.start()

	becomes(t, "the first read", "1", first)
	becomes(t, "the second read", "1", second)
	builds.watchesBecome(1)
	stop()
	builds.watchesBecome(0)
}

func TestAdapterRetriesAndLogsOnlyWhatNoWakeWillCure(t *testing.T) {
	t.Parallel()
	o := newOperator(t, nil)
	builds := newKind(t, "Build", o.parents.namespace)
	var passes, requeues, failures atomic.Int32
	o.control(func(ctx context.Context, _ ctrl.Request) (ctrl.Result, error) {
		_, err := getImage(builds.ref("absent"))(ctx)
		if !errors.Is(err, duck.ErrPending) {
			passes.Add(1)
		}
		return ctrl.Result{}, fmt.Errorf("reading the build: %w", err)
	})
	// This one is the clock: in its eight retries the other would have had as many.
	o.control(func(ctx context.Context, _ ctrl.Request) (ctrl.Result, error) {
		_, err := getImage(builds.ref("absent"))(ctx)
		if requeues.Add(1) < 5 || passes.Load() == 0 {
			return ctrl.Result{RequeueAfter: 10 * time.Millisecond}, err // which only a kept Result repeats
		}
		if failures.Add(1) > 8 {
			return ctrl.Result{}, nil
		}
		return ctrl.Result{}, errors.Join(err, errors.New("the write failed"))
	})
	o.start()

	becomes(t, "eight retries later", true, func() bool { return failures.Load() > 8 })
	// The sync's wake can follow a first pass that already had its answer.
	if got := passes.Load(); got > 2 {
		t.Errorf("%d passes over a missing referent", got)
	}
	if got := o.errors.Load(); got != 8 {
		t.Errorf("%d errors were logged, want the 8 failed writes", got)
	}
}

func TestAdapterReleasesADeletedObjectsReferencesDespitePredicates(t *testing.T) {
	t.Parallel()
	factory, err := duck.GetInformerFactory(withFactory(t, env.Config(), duck.WithIdleGrace(time.Millisecond)))
	must(t, err)
	o := newOperator(t, func() context.Context { return duck.WithInformerFactory(context.Background(), factory) })
	builds := newKind(t, "Build", o.parents.namespace)
	builds.create("app", image("1"))
	adapter, seen := o.reading(getImage(builds.ref("app")), predicate.Funcs{DeleteFunc: func(event.DeleteEvent) bool { return false }})
	o.start()
	becomes(t, "the read", "1", seen)
	if watches := factory.Watches(); len(watches) != 1 {
		t.Fatalf("the factory of BaseContext has the watches %+v", watches)
	}

	o.parents.delete("parent")
	builds.watchesBecome(0)
	if observers := adapter.Tracker().Observers(); len(observers) > 0 {
		t.Errorf("observers: %v", observers)
	}

	o.parents.create("parent", `"spec": {}`)
	builds.watchesBecome(1)
	builds.patch("app", image("2"))
	becomes(t, "the successor's read", "2", seen)
}

func TestAnAdapterThatIsNotAlsoASourceSaysSo(t *testing.T) {
	t.Parallel()
	_, err := ctrlruntime.Attach(nil, nil, nil).Reconcile(t.Context(), ctrl.Request{})
	if err == nil || !strings.Contains(err.Error(), "WatchesRawSource") {
		t.Errorf("got %v", err)
	}
}

func TestAnAdapterRefusesASecondController(t *testing.T) {
	t.Parallel()
	o := newOperator(t, nil)
	adapter, seen := o.reading(func(context.Context) (string, error) { return "ran", nil })
	o.start()
	becomes(t, "the pass", "ran", seen)
	if err := adapter.Start(t.Context(), nil); err == nil || !strings.Contains(err.Error(), "one controller") {
		t.Errorf("got %v", err)
	}
}
