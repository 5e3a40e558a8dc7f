package apply_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/duckwatch/duckwatch/pkg/apply"
	ctrlfake "github.com/duckwatch/duckwatch/pkg/ctrlruntime/fake"
	"github.com/duckwatch/duckwatch/pkg/duck"
)

// A ConfigMap stands in for the reconciled kind.
type Shop = corev1.ConfigMap

func reconcileShop(ctx context.Context, shop *Shop) error {
	secret := &corev1.Secret{ObjectMeta: named(shop.Name), StringData: map[string]string{"user": "shop"}}
	database := &batchv1.Job{ObjectMeta: named(shop.Name + "-database")}
	deployment := &appsv1.Deployment{ObjectMeta: named(shop.Name)}
	service := &corev1.Service{ObjectMeta: named(shop.Name)}

	set := apply.NewSet(ctx, "example.com/shop", shop)
	if shop.DeletionTimestamp != nil {
		return set.Finalize(ctx)
	}
	if err := set.Apply(ctx, secret, database); err != nil {
		return err // includes "not ready yet": shop is woken when that changes
	}
	return set.Sync(ctx, deployment, service) // applies these, and prunes whatever this pass has not applied
}

func ExampleNewSet() {
	c := newCluster()
	c.pass(reconcileShop)

	c.setStatus(&batchv1.Job{ObjectMeta: named("web-database")}, `{"conditions": [{"type": "Complete", "status": "True"}]}`)
	fmt.Println("woken:", c.Woken())
	c.pass(reconcileShop)

	c.setStatus(&appsv1.Deployment{ObjectMeta: named("web")}, available)
	c.pass(reconcileShop)
	// Output:
	// waiting for Job "shop/web-database"
	// woken: [shop/web]
	// waiting for Deployment "shop/web"
	// done
}

func ExampleKeep() {
	c := newCluster()
	c.pass(func(ctx context.Context, shop *Shop) error {
		orders := &corev1.ConfigMap{ObjectMeta: named("orders")}
		cache := &corev1.ConfigMap{ObjectMeta: named("cache")}
		set := apply.NewSet(ctx, "example.com/shop", shop)
		return set.Sync(ctx, apply.Keep(orders), cache)
	})

	c.pass(func(ctx context.Context, shop *Shop) error {
		set := apply.NewSet(ctx, "example.com/shop", shop)
		defer printChildren(set)
		return set.Sync(ctx)
	})
	// Output:
	// done
	// Pruned ConfigMap cache
	// Kept ConfigMap orders
	// done
}

func ExampleOnlyAtCreation() {
	declare := func(ctx context.Context, shop *Shop) error {
		deployment := &appsv1.Deployment{ObjectMeta: named("web"), Spec: appsv1.DeploymentSpec{Replicas: new(int32(2))}}
		set := apply.NewSet(ctx, "example.com/shop", shop)
		err := set.Sync(ctx, apply.OnlyAtCreation(deployment, "spec.replicas"))
		fmt.Println("replicas:", *deployment.Spec.Replicas)
		return err
	}
	c := newCluster()
	c.pass(declare)

	// An autoscaler has its say.
	must(c.Patch(context.Background(), &appsv1.Deployment{ObjectMeta: named("web")}, merge(`{"spec": {"replicas": 5}}`)))
	c.pass(declare)
	// Output:
	// replicas: 2
	// waiting for Deployment "shop/web"
	// replicas: 5
	// waiting for Deployment "shop/web"
}

// A server refuses a change to a Job's pods. With the mark, the set then deletes the Job and creates it again.
func ExampleRecreate() {
	newCluster().pass(func(ctx context.Context, shop *Shop) error {
		migration := &batchv1.Job{ObjectMeta: named("migration")}
		set := apply.NewSet(ctx, "example.com/shop", shop)
		err := set.Sync(ctx, apply.Recreate(migration))
		fmt.Println("recreate:", migration.Annotations["duckwatch.dev/recreate"])
		return err
	})
	// Output:
	// recreate: true
	// waiting for Job "shop/migration"
}

// By the usual rule a Job is ready once it has started. This one must have completed.
func ExampleReadyWhen() {
	migrate := func(ctx context.Context, shop *Shop) error {
		completed := apply.ReadyWhen(schema.GroupKind{Group: "batch", Kind: "Job"}, func(job *batchv1.Job) bool {
			return job.Status.CompletionTime != nil
		})
		set := apply.NewSet(ctx, "example.com/shop", shop, completed)
		return set.Sync(ctx, &batchv1.Job{ObjectMeta: named("migration")})
	}
	c := newCluster()
	c.pass(migrate)

	job := &batchv1.Job{ObjectMeta: named("migration")}
	c.setStatus(job, `{"startTime": "2026-01-01T00:00:00Z"}`)
	fmt.Println("woken by its start:", c.Woken())
	c.setStatus(job, `{"completionTime": "2026-01-01T00:05:00Z"}`)
	fmt.Println("woken by its end:", c.Woken())
	c.pass(migrate)
	// Output:
	// waiting for Job "shop/migration"
	// woken by its start: []
	// woken by its end: [shop/web]
	// done
}

func ExampleSet_Children() {
	newCluster().pass(func(ctx context.Context, shop *Shop) error {
		deployment, service := &appsv1.Deployment{ObjectMeta: named("web")}, &corev1.Service{ObjectMeta: named("web")}
		set := apply.NewSet(ctx, "example.com/shop", shop)
		err := set.Sync(ctx, deployment, service)
		for _, child := range set.Children() {
			fmt.Println(child.Kind, child.Name, child.Action, child.Ready)
		}
		return err
	})
	// Output:
	// Deployment web Created false
	// Service web Created true
	// waiting for Deployment "shop/web"
}

func ExampleSet_Abandon() {
	deploy := func(ctx context.Context, shop *Shop) error {
		ctx = duck.WithCluster(ctx, "edge", &rest.Config{Host: "https://edge.example.com"})
		set := apply.NewSet(ctx, "example.com/shop", shop)
		if shop.DeletionTimestamp != nil {
			if shop.Annotations["example.com/abandon"] == "true" {
				return set.Abandon(ctx)
			}
			return set.Finalize(ctx)
		}
		return set.Sync(ctx, &corev1.Service{ObjectMeta: named("web")})
	}
	c, ctx, shop := newCluster(), context.Background(), &Shop{ObjectMeta: named("web")}
	c.Connect("edge", fake.NewFakeClient())
	c.pass(deploy)

	c.Disconnect("edge")
	must(c.Delete(ctx, shop))
	c.pass(deploy)

	must(c.Patch(ctx, shop, merge(`{"metadata": {"annotations": {"example.com/abandon": "true"}}}`)))
	c.pass(deploy)
	fmt.Println(c.Get(ctx, client.ObjectKeyFromObject(shop), shop))
	// Output:
	// done
	// cannot reach cluster "edge": the test has not connected it
	// done
	// configmaps "web" not found
}

// A cluster is a fake one that has a Shop.
type cluster struct {
	*ctrlfake.Client
	*ctrlfake.Reconciler
	reconcile func(context.Context, *Shop) error
}

func newCluster() *cluster {
	c := &cluster{Client: ctrlfake.NewClient(fake.NewFakeClient(&Shop{ObjectMeta: named("web")}))}
	c.Reconciler = ctrlfake.Attach(c.Client, reconcile.Func(func(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
		shop := &Shop{}
		must(c.Get(ctx, request.NamespacedName, shop))
		fmt.Println(cmp.Or(c.reconcile(ctx, shop), errors.New("done")))
		return reconcile.Result{}, nil
	}))
	return c
}

// pass makes one, and prints how it has ended.
func (c *cluster) pass(do func(context.Context, *Shop) error) {
	c.reconcile = do
	_, err := c.Reconcile(context.Background(), reconcile.Request{NamespacedName: types.NamespacedName{Namespace: "shop", Name: "web"}})
	must(err)
}

// setStatus does the work of a child's controller, which a fake lacks.
func (c *cluster) setStatus(child client.Object, status string) {
	must(c.Status().Patch(context.Background(), child, merge(`{"status": `+status+`}`)))
}

const available = `{"replicas": 1, "updatedReplicas": 1, "readyReplicas": 1, "availableReplicas": 1, "conditions": [{"type": "Available", "status": "True"}]}`

func merge(patch string) client.Patch { return client.RawPatch(types.MergePatchType, []byte(patch)) }

func named(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Namespace: "shop", Name: name} }

func printChildren(set *apply.Set) {
	for _, child := range set.Children() {
		fmt.Println(child.Action, child.Kind, child.Name)
	}
}

func must(err error) {
	if err != nil {
		panic(err)
	}
}
