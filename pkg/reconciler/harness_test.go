package reconciler_test

import (
	"context"
	"slices"
	"sync"
	"testing"
	"testing/synctest"

	"go.uber.org/goleak"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	"knative.dev/pkg/controller"
	"knative.dev/pkg/injection/clients/dynamicclient"
	"knative.dev/pkg/logging"
	pkgreconciler "knative.dev/pkg/reconciler"

	duckfake "github.com/duckwatch/duckwatch/pkg/duck/fake"
	"github.com/duckwatch/duckwatch/pkg/reconciler"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var settings = corev1.ObjectReference{APIVersion: "v1", Kind: "ConfigMap", Namespace: "shop", Name: "settings"}

func readSettings(ctx context.Context) error {
	_, err := tracker.Get[corev1.ConfigMap](ctx, settings)
	return err
}

// scripted is a leader-aware reconciler that records the passes it leads.
type scripted struct {
	pkgreconciler.LeaderAwareFuncs
	reconcile func(ctx context.Context, name string) error
	// observes makes it run without leading, as ObserveKind does.
	observes bool

	mu     sync.Mutex
	passes []string
}

func (s *scripted) Reconcile(ctx context.Context, key string) error {
	name, err := cache.ParseObjectName(key)
	if err != nil {
		return err
	}
	if !s.observes && !s.IsLeaderFor(name.AsNamespacedName()) {
		return controller.NewSkipKey(key)
	}
	s.mu.Lock()
	s.passes = append(s.passes, name.Name)
	s.mu.Unlock()
	return s.reconcile(ctx, name.Name)
}

func (s *scripted) seen() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.passes)
}

// manualInformer delivers events synchronously, when a test says so.
type manualInformer struct {
	cache.SharedInformer
	store   cache.Store
	handler cache.ResourceEventHandler
}

func (i *manualInformer) GetStore() cache.Store { return i.store }

func (i *manualInformer) AddEventHandler(h cache.ResourceEventHandler) (cache.ResourceEventHandlerRegistration, error) {
	i.handler = h
	return nil, nil
}

func (i *manualInformer) RemoveEventHandler(cache.ResourceEventHandlerRegistration) error { return nil }

// A rig is an attached controller. It needs a synctest bubble, which also fails
// the test if a goroutine outlives the context.
type rig struct {
	*scripted
	t        *testing.T
	ctx      context.Context
	cancel   context.CancelFunc
	cluster  *duckfake.Cluster
	informer *manualInformer
	impl     *controller.Impl
	tracker  *tracker.Tracker
	logs     *observer.ObservedLogs
}

func newRig(t *testing.T, reconcile func(context.Context, string) error, opts ...reconciler.Option) *rig {
	r := &rig{t: t, scripted: &scripted{reconcile: reconcile}}
	r.attach(t.Context(), r.scripted, opts...)
	return r
}

func (r *rig) attach(ctx context.Context, inner controller.Reconciler, opts ...reconciler.Option) {
	core, logs := observer.New(zap.WarnLevel)
	logger := zap.New(core).Sugar()
	r.logs = logs
	r.ctx, r.cancel = context.WithCancel(logging.WithLogger(ctx, logger))
	r.ctx, r.cluster = duckfake.With(r.ctx)
	r.informer = &manualInformer{store: cache.NewStore(cache.MetaNamespaceKeyFunc)}
	r.impl = controller.NewContext(r.ctx, inner, controller.ControllerOptions{WorkQueueName: "test", Logger: logger, Concurrency: 2})
	r.tracker = reconciler.Attach(r.ctx, r.impl, r.informer, opts...)
	r.t.Cleanup(func() {
		r.cancel()
		r.impl.WorkQueue().ShutDown()
	})
}

func (r *rig) run() { r.runWith(r.impl.Concurrency) }

func (r *rig) runWith(workers int) {
	done := make(chan error)
	go func() { done <- r.impl.RunContext(r.ctx, workers) }()
	r.t.Cleanup(func() {
		r.cancel()
		if err := <-done; err != nil {
			r.t.Errorf("Run: %v", err)
		}
	})
	synctest.Wait()
}

func (r *rig) leader() pkgreconciler.LeaderAware {
	return r.impl.Reconciler.(pkgreconciler.LeaderAware)
}

func (r *rig) put(object *corev1.Service) {
	if err := r.informer.store.Add(object); err != nil {
		r.t.Fatal(err)
	}
	r.informer.handler.OnAdd(object, false)
}

func (r *rig) remove(object *corev1.Service) {
	if err := r.informer.store.Delete(object); err != nil {
		r.t.Fatal(err)
	}
	r.informer.handler.OnDelete(cache.DeletedFinalStateUnknown{Key: "shop/" + object.Name, Obj: object})
}

func (r *rig) createSettings() {
	object := &unstructured.Unstructured{}
	object.SetGroupVersionKind(settings.GroupVersionKind())
	object.SetName(settings.Name)
	configMaps := dynamicclient.Get(r.ctx).Resource(corev1.SchemeGroupVersion.WithResource("configmaps"))
	if _, err := configMaps.Namespace("shop").Create(r.ctx, object, metav1.CreateOptions{}); err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) wantPasses(want ...string) {
	r.t.Helper()
	synctest.Wait()
	if got := r.seen(); !slices.Equal(got, want) {
		r.t.Fatalf("passes = %q, want %q", got, want)
	}
}

func (r *rig) wantReferences(name string, want int) {
	r.t.Helper()
	synctest.Wait()
	if got := r.cluster.Tracked(key(name)); len(got) != want {
		r.t.Fatalf("%s holds %v, want %d references", name, got, want)
	}
}

func key(name string) types.NamespacedName {
	return types.NamespacedName{Namespace: "shop", Name: name}
}

func live(name string) *corev1.Service {
	return &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name}}
}

func terminating(name string) *corev1.Service {
	object := live(name)
	object.DeletionTimestamp = new(metav1.Now())
	return object
}

// only is a bucket of one name.
type only string

func (b only) Name() string                      { return string(b) }
func (b only) Has(key types.NamespacedName) bool { return key.Name == string(b) }
