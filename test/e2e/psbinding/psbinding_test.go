// Package psbinding_test runs Knative's psbinding on the bridge. It is a package of its
// own because importing psbinding adds informers to every injection in the program.
package psbinding_test

import (
	"context"
	"fmt"
	"os"
	"testing"

	"go.uber.org/zap"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	applyapps "k8s.io/client-go/applyconfigurations/apps/v1"
	applycore "k8s.io/client-go/applyconfigurations/core/v1"
	applymeta "k8s.io/client-go/applyconfigurations/meta/v1"
	corev1listers "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	knativeduck "knative.dev/pkg/apis/duck"
	duckv1 "knative.dev/pkg/apis/duck/v1"
	"knative.dev/pkg/client/injection/ducks/duck/v1/podspecable"
	"knative.dev/pkg/controller"
	"knative.dev/pkg/logging"
	knativetracker "knative.dev/pkg/tracker"
	"knative.dev/pkg/webhook/psbinding"

	"github.com/duckwatch/duckwatch/internal/testenv"
	"github.com/duckwatch/duckwatch/pkg/duck"
	"github.com/duckwatch/duckwatch/pkg/duck/bridge"
)

var env *testenv.Env

func TestMain(m *testing.M) { os.Exit(testenv.Main(m, &env)) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A binding has what ReconcileSubject uses of one.
type binding struct {
	psbinding.Bindable
	subject knativetracker.Reference
}

func (b binding) GetSubject() knativetracker.Reference       { return b.subject }
func (b binding) GetNamespace() string                       { return b.subject.Namespace }
func (binding) GetName() string                              { return "binding" }
func (binding) GetBindingStatus() knativeduck.BindableStatus { return noStatus{} }

type noStatus struct{ knativeduck.BindableStatus }

func (noStatus) MarkBindingAvailable()                 {}
func (noStatus) MarkBindingUnavailable(string, string) {}

type reconcileFunc func(context.Context) error

func (f reconcileFunc) Reconcile(ctx context.Context, _ string) error { return f(ctx) }

func TestPsbindingRunsUnchangedWithARoleInOneNamespace(t *testing.T) {
	id, namespace := env.Identity(t), env.Namespace(t)
	id.Grant(t, namespace, testenv.Rule(appsv1.Resource("deployments")))
	ctx := logging.WithLogger(t.Context(), zap.NewNop().Sugar())
	factory, err := duck.NewInformerFactory(ctx, id.Config())
	must(t, err)
	ctx = bridge.With(duck.WithInformerFactory(ctx, factory))

	namespaces := cache.NewIndexer(cache.MetaNamespaceKeyFunc, nil)
	must(t, namespaces.Add(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace, Labels: map[string]string{knativeduck.BindingIncludeLabel: "true"}}}))
	r := &psbinding.BaseReconciler{DynamicClient: env.Dynamic, NamespaceLister: corev1listers.NewNamespaceLister(namespaces)}
	all := binding{subject: knativetracker.Reference{APIVersion: "apps/v1", Kind: "Deployment", Namespace: namespace, Selector: &metav1.LabelSelector{}}}
	impl := controller.NewContext(ctx, reconcileFunc(func(ctx context.Context) error {
		return r.ReconcileSubject(ctx, all, func(_ context.Context, subject *duckv1.WithPod) {
			subject.Spec.Template.Spec.Containers[0].Image = "bound"
		})
	}), controller.ControllerOptions{Logger: logging.FromContext(ctx)})
	r.Tracker = knativetracker.New(impl.EnqueueKey, controller.GetTrackerLease(ctx))
	r.Factory = &knativeduck.CachedInformerFactory{Delegate: &knativeduck.EnqueueInformerFactory{
		Delegate: podspecable.Get(ctx), EventHandler: controller.HandleAll(r.Tracker.OnChanged),
	}}
	impl.EnqueueKey(types.NamespacedName{Namespace: namespace, Name: "binding"})
	done := make(chan error)
	go func() { done <- impl.Run(ctx) }()
	t.Cleanup(func() { must(t, <-done) })

	deployments, labels := env.Kube.AppsV1().Deployments(namespace), map[string]string{"app": "web"}
	for _, image := range []string{"created", "reverted"} {
		pod := applycore.PodSpec().WithContainers(applycore.Container().WithName("app").WithImage(image))
		_, err := deployments.Apply(ctx, applyapps.Deployment("web", namespace).WithSpec(applyapps.DeploymentSpec().
			WithSelector(applymeta.LabelSelector().WithMatchLabels(labels)).
			WithTemplate(applycore.PodTemplateSpec().WithLabels(labels).WithSpec(pod))), metav1.ApplyOptions{FieldManager: "test", Force: true})
		must(t, err)
		testenv.Eventually(t, func() error {
			d, err := deployments.Get(ctx, "web", metav1.GetOptions{})
			if err == nil && d.Spec.Template.Spec.Containers[0].Image != "bound" {
				return fmt.Errorf("the image is still %q", image)
			}
			return err
		})
	}
	for _, w := range factory.Watches() {
		if w.Informer {
			t.Error("psbinding's handler has started an informer of every object")
		}
	}
}
