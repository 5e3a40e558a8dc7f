package reconciler_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"knative.dev/pkg/controller"
	"knative.dev/pkg/leaderelection"

	"github.com/duckwatch/duckwatch/internal/testenv"
	"github.com/duckwatch/duckwatch/internal/testenv/proxy"
	"github.com/duckwatch/duckwatch/pkg/duck"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

var settings = corev1.ObjectReference{APIVersion: "v1", Kind: "ConfigMap", Name: "settings"}

// showReason stores why the read failed, or "", as the parent's one condition.
func showReason(ref corev1.ObjectReference) script {
	return func(ctx context.Context, _ *process, parent *appsv1.Deployment) error {
		_, err := tracker.Get[metav1.PartialObjectMetadata](ctx, ref)
		parent.Status.Conditions = []appsv1.DeploymentCondition{{Type: "Read", Reason: tracker.Reason(err)}}
		return err
	}
}

func shows(reason string) func(*appsv1.Deployment) bool {
	return func(parent *appsv1.Deployment) bool {
		return len(parent.Status.Conditions) == 1 && parent.Status.Conditions[0].Reason == reason
	}
}

func finalized(parent *appsv1.Deployment) bool {
	return slices.Contains(parent.Finalizers, parentFinalizer)
}

func (p *process) watches(kind string) bool {
	return slices.ContainsFunc(p.factory.Watches(), func(w duck.WatchStatus) bool { return w.Kind == kind })
}

func TestATrackedErrorIsQuietAndItsReferenceEndsWithTheObject(t *testing.T) {
	w := newWorld(t)
	p := w.start(setup{reconcile: func(ctx context.Context, p *process, parent *appsv1.Deployment) error {
		if parent.Name == "last" {
			controller.GetEventRecorder(ctx).Event(parent, corev1.EventTypeWarning, "Last", "events are sent in order")
			return nil
		}
		return showReason(settings)(ctx, p, parent)
	}})
	w.createParent("web")
	w.awaitParent("web", shows("NotFound"))
	if n := p.impl.WorkQueue().NumRequeues(types.NamespacedName{Namespace: w.namespace, Name: "web"}); n != 0 {
		t.Errorf("retried %d times by backoff", n)
	}
	must(env.Kube.CoreV1().ConfigMaps(w.namespace).Create(t.Context(),
		&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: settings.Name}}, metav1.CreateOptions{}))(t)
	w.awaitParent("web", shows(""))

	w.createParent("last")
	w.awaitEvent("last", "Last")
	if events, logs := w.eventReasons("web"), p.logs.All(); len(events) > 0 || len(logs) > 0 {
		t.Errorf("warning events %q and logs %v, want none", events, logs)
	}

	w.deleteParent("web", metav1.DeletePropagationBackground)
	w.until("the watch to stop", func() bool { return !p.watches("ConfigMap") && len(p.tracker.Observers()) == 0 })
}

func TestAFailureBesideATrackedErrorIsRetried(t *testing.T) {
	w := newWorld(t)
	var failures atomic.Int32
	var statusWrites *proxy.Injection
	w.start(setup{
		prepare: func(ctx context.Context, p *process) context.Context {
			statusWrites = p.proxy.Inject(verb("update", "deployments"), proxy.Status(http.StatusInternalServerError, "down").Times(4))
			return ctx
		},
		reconcile: func(ctx context.Context, p *process, parent *appsv1.Deployment) error {
			// Nothing ever wakes a reader of an invalid reference.
			err := showReason(corev1.ObjectReference{})(ctx, p, parent)
			if statusWrites.Hits() == 4 && failures.Add(1) < 4 {
				return errors.Join(err, errors.New("a write failed"))
			}
			return err
		},
	})
	w.createParent("web")
	w.awaitParent("web", shows("InvalidReference"))
	w.until("the joined failure to be retried", func() bool { return failures.Load() >= 4 })
}

func TestDeletionsAreFinalizedAheadOfTheBacklog(t *testing.T) {
	for name, whileDown := range map[string]bool{"while running": false, "pending at start-up": true} {
		t.Run(name, func(t *testing.T) {
			// An informer starts in no fixed order, so one deletion could come first by luck.
			const backlog, deletions = 40, 10
			w := newWorld(t)
			eachDoomed := func(do func(name string)) {
				for i := range deletions {
					do(fmt.Sprint("doomed-", i))
				}
			}
			remove := func(name string) { w.deleteParent(name, metav1.DeletePropagationBackground) }
			eachDoomed(func(name string) { w.createParent(name) })
			first := w.start(setup{reconcile: idle, finalize: idle})
			eachDoomed(func(name string) { w.awaitParent(name, finalized) })
			first.stop()
			for i := range backlog {
				w.createParent(fmt.Sprint("backlog-", i))
			}
			if whileDown {
				eachDoomed(remove)
			}

			// Until the deletions are finalized, each ordinary pass takes two seconds.
			var passes, finalizes, passesBefore atomic.Int32
			hurry, done := context.WithCancel(t.Context())
			defer done()
			w.start(setup{
				reconcile: func(context.Context, *process, *appsv1.Deployment) error {
					passes.Add(1)
					select {
					case <-hurry.Done():
					case <-time.After(2 * time.Second):
					}
					return nil
				},
				finalize: func(context.Context, *process, *appsv1.Deployment) error {
					if finalizes.Add(1) == deletions {
						passesBefore.Store(passes.Load())
						done()
					}
					return nil
				},
			})
			if !whileDown {
				w.until("the backlog to start", func() bool { return passes.Load() > 0 })
				eachDoomed(remove)
			}
			eachDoomed(w.awaitParentGone)
			if n := passesBefore.Load(); n > backlog/2 {
				t.Errorf("the deletions waited for %d passes of a backlog of %d", n, backlog)
			}
			w.until("the backlog to finish", func() bool { return passes.Load() >= backlog })
		})
	}
}

func TestFinalizingOutlivesWhatItRefersTo(t *testing.T) {
	type referent struct {
		crd       testenv.CRD
		namespace string
		grant     *testenv.Grant
	}
	remove := func(w *world, r referent) {
		check(w.t, env.Dynamic.Resource(r.crd.GVR()).Namespace(r.namespace).Delete(w.t.Context(), "db", metav1.DeleteOptions{}))
	}
	for name, test := range map[string]struct {
		before func(*world, *process, referent)
		// sees are the reasons that the finalizer's read may give.
		sees []string
	}{
		"nothing":  {func(*world, *process, referent) {}, []string{""}},
		"referent": {func(w *world, _ *process, r referent) { remove(w, r) }, []string{"NotFound"}},
		"namespace": {func(w *world, _ *process, r referent) {
			// This is the namespace controller's work.
			namespaces := env.Kube.CoreV1().Namespaces()
			check(w.t, namespaces.Delete(w.t.Context(), r.namespace, metav1.DeleteOptions{}))
			remove(w, r)
			r.grant.Revoke(w.t)
			emptied := must(namespaces.Get(w.t.Context(), r.namespace, metav1.GetOptions{}))(w.t)
			emptied.Spec.Finalizers = nil
			must(namespaces.Finalize(w.t.Context(), emptied, metav1.UpdateOptions{}))(w.t)
		}, []string{"Forbidden"}},
		"CRD":   {func(w *world, _ *process, r referent) { env.RemoveCRD(w.t, r.crd) }, []string{"UnknownKind", "NotFound"}},
		"right": {func(w *world, _ *process, r referent) { r.grant.Revoke(w.t) }, []string{"Forbidden"}},
		"watch": {func(_ *world, p *process, r referent) {
			p.proxy.Inject(proxy.All(proxy.Watch, proxy.Resource(r.crd.GVR().Resource)), proxy.Hang())
			p.proxy.EndWatches(proxy.Resource(r.crd.GVR().Resource))
		}, []string{""}},
	} {
		t.Run(name+" went first", func(t *testing.T) {
			w := newWorld(t)
			r := referent{crd: env.InstallCRD(t, testenv.CRD{Kind: "Database"}), namespace: env.Namespace(t)}
			r.grant = w.identity.Grant(t, r.namespace, testenv.Rule(r.crd.Resource()))
			object := &unstructured.Unstructured{}
			object.SetGroupVersionKind(r.crd.GVK())
			object.SetName("db")
			must(env.Dynamic.Resource(r.crd.GVR()).Namespace(r.namespace).Create(t.Context(), object, metav1.CreateOptions{}))(t)

			ref := corev1.ObjectReference{APIVersion: r.crd.APIVersion(), Kind: "Database", Namespace: r.namespace, Name: "db"}
			p := w.start(setup{otherNamespaces: []string{r.namespace}, reconcile: showReason(ref), finalize: func(ctx context.Context, _ *process, _ *appsv1.Deployment) error {
				if _, err := tracker.GetLive[metav1.PartialObjectMetadata](ctx, ref); !slices.Contains(test.sees, tracker.Reason(err)) {
					return fmt.Errorf("the live read gave %q: %v", tracker.Reason(err), err) //nolint:errorlint // err may be nil
				}
				return nil
			}})
			w.createParent("web")
			w.awaitParent("web", shows(""))

			test.before(w, p, r)
			w.deleteParent("web", metav1.DeletePropagationBackground)
			w.awaitParentGone("web")
		})
	}
}

func TestDeletionsAndChildrenFollowTheParentsLease(t *testing.T) {
	w := newWorld(t)
	election := leaderelection.ComponentConfig{
		Component: env.Name("elected"), Buckets: 1,
		LeaseDuration: 10 * time.Minute, RenewDeadline: 5 * time.Minute, RetryPeriod: 100 * time.Millisecond,
	}
	replica := setup{
		reconcile: showReason(settings),
		finalize:  idle,
		prepare: func(ctx context.Context, _ *process) context.Context {
			return leaderelection.WithStandardLeaderElectorBuilder(ctx, env.Kube, election)
		},
	}
	leader := w.start(replica)
	for _, name := range []string{"early", "late"} {
		w.createChild(name, w.createParent(name))
		w.awaitParent(name, shows("NotFound"))
	}
	standby := w.start(replica)

	w.deleteParent("early", metav1.DeletePropagationBackground)
	w.await("early", "active")
	if writes, watches := standby.proxy.Requests(proxy.Write), standby.factory.Watches(); len(writes) > 0 || len(watches) > 0 {
		t.Errorf("the standby wrote %v and watches %+v", writes, watches)
	}

	leader.proxy.Inject(proxy.Write, proxy.Status(http.StatusServiceUnavailable, "cut off"))
	w.deleteParent("late", metav1.DeletePropagationBackground)
	leader.stop()
	w.awaitParentGone("late")
	w.await("late", "active")

	leases := must(env.Kube.CoordinationV1().Leases("default").List(t.Context(), metav1.ListOptions{}))(t).Items
	leases = slices.DeleteFunc(leases, func(l coordinationv1.Lease) bool { return !strings.HasPrefix(l.Name, election.Component+".") })
	if len(leases) != 1 {
		t.Errorf("%d leases, want only the parent's", len(leases))
	}
}
