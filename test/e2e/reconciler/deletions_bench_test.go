package reconciler_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/record"
	configmapinformer "knative.dev/pkg/client/injection/kube/informers/core/v1/configmap"
	configmapreconciler "knative.dev/pkg/client/injection/kube/reconciler/core/v1/configmap"
	"knative.dev/pkg/controller"
	"knative.dev/pkg/logging"
	pkgreconciler "knative.dev/pkg/reconciler"

	"github.com/duckwatch/duckwatch/internal/testenv"
	"github.com/duckwatch/duckwatch/pkg/reconciler"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

const (
	benchDeletions = 50
	benchBacklog   = 10000
	benchWorkers   = 2
)

// BenchmarkDeletionsBehindABacklog runs one generated reconciler twice, as stock
// and under Attach, and times deletions that arrive behind a full queue.
func BenchmarkDeletionsBehindABacklog(b *testing.B) {
	namespace := env.Namespace(b)
	createConfigMaps(b, namespace, "backlog", benchBacklog)
	var stock, attached time.Duration
	for b.Loop() {
		stock += finalizeAll(b, namespace, false, true).took
		attached += finalizeAll(b, namespace, true, true).took
	}
	speedUp := float64(stock) / float64(attached)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(stock.Seconds()/float64(b.N), "stock-s")
	b.ReportMetric(attached.Seconds()/float64(b.N), "attached-s")
	b.ReportMetric(speedUp, "times-sooner")
	if speedUp < 20 {
		b.Errorf("deletions finished %.1f times sooner than stock, want 20", speedUp)
	}
}

// BenchmarkDeletionsWhoseReferentsAreGone counts the reconciles that deletions
// take when there is no backlog.
func BenchmarkDeletionsWhoseReferentsAreGone(b *testing.B) {
	namespace := env.Namespace(b)
	var stock, attached int64
	for b.Loop() {
		stock += finalizeAll(b, namespace, false, false).reconciles
		attached += finalizeAll(b, namespace, true, false).reconciles
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(stock)/float64(b.N), "stock-reconciles")
	b.ReportMetric(float64(attached)/float64(b.N), "attached-reconciles")
	if attached > stock {
		b.Errorf("%d reconciles under Attach, and %d as stock", attached, stock)
	}
}

func createConfigMaps(b *testing.B, namespace, prefix string, n int) {
	var group errgroup.Group
	group.SetLimit(8)
	for i := range n {
		group.Go(func() error {
			object := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint(prefix, i), Finalizers: []string{parentFinalizer}}}
			_, err := env.Kube.CoreV1().ConfigMaps(namespace).Create(b.Context(), object, metav1.CreateOptions{})
			return err
		})
	}
	check(b, group.Wait())
}

// benchReconciler makes one write in an ordinary pass. Its finalizer reads a
// referent that is gone, each way as that way's documentation says to.
type benchReconciler struct {
	attached bool
	// open is closed when passes may proceed.
	open                chan struct{}
	over                atomic.Bool
	ordinary, finalizes atomic.Int64
}

var referent = corev1.ObjectReference{APIVersion: "v1", Kind: "Secret", Name: "gone"}

func (r *benchReconciler) ReconcileKind(ctx context.Context, object *corev1.ConfigMap) pkgreconciler.Event {
	defer r.ordinary.Add(1)
	if <-r.open; r.over.Load() {
		return nil
	}
	var read error
	if r.attached && strings.HasPrefix(object.Name, "doomed") {
		_, read = tracker.Get[corev1.Secret](ctx, referent)
	}
	// The patch changes nothing, so it brings no further pass.
	if _, err := env.Kube.CoreV1().ConfigMaps(object.Namespace).Patch(ctx, object.Name, types.MergePatchType, []byte("{}"), metav1.PatchOptions{}); err != nil {
		return err
	}
	return read
}

func (r *benchReconciler) FinalizeKind(ctx context.Context, object *corev1.ConfigMap) pkgreconciler.Event {
	r.finalizes.Add(1)
	var err error
	if r.attached {
		_, err = tracker.GetLive[corev1.Secret](ctx, referent)
	} else {
		_, err = env.Kube.CoreV1().Secrets(object.Namespace).Get(ctx, referent.Name, metav1.GetOptions{})
	}
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

type benchResult struct {
	took time.Duration
	// reconciles counts the calls of FinalizeKind.
	reconciles int64
}

// finalizeAll starts a controller, and deletes objects under it. With a backlog,
// the workers are held until every deletion is queued, and the clock starts when
// they are let go. It stops when the informer has seen the last object go.
func finalizeAll(b *testing.B, namespace string, attached, backlog bool) benchResult {
	createConfigMaps(b, namespace, "doomed", benchDeletions)
	r := &benchReconciler{attached: attached, open: make(chan struct{})}
	letGo := sync.OnceFunc(func() { close(r.open) })
	var terminating, gone atomic.Int64
	finished := make(chan time.Time, 1)

	var impl *controller.Impl
	ctx := logging.WithLogger(controller.WithEventRecorder(b.Context(), &record.FakeRecorder{}), zap.NewNop().Sugar())
	stop := run(ctx, b, env.Config(), namespace, func(ctx context.Context) *controller.Impl {
		impl = configmapreconciler.NewImpl(ctx, r, func(*controller.Impl) controller.Options {
			return controller.Options{FinalizerName: parentFinalizer}
		})
		impl.Concurrency = benchWorkers
		informer := configmapinformer.Get(ctx).Informer()
		if attached {
			reconciler.Attach(ctx, impl, informer)
		} else {
			must(informer.AddEventHandler(controller.HandleAll(impl.Enqueue)))(b)
		}
		must(informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
			UpdateFunc: func(_, _ any) { terminating.Add(1) },
			DeleteFunc: func(any) {
				if gone.Add(1) == benchDeletions {
					finished <- time.Now()
				}
			},
		}))(b)
		return impl
	})
	defer stop()
	defer letGo()
	defer r.over.Store(true) // an Impl drains its queue before it stops
	await := func(what string, got func() int64, want int64) {
		testenv.Eventually(b, func() error {
			if n := got(); n < want {
				return fmt.Errorf("%d %s, want %d", n, what, want)
			}
			return nil
		})
	}

	if backlog {
		await("queued keys", func() int64 { return int64(impl.WorkQueue().Len()) }, benchBacklog)
	} else {
		letGo()
		await("first passes", r.ordinary.Load, benchDeletions)
	}
	for i := range benchDeletions {
		check(b, env.Kube.CoreV1().ConfigMaps(namespace).Delete(b.Context(), fmt.Sprint("doomed", i), metav1.DeleteOptions{}))
	}
	await("terminating objects", terminating.Load, benchDeletions)

	start := time.Now()
	letGo()
	select {
	case end := <-finished:
		return benchResult{took: end.Sub(start), reconciles: r.finalizes.Load()}
	case <-time.After(5 * testenv.Timeout):
		b.Fatalf("%d of %d deletions finished", gone.Load(), benchDeletions)
		return benchResult{}
	}
}
