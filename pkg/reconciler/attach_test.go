package reconciler_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"
	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	utilerrors "k8s.io/apimachinery/pkg/util/errors"
	"knative.dev/pkg/controller"
	"knative.dev/pkg/leaderelection"
	pkgreconciler "knative.dev/pkg/reconciler"
	"knative.dev/pkg/webhook"

	"github.com/duckwatch/duckwatch/pkg/duck"
	"github.com/duckwatch/duckwatch/pkg/reconciler"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

func reads(ctx context.Context, _ string) error { return readSettings(ctx) }

func TestAPendingReadIsQuietAndWoken(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, reads)
		if r.impl.Tracker != r.tracker {
			t.Errorf("impl.Tracker = %T, want the attached tracker", r.impl.Tracker)
		}
		r.cluster.Hold(settings.GroupVersionKind().GroupKind())
		r.run()
		r.put(live("web"))
		time.Sleep(time.Hour)
		r.wantPasses("web")

		r.cluster.Resume(settings.GroupVersionKind().GroupKind())
		r.wantPasses("web", "web")
		r.createSettings()
		r.wantPasses("web", "web", "web")
		if logs := r.logs.All(); len(logs) > 0 {
			t.Errorf("logged %v", logs)
		}
	})
}

func TestOnlyWhatAWakeWillCureLosesItsRetry(t *testing.T) {
	failed := errors.New("write failed")
	conflict := apierrors.NewConflict(corev1.Resource("services"), "web", failed)
	for name, test := range map[string]struct {
		wrap func(tracked error) error
		// retryBy is how soon the second pass comes, or 0 for never.
		retryBy time.Duration
		logged  bool
	}{
		"tracked":              {wrap: func(err error) error { return err }},
		"wrapped":              {wrap: func(err error) error { return fmt.Errorf("sink: %w", err) }},
		"two tracked":          {wrap: func(err error) error { return errors.Join(err, err) }},
		"own skip key":         {wrap: func(err error) error { return errors.Join(err, controller.NewSkipKey("web")) }},
		"plain":                {func(error) error { return failed }, time.Second, true},
		"joined":               {func(err error) error { return errors.Join(err, failed) }, time.Second, true},
		"joined deep":          {func(err error) error { return fmt.Errorf("a: %w", fmt.Errorf("%w, %w", failed, err)) }, time.Second, true},
		"aggregate":            {func(err error) error { return utilerrors.NewAggregate([]error{err, failed}) }, time.Second, true},
		"joined conflict":      {func(err error) error { return errors.Join(err, conflict) }, time.Second, false},
		"joined requeue":       {func(err error) error { return errors.Join(err, controller.NewRequeueAfter(time.Minute)) }, time.Minute, false},
		"joined permanent":     {func(err error) error { return errors.Join(err, controller.NewPermanentError(failed)) }, 0, true},
		"permanent about both": {func(err error) error { return controller.NewPermanentError(errors.Join(err, failed)) }, 0, true},
	} {
		for state, object := range map[string]func(string) *corev1.Service{"live": live, "terminating": terminating} {
			t.Run(name+"/"+state, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					var times []time.Time
					r := newRig(t, func(ctx context.Context, _ string) error {
						if times = append(times, time.Now()); len(times) > 1 {
							return nil
						}
						return test.wrap(readSettings(ctx))
					})
					r.run()
					r.put(object("web"))
					time.Sleep(time.Hour)

					if test.retryBy == 0 {
						r.wantPasses("web")
					} else {
						r.wantPasses("web", "web")
						if gap := times[1].Sub(times[0]); gap > test.retryBy || gap <= test.retryBy-time.Second {
							t.Errorf("retried after %v, want within the second before %v", gap, test.retryBy)
						}
					}
					if errorLogs := r.logs.FilterLevelExact(zap.ErrorLevel).All(); (len(errorLogs) > 0) != test.logged {
						t.Errorf("error logs = %v, want some: %v", errorLogs, test.logged)
					}
				})
			})
		}
	}
}

func TestARetriedErrorKeepsItsTextAndCauses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		failed := errors.New("write failed")
		var returned error
		r := newRig(t, func(ctx context.Context, _ string) error {
			returned = errors.Join(readSettings(ctx), failed)
			return returned
		})
		r.observes = true
		r.cluster.Hold(settings.GroupVersionKind().GroupKind())
		err := r.impl.Reconciler.Reconcile(t.Context(), "shop/web")
		if err.Error() != returned.Error() || !errors.Is(err, failed) || !errors.Is(err, duck.ErrPending) || tracker.Reason(err) != "Pending" {
			t.Errorf("got %v with reason %s, want all of %v", err, tracker.Reason(err), returned)
		}
	})
}

func TestADeletedObjectHoldsNoReferences(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, reads) // reads even for a missing object, as ObserveDeletion may
		r.run()
		r.put(live("web"))
		r.wantReferences("web", 1)
		r.remove(live("web"))
		r.wantPasses("web", "web")
		r.wantReferences("web", 0)

		r.remove(live("web"))
		r.put(live("web"))
		r.wantReferences("web", 1)
	})
}

func TestAKeyThatIsNoObjectKeepsItsReferences(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, reads)
		r.run()
		r.impl.EnqueueKey(key("sentinel"))
		r.wantReferences("sentinel", 1)
	})
}

func TestReadsAfterADeletionOrDemotionInMidPassAreReleased(t *testing.T) {
	for name, interrupt := range map[string]func(*rig){
		"deletion": func(r *rig) { r.remove(live("web")) },
		"demotion": func(r *rig) { r.leader().Demote(pkgreconciler.UniversalBucket()) },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				proceed := make(chan struct{})
				r := newRig(t, func(ctx context.Context, _ string) error {
					<-proceed
					return readSettings(ctx)
				})
				r.run()
				r.put(live("web"))
				r.wantPasses("web")
				interrupt(r)
				close(proceed)
				r.wantReferences("web", 0)
			})
		})
	}
}

func TestDemotionReleasesOnlyItsBucket(t *testing.T) {
	for name, observes := range map[string]bool{"leader only": false, "with ObserveKind": true} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newRig(t, reads)
				r.observes = observes
				r.run()
				r.leader().Demote(pkgreconciler.UniversalBucket())
				for _, name := range []string{"kept", "lost"} {
					if err := r.leader().Promote(only(name), r.impl.MaybeEnqueueBucketKey); err != nil {
						t.Fatal(err)
					}
					r.put(live(name))
					r.wantReferences(name, 1)
				}

				r.leader().Demote(only("lost"))
				r.wantReferences("kept", 1)
				if observes {
					r.wantReferences("lost", 1)
					return
				}
				r.wantReferences("lost", 0)
				if got := r.tracker.Observers(); len(got) != 1 {
					t.Errorf("observers = %v, want only the one still led", got)
				}
			})
		})
	}
}

func TestAFilteredObjectIsNotReconciledAndHoldsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, reads, reconciler.WithFilter(func(o metav1.Object) bool { return o.GetLabels()["class"] == "" }))
		r.run()
		r.put(live("web"))
		r.wantReferences("web", 1)

		other := live("web")
		other.Labels = map[string]string{"class": "other"}
		r.put(other)
		r.impl.Enqueue(other)
		r.wantReferences("web", 0)
		r.remove(other)
		r.wantPasses("web")
	})
}

func TestTrackerOptionsApply(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, reads, reconciler.WithTrackerOptions(tracker.WithOwnNamespaceOnly()))
		r.observes = true
		if err := r.impl.Reconciler.Reconcile(t.Context(), "elsewhere/web"); !errors.Is(err, duck.ErrRefused) {
			t.Errorf("got %v, want ErrRefused", err)
		}
	})
}

func TestATableTestGetsExactlyThePassItAsksFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, reads)
		r.put(terminating("web"))
		r.put(terminating("other"))
		if err := r.leader().Promote(pkgreconciler.UniversalBucket(), func(pkgreconciler.Bucket, types.NamespacedName) {}); err != nil {
			t.Fatal(err)
		}
		if err := r.impl.Reconciler.Reconcile(context.Background(), "shop/web"); !apierrors.IsNotFound(err) {
			t.Errorf("got %v, want the read's own error", err)
		}
		r.wantPasses("web")
		r.wantReferences("web", 1)
	})
}

// unaware hides the leadership methods of a reconciler.
type unaware struct{ controller.Reconciler }

func TestAReconcilerThatKnowsNoElectionStillFollowsOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{t: t, scripted: &scripted{reconcile: reads, observes: true}}
		ctx := leaderelection.WithStatefulSetElectorBuilder(t.Context(), leaderelection.ComponentConfig{}, only("mine"))
		r.attach(ctx, unaware{r.scripted})
		r.run()
		r.put(live("theirs"))
		r.wantPasses()
		if err := r.leader().Promote(only("theirs"), r.impl.MaybeEnqueueBucketKey); err != nil {
			t.Fatal(err)
		}
		r.wantPasses("theirs")
	})
}

type admitting struct{ *scripted }

func (admitting) Path() string { return "/hook" }

func (admitting) Admit(context.Context, *admissionv1.AdmissionRequest) *admissionv1.AdmissionResponse {
	return &admissionv1.AdmissionResponse{Allowed: true}
}

type statelessAdmitting struct {
	admitting
	webhook.StatelessAdmissionImpl
}

type converting struct{ *scripted }

func (converting) Path() string { return "/hook" }

func (converting) Convert(context.Context, *apiextensionsv1.ConversionRequest) *apiextensionsv1.ConversionResponse {
	return &apiextensionsv1.ConversionResponse{}
}

func TestSharedmainSeesTheSameWebhookInterfaces(t *testing.T) {
	interfaces := func(r controller.Reconciler) (has [4]bool) {
		_, has[0] = r.(pkgreconciler.LeaderAware)
		_, has[1] = r.(webhook.AdmissionController)
		_, has[2] = r.(webhook.StatelessAdmissionController)
		_, has[3] = r.(webhook.ConversionController)
		return has
	}
	s := &scripted{}
	for _, inner := range []controller.Reconciler{s, admitting{s}, statelessAdmitting{admitting: admitting{s}}, converting{s}} {
		synctest.Test(t, func(t *testing.T) {
			r := &rig{t: t}
			r.attach(t.Context(), inner)
			if got, want := interfaces(r.impl.Reconciler), interfaces(inner); got != want {
				t.Errorf("%T: interfaces = %v, want %v", inner, got, want)
			}
		})
	}
}
