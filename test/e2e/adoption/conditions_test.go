package adoption_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-logr/logr/funcr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/kubernetes"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/duckwatch/duckwatch/pkg/conditions"
	"github.com/duckwatch/duckwatch/pkg/ctrlruntime"
	"github.com/duckwatch/duckwatch/pkg/duck"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

func TestTheAdapterNeitherLogsNorRetriesAWaitAndWakesItsObject(t *testing.T) {
	t.Parallel()
	o := newOperator(t, nil)
	builds := newKind(t, "Build", o.parents.namespace)
	builds.create("app", image(""))
	var waits, logged, failures atomic.Int32
	var ready atomic.Bool
	parent := &unstructured.Unstructured{}
	parent.SetGroupVersionKind(o.parents.crd.GVK())
	tracked := ctrlruntime.Attach(o, parent, reconcile.Func(func(ctx context.Context, _ ctrl.Request) (ctrl.Result, error) {
		built, err := getImage(builds.ref("app"))(ctx)
		if err == nil && built == "" {
			waits.Add(1)
			err = fmt.Errorf("deploying: %w", conditions.Wait("Building", "no image yet"))
		}
		ready.Store(err == nil)
		return ctrl.Result{}, err
	}))
	verbose := funcr.New(func(_, line string) { logged.Add(int32(strings.Count(line, "no image yet"))) }, funcr.Options{Verbosity: 9})
	must(t, ctrl.NewControllerManagedBy(o).For(parent).WithOptions(controller.Options{Logger: verbose}).WatchesRawSource(tracked).Complete(tracked))
	// This one is the clock: in its eight retries the other would have had as many.
	o.control(func(context.Context, ctrl.Request) (ctrl.Result, error) {
		if waits.Load() == 0 {
			return ctrl.Result{RequeueAfter: 10 * time.Millisecond}, nil // an error would use up the short backoffs
		}
		if failures.Add(1) <= 8 {
			return ctrl.Result{}, errors.Join(conditions.Wait("Building", "not yet"), errors.New("the write failed"))
		}
		return ctrl.Result{}, nil
	})
	o.start()

	becomes(t, "eight retries later", true, func() bool { return failures.Load() > 8 })
	// The sync's wake can follow a first pass that already had its answer.
	if waits.Load() > 2 || logged.Load() > 0 {
		t.Errorf("%d passes ended on the wait, and it was logged %d times", waits.Load(), logged.Load())
	}
	builds.patch("app", image("1"))
	becomes(t, "ready", true, ready.Load)
}

func TestARejectedWriteBesideAPendingReadMakesReadyFalseWithTheServersReason(t *testing.T) {
	t.Parallel()
	w := realWorld(t)
	builds := w.builds()
	create := func(client kubernetes.Interface, name string) error {
		_, err := client.CoreV1().ConfigMaps(w.home).Create(t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
		return err
	}
	must(t, create(env.Kube, "taken"))
	first := w.observer(getImage(builds.ref("app")))
	if first.pass(); !errors.Is(first.err, duck.ErrPending) {
		t.Fatalf("the first read gave %v", first.err)
	}
	for want, rejected := range map[string]error{
		"Forbidden":     create(kubernetes.NewForConfigOrDie(env.Identity(t).Config()), "free"),
		"Invalid":       create(env.Kube, "In valid"),
		"AlreadyExists": create(env.Kube, "taken"),
	} {
		var list []metav1.Condition
		conditions.Set(&list, "Ready", 1, nil)
		err := errors.Join(first.err, rejected)
		conditions.Set(&list, "Ready", 1, err)
		if got := list[0]; got.Status != metav1.ConditionFalse || got.Reason != want || got.Message != rejected.Error() || tracker.Reason(err) != want {
			t.Errorf("got %+v, want False and %s", got, want)
		}
	}
}
