package children_test

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"

	"go.uber.org/goleak"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	dynamicfake "k8s.io/client-go/dynamic/fake"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/record"
	"knative.dev/pkg/controller"
	fakedynamicclient "knative.dev/pkg/injection/clients/dynamicclient/fake"
	"knative.dev/pkg/logging"
	pkgreconciler "knative.dev/pkg/reconciler"

	duckfake "github.com/duckwatch/duckwatch/pkg/duck/fake"
	"github.com/duckwatch/duckwatch/pkg/reconciler/children"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const name = "example.dev/pod"

var config = children.Config{
	Name:   name,
	Parent: appsv1.SchemeGroupVersion.WithKind("Deployment"),
	Child:  corev1.SchemeGroupVersion.WithKind("Pod"),
}

func toUnstructured(pod *corev1.Pod) *unstructured.Unstructured {
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(pod)
	must(err)
	object := &unstructured.Unstructured{Object: content}
	object.SetGroupVersionKind(config.Child)
	return object
}

// A rig is a stepped child controller on the fakes, with one parent that leads.
// It needs a synctest bubble.
type rig struct {
	t        *testing.T
	ctx      context.Context
	client   *dynamicfake.FakeDynamicClient
	cluster  *duckfake.Cluster
	events   *record.FakeRecorder
	logs     *observer.ObservedLogs
	informer cache.SharedInformer
	impl     *controller.Impl
	pods     *children.Controller[corev1.Pod]
	parent   *appsv1.Deployment
	script   func(context.Context) error
}

func (r *rig) Reconcile(ctx context.Context, _ string) error { return r.script(ctx) }

func newBareRig(t *testing.T) *rig {
	r := &rig{t: t, events: record.NewFakeRecorder(100)}
	core, logs := observer.New(zap.InfoLevel)
	r.logs = logs
	ctx := logging.WithLogger(controller.WithEventRecorder(t.Context(), r.events), zap.New(core).Sugar())
	ctx, r.client = fakedynamicclient.With(ctx, scheme.Scheme)
	r.ctx, r.cluster = duckfake.With(ctx)
	r.informer = cache.NewSharedInformer(&cache.ListWatch{}, &appsv1.Deployment{}, 0)
	r.parent = &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web", UID: "p1"}}
	must(r.informer.GetStore().Add(r.parent))
	r.impl = controller.NewContext(r.ctx, r, controller.ControllerOptions{Logger: zap.NewNop().Sugar()})
	t.Cleanup(r.impl.WorkQueue().ShutDown)
	return r
}

func newRig(t *testing.T, opts ...children.Option) *rig {
	r := newBareRig(t)
	var err error
	r.pods, err = children.New[corev1.Pod](r.ctx, r.impl, r.informer, config, opts...)
	must(err)
	r.promote(pkgreconciler.UniversalBucket())
	r.settle()
	return r
}

func (r *rig) promote(bucket pkgreconciler.Bucket) {
	must(r.impl.Reconciler.(pkgreconciler.LeaderAware).Promote(bucket, func(pkgreconciler.Bucket, types.NamespacedName) {}))
}

func (r *rig) demote(bucket pkgreconciler.Bucket) {
	r.impl.Reconciler.(pkgreconciler.LeaderAware).Demote(bucket)
}

func (r *rig) api() dynamic.ResourceInterface {
	return r.client.Resource(corev1.SchemeGroupVersion.WithResource("pods")).Namespace("shop")
}

func (r *rig) create(name string, parent metav1.Object) *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name, UID: types.UID("uid-" + name)}}
	must(r.pods.Claim(r.ctx, parent, pod))
	_, err := r.api().Create(r.ctx, toUnstructured(pod), metav1.CreateOptions{})
	must(err)
	r.client.ClearActions()
	return pod
}

func (r *rig) patch(name, body string) {
	_, err := r.api().Patch(r.ctx, name, types.MergePatchType, []byte(body), metav1.PatchOptions{})
	must(err)
	r.client.ClearActions()
}

func (r *rig) pass(script func(context.Context) error) error {
	r.script = script
	return r.impl.Reconciler.Reconcile(context.Background(), "shop/web")
}

// drain steps until nothing is ready, and returns the errors.
func (r *rig) drain() (errs []error) {
	for {
		synctest.Wait()
		worked, err := r.pods.Step(r.ctx)
		if !worked {
			return errs
		}
		if err != nil {
			errs = append(errs, err)
		}
	}
}

func (r *rig) settle() {
	r.t.Helper()
	if errs := r.drain(); len(errs) > 0 {
		r.t.Fatalf("steps failed: %v", errs)
	}
}

// wantWrites settles, and checks the verbs since the last check.
func (r *rig) wantWrites(want ...string) {
	r.t.Helper()
	r.settle()
	var got []string
	for _, action := range r.client.Actions() {
		if action.GetVerb() != "get" {
			got = append(got, action.GetVerb())
		}
	}
	r.client.ClearActions()
	if !slices.Equal(got, want) {
		r.t.Fatalf("writes = %q, want %q", got, want)
	}
}

// wantState checks a Pod's label, then "held" and "recorded" if it is, or "gone".
func (r *rig) wantState(pod *corev1.Pod, want string) {
	r.t.Helper()
	got := "gone"
	if stored, err := r.api().Get(r.ctx, pod.Name, metav1.GetOptions{}); !apierrors.IsNotFound(err) {
		must(err)
		got = stored.GetLabels()[name]
		if slices.Contains(stored.GetFinalizers(), name) {
			got += " held"
		}
		if _, ok := stored.GetAnnotations()[name]; ok {
			got += " recorded"
		}
	}
	if got != want {
		r.t.Fatalf("%s is %q, want %q", pod.Name, got, want)
	}
}

// woken empties the parent's queue.
func (r *rig) woken() (keys []string) {
	for synctest.Wait(); r.impl.WorkQueue().Len() > 0; {
		item, _ := r.impl.WorkQueue().Get()
		r.impl.WorkQueue().Done(item)
		keys = append(keys, item.(types.NamespacedName).String())
	}
	return keys
}

// only is a bucket of one name.
type only string

func (b only) Name() string                      { return string(b) }
func (b only) Has(key types.NamespacedName) bool { return key.Name == string(b) }
