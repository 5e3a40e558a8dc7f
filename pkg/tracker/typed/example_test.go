package typed_test

import (
	"context"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"
	fakedynamicclient "knative.dev/pkg/injection/clients/dynamicclient/fake"

	"github.com/duckwatch/duckwatch/pkg/client/injection/ducks/podspecable"
	duckfake "github.com/duckwatch/duckwatch/pkg/duck/fake"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

func ExampleReader() {
	api := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "api"}}
	api.Spec.Template.Spec.Containers = []corev1.Container{{Image: "api:1"}}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	ctx, _ = fakedynamicclient.With(ctx, scheme.Scheme, api)
	ctx, _ = duckfake.With(ctx)

	workloads := podspecable.Get(ctx)
	subject := tracker.Reference{APIVersion: "apps/v1", Kind: "Deployment", Namespace: "shop", Name: "api"}

	observer := types.NamespacedName{Namespace: "shop", Name: "web"}
	err := tracker.New(ctx, func(types.NamespacedName) {}).Observe(ctx, observer, func(ctx context.Context) error {
		workload, err := workloads.Get(ctx, subject)
		if err != nil {
			return err
		}
		fmt.Println(workload.Spec.Template.Spec.Containers[0].Image)
		return nil
	})
	fmt.Println(err)

	// A live read needs neither a pass nor a context that holds the factory.
	if live, err := workloads.GetLive(context.Background(), subject); err == nil {
		fmt.Println(live.Name)
	}
	all, err := workloads.ListLive(context.Background(),
		tracker.Reference{APIVersion: "apps/v1", Kind: "Deployment", Namespace: "shop", Selector: &metav1.LabelSelector{}})
	fmt.Println(len(all), err)

	// Output:
	// api:1
	// <nil>
	// api
	// 1 <nil>
}
