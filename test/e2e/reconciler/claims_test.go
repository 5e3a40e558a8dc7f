package reconciler_test

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"testing"
	"time"

	"go.uber.org/zap"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/record"
	deploymentinformer "knative.dev/pkg/client/injection/kube/informers/apps/v1/deployment"
	deploymentreconciler "knative.dev/pkg/client/injection/kube/reconciler/apps/v1/deployment"
	"knative.dev/pkg/controller"
	"knative.dev/pkg/logging"

	"github.com/duckwatch/duckwatch/internal/testenv"
	"github.com/duckwatch/duckwatch/pkg/reconciler"
	"github.com/duckwatch/duckwatch/pkg/reconciler/children"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

// The identity has rights in one namespace, and no option names it: it is the scope that
// run gives to injection.
func TestEachParentCreatesOneChildAlthoughTheWatchLags(t *testing.T) {
	const parents = 30
	w, lag := newWorld(t), testenv.Lag{Delay: 100 * time.Millisecond}
	var mu sync.Mutex
	settled := sets.New[string]()
	p := &process{setup: setup{reconcile: func(ctx context.Context, p *process, parent *appsv1.Deployment) error {
		pods, err := p.pods.List(parent)
		if err != nil {
			return err
		}
		if len(pods) > 0 {
			mu.Lock()
			defer mu.Unlock()
			settled.Insert(parent.Name)
			return nil
		}
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{GenerateName: parent.Name + "-"}, Spec: podSpec}
		if err := p.pods.Claim(ctx, parent, pod); err != nil {
			return err
		}
		_, err = env.Kube.CoreV1().Pods(w.namespace).Create(ctx, pod, metav1.CreateOptions{})
		parent.Status.Replicas = 1 // whose event brings the next pass
		return err
	}}}
	ctx := controller.WithEventRecorder(logging.WithLogger(t.Context(), zap.NewNop().Sugar()), &record.FakeRecorder{})
	run(ctx, t, lag.Config(w.identity.Config(), "pods"), w.namespace, func(ctx context.Context) *controller.Impl {
		impl, informer := deploymentreconciler.NewImpl(ctx, p), deploymentinformer.Get(ctx).Informer()
		reconciler.Attach(ctx, impl, informer)
		p.pods = must(children.New[corev1.Pod](ctx, impl, informer, childConfig))(t)
		return impl
	})
	for i := range parents {
		w.createParent("web" + strconv.Itoa(i))
	}
	w.until("every parent to see a child", func() bool {
		mu.Lock()
		defer mu.Unlock()
		return settled.Len() == parents
	})
	if pods := must(env.Kube.CoreV1().Pods(w.namespace).List(t.Context(), metav1.ListOptions{}))(t); len(pods.Items) != parents {
		t.Errorf("%d Pods for %d parents", len(pods.Items), parents)
	}
}

func TestAFailureJoinedWithATrackedErrorGetsItsEvent(t *testing.T) {
	w := newWorld(t)
	w.createParent("web")
	w.start(setup{reconcile: func(ctx context.Context, _ *process, _ *appsv1.Deployment) error {
		_, err := tracker.Get[corev1.ConfigMap](ctx, tracker.Reference{APIVersion: "v1", Kind: "ConfigMap", Name: "absent"})
		return errors.Join(err, errors.New("the write failed"))
	}})
	w.awaitEvent("web", "InternalError")
}
