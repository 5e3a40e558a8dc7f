// Package reconciler_test runs Attach and the child controller on a real API
// server, under reconcilers that Knative generated. The parents are Deployments,
// which no other controller touches here, and the children are Pods.
package reconciler_test

import (
	"context"
	"fmt"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/record"
	deploymentinformer "knative.dev/pkg/client/injection/kube/informers/apps/v1/deployment"
	deploymentreconciler "knative.dev/pkg/client/injection/kube/reconciler/apps/v1/deployment"
	"knative.dev/pkg/controller"
	"knative.dev/pkg/injection"
	"knative.dev/pkg/logging"
	pkgreconciler "knative.dev/pkg/reconciler"
	"knative.dev/pkg/system"

	"github.com/duckwatch/duckwatch/internal/testenv"
	"github.com/duckwatch/duckwatch/internal/testenv/proxy"
	"github.com/duckwatch/duckwatch/pkg/duck"
	"github.com/duckwatch/duckwatch/pkg/reconciler"
	"github.com/duckwatch/duckwatch/pkg/reconciler/children"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

var env *testenv.Env

func TestMain(m *testing.M) {
	if err := os.Setenv(system.NamespaceEnvKey, "default"); err != nil { // where leases go
		panic(err)
	}
	os.Exit(testenv.Main(m, &env))
}

const (
	ours            = "example.dev/pod"
	parentFinalizer = "example.dev/parent"
	othersFinalizer = "other.dev/hold"
)

var childConfig = children.Config{
	Name:   ours,
	Parent: appsv1.SchemeGroupVersion.WithKind("Deployment"),
	Child:  corev1.SchemeGroupVersion.WithKind("Pod"),
}

func must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		check(t, err)
		return value
	}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A world is a namespace, and an identity whose rights end there.
type world struct {
	t         *testing.T
	namespace string
	identity  *testenv.Identity
	// mayDelete is the right to delete Pods.
	mayDelete *testenv.Grant
}

func newWorld(t *testing.T) *world {
	t.Parallel()
	w := &world{t: t, namespace: env.Namespace(t), identity: env.Identity(t)}
	w.identity.Grant(t, w.namespace,
		testenv.Rule(appsv1.Resource("deployments"), "get", "list", "watch", "patch"),
		rbacv1.PolicyRule{APIGroups: []string{"apps"}, Resources: []string{"deployments/status"}, Verbs: []string{"update"}},
		testenv.Rule(corev1.Resource("pods"), "get", "list", "watch", "patch"),
		testenv.Rule(corev1.Resource("configmaps")),
		testenv.Rule(corev1.Resource("events"), "create", "patch"))
	w.mayDelete = w.identity.Grant(t, w.namespace, testenv.Rule(corev1.Resource("pods"), "delete"))
	return w
}

var podSpec = corev1.PodSpec{Containers: []corev1.Container{{Name: "main", Image: "example.dev/image"}}}

func (w *world) createParent(name string) *appsv1.Deployment {
	w.t.Helper()
	labels := map[string]string{"app": name}
	return must(env.Kube.AppsV1().Deployments(w.namespace).Create(w.t.Context(), &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: appsv1.DeploymentSpec{
			Selector: &metav1.LabelSelector{MatchLabels: labels},
			Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: podSpec},
		},
	}, metav1.CreateOptions{}))(w.t)
}

func (w *world) parent(name string) (*appsv1.Deployment, error) {
	return env.Kube.AppsV1().Deployments(w.namespace).Get(w.t.Context(), name, metav1.GetOptions{})
}

func (w *world) deleteParent(name string, policy metav1.DeletionPropagation) {
	w.t.Helper()
	check(w.t, env.Kube.AppsV1().Deployments(w.namespace).Delete(w.t.Context(), name, metav1.DeleteOptions{PropagationPolicy: &policy}))
}

func (w *world) awaitParent(name string, ready func(*appsv1.Deployment) bool) {
	w.t.Helper()
	testenv.Eventually(w.t, func() error {
		parent, err := w.parent(name)
		if err == nil && !ready(parent) {
			return fmt.Errorf("%s has finalizers %q and status %+v", name, parent.Finalizers, parent.Status)
		}
		return err
	})
}

func (w *world) awaitParentGone(name string) {
	w.t.Helper()
	testenv.Eventually(w.t, func() error {
		if _, err := w.parent(name); !apierrors.IsNotFound(err) {
			return fmt.Errorf("%s is not gone: %v", name, err) //nolint:errorlint // err may be nil
		}
		return nil
	})
}

// createChild writes out the marks of a child, as an earlier release left them.
func (w *world) createChild(name string, parent metav1.Object, changes ...func(*corev1.Pod)) *corev1.Pod {
	w.t.Helper()
	pod := &corev1.Pod{Spec: podSpec, ObjectMeta: metav1.ObjectMeta{
		Name:            name,
		Labels:          map[string]string{ours: "active"},
		Finalizers:      []string{ours},
		OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(parent, childConfig.Parent)},
	}}
	for _, change := range changes {
		change(pod)
	}
	return must(env.Kube.CoreV1().Pods(w.namespace).Create(w.t.Context(), pod, metav1.CreateOptions{}))(w.t)
}

func (w *world) pod(name string) (*corev1.Pod, error) {
	return env.Kube.CoreV1().Pods(w.namespace).Get(w.t.Context(), name, metav1.GetOptions{})
}

func (w *world) patchPod(name, body string, subresource ...string) {
	w.t.Helper()
	must(env.Kube.CoreV1().Pods(w.namespace).Patch(w.t.Context(), name, types.MergePatchType, []byte(body),
		metav1.PatchOptions{}, subresource...))(w.t)
}

func (w *world) deletePod(name string) {
	w.t.Helper()
	check(w.t, env.Kube.CoreV1().Pods(w.namespace).Delete(w.t.Context(), name, metav1.DeleteOptions{}))
}

// state is "gone", or a Pod's label followed by those of "held", "recorded" and
// "terminating" that it is.
func (w *world) state(name string) string {
	w.t.Helper()
	pod, err := w.pod(name)
	if apierrors.IsNotFound(err) {
		return "gone"
	}
	check(w.t, err)
	state, labelled := pod.Labels[ours]
	if !labelled {
		state = "unlabelled"
	}
	if slices.Contains(pod.Finalizers, ours) {
		state += " held"
	}
	if _, ok := pod.Annotations[ours]; ok {
		state += " recorded"
	}
	if pod.DeletionTimestamp != nil {
		state += " terminating"
	}
	return state
}

func (w *world) is(name, want string) error {
	if got := w.state(name); got != want {
		return fmt.Errorf("%s is %q, want %q", name, got, want)
	}
	return nil
}

func (w *world) await(name, want string) {
	w.t.Helper()
	testenv.Eventually(w.t, func() error { return w.is(name, want) })
}

// eventReasons returns the reasons of the warnings about an object.
func (w *world) eventReasons(name string) []string {
	var reasons []string
	options := metav1.ListOptions{FieldSelector: "type=Warning,involvedObject.name=" + name}
	for _, event := range must(env.Kube.CoreV1().Events(w.namespace).List(w.t.Context(), options))(w.t).Items {
		reasons = append(reasons, event.Reason)
	}
	return reasons
}

func (w *world) awaitEvent(name, reason string) {
	w.t.Helper()
	w.until("an event "+reason, func() bool { return slices.Contains(w.eventReasons(name), reason) })
}

func (w *world) until(what string, done func() bool) {
	w.t.Helper()
	testenv.Eventually(w.t, func() error {
		if !done() {
			return fmt.Errorf("still waiting for %s", what)
		}
		return nil
	})
}

// A script is one pass over a parent.
type script func(ctx context.Context, p *process, parent *appsv1.Deployment) error

func idle(context.Context, *process, *appsv1.Deployment) error { return nil }

// eachChild is a script that makes a request for every child.
func eachChild(ask func(context.Context, *children.Controller[corev1.Pod], *corev1.Pod) error) script {
	return func(ctx context.Context, p *process, parent *appsv1.Deployment) error {
		pods, err := p.pods.List(parent)
		for _, pod := range pods {
			if err := ask(ctx, p.pods, pod); err != nil {
				return err
			}
		}
		return err
	}
}

// A setup says what a process runs.
type setup struct {
	reconcile, finalize script
	options             []children.Option
	// otherNamespaces are those that a parent may read besides its own.
	otherNamespaces []string
	// prepare may inject faults, and change the context, before anything starts.
	prepare func(context.Context, *process) context.Context
}

// A process is one run of a controller, behind a proxy of its own.
type process struct {
	setup
	proxy   *proxy.Proxy
	logs    *observer.ObservedLogs
	impl    *controller.Impl
	factory *duck.InformerFactory
	tracker *tracker.Tracker
	pods    *children.Controller[corev1.Pod]
	stop    func()
}

func (p *process) ReconcileKind(ctx context.Context, parent *appsv1.Deployment) pkgreconciler.Event {
	return p.reconcile(ctx, p, parent)
}

type finalizing struct{ *process }

func (p finalizing) FinalizeKind(ctx context.Context, parent *appsv1.Deployment) pkgreconciler.Event {
	return p.finalize(ctx, p.process, parent)
}

func (w *world) start(s setup) *process {
	w.t.Helper()
	core, logs := observer.New(zap.WarnLevel)
	p := &process{setup: s, proxy: env.Proxy(w.t), logs: logs}
	// A generated reconciler's own broadcaster would outlive the proxy.
	events := record.NewBroadcaster(record.WithContext(w.t.Context()))
	events.StartRecordingToSink(&corev1client.EventSinkImpl{Interface: env.Kube.CoreV1().Events("")})
	ctx := controller.WithEventRecorder(w.t.Context(), events.NewRecorder(scheme.Scheme, corev1.EventSource{Component: "test"}))
	ctx = logging.WithLogger(ctx, zap.New(core).Sugar())
	if s.prepare != nil {
		ctx = s.prepare(ctx, p)
	}
	p.stop = run(ctx, w.t, p.proxy.Config(w.identity.Config()), w.namespace, func(ctx context.Context) *controller.Impl {
		var r deploymentreconciler.Interface = p
		if s.finalize != nil {
			r = &finalizing{p}
		}
		p.impl = deploymentreconciler.NewImpl(ctx, r, func(*controller.Impl) controller.Options {
			return controller.Options{FinalizerName: parentFinalizer}
		})
		p.impl.Name = "parents" // a lease cannot be named after this package
		informer := deploymentinformer.Get(ctx).Informer()
		p.factory = must(duck.GetInformerFactory(ctx))(w.t)
		p.tracker = reconciler.Attach(ctx, p.impl, informer, reconciler.WithTrackerOptions(tracker.WithNamespaces(s.otherNamespaces...)))
		p.pods = must(children.New[corev1.Pod](ctx, p.impl, informer, childConfig,
			append(s.options, children.WithNamespaces(w.namespace))...))(w.t)
		return p.impl
	})
	return p
}

// run does what sharedmain does for one controller, and returns what stops it.
func run(ctx context.Context, t testing.TB, config *rest.Config, namespace string, build func(context.Context) *controller.Impl) func() {
	t.Helper()
	ctx, cancel := context.WithCancel(injection.WithNamespaceScope(ctx, namespace))
	t.Cleanup(cancel)
	ctx = duck.WithOptions(ctx, duck.WithIdleGrace(100*time.Millisecond), duck.WithAccessRecheck(time.Second))
	ctx, informers := injection.Default.SetupInformers(injection.WithConfig(ctx, config), config)
	impl := build(ctx)
	waitForInformers := must(controller.RunInformers(ctx.Done(), informers...))(t)

	done := make(chan error)
	go func() { done <- impl.Run(ctx) }()
	stop := sync.OnceFunc(func() {
		cancel()
		if err := <-done; err != nil {
			t.Errorf("Run: %v", err)
		}
		waitForInformers()
	})
	t.Cleanup(stop)
	return stop
}

func verb(verb, resource string) proxy.Match {
	return func(r proxy.Request) bool { return r.Verb == verb && r.Resource == resource }
}

func (p *process) podWrites() []proxy.Request {
	return p.proxy.Requests(proxy.Write, proxy.Resource("pods"))
}
