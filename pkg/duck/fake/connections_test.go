package fake_test

import (
	"context"
	"slices"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	dynamicfake "k8s.io/client-go/dynamic/fake"
	"k8s.io/client-go/rest"

	"github.com/duckwatch/duckwatch/pkg/duck"
	duckfake "github.com/duckwatch/duckwatch/pkg/duck/fake"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

func TestAnotherClusterHasItsOwnObjectsRightsAndOutages(t *testing.T) {
	f := setUp(t, newGateway("shop", "edge", "here"))
	expect := func(woken bool, want string) {
		t.Helper()
		if got := f.Woken(); slices.Equal(got, []types.NamespacedName{web}) != woken {
			t.Fatalf("before %q, these were woken: %v", want, got)
		}
		var host string
		err := f.tracker.Observe(f.ctx, web, func(ctx context.Context) error {
			ctx = duck.WithCluster(ctx, "far", &rest.Config{Host: "https://far.example.com"})
			value, err := tracker.Field(duck.WithImpersonation(ctx, rest.ImpersonationConfig{UserName: "jane"}), edge, ".host")
			host, _ = value.(string)
			return err
		})
		if got := host + tracker.Reason(err); got != want {
			t.Fatalf("got %q (%v), want %q", got, err, want)
		}
	}
	expect(false, "Unavailable")

	client := dynamicfake.NewSimpleDynamicClient(runtime.NewScheme(), newGateway("shop", "edge", "there"))
	far := f.Connect("far", client)
	far.InstallKind(duckfake.Kind{GroupVersionKind: gateway, Resource: gateways.Resource})
	expect(true, "there")
	if _, err := client.Resource(gateways).Namespace("shop").Update(f.ctx, newGateway("shop", "edge", "moved"), metav1.UpdateOptions{}); err != nil {
		t.Fatal(err)
	}
	expect(true, "moved")

	f.As("jane").Revoke(gateway.GroupKind(), "shop")
	far.Revoke(gateway.GroupKind(), "shop")
	expect(false, "moved")
	far.As("jane").Revoke(gateway.GroupKind(), "shop")
	expect(true, "Forbidden")
	f.Disconnect("far")
	expect(true, "Unavailable")
}
