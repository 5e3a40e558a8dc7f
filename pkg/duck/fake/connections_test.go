package fake_test

import (
	"context"
	"errors"
	"slices"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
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

func TestEveryCallFollowsItsContextAndRevokeAppliesToWrites(t *testing.T) {
	changed := newGateway("shop", "edge", "changed")
	failure := func(_ any, err error) error { return err }
	for verb, call := range map[string]func(context.Context, dynamic.ResourceInterface) error{
		"get": func(ctx context.Context, c dynamic.ResourceInterface) error {
			return failure(c.Get(ctx, "edge", metav1.GetOptions{}))
		},
		"list": func(ctx context.Context, c dynamic.ResourceInterface) error {
			return failure(c.List(ctx, metav1.ListOptions{}))
		},
		"watch": func(ctx context.Context, c dynamic.ResourceInterface) error {
			return failure(c.Watch(ctx, metav1.ListOptions{}))
		},
		"create": func(ctx context.Context, c dynamic.ResourceInterface) error {
			return failure(c.Create(ctx, newGateway("shop", "new", "changed"), metav1.CreateOptions{}))
		},
		"update": func(ctx context.Context, c dynamic.ResourceInterface) error {
			return failure(c.Update(ctx, changed, metav1.UpdateOptions{}))
		},
		"update of status": func(ctx context.Context, c dynamic.ResourceInterface) error {
			return failure(c.UpdateStatus(ctx, changed, metav1.UpdateOptions{}))
		},
		"patch": func(ctx context.Context, c dynamic.ResourceInterface) error {
			return failure(c.Patch(ctx, "edge", types.MergePatchType, []byte(`{"host": "changed"}`), metav1.PatchOptions{}))
		},
		"delete": func(ctx context.Context, c dynamic.ResourceInterface) error {
			return c.Delete(ctx, "edge", metav1.DeleteOptions{})
		},
	} {
		t.Run(verb, func(t *testing.T) {
			writes := !slices.Contains([]string{"get", "list", "watch"}, verb)
			f := setUp(t, newGateway("shop", "edge", "same"))
			c, there := f.Client().Resource(gateways).Namespace("shop"), duck.WithCluster(f.ctx, "far", &rest.Config{Host: "https://far.example.com"})
			asJane := duck.WithImpersonation(there, rest.ImpersonationConfig{UserName: "jane"})
			expect := func(err error, what string, is func(error) bool) {
				t.Helper()
				if !is(err) {
					t.Errorf("want %s, got %v", what, err)
				}
			}
			expect(call(there, c), "an outage", apierrors.IsServiceUnavailable)
			expect(call(duck.WithImpersonation(f.ctx, rest.ImpersonationConfig{}), c), "a refusal", func(err error) bool { return errors.Is(err, duck.ErrRefused) })

			farClient := dynamicfake.NewSimpleDynamicClient(runtime.NewScheme(), newGateway("shop", "edge", "same"))
			far := f.Connect("far", farClient)
			far.InstallKind(duckfake.Kind{GroupVersionKind: gateway, Resource: gateways.Resource})
			far.Revoke(gateway.GroupKind(), "shop")
			expect(call(there, c), "the controller to be forbidden", apierrors.IsForbidden)
			if writes {
				expect(call(f.ctx, farClient.Resource(gateways).Namespace("shop")), "the fake dynamic client to be forbidden", apierrors.IsForbidden)
			}
			far.RevokeImpersonation("jane")
			expect(call(asJane, c), "impersonation to be forbidden", apierrors.IsForbidden)
			far.GrantImpersonation("jane")
			expect(call(asJane, c), "jane to be allowed", func(err error) bool { return err == nil })

			for ctx, want := range map[context.Context]bool{f.ctx: false, asJane: writes} {
				all, err := c.List(ctx, metav1.ListOptions{})
				if err != nil {
					t.Fatal(err)
				}
				if got := len(all.Items) != 1 || all.Items[0].Object["host"] != "same"; got != want {
					t.Errorf("changed is %v, want %v: %v", got, want, all.Items)
				}
			}
		})
	}
}
