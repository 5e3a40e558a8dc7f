package fake_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"

	autoscalingv1 "k8s.io/api/autoscaling/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	applycorev1 "k8s.io/client-go/applyconfigurations/core/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	ctrlfake "github.com/duckwatch/duckwatch/pkg/ctrlruntime/fake"
	"github.com/duckwatch/duckwatch/pkg/duck"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

func atEdge(ctx context.Context) context.Context {
	return duck.WithCluster(ctx, "edge", &rest.Config{Host: "https://edge.example.com"})
}

func as(ctx context.Context, user string) context.Context {
	return duck.WithImpersonation(ctx, rest.ImpersonationConfig{UserName: user})
}

var inShop = metav1.ObjectMeta{Namespace: "shop", Name: "web"}

// A cleaner deletes a Secret at the edge, and then at home as the tenant.
type cleaner struct{ client.Client }

func (c *cleaner) Reconcile(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
	secret := &corev1.Secret{ObjectMeta: inShop}
	return reconcile.Result{}, errors.Join(c.Delete(atEdge(ctx), secret), c.Delete(as(ctx, "tenant"), secret))
}

func ExampleNewClient() {
	home, edge := fake.NewFakeClient(&corev1.Secret{ObjectMeta: inShop}), fake.NewFakeClient(&corev1.Secret{ObjectMeta: inShop})
	c := ctrlfake.NewClient(home)
	c.Connect("edge", edge)
	r := ctrlfake.Attach(c, &cleaner{Client: c})
	r.As("tenant").Revoke(schema.GroupKind{Kind: "Secret"}, "shop")

	ctx := context.Background()
	_, err := r.Reconcile(ctx, web)
	fmt.Println("forbidden:", apierrors.IsForbidden(err))
	fmt.Println("at home:", home.Get(ctx, web.NamespacedName, &corev1.Secret{}))
	fmt.Println("at the edge:", edge.Get(ctx, web.NamespacedName, &corev1.Secret{}))
	// Output:
	// forbidden: true
	// at home: <nil>
	// at the edge: secrets "web" not found
}

func TestEveryCallFollowsItsContextAndItsRights(t *testing.T) {
	patch, owner := client.RawPatch(types.MergePatchType, []byte("{}")), client.FieldOwner("test")
	pod := func() *corev1.Pod { return &corev1.Pod{ObjectMeta: inShop} }
	for name, call := range map[string]func(context.Context, client.WithWatch) error{
		"Get": func(ctx context.Context, c client.WithWatch) error { return c.Get(ctx, web.NamespacedName, pod()) },
		"List": func(ctx context.Context, c client.WithWatch) error {
			return c.List(ctx, &corev1.PodList{}, client.InNamespace("shop"))
		},
		"Watch": func(ctx context.Context, c client.WithWatch) error {
			_, err := c.Watch(ctx, &corev1.PodList{})
			return err
		},
		"Create": func(ctx context.Context, c client.WithWatch) error { return c.Create(ctx, pod()) },
		"Update": func(ctx context.Context, c client.WithWatch) error { return c.Update(ctx, pod()) },
		"Patch":  func(ctx context.Context, c client.WithWatch) error { return c.Patch(ctx, pod(), patch) },
		"Apply": func(ctx context.Context, c client.WithWatch) error {
			return c.Apply(ctx, applycorev1.Pod("web", "shop"), owner)
		},
		"Delete": func(ctx context.Context, c client.WithWatch) error { return c.Delete(ctx, pod()) },
		"DeleteAllOf": func(ctx context.Context, c client.WithWatch) error {
			return c.DeleteAllOf(ctx, pod(), client.InNamespace("shop"))
		},
		"a subresource's Get": func(ctx context.Context, c client.WithWatch) error {
			return c.SubResource("scale").Get(ctx, pod(), &autoscalingv1.Scale{})
		},
		"a subresource's Create": func(ctx context.Context, c client.WithWatch) error {
			return c.SubResource("eviction").Create(ctx, pod(), pod())
		},
		"a subresource's Update": func(ctx context.Context, c client.WithWatch) error { return c.Status().Update(ctx, pod()) },
		"a subresource's Patch":  func(ctx context.Context, c client.WithWatch) error { return c.Status().Patch(ctx, pod(), patch) },
		"a subresource's Apply": func(ctx context.Context, c client.WithWatch) error {
			return c.Status().Apply(ctx, applycorev1.Pod("web", "shop"), owner)
		},
	} {
		t.Run(name, func(t *testing.T) {
			// Only the edge has a client that works, so a call that reaches home panics.
			c, pods := ctrlfake.NewClient(schemeOnly{scheme: fake.NewFakeClient()}), schema.GroupKind{Kind: "Pod"}
			r, ctx := ctrlfake.Attach(c, nil), t.Context()
			expect := func(ctx context.Context, what string, is func(error) bool) {
				t.Helper()
				if err := call(ctx, c); !is(err) {
					t.Errorf("want %s, got %v", what, err)
				}
			}
			want := fmt.Sprint(call(ctx, fake.NewFakeClient(pod())))
			expect(atEdge(ctx), "an outage", apierrors.IsServiceUnavailable)
			edge := c.Connect("edge", fake.NewFakeClient(pod()))
			r.Revoke(pods, "shop")
			expect(ctx, "the controller to be forbidden at home", apierrors.IsForbidden)
			edge.As("tenant").Revoke(pods, "shop")
			expect(as(atEdge(ctx), "tenant"), "the tenant to be forbidden", apierrors.IsForbidden)
			edge.RevokeImpersonation("stranger")
			expect(as(atEdge(ctx), "stranger"), "impersonation to be forbidden", apierrors.IsForbidden)
			expect(as(ctx, ""), "a refusal", func(err error) bool { return errors.Is(err, duck.ErrRefused) })
			expect(atEdge(ctx), want, func(err error) bool { return fmt.Sprint(err) == want })
		})
	}
}

// schemeOnly knows the kinds of objects, and has no other method.
type schemeOnly struct {
	client.WithWatch
	scheme client.Client
}

func (s schemeOnly) GroupVersionKindFor(o runtime.Object) (schema.GroupVersionKind, error) {
	return s.scheme.GroupVersionKindFor(o)
}

func TestAWriteToAnotherClusterWakesThoseWhoReadItThere(t *testing.T) {
	c := ctrlfake.NewClient(fake.NewFakeClient())
	c.Connect("edge", fake.NewFakeClient())
	var reason string
	r := ctrlfake.Attach(c, reconcile.Func(func(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
		_, err := tracker.Get[corev1.Secret](atEdge(ctx), tracker.Reference{APIVersion: "v1", Kind: "Secret", Name: "web"})
		reason = tracker.Reason(err)
		return reconcile.Result{}, err
	}))
	for _, step := range []struct {
		ctx   context.Context
		woken []types.NamespacedName
	}{{t.Context(), nil}, {atEdge(t.Context()), []types.NamespacedName{web.NamespacedName}}} {
		if _, err := r.Reconcile(t.Context(), web); err != nil || reason != "NotFound" {
			t.Fatalf("the read gave %q and %v", reason, err)
		}
		if err := c.Create(step.ctx, &corev1.Secret{ObjectMeta: inShop}); err != nil {
			t.Fatal(err)
		}
		if woken := r.Woken(); !slices.Equal(woken, step.woken) {
			t.Errorf("woken: %v, want %v", woken, step.woken)
		}
	}
}
