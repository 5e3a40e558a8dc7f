package apply_test

import (
	"context"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/duckwatch/duckwatch/pkg/apply"
)

// A ConfigMap stands in for the reconciled kind.
func reconcileShop(ctx context.Context, shop *corev1.ConfigMap) error {
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: shop.Name}, StringData: map[string]string{"user": "shop"}}
	database := &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Name: shop.Name + "-database"}}
	deployment := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Name: shop.Name}}
	service := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Name: shop.Name}}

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
	_ = reconcileShop
}
