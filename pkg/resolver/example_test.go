package resolver_test

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"
	"knative.dev/pkg/apis"
	duckv1 "knative.dev/pkg/apis/duck/v1"
	fakedynamicclient "knative.dev/pkg/injection/clients/dynamicclient/fake"
	"knative.dev/pkg/network"

	duckfake "github.com/duckwatch/duckwatch/pkg/duck/fake"
	"github.com/duckwatch/duckwatch/pkg/resolver"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

func ExampleResolve() {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	ctx, _ = fakedynamicclient.With(ctx, scheme.Scheme, &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "orders"}})
	ctx, _ = duckfake.With(ctx)

	sink := duckv1.Destination{
		Ref: &duckv1.KReference{APIVersion: "v1", Kind: "Service", Name: "orders"},
		URI: &apis.URL{Path: "/events"},
	}
	observer := types.NamespacedName{Namespace: "shop", Name: "web"}
	err := tracker.New(ctx, func(types.NamespacedName) {}).Observe(ctx, observer, func(ctx context.Context) error {
		address, err := resolver.Resolve(ctx, sink)
		if err != nil {
			return err
		}
		fmt.Println(address.URL.Host == "orders.shop.svc."+network.GetClusterDomainName(), address.URL.Path)
		return nil
	})
	fmt.Println(err)

	// Output:
	// true /events
	// <nil>
}
