package fake_test

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	fakedynamicclient "knative.dev/pkg/injection/clients/dynamicclient/fake"

	"github.com/duckwatch/duckwatch/pkg/apply"
	duckfake "github.com/duckwatch/duckwatch/pkg/duck/fake"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

func Example_set() {
	ctx, parent := context.Background(), newGateway("shop", "web", "example.com")

	ctx, client := fakedynamicclient.With(ctx, runtime.NewScheme(), parent)
	ctx, cluster := duckfake.With(ctx)

	t := tracker.New(ctx, func(types.NamespacedName) {})
	reconcile := func() {
		must(t.Observe(ctx, web, func(ctx context.Context) error {
			set := apply.NewSet(ctx, "example.com/gateway", parent.DeepCopy())
			err := set.Sync(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "web"}, Data: map[string]string{"port": "80"}})
			fmt.Println(set.Children()[0].Action)
			return err
		}))
	}

	reconcile() // creates the ConfigMap
	configMaps := client.Resource(corev1.SchemeGroupVersion.WithResource("configmaps")).Namespace("shop")
	_, err := configMaps.Patch(ctx, "web", types.MergePatchType, []byte(`{"data": {"port": "81"}}`), metav1.PatchOptions{})
	must(err)
	fmt.Println(cluster.Woken())
	reconcile() // repairs it
	// Output:
	// Created
	// [shop/web]
	// Repaired
}

func must(err error) {
	if err != nil {
		panic(err)
	}
}
