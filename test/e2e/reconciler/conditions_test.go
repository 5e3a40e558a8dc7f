package reconciler_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"

	"go.uber.org/zap"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"knative.dev/pkg/apis"
	duckv1 "knative.dev/pkg/apis/duck/v1"
	"knative.dev/pkg/controller"
	"knative.dev/pkg/logging"
	pkgreconciler "knative.dev/pkg/reconciler"

	"github.com/duckwatch/duckwatch/internal/testenv"
	"github.com/duckwatch/duckwatch/pkg/conditions"
	"github.com/duckwatch/duckwatch/pkg/duck"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

func TestAWaitIsQuietKeepsItsRequestsAndEndsWithAWake(t *testing.T) {
	w := newWorld(t)
	w.createChild("pod", w.createParent("web"))
	p := w.start(setup{reconcile: func(ctx context.Context, p *process, parent *appsv1.Deployment) error {
		if parent.Name == "last" {
			controller.GetEventRecorder(ctx).Event(parent, corev1.EventTypeWarning, "Last", "events are sent in order")
			return nil
		}
		err := tracker.Track(ctx, settings)
		if _, absent := env.Kube.CoreV1().ConfigMaps(w.namespace).Get(ctx, settings.Name, metav1.GetOptions{}); absent != nil {
			err = errors.Join(err, deleteAfter(0)(ctx, p, parent), conditions.Wait("NoSettings", "there are no settings yet"))
		}
		parent.Status.Conditions = []appsv1.DeploymentCondition{{Type: "Read", Reason: tracker.Reason(err)}}
		return err
	}})
	w.awaitParent("web", shows("NoSettings"))
	w.await("pod", "gone")
	if n := p.impl.WorkQueue().NumRequeues(types.NamespacedName{Namespace: w.namespace, Name: "web"}); n != 0 {
		t.Errorf("retried %d times by backoff", n)
	}
	must(env.Kube.CoreV1().ConfigMaps(w.namespace).Create(t.Context(),
		&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: settings.Name}}, metav1.CreateOptions{}))(t)
	w.awaitParent("web", shows(""))

	w.createParent("last")
	w.awaitEvent("last", "Last")
	if logs := p.logs.FilterMessageSnippet("error").All(); len(logs) > 0 || slices.Contains(w.eventReasons("web"), "InternalError") {
		t.Errorf("warning events %q and logs %v, want no error", w.eventReasons("web"), logs)
	}
}

func TestAFailureBesideAWaitIsReportedAndRetried(t *testing.T) {
	w := newWorld(t)
	w.createParent("web")
	var passes atomic.Int32
	w.start(setup{reconcile: func(context.Context, *process, *appsv1.Deployment) error {
		passes.Add(1)
		return errors.Join(conditions.Wait("NotReady", "not yet"), errors.New("the write failed"))
	}})
	w.awaitEvent("web", "InternalError")
	w.until("retries", func() bool { return passes.Load() >= 6 })
}

type twoSteps struct{ duckv1.KResource }

func (*twoSteps) GetConditionSet() apis.ConditionSet {
	return apis.NewLivingConditionSet("First", "Second")
}

var errFalseByHand, errTrueByHand = errors.New("MarkFalse"), errors.New("MarkTrue")

// No pass hands anything to the next but the stored status, as across a restart.
func TestAGenerationWhoseFirstPassReturnedEarlyIsNotReadyUntilItIsChecked(t *testing.T) {
	w := newWorld(t)
	crd := env.InstallCRD(t, testenv.CRD{Kind: "Order", Status: true})
	orders := env.Dynamic.Resource(crd.GVR()).Namespace(w.namespace)
	stored := &unstructured.Unstructured{}
	stored.SetGroupVersionKind(crd.GVK())
	stored.SetName("order")
	stored = must(orders.Create(t.Context(), stored, metav1.CreateOptions{}))(t)

	// pass does what a generated reconciler does, and marks as many conditions as it has errors.
	pass := func(want corev1.ConditionStatus, errs ...error) {
		t.Helper()
		order := &twoSteps{}
		check(t, runtime.DefaultUnstructuredConverter.FromUnstructured(stored.Object, &order.KResource))
		before := order.DeepCopy()
		pkgreconciler.PreProcessReconcile(t.Context(), order)
		for i, err := range errs {
			switch condition, manager := []apis.ConditionType{"First", "Second"}[i], order.GetConditionSet().Manage(&order.Status); {
			case errors.Is(err, errFalseByHand):
				manager.MarkFalse(condition, "NotYet", "")
			case errors.Is(err, errTrueByHand):
				manager.MarkTrue(condition)
			default:
				_ = conditions.Mark(order, condition, err)
			}
		}
		pkgreconciler.PostProcessReconcile(logging.WithLogger(t.Context(), zap.NewNop().Sugar()), order, before)
		stored.Object["status"] = must(runtime.DefaultUnstructuredConverter.ToUnstructured(&order.Status))(t)
		stored = must(orders.UpdateStatus(t.Context(), stored, metav1.UpdateOptions{}))(t)
		if ready := order.Status.GetCondition(apis.ConditionReady); ready.Status != want {
			t.Fatalf("after %v, Ready of generation %d is %+v, want %s", errs, order.Generation, ready, want)
		}
	}
	pass(corev1.ConditionTrue, nil, nil)
	for i, early := range [][]error{nil, {errFalseByHand}} {
		for j, recovered := range []error{nil, errTrueByHand} {
			edit := fmt.Appendf(nil, `{"spec": {"size": "%d.%d"}}`, i, j)
			stored = must(orders.Patch(t.Context(), "order", types.MergePatchType, edit, metav1.PatchOptions{}))(t)
			pass([]corev1.ConditionStatus{corev1.ConditionUnknown, corev1.ConditionFalse}[i], early...)
			pass(corev1.ConditionUnknown, recovered, duck.ErrPending)
			pass(corev1.ConditionTrue, recovered, nil)
			pass(corev1.ConditionTrue, recovered, duck.ErrPending) // a restart
			pass(corev1.ConditionTrue, duck.ErrPending, duck.ErrPending)
		}
	}
}
