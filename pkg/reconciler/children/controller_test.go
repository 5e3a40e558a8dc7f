package children_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/metric/noop"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clienttesting "k8s.io/client-go/testing"
	"knative.dev/pkg/controller"
	"knative.dev/pkg/injection/clients/dynamicclient"
	pkgreconciler "knative.dev/pkg/reconciler"

	"github.com/duckwatch/duckwatch/pkg/duck"
	"github.com/duckwatch/duckwatch/pkg/reconciler"
	"github.com/duckwatch/duckwatch/pkg/reconciler/children"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

func (r *rig) deleteAfter(pod *corev1.Pod, delay time.Duration) {
	must(r.pass(func(ctx context.Context) error { return r.pods.DeleteAfter(ctx, pod, delay) }))
}

func (r *rig) keep(pod *corev1.Pod) error {
	return r.pass(func(ctx context.Context) error { return r.pods.Keep(ctx, pod) })
}

func TestARequestCountsOnlyIfThePassGotThroughItsWrites(t *testing.T) {
	failed := errors.New("status write failed")
	for name, test := range map[string]struct {
		result func(tracked error) error
		want   string
	}{
		"success":             {func(error) error { return nil }, "done"},
		"tracked read":        {func(err error) error { return err }, "done"},
		"requeue":             {func(err error) error { return errors.Join(err, controller.NewRequeueAfter(time.Hour)) }, "done"},
		"failure":             {func(error) error { return failed }, "active held"},
		"permanent failure":   {func(error) error { return controller.NewPermanentError(failed) }, "active held"},
		"skip":                {func(error) error { return controller.NewSkipKey("web") }, "active held"},
		"tracked and failure": {func(err error) error { return errors.Join(err, failed) }, "active held"},
		"requeue and failure": {func(error) error { return errors.Join(controller.NewRequeueImmediately(), failed) }, "active held"},
	} {
		for _, attachFirst := range []bool{true, false} {
			t.Run(name, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					r := newBareRig(t)
					if attachFirst {
						reconciler.Attach(r.ctx, r.impl, r.informer)
					}
					var err error
					r.pods, err = children.New[corev1.Pod](r.ctx, r.impl, r.informer, config)
					must(err)
					if !attachFirst {
						reconciler.Attach(r.ctx, r.impl, r.informer)
					}
					r.promote(pkgreconciler.UniversalBucket())
					pod := r.create("pod", r.parent)

					_ = r.pass(func(ctx context.Context) error {
						must(r.pods.MarkDone(ctx, pod))
						r.wantWrites()
						_, err := tracker.Get[corev1.Secret](ctx, corev1.ObjectReference{APIVersion: "v1", Kind: "Secret", Name: "none"})
						return test.result(err)
					})
					r.settle()
					r.wantState(pod, test.want)
				})
			})
		}
	}
}

func TestADelayedDeletionRunsAtItsDeadlineHoweverOftenItIsAsked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		pod := r.create("pod", r.parent)
		r.deleteAfter(pod, time.Hour)
		r.wantWrites("patch")

		time.Sleep(time.Hour - time.Nanosecond)
		r.demote(pkgreconciler.UniversalBucket())
		r.promote(pkgreconciler.UniversalBucket())
		r.deleteAfter(pod, time.Hour)
		r.wantWrites()
		r.wantState(pod, "active held recorded")

		time.Sleep(time.Nanosecond)
		r.wantWrites("patch", "delete")
		r.wantState(pod, "gone")
	})
}

func TestKeepCancelsARequestAtEveryStage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		pod := r.create("pod", r.parent)

		must(r.pass(func(ctx context.Context) error { return errors.Join(r.pods.Delete(ctx, pod), r.pods.Keep(ctx, pod)) }))
		r.wantWrites()

		r.deleteAfter(pod, 0)
		must(r.keep(pod))
		r.wantWrites()

		must(r.pass(func(ctx context.Context) error {
			return errors.Join(r.pods.DeleteAfter(ctx, pod, time.Hour), r.pods.Release(ctx, pod))
		}))
		r.wantWrites("patch")
		r.wantState(pod, "active recorded")
		must(r.keep(pod))
		r.wantState(pod, "active held")
		time.Sleep(2 * time.Hour)
		r.wantWrites("patch")

		r.deleteAfter(pod, 0)
		r.settle()
		if err := r.keep(pod); !errors.Is(err, children.ErrGone) {
			t.Errorf("Keep after the deletion = %v, want ErrGone", err)
		}
	})
}

func TestAFailingDeleteIsRetriedAndReportedOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		refusals := 20
		r.client.PrependReactor("delete", "pods", func(clienttesting.Action) (bool, runtime.Object, error) {
			if refusals--; refusals == -1 {
				return true, nil, nil // accepted, and not done
			}
			return refusals >= 0, nil, errors.New("refused")
		})
		pod := r.create("pod", r.parent)
		r.deleteAfter(pod, 0)
		for range 25 {
			r.drain()
			time.Sleep(30 * time.Second)
		}
		r.wantState(pod, "gone")
		if events, logs := len(r.events.Events), r.logs.All(); events != 1 || len(logs) != 2 {
			t.Errorf("%d events and logs %v; want one event, one failure and one recovery", events, logs)
		}
	})
}

func TestAMalformedRecordGivesOneEventAndNoDeletion(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		pod := r.create("pod", r.parent)
		r.patch("pod", `{"metadata":{"annotations":{"example.dev/pod":"{\"v\":1,\"deleteAt\":\"`+strings.Repeat("%s", 5000)+`\"}"}}}`)
		r.settle()
		r.patch("pod", `{"status":{"phase":"Running"}}`)
		time.Sleep(time.Hour)
		r.wantWrites()
		if len(r.events.Events) != 1 {
			t.Fatalf("%d events, want 1", len(r.events.Events))
		}
		if event := <-r.events.Events; !strings.HasPrefix(event, "Warning MalformedCleanup") || len(event) > 400 {
			t.Errorf("event = %q", event)
		}

		r.deleteAfter(pod, time.Hour)
		r.wantWrites("patch")
		time.Sleep(time.Hour)
		r.wantWrites("patch", "delete")
	})
}

func TestListFollowsTheWatchAndWakesTheParent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		want := func(wantErr error, woken bool, names ...string) {
			t.Helper()
			if got := r.woken(); slices.Contains(got, "shop/web") != woken {
				t.Errorf("woken: %q, want the parent: %v", got, woken)
			}
			pods, err := r.pods.List(r.parent)
			var got []string
			for _, pod := range pods {
				got = append(got, pod.Name+string(pod.Status.Phase))
			}
			if !slices.Equal(got, names) || !errors.Is(err, wantErr) || err != nil && !controller.IsSkipKey(err) {
				t.Fatalf("List = %q, %v; want %q, %v", got, err, names, wantErr)
			}
		}
		r.cluster.Revoke(config.Child.GroupKind(), tracker.AllNamespaces)
		want(duck.ErrForbidden, false)
		r.cluster.Grant(config.Child.GroupKind(), tracker.AllNamespaces)
		want(nil, true)

		r.create("earlier", &metav1.ObjectMeta{Name: "web", UID: "p0"})
		r.create("b", r.parent)
		r.create("a", r.parent)
		want(nil, true, "a", "b")
		r.patch("a", `{"status":{"phase":"Failed"}}`)
		want(nil, true, "aFailed", "b")
		r.patch("b", `{"status":{"phase":7}}`)
		want(duck.ErrMisfit, true, "aFailed")
		r.patch("b", `{"metadata":{"labels":null}}`)
		want(nil, true, "aFailed")
		r.create("other", &metav1.ObjectMeta{Name: "api", UID: "p2"})
		want(nil, false, "aFailed")
	})
}

func TestAnOrphanThatDoesNotFitIsStillReleased(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.demote(pkgreconciler.UniversalBucket())
		pod := r.create("pod", &metav1.ObjectMeta{Name: "gone", UID: "p0"})
		r.patch("pod", `{"status":{"phase":7}}`)
		r.promote(pkgreconciler.UniversalBucket())
		r.wantWrites("patch")
		r.wantState(pod, "active")
	})
}

func TestAChildThatTheWatchNeverSawIsReleasedByALaterSweep(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "pod"}}
		must(r.pods.Claim(r.ctx, r.parent, pod))
		pod.Labels[name] = "other"
		_, err := r.api().Create(r.ctx, toUnstructured(pod), metav1.CreateOptions{})
		must(err)
		r.wantWrites("create")
		time.Sleep(6 * time.Hour)
		r.wantWrites("patch")
		r.wantState(pod, "other")
	})
}

func TestOnlyTheLeaderOfTheParentActs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.demote(pkgreconciler.UniversalBucket())
		if watches := factoryOf(r).Watches(); len(watches) > 0 {
			t.Errorf("a replica that leads nothing has watches %+v", watches)
		}
		r.promote(only("orphan")) // the child's own name counts for nothing
		orphan, pod := r.create("orphan", &metav1.ObjectMeta{Name: "gone", UID: "p0"}), r.create("pod", r.parent)
		r.deleteAfter(pod, 0)
		r.wantWrites()

		r.promote(only("web"))
		r.deleteAfter(pod, 0)
		r.demote(only("web"))
		r.wantWrites()

		r.promote(only("gone"))
		r.wantWrites("patch")
		r.wantState(orphan, "active")
	})
}

func factoryOf(r *rig) *duck.InformerFactory {
	factory, err := duck.GetInformerFactory(r.ctx)
	must(err)
	return factory
}

func TestPendingCleanUpsAreMeasured(t *testing.T) {
	reader := sdkmetric.NewManualReader()
	otel.SetMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader)))
	defer otel.SetMeterProvider(noop.NewMeterProvider())
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		want := func(n int64) {
			t.Helper()
			var collected metricdata.ResourceMetrics
			must(reader.Collect(t.Context(), &collected))
			m := collected.ScopeMetrics[0].Metrics[0]
			points := m.Data.(metricdata.Gauge[int64]).DataPoints
			if m.Name != "duckwatch.cleanups.pending" || len(points) != 1 || points[0].Value != n || points[0].Attributes.Len() != 1 {
				t.Fatalf("%s = %+v, want one series of %d", m.Name, points, n)
			}
		}
		a, b := r.create("a", r.parent), r.create("b", r.parent)
		want(0)
		r.deleteAfter(a, time.Hour)
		r.settle()
		r.deleteAfter(a, time.Hour)
		r.deleteAfter(b, 0)
		want(2)
		r.settle()
		want(1)
		time.Sleep(time.Hour)
		r.settle()
		want(0)
	})
}

func TestMisuseGetsAnErrorThatNamesIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, children.WithNamespaces("shop"))
		pod, others := r.create("pod", r.parent), r.create("others", &metav1.ObjectMeta{Name: "api"})
		var ended context.Context
		must(r.pass(func(ctx context.Context) error { ended = ctx; return nil }))
		build := func(ctx context.Context, change func(*children.Config), opts ...children.Option) error {
			config := config
			change(&config)
			_, err := children.New[corev1.Pod](ctx, r.impl, r.informer, config, opts...)
			return err
		}
		same := func(*children.Config) {}
		_, elsewhere := r.pods.List(&metav1.ObjectMeta{Namespace: "other", Name: "web"})

		for want, err := range map[string]error{
			"running reconcile":        r.pods.Release(r.ctx, pod),
			"children.New":             r.pods.Keep(ended, pod),
			"not controlled by":        r.pass(func(ctx context.Context) error { return r.pods.Delete(ctx, others) }),
			"delay is negative":        r.pass(func(ctx context.Context) error { return r.pods.DeleteAfter(ctx, pod, -1) }),
			"add it to children.With":  elsewhere,
			"needs a domain":           build(r.ctx, func(c *children.Config) { c.Name = "pod" }),
			`Config.Name "a.dev/b,c"`:  build(r.ctx, func(c *children.Config) { c.Name = "a.dev/b,c" }),
			"Config.Parent":            build(r.ctx, func(c *children.Config) { c.Parent.Kind = "" }),
			"Config.Child":             build(r.ctx, func(c *children.Config) { c.Child.Version = "" }),
			"WithWorkers(-1)":          build(r.ctx, same, children.WithWorkers(-1)),
			"at least one namespace":   build(r.ctx, same, children.WithNamespaces()),
			`WithNamespaces("*")`:      build(r.ctx, same, children.WithNamespaces("*")),
			"holds no informer factor": build(t.Context(), same),
			"holds no dynamic client":  build(context.WithValue(r.ctx, dynamicclient.Key{}, nil), same),
			"holds no event recorder":  build(controller.WithEventRecorder(r.ctx, nil), same),
		} {
			if err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v, want an error with %q", err, want)
			}
		}
	})
}

func TestAParentWhoseKindIsNotServedIsNotGoneUntilTheGarbageCollectorActs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.cluster.RemoveKind(config.Parent.GroupKind())
		must(r.informer.GetStore().Delete(r.parent))
		pod := r.create("pod", r.parent)
		time.Sleep(time.Hour)
		r.wantWrites()
		r.wantState(pod, "active held")

		r.patch("pod", `{"metadata": {"deletionTimestamp": "2030-01-02T03:04:05Z"}}`)
		r.wantWrites("patch")
		r.wantState(pod, "active")
	})
}
