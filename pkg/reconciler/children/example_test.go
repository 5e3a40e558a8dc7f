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
	fakekubeclient "knative.dev/pkg/client/injection/kube/client/fake"
	"knative.dev/pkg/controller"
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
		}
		switch {
		case pod.DeletionTimestamp != nil: // somebody has deleted it, and our finalizer holds it
			err = r.pods.Release(ctx, pod)
		case pod.Status.Phase == corev1.PodSucceeded:
			err = r.pods.DeleteAfter(ctx, pod, time.Hour)
		}
		if err != nil {
			return err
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
	ctx, kube := fakekubeclient.With(controller.WithEventRecorder(ctx, &record.FakeRecorder{}))
	ctx, cluster := duckfake.With(ctx)
	cluster.Share(&kube.Fake, scheme.Scheme) // what the typed client writes, the child controller sees
	cluster.EnforceFinalizers()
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

	client := kube.CoreV1().Pods("shop")
	for name, phase := range map[string]corev1.PodPhase{"done": corev1.PodSucceeded, "evicted": corev1.PodRunning} {
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name}, Status: corev1.PodStatus{Phase: phase}}
		must(pods.Claim(ctx, r.job, pod))
		_, err = client.Create(ctx, pod, metav1.CreateOptions{})
		must(err)
	}
	must(client.Delete(ctx, "evicted", metav1.DeleteOptions{}))
	must(informer.GetStore().Add(r.job))
	show := func() {
		listed, err := pods.List(r.job)
		must(err)
		for _, pod := range listed {
			_, recorded := pod.Annotations["example.dev/job-pod"]
			fmt.Println(" ", pod.Name, "terminating:", pod.DeletionTimestamp != nil, "deletion recorded:", recorded)
		}
	}

	// Do by hand what impl.Run would.
	leader := impl.Reconciler.(pkgreconciler.LeaderAware)
	must(leader.Promote(pkgreconciler.UniversalBucket(), func(pkgreconciler.Bucket, types.NamespacedName) {}))
	fmt.Println("before")
	show()
	must(impl.Reconciler.Reconcile(ctx, "shop/backup"))
	must(pods.Drain(ctx)) // carries out what the pass asked for

	fmt.Println("after, with succeeded at", r.job.Status.Succeeded)
	show()
	// Output:
	// before
	//   done terminating: false deletion recorded: false
	//   evicted terminating: true deletion recorded: false
	// after, with succeeded at 1
	//   done terminating: false deletion recorded: true
}

func must(err error) {
	if err != nil {
		log.Panic(err)
	}
}
