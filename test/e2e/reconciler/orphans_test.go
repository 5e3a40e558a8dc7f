package reconciler_test

import (
	"context"
	"net/http"
	"sync"
	"testing"
	"time"

	"go.uber.org/zap"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic/dynamicinformer"
	"knative.dev/pkg/controller"
	"knative.dev/pkg/logging"

	"github.com/duckwatch/duckwatch/internal/testenv"
	"github.com/duckwatch/duckwatch/internal/testenv/proxy"
	"github.com/duckwatch/duckwatch/pkg/reconciler"
	"github.com/duckwatch/duckwatch/pkg/reconciler/children"
)

// awaitListed waits until the controller has n children of the parent cached.
func (w *world) awaitListed(p *process, parent metav1.Object, n int) {
	w.t.Helper()
	w.until("the children to be listed", func() bool {
		listed, err := p.pods.List(parent)
		return err == nil && len(listed) == n
	})
}

// runningAndDown runs a test twice. Its change happens once under a running
// controller that has seen the parent's n children, and once before it starts.
func runningAndDown(t *testing.T, test func(w *world, during func(parent metav1.Object, n int, change func()) *process)) {
	t.Parallel()
	t.Run("while running", func(t *testing.T) {
		w := newWorld(t)
		test(w, func(parent metav1.Object, n int, change func()) *process {
			p := w.start(setup{reconcile: idle})
			w.awaitListed(p, parent, n)
			w.until("the sweep", func() bool { return len(p.proxy.Requests(verb("list", "pods"))) > 0 })
			change()
			return p
		})
	})
	t.Run("while down", func(t *testing.T) {
		w := newWorld(t)
		test(w, func(_ metav1.Object, _ int, change func()) *process {
			change()
			return w.start(setup{reconcile: idle})
		})
	})
}

func TestAnOrphanIsReleasedAndItsDeletionHonoured(t *testing.T) {
	for name, recreate := range map[string]bool{"parent gone": false, "parent created again": true} {
		t.Run(name, func(t *testing.T) {
			runningAndDown(t, func(w *world, during func(metav1.Object, int, func()) *process) {
				parent := w.createParent("web")
				w.createChild("plain", parent)
				w.record(w.createChild("later", parent), time.Now().Add(time.Hour))
				soon := w.createChild("soon", parent)
				var deadline time.Time
				p := during(parent, 3, func() {
					w.deleteParent("web", metav1.DeletePropagationBackground)
					if recreate {
						w.createParent("web")
					}
					deadline = time.Now().Add(2 * time.Second)
					w.record(soon, deadline)
				})
				w.await("soon", "gone")
				p.wantNoDeletionBefore(w.t, deadline)
				w.await("plain", "active")
				w.await("later", "active recorded")
			})
		})
	}
}

func TestAChildThatLosesItsLabelOrOwnerIsReleased(t *testing.T) {
	runningAndDown(t, func(w *world, during func(metav1.Object, int, func()) *process) {
		parent := w.createParent("web")
		for _, name := range []string{"unlabelled", "relabelled", "disowned", "kept"} {
			w.createChild(name, parent)
		}
		p := during(parent, 4, func() {
			w.patchPod("unlabelled", `{"metadata":{"labels":null}}`)
			w.patchPod("relabelled", `{"metadata":{"labels":{"`+ours+`":"done"}}}`)
			w.patchPod("disowned", `{"metadata":{"ownerReferences":null}}`)
		})
		w.await("unlabelled", "unlabelled")
		w.await("relabelled", "done")
		w.await("disowned", "active")
		check(w.t, w.is("kept", "active held"))
		for _, list := range p.proxy.Requests(verb("list", "pods")) {
			if list.Query.Get("limit") == "" {
				w.t.Errorf("the sweep is not paged: %v", list)
			}
		}
	})
}

func TestForegroundDeletionDoesNotDeadlock(t *testing.T) {
	runningAndDown(t, func(w *world, during func(metav1.Object, int, func()) *process) {
		parent := w.createParent("web")
		w.createChild("before", parent)
		w.createChild("after", parent)
		during(parent, 2, func() {
			// The garbage collector deletes the children, and holds the parent until
			// they are gone.
			w.deletePod("before")
			w.deleteParent("web", metav1.DeletePropagationForeground)
			w.deletePod("after")
		})
		w.await("before", "gone")
		w.await("after", "gone")
	})
}

func TestAParentAndItsChildCanGoInEitherOrder(t *testing.T) {
	for name, childFirst := range map[string]bool{"child first": true, "parent first": false} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.createChild("pod", w.createParent("web"))
			w.start(setup{reconcile: idle, finalize: idle})
			w.awaitParent("web", finalized)
			if childFirst {
				w.deletePod("pod")
			}
			w.deleteParent("web", metav1.DeletePropagationBackground)
			w.awaitParentGone("web")
			if !childFirst {
				w.deletePod("pod")
			}
			w.await("pod", "gone")
		})
	}
}

func TestAParentThatCannotBeReadIsNotGone(t *testing.T) {
	for _, code := range []int{http.StatusForbidden, http.StatusServiceUnavailable} {
		t.Run(http.StatusText(code), func(t *testing.T) {
			w := newWorld(t)
			gone := &metav1.ObjectMeta{Name: "gone", UID: "gone"}
			w.createChild("pod", gone)
			w.record(w.createChild("due", gone), time.Now())
			var reads *proxy.Injection
			w.start(setup{reconcile: idle, prepare: func(ctx context.Context, p *process) context.Context {
				reads = p.proxy.Inject(verb("get", "deployments"), proxy.Status(code, "no"))
				return ctx
			}})
			w.await("due", "gone")
			w.until("reads to fail", func() bool { return reads.Hits() >= 6 })
			check(t, w.is("pod", "active held"))
			reads.Remove()
			w.await("pod", "active")
		})
	}
}

func TestAParentMissingFromALaggingCacheIsNotGone(t *testing.T) {
	w := newWorld(t)
	p := w.start(setup{reconcile: idle, options: []children.Option{children.WithWorkers(0)}})
	p.proxy.Inject(verb("list", "deployments"), proxy.Hang()) // an informer whose stream fails tries a LIST
	hung := p.proxy.Inject(verb("watch", "deployments"), proxy.Hang())
	w.until("the informer to hang", func() bool {
		p.proxy.EndWatches(proxy.Resource("deployments"))
		return hung.Hits() > 0
	})

	w.createChild("pod", w.createParent("web"))
	w.stepUntil(p, "a live read of the parent", func(err error) bool {
		check(t, err)
		return len(p.proxy.Requests(verb("get", "deployments"))) > 0
	})
	check(t, w.is("pod", "active held"))
}

func TestAFinalizerCanWaitForItsChildrenToBeDeleted(t *testing.T) {
	w := newWorld(t)
	w.createChild("pod", w.createParent("web"))
	w.start(setup{reconcile: idle, finalize: func(ctx context.Context, p *process, parent *appsv1.Deployment) error {
		if listed, err := p.pods.List(parent); err != nil || len(listed) == 0 {
			return err
		}
		if err := deleteAfter(0)(ctx, p, parent); err != nil {
			return err
		}
		return controller.NewRequeueAfter(time.Hour)
	}})
	w.awaitParent("web", finalized)
	w.deleteParent("web", metav1.DeletePropagationBackground)
	w.awaitParentGone("web")
	check(t, w.is("pod", "gone"))
}

// keyLog is a reconciler that notes its keys.
type keyLog struct{ sync.Map }

func (l *keyLog) Reconcile(_ context.Context, key string) error {
	l.Store(key, true)
	return nil
}

func TestAClusterScopedParentHasChildrenAnywhereUntilTheyAreCollected(t *testing.T) {
	w := newWorld(t)
	crd := env.InstallCRD(t, testenv.CRD{Kind: "Fleet", ClusterScoped: true})
	config := children.Config{Name: crd.Group + "/pod", Parent: crd.GVK(), Child: childConfig.Child}
	fleet := &unstructured.Unstructured{}
	fleet.SetGroupVersionKind(crd.GVK())
	fleet.SetName("fleet")
	fleet = must(env.Dynamic.Resource(crd.GVR()).Create(t.Context(), fleet, metav1.CreateOptions{}))(t)

	var keys keyLog
	var c *children.Controller[metav1.PartialObjectMetadata]
	quiet := logging.WithLogger(t.Context(), zap.NewNop().Sugar())
	run(quiet, t, env.Config(), w.namespace, func(ctx context.Context) *controller.Impl {
		informer := dynamicinformer.NewFilteredDynamicInformer(env.Dynamic, crd.GVR(), "", 0, nil, nil).Informer()
		impl := controller.NewContext(ctx, &keys, controller.ControllerOptions{Logger: logging.FromContext(ctx)})
		c = must(children.New[metav1.PartialObjectMetadata](ctx, impl, informer, config))(t)
		reconciler.Attach(ctx, impl, informer)
		go informer.RunWithContext(ctx)
		return impl
	})
	woken := func() bool { _, ok := keys.LoadAndDelete("fleet"); return ok }
	w.until("the first pass", woken)

	namespaces := []string{w.namespace, env.Namespace(t)}
	for _, namespace := range namespaces {
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "pod"}, Spec: podSpec}
		check(t, c.Claim(t.Context(), fleet, pod))
		must(env.Kube.CoreV1().Pods(namespace).Create(t.Context(), pod, metav1.CreateOptions{}))(t)
		w.until("a wake by the parent's own key", woken)
	}
	w.until("both children", func() bool { listed, _ := c.List(fleet); return len(listed) == 2 })

	env.RemoveCRD(t, crd)
	for _, namespace := range namespaces {
		pods := env.Kube.CoreV1().Pods(namespace)
		check(t, pods.Delete(t.Context(), "pod", metav1.DeleteOptions{})) // as the garbage collector would
		w.until("the release of the child", func() bool {
			_, err := pods.Get(t.Context(), "pod", metav1.GetOptions{})
			return apierrors.IsNotFound(err)
		})
	}
}
