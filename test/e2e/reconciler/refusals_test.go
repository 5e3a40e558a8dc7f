package reconciler_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/zap"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	deploymentinformer "knative.dev/pkg/client/injection/kube/informers/apps/v1/deployment"
	"knative.dev/pkg/controller"
	"knative.dev/pkg/logging"

	"github.com/duckwatch/duckwatch/internal/testenv"
	"github.com/duckwatch/duckwatch/pkg/duck"
	"github.com/duckwatch/duckwatch/pkg/reconciler/children"
)

func wantRefusal(t *testing.T, err error, text string) {
	t.Helper()
	if !errors.Is(err, duck.ErrRefused) || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want a refusal with %q", err, text)
	}
}

func TestAChildThatCouldNeverBeListedIsNotClaimed(t *testing.T) {
	w := newWorld(t)
	parent, elsewhere := w.createParent("web"), env.Namespace(t)
	p := w.start(setup{reconcile: idle})

	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: elsewhere, Name: "pod"}, Spec: podSpec}
	before := pod.DeepCopy()
	wantRefusal(t, p.pods.Claim(t.Context(), parent, pod), "its parent can own only")
	wantRefusal(t, p.pods.Claim(t.Context(), &metav1.ObjectMeta{Namespace: elsewhere, Name: "web"}, pod), "children.WithNamespaces")
	wantRefusal(t, p.pods.Claim(t.Context(), &metav1.ObjectMeta{Name: "fleet"}, &corev1.Pod{}), "it has no namespace")
	wantRefusal(t, p.pods.Claim(t.Context(), parent, &corev1.ConfigMap{}), "it is a ConfigMap")
	if diff := cmp.Diff(before, pod); diff != "" {
		t.Errorf("a refused child was changed:\n%s", diff)
	}

	pod.Namespace = ""
	check(t, p.pods.Claim(t.Context(), parent, pod))
	if _, err := env.Kube.CoreV1().Pods(elsewhere).Create(t.Context(), pod, metav1.CreateOptions{}); !apierrors.IsBadRequest(err) {
		t.Errorf("creating a claimed child in another namespace gave %v", err)
	}
}

func TestAClusterScopedObjectIsNoChildOfAParentInANamespace(t *testing.T) {
	w := newWorld(t)
	parent, roles := w.createParent("web"), env.Kube.RbacV1().ClusterRoles()
	config := children.Config{Name: env.Group() + "/role", Parent: childConfig.Parent, Child: rbacv1.SchemeGroupVersion.WithKind("ClusterRole")}
	var c *children.Controller[rbacv1.ClusterRole]
	run(logging.WithLogger(t.Context(), zap.NewNop().Sugar()), t, env.Config(), w.namespace, func(ctx context.Context) *controller.Impl {
		impl := controller.NewContext(ctx, &keyLog{}, controller.ControllerOptions{Logger: logging.FromContext(ctx)})
		c = must(children.New[rbacv1.ClusterRole](ctx, impl, deploymentinformer.Get(ctx).Informer(), config, children.WithWorkers(1)))(t)
		return impl
	})
	wantRefusal(t, c.Claim(t.Context(), parent, &rbacv1.ClusterRole{}), "cluster-scoped")

	// These have the marks of a child, as an earlier release's Claim left them.
	create := func() *rbacv1.ClusterRole {
		return must(roles.Create(t.Context(), &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{
			Name: env.Name("role"), Labels: map[string]string{config.Name: "active"}, Finalizers: []string{config.Name},
			OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(parent, config.Parent)},
		}}, metav1.CreateOptions{}))(t)
	}
	recorded, deleted := create(), create()
	record := fmt.Sprintf(`{"v":1,"uid":%q,"requestedAt":"2020-01-01T00:00:00Z","deleteAt":"2020-01-01T00:00:00Z"}`, recorded.UID)
	must(roles.Patch(t.Context(), recorded.Name, types.MergePatchType,
		fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%q}}}`, config.Name, record), metav1.PatchOptions{}))(t)
	check(t, roles.Delete(t.Context(), deleted.Name, metav1.DeleteOptions{}))
	w.until("the finalizer to let go", func() bool {
		_, err := roles.Get(t.Context(), deleted.Name, metav1.GetOptions{})
		return apierrors.IsNotFound(err)
	})
	must(roles.Get(t.Context(), recorded.Name, metav1.GetOptions{}))(t)
}

func TestAnObjectWithOnlyTheLabelAndARecordIsNotDeleted(t *testing.T) {
	w := newWorld(t)
	parent := w.createParent("web")
	w.record(w.createChild("bystander", parent, func(pod *corev1.Pod) { pod.OwnerReferences = nil }), time.Now())
	w.record(w.createChild("child", parent), time.Now())
	p := w.start(setup{reconcile: idle, options: []children.Option{children.WithWorkers(0)}})
	w.stepUntil(p, "both to be dealt with", func(err error) bool {
		check(t, err)
		return w.state("child") == "gone" && !strings.Contains(w.state("bystander"), "held")
	})
	check(t, w.is("bystander", "active recorded"))
}

func TestAContextForAnotherClusterOrUserTouchesNoChildAtHome(t *testing.T) {
	w, edge := newWorld(t), testenv.New(t)
	home := w.createChild("pod", w.createParent("web"))
	// A copy of the child, as a backup that was restored there leaves it.
	edge.CreateNamespace(t, w.namespace)
	remote := home.DeepCopy()
	remote.ResourceVersion = ""
	remote = must(edge.Kube.CoreV1().Pods(w.namespace).Create(t.Context(), remote, metav1.CreateOptions{}))(t)

	outcomes := make(chan []error, 1)
	p := w.start(setup{options: []children.Option{children.WithWorkers(0)}, reconcile: func(ctx context.Context, p *process, parent *appsv1.Deployment) error {
		use := func(ctx context.Context, pod *corev1.Pod) []error {
			_, err := children.New[corev1.Pod](ctx, p.impl, nil, childConfig)
			return []error{
				err, p.pods.Claim(ctx, parent, &corev1.Pod{}), p.pods.Keep(ctx, pod),
				p.pods.Release(ctx, pod), p.pods.MarkDone(ctx, pod), p.pods.Delete(ctx, pod),
			}
		}
		select {
		case outcomes <- slices.Concat(use(duck.WithCluster(ctx, "edge", edge.Config()), remote),
			use(duck.WithImpersonation(ctx, rest.ImpersonationConfig{UserName: "nobody"}), home)):
		default:
		}
		return nil
	}})
	for range 2 { // the requests of a pass are queued before the next begins
		p.impl.EnqueueKey(types.NamespacedName{Namespace: w.namespace, Name: "web"})
		w.until("a pass", func() bool { return len(outcomes) > 0 })
		for _, err := range <-outcomes {
			wantRefusal(t, err, "duck.WithCluster or duck.WithImpersonation")
		}
	}
	check(t, p.pods.Drain(t.Context()))
	check(t, w.is("pod", "active held"))
}
