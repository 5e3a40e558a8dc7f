package fake_test

import (
	"context"
	"errors"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/duckwatch/duckwatch/pkg/apply"
	ctrlfake "github.com/duckwatch/duckwatch/pkg/ctrlruntime/fake"
)

// A Shop is a kind that only the client's scheme knows.
type Shop struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Status            struct {
		Phase string `json:"phase,omitempty"`
	} `json:"status"`
}

func (s *Shop) DeepCopyObject() runtime.Object {
	return &Shop{s.TypeMeta, *s.DeepCopy(), s.Status}
}

func withShop(t *testing.T) *fake.ClientBuilder {
	own := runtime.NewScheme()
	own.AddKnownTypes(schema.GroupVersion{Group: "example.com", Version: "v1"}, &Shop{})
	if err := scheme.AddToScheme(own); err != nil {
		t.Fatal(err)
	}
	return fake.NewClientBuilder().WithScheme(own).WithObjects(&Shop{ObjectMeta: inShop}).WithStatusSubresource(&Shop{})
}

// syncing returns a reconciler that syncs what declare returns, and then writes its status.
func syncing(c client.Client, declare func(context.Context) []apply.Object) *ctrlfake.Reconciler {
	return ctrlfake.Attach(c, reconcile.Func(func(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
		shop := &Shop{}
		if err := c.Get(ctx, request.NamespacedName, shop); err != nil {
			return reconcile.Result{}, err
		}
		err := apply.NewSet(ctx, "example.com/shop", shop).Sync(ctx, declare(ctx)...)
		shop.Status.Phase = "Synced"
		return reconcile.Result{}, errors.Join(err, c.Status().Update(ctx, shop))
	}))
}

func aService(context.Context) []apply.Object {
	return []apply.Object{&corev1.Service{ObjectMeta: inShop, Spec: corev1.ServiceSpec{Ports: []corev1.ServicePort{{Port: 80}}}}}
}

func TestASetWritesOnlyForDriftHoweverTheClientIsBuiltAndAttached(t *testing.T) {
	for name, builder := range map[string]*fake.ClientBuilder{"plain": withShop(t), "with managedFields": withShop(t).WithReturnManagedFields()} {
		t.Run(name, func(t *testing.T) {
			c, service := builder.Build(), &corev1.Service{}
			pass := func(wantVersion string) {
				t.Helper()
				_, err := syncing(c, aService).Reconcile(t.Context(), web)
				if err = errors.Join(err, c.Get(t.Context(), web.NamespacedName, service)); err != nil || service.ResourceVersion != wantVersion || service.Spec.Ports[0].Port != 80 {
					t.Fatalf("got %v and %+v, want port 80 in version %s", err, service, wantVersion)
				}
			}
			pass("1")
			pass("1")
			service.Spec.Ports = nil
			if err := c.Update(t.Context(), service); err != nil {
				t.Fatal(err)
			}
			pass("3")
			pass("3")
		})
	}
}

func TestAnIgnoredFailedReadOfTheClientStopsPruning(t *testing.T) {
	for name, read := range map[string]func(context.Context, client.Client) error{
		"Get": func(ctx context.Context, c client.Client) error {
			return c.Get(ctx, web.NamespacedName, &corev1.Secret{})
		},
		"List": func(ctx context.Context, c client.Client) error { return c.List(ctx, &corev1.SecretList{}) },
	} {
		t.Run(name, func(t *testing.T) {
			c := ctrlfake.NewClient(withShop(t).Build())
			r := syncing(c, func(ctx context.Context) []apply.Object {
				if apierrors.IsForbidden(read(ctx, c)) {
					return nil
				}
				return aService(ctx)
			})
			if _, err := r.Reconcile(t.Context(), web); err != nil {
				t.Fatal(err)
			}
			r.Revoke(schema.GroupKind{Kind: "Secret"}, "shop")
			if _, err := r.Reconcile(t.Context(), web); !apierrors.IsForbidden(err) {
				t.Errorf("got %v, want the error of the read", err)
			}
			if err := c.Get(t.Context(), web.NamespacedName, &corev1.Service{}); err != nil {
				t.Errorf("the child was pruned: %v", err)
			}
		})
	}
}

func TestAnInterceptorCanRefuseASetsWrite(t *testing.T) {
	c := withShop(t).WithInterceptorFuncs(interceptor.Funcs{Create: func(context.Context, client.WithWatch, client.Object, ...client.CreateOption) error {
		return apierrors.NewTooManyRequests("slow down", 1)
	}}).Build()
	if _, err := syncing(c, aService).Reconcile(t.Context(), web); !apierrors.IsTooManyRequests(err) {
		t.Errorf("got %v, want the interceptor's error", err)
	}
}
