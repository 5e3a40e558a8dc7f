package children_test

import (
	"context"
	"fmt"
	"log"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/record"
	"knative.dev/pkg/controller"
	fakedynamicclient "knative.dev/pkg/injection/clients/dynamicclient/fake"
	"knative.dev/pkg/logging"
	pkgreconciler "knative.dev/pkg/reconciler"

	duckfake "github.com/duckwatch/duckwatch/pkg/duck/fake"
	"github.com/duckwatch/duckwatch/pkg/reconciler"
	"github.com/duckwatch/duckwatch/pkg/reconciler/children"
)

// Reconciler keeps the result of a Job's Pod, and the Pod for an hour more.
type Reconciler struct {
	pods *children.Controller[corev1.Pod]
	job  *batchv1.Job
}

func (r *Reconciler) ReconcileKind(ctx context.Context, job *batchv1.Job) pkgreconciler.Event {
	pods, err := r.pods.List(job)
	if err != nil {
		return err // job is woken when the answer changes
	}
	for _, pod := range pods {
		if pod.Status.Phase == corev1.PodSucceeded {
			job.Status.Succeeded = 1 // stored before the request takes effect
			if err := r.pods.DeleteAfter(ctx, pod, time.Hour); err != nil {
				return err
			}
		}
	}
	return nil
}

// Reconcile stands in for generated code.
func (r *Reconciler) Reconcile(ctx context.Context, _ string) error {
	return r.ReconcileKind(ctx, r.job)
}

func Example() {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	// sharedmain provides all of these.
	ctx, client := fakedynamicclient.With(ctx, scheme.Scheme)
	ctx, _ = duckfake.With(controller.WithEventRecorder(ctx, &record.FakeRecorder{}))
	informer := cache.NewSharedInformer(&cache.ListWatch{}, &batchv1.Job{}, 0)

	r := &Reconciler{job: &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "backup", UID: "1"}}}
	impl := controller.NewContext(ctx, r, controller.ControllerOptions{Logger: logging.FromContext(ctx)})
	defer impl.WorkQueue().ShutDown()
	reconciler.Attach(ctx, impl, informer)
	pods, err := children.New[corev1.Pod](ctx, impl, informer, children.Config{
		Name:   "example.dev/job-pod",
		Parent: batchv1.SchemeGroupVersion.WithKind("Job"),
		Child:  corev1.SchemeGroupVersion.WithKind("Pod"),
	})
	must(err)
	r.pods = pods

	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "backup-1"}}
	pod.Status.Phase = corev1.PodSucceeded
	pods.Claim(r.job, pod)
	must(client.Tracker().Add(toUnstructured(pod)))
	must(informer.GetStore().Add(r.job))

	// Do by hand what impl.Run would.
	leader := impl.Reconciler.(pkgreconciler.LeaderAware)
	must(leader.Promote(pkgreconciler.UniversalBucket(), func(pkgreconciler.Bucket, types.NamespacedName) {}))
	must(impl.Reconciler.Reconcile(ctx, "shop/backup"))
	for worked := true; worked; {
		worked, err = pods.Step(ctx)
		must(err)
	}

	listed, err := pods.List(r.job)
	must(err)
	_, recorded := listed[0].Annotations["example.dev/job-pod"]
	fmt.Println("succeeded:", r.job.Status.Succeeded, "deletion recorded:", recorded)
	// Output: succeeded: 1 deletion recorded: true
}

func must(err error) {
	if err != nil {
		log.Panic(err)
	}
}
