package reconciler_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"knative.dev/pkg/controller"

	"github.com/duckwatch/duckwatch/internal/testenv"
	"github.com/duckwatch/duckwatch/internal/testenv/proxy"
	"github.com/duckwatch/duckwatch/pkg/reconciler/children"
)

type pods = children.Controller[corev1.Pod]

func deleteAfter(delay time.Duration) script {
	return eachChild(func(ctx context.Context, c *pods, pod *corev1.Pod) error { return c.DeleteAfter(ctx, pod, delay) })
}

func heldByAnother(pod *corev1.Pod) { pod.Finalizers = append(pod.Finalizers, othersFinalizer) }

// deadline returns when the Pod's recorded deletion is due.
func (w *world) deadline(name string) time.Time {
	w.t.Helper()
	var record struct{ DeleteAt time.Time }
	check(w.t, json.Unmarshal([]byte(must(w.pod(name))(w.t).Annotations[ours]), &record))
	return record.DeleteAt
}

// record stores a deletion on the Pod, as a controller that has since stopped did.
func (w *world) record(pod *corev1.Pod, deadline time.Time) {
	w.t.Helper()
	w.patchPod(pod.Name, fmt.Sprintf(`{"metadata":{"annotations":{%q:%q}}}`, ours,
		fmt.Sprintf(`{"v":1,"uid":%q,"requestedAt":"2001-01-01T00:00:00Z","deleteAt":%q}`, pod.UID, deadline.Format(time.RFC3339Nano))))
}

func (p *process) wantNoDeletionBefore(t *testing.T, deadline time.Time) {
	t.Helper()
	deletes := p.proxy.Requests(verb("delete", "pods"))
	if len(deletes) == 0 || deletes[0].Time.Before(deadline) {
		t.Errorf("deletes %v, want the first after %v", deletes, deadline)
	}
}

// stepUntil steps a controller that has no workers.
func (w *world) stepUntil(p *process, what string, done func(err error) bool) {
	w.t.Helper()
	w.until(what, func() bool {
		_, err := p.pods.Step(w.t.Context())
		return done(err)
	})
}

func TestAResultIsStoredBeforeItsChildIsCleanedUp(t *testing.T) {
	w := newWorld(t)
	var statusWrites *proxy.Injection
	p := w.start(setup{
		prepare: func(ctx context.Context, p *process) context.Context {
			statusWrites = p.proxy.Inject(verb("update", "deployments"), proxy.Status(http.StatusInternalServerError, "down"))
			return ctx
		},
		reconcile: func(ctx context.Context, p *process, parent *appsv1.Deployment) error {
			return eachChild(func(ctx context.Context, c *pods, pod *corev1.Pod) error {
				if pod.Status.Phase != corev1.PodSucceeded {
					return nil
				}
				parent.Status.Conditions = []appsv1.DeploymentCondition{{Type: "Result", Reason: pod.Status.Message}}
				return c.Delete(ctx, pod)
			})(ctx, p, parent)
		},
	})
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "job"}, Spec: podSpec}
	check(t, p.pods.Claim(t.Context(), w.createParent("web"), pod))
	must(env.Kube.CoreV1().Pods(w.namespace).Create(t.Context(), pod, metav1.CreateOptions{}))(t)

	w.patchPod("job", `{"status":{"phase":"Succeeded","message":"42"}}`, "status")
	w.deletePod("job")
	w.until("status writes to fail", func() bool { return statusWrites.Hits() >= 8 })
	check(t, w.is("job", "active held terminating"))

	statusWrites.Remove()
	w.await("job", "gone")
	if parent := must(w.parent("web"))(t); !shows("42")(parent) {
		t.Errorf("the result is lost: %+v", parent.Status)
	}
}

func TestEachRequestTouchesOnlyWhatIsOurs(t *testing.T) {
	for name, test := range map[string]struct {
		ask    func(*pods, context.Context, metav1.Object) error
		want   string
		writes []string
	}{
		"release": {(*pods).Release, "active", []string{"patch"}},
		"done":    {(*pods).MarkDone, "done", []string{"patch"}},
		"delete":  {(*pods).Delete, "active recorded terminating", []string{"patch", "delete"}},
		"done while a deletion is pending": {func(c *pods, ctx context.Context, pod metav1.Object) error {
			return errors.Join(c.MarkDone(ctx, pod), c.DeleteAfter(ctx, pod, time.Hour))
		}, "active recorded", []string{"patch"}},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			parent := w.createParent("web")
			w.createChild("pod", parent, heldByAnother)
			bystanders := []*corev1.Pod{
				w.createChild("unlabelled", parent, func(pod *corev1.Pod) { pod.Labels, pod.Finalizers = nil, []string{othersFinalizer} }),
				w.createChild("foreign", parent, func(pod *corev1.Pod) { pod.OwnerReferences[0].Kind = "ReplicaSet" }),
			}
			s := setup{reconcile: eachChild(func(ctx context.Context, c *pods, pod *corev1.Pod) error { return test.ask(c, ctx, pod) })}
			p := w.start(s)
			w.await("pod", test.want)
			if test.want == "done" {
				w.until("the child to leave the watch", func() bool {
					listed, err := p.pods.List(parent)
					return err == nil && len(listed) == 0
				})
			}
			p.stop()

			var writes []string
			for _, request := range p.podWrites() {
				writes = append(writes, request.Verb)
			}
			if !slices.Equal(writes, test.writes) {
				t.Errorf("writes = %q, want %q", writes, test.writes)
			}
			if got := must(w.pod("pod"))(t).Finalizers; !slices.Equal(got, []string{othersFinalizer}) {
				t.Errorf("finalizers = %q, want only the other's", got)
			}
			for _, pod := range bystanders {
				if must(w.pod(pod.Name))(t).ResourceVersion != pod.ResourceVersion {
					t.Errorf("%s was written", pod.Name)
				}
			}
		})
	}
}

func TestARestartNeitherLosesADelayedDeletionNorRunsItEarly(t *testing.T) {
	w := newWorld(t)
	w.createChild("pod", w.createParent("web"))
	first := w.start(setup{reconcile: deleteAfter(5 * time.Second), prepare: func(ctx context.Context, p *process) context.Context {
		p.proxy.Inject(verb("delete", "pods"), proxy.Hang()) // however slow this machine is
		return ctx
	}})
	w.until("the record", func() bool { return must(w.pod("pod"))(t).Annotations[ours] != "" })
	first.stop()
	deadline := w.deadline("pod")

	second := w.start(setup{reconcile: idle})
	w.await("pod", "gone")
	second.wantNoDeletionBefore(t, deadline)
}

func TestARestartOverRecordedDeletionsWritesNothing(t *testing.T) {
	w := newWorld(t)
	w.createChild("pod", w.createParent("web"))
	first := w.start(setup{reconcile: deleteAfter(time.Hour)})
	w.await("pod", "active held recorded")
	first.stop()

	var asked atomic.Bool
	second := w.start(setup{
		options: []children.Option{children.WithWorkers(0)},
		reconcile: eachChild(func(ctx context.Context, c *pods, pod *corev1.Pod) error {
			defer asked.Store(true)
			return c.DeleteAfter(ctx, pod, time.Hour)
		}),
	})
	w.stepUntil(second, "the request", func(error) bool { return asked.Load() })
	// One queue serves in order, so the request is done when a later orphan is.
	w.createChild("orphan", &metav1.ObjectMeta{Name: "gone", UID: "gone"})
	w.stepUntil(second, "the orphan", func(error) bool { return w.state("orphan") == "active" })
	if writes := second.podWrites(); len(writes) != 1 {
		t.Errorf("writes = %v, want only the orphan's", writes)
	}
}

func TestKeepCancelsADeletionThatTheCacheDoesNotShowYet(t *testing.T) {
	w := newWorld(t)
	w.createChild("pod", w.createParent("web"))
	var step atomic.Pointer[script]
	var listed atomic.Bool
	set := func(p *process, s script) {
		step.Store(&s)
		p.impl.EnqueueKey(types.NamespacedName{Namespace: w.namespace, Name: "web"})
	}
	step.Store(new(eachChild(func(context.Context, *pods, *corev1.Pod) error { listed.Store(true); return nil })))
	p := w.start(setup{reconcile: func(ctx context.Context, p *process, parent *appsv1.Deployment) error {
		return (*step.Load())(ctx, p, parent)
	}})
	w.until("the child to be listed", listed.Load)
	hung := p.proxy.Inject(verb("watch", "pods"), proxy.Hang())
	p.proxy.EndWatches(proxy.Resource("pods"))
	w.until("the watch to hang", func() bool { return hung.Hits() > 0 })

	set(p, eachChild(func(ctx context.Context, c *pods, pod *corev1.Pod) error {
		return errors.Join(c.Release(ctx, pod), c.DeleteAfter(ctx, pod, time.Hour))
	}))
	w.await("pod", "active recorded")
	set(p, eachChild(func(ctx context.Context, c *pods, pod *corev1.Pod) error { return c.Keep(ctx, pod) }))
	w.await("pod", "active held")
}

func TestKeepDoesNotTakeAGatewaysErrorForTheEndOfTheChild(t *testing.T) {
	w := newWorld(t)
	w.createChild("pod", w.createParent("web"))
	var keeping atomic.Bool
	kept := make(chan error, 1)
	p := w.start(setup{reconcile: eachChild(func(ctx context.Context, c *pods, pod *corev1.Pod) error {
		if !keeping.Load() {
			return errors.Join(c.Release(ctx, pod), c.DeleteAfter(ctx, pod, time.Hour))
		}
		select {
		case kept <- c.Keep(ctx, pod):
		default:
		}
		return nil
	})})
	w.await("pod", "active recorded")
	p.proxy.Inject(verb("patch", "pods"), proxy.Page(http.StatusNotFound))
	keeping.Store(true)
	p.impl.EnqueueKey(types.NamespacedName{Namespace: w.namespace, Name: "web"})
	w.until("Keep to return", func() bool { return len(kept) > 0 })
	if err := <-kept; err == nil || errors.Is(err, children.ErrGone) || apierrors.IsNotFound(err) {
		t.Errorf("Keep gave %v", err)
	}
}

func TestARefusedDeleteIsRetriedUntilItIsConfirmed(t *testing.T) {
	w := newWorld(t)
	w.mayDelete.Revoke(t)
	w.createChild("pod", w.createParent("web"))
	first := w.start(setup{reconcile: deleteAfter(0)})
	w.awaitEvent("pod", "CleanupFailed")
	first.stop()

	second := w.start(setup{reconcile: idle})
	w.until("retries", func() bool { return len(second.proxy.Requests(verb("delete", "pods"))) >= 3 })
	check(t, w.is("pod", "active recorded"))
	w.identity.Grant(t, w.namespace, testenv.Rule(corev1.Resource("pods"), "delete"))
	w.await("pod", "gone")
}

// race calls meanwhile just before the server gets the first request with the
// verb, and sends the status that the server answers.
func (w *world) race(p *process, requestVerb string, meanwhile func(context.Context) error) <-chan int {
	status := make(chan int, 1)
	p.proxy.Inject(verb(requestVerb, "pods"), proxy.Respond(func(response http.ResponseWriter, request *http.Request) {
		body, err := io.ReadAll(request.Body)
		if err := errors.Join(err, meanwhile(request.Context())); err != nil {
			w.t.Error(err)
		}
		var code int
		result := env.Kube.CoreV1().RESTClient().Verb(request.Method).AbsPath(request.URL.Path).
			SetHeader("Content-Type", request.Header.Get("Content-Type")).Body(body).Do(request.Context()).StatusCode(&code)
		answer, _ := result.Raw() // an error's body is the answer too
		response.Header().Set("Content-Type", "application/json")
		response.WriteHeader(code)
		_, _ = response.Write(answer)
		status <- code
	}).Times(1))
	return status
}

func TestAWriteLosesToAConcurrentEdit(t *testing.T) {
	for name, test := range map[string]struct{ verb, edit, want string }{
		"another's new finalizer survives":  {"patch", `{"metadata":{"finalizers":["` + ours + `","` + othersFinalizer + `"]}}`, "active recorded terminating"},
		"a child taken away is not deleted": {"delete", `{"metadata":{"labels":null,"finalizers":["` + ours + `"]}}`, "unlabelled recorded"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.createChild("pod", w.createParent("web"))
			var status <-chan int
			w.start(setup{reconcile: deleteAfter(0), prepare: func(ctx context.Context, p *process) context.Context {
				status = w.race(p, test.verb, func(ctx context.Context) error {
					_, err := env.Kube.CoreV1().Pods(w.namespace).Patch(ctx, "pod", types.MergePatchType, []byte(test.edit), metav1.PatchOptions{})
					return err
				})
				return ctx
			}})
			w.until("the write", func() bool { return len(status) > 0 })
			if code := <-status; code != http.StatusConflict {
				t.Errorf("the server answered %d, want a conflict", code)
			}
			w.await("pod", test.want)
		})
	}
}

func TestAMalformedOrCopiedRecordDeletesNothing(t *testing.T) {
	w := newWorld(t)
	parent := w.createParent("web")
	w.createChild("malformed", parent, func(pod *corev1.Pod) { pod.Annotations = map[string]string{ours: "yesterday"} })
	copied := w.createChild("copied", parent)
	copied.UID = "the-original"
	w.record(copied, time.Now().Add(-time.Hour))

	p := w.start(setup{reconcile: idle, prepare: func(ctx context.Context, _ *process) context.Context {
		return controller.WithEventRecorder(ctx, nil) // as under sharedmain
	}})
	w.awaitEvent("malformed", "MalformedCleanup")
	w.awaitEvent("copied", "MalformedCleanup")
	w.deleteParent("web", metav1.DeletePropagationBackground)
	w.await("malformed", "active recorded")
	w.await("copied", "active recorded")
	if deletes := p.proxy.Requests(verb("delete", "pods")); len(deletes) > 0 {
		t.Errorf("deleted: %v", deletes)
	}
}
