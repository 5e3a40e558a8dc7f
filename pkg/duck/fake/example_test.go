package fake_test

import (
	"context"
	"fmt"
	"log"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	fakedynamicclient "knative.dev/pkg/injection/clients/dynamicclient/fake"

	duckfake "github.com/duckwatch/duckwatch/pkg/duck/fake"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

func Example() {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	ctx, cluster := duckfake.With(ctx)
	t := tracker.New(ctx, func(types.NamespacedName) {})

	web := types.NamespacedName{Namespace: "shop", Name: "web"}
	orders := tracker.Reference{APIVersion: "db.example.com/v1", Kind: "Database", Name: "orders"}
	reconcile := func() {
		woken := cluster.Woken()
		err := t.Observe(ctx, web, func(ctx context.Context) error {
			endpoint, err := tracker.Field(ctx, orders, ".status.endpoint")
			if err == nil {
				fmt.Println(woken, endpoint)
			}
			return err
		})
		if err != nil {
			fmt.Println(woken, tracker.Reason(err))
		}
	}
	reconcile()

	kind := orders.GroupVersionKind()
	cluster.InstallKind(duckfake.Kind{GroupVersionKind: kind})
	reconcile()

	database := &unstructured.Unstructured{Object: map[string]any{"status": map[string]any{"endpoint": "db:5432"}}}
	database.SetGroupVersionKind(kind)
	database.SetName("orders")
	databases := schema.GroupVersionResource{Group: "db.example.com", Version: "v1", Resource: "databases"}
	if _, err := fakedynamicclient.Get(ctx).Resource(databases).Namespace("shop").Create(ctx, database, metav1.CreateOptions{}); err != nil {
		log.Print(err)
	}
	reconcile()

	cluster.Revoke(kind.GroupKind(), "shop")
	reconcile()

	// Output:
	// [] UnknownKind
	// [shop/web] NotFound
	// [shop/web] db:5432
	// [shop/web] Forbidden
}
