package fake_test

import (
	"context"
	"errors"
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	ctrlfake "github.com/duckwatch/duckwatch/pkg/ctrlruntime/fake"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

var web = reconcile.Request{NamespacedName: client.ObjectKey{Namespace: "shop", Name: "web"}}

func Example() {
	settings := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "settings"}, Data: map[string]string{"colour": "red"}}
	c := fake.NewClientBuilder().WithObjects(settings).Build()
	r := ctrlfake.Attach(c, reconcile.Func(func(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
		colour, err := tracker.Field(ctx, tracker.Reference{APIVersion: "v1", Kind: "ConfigMap", Name: "settings"}, ".data.colour")
		fmt.Println(colour)
		return reconcile.Result{}, err
	}))

	ctx := context.Background()
	_, _ = r.Reconcile(ctx, web)
	settings.Data["colour"] = "blue"
	_ = c.Update(ctx, settings)
	fmt.Println(r.Woken())
	// Output:
	// red
	// [shop/web]
}

func custom(kind, namespace, name string) *unstructured.Unstructured {
	return &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": "example.com/v1", "kind": kind, "metadata": map[string]any{"namespace": namespace, "name": name},
	}}
}

func TestReadsGetTheClientsObjectsAndErrors(t *testing.T) {
	scheme := runtime.NewScheme()
	if err := corev1.AddToScheme(scheme); err != nil {
		t.Fatal(err)
	}
	for _, kind := range []string{"Build", "Region"} {
		scheme.AddKnownTypeWithName(custom(kind, "", "").GroupVersionKind(), &unstructured.Unstructured{})
	}
	c := fake.NewClientBuilder().WithScheme(scheme).
		WithObjects(custom("Build", "shop", "a"), custom("Build", "away", "b"), custom("Region", "", "a"), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "a"}}).
		WithInterceptorFuncs(interceptor.Funcs{Get: func(ctx context.Context, c client.WithWatch, key client.ObjectKey, o client.Object, opts ...client.GetOption) error {
			if key.Name == "forbidden" {
				return apierrors.NewForbidden(corev1.Resource("builds"), key.Name, errors.New("no"))
			}
			return c.Get(ctx, key, o, opts...)
		}}).Build()
	byGroup := func(group, kind, name string) corev1.TypedLocalObjectReference {
		return corev1.TypedLocalObjectReference{APIGroup: &group, Kind: kind, Name: name}
	}
	var got string
	r := ctrlfake.Attach(c, reconcile.Func(func(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
		var errs []error
		got = ""
		for _, ref := range []corev1.TypedLocalObjectReference{
			byGroup("example.com", "Build", "a"), byGroup("example.com", "Build", "b"), byGroup("example.com", "Build", "forbidden"),
			byGroup("example.com", "Region", "a"), byGroup("", "Node", "a"), byGroup("example.com", "Other", "a"),
		} {
			_, err := tracker.Get[metav1.PartialObjectMetadata](ctx, ref)
			got, errs = got+tracker.Reason(err)+",", append(errs, err)
		}
		_, err := tracker.GetLive[struct{}](ctx, tracker.Reference{APIVersion: "example.com/v1", Kind: "Unmade", Name: "a"})
		builds, _ := tracker.List[struct{}](ctx, tracker.Reference{APIVersion: "example.com/v1", Kind: "Build", Namespace: tracker.AllNamespaces, Selector: &metav1.LabelSelector{}})
		got += fmt.Sprint(tracker.Reason(err), ",", len(builds))
		return reconcile.Result{}, errors.Join(errs...)
	}), tracker.WithNamespaces(tracker.AllNamespaces))
	reads := func(want string) {
		t.Helper()
		if _, err := r.Reconcile(t.Context(), web); err != nil || got != want {
			t.Errorf("got %q and %v, want %q", got, err, want)
		}
	}
	reads(",NotFound,Forbidden,,,UnknownKind,NotFound,2")
	if woken := r.Woken(); len(woken) > 0 {
		t.Errorf("with no change, woken: %v", woken)
	}
	r.RemoveKind(custom("Build", "", "").GroupVersionKind().GroupKind())
	reads("UnknownKind,UnknownKind,UnknownKind,,,UnknownKind,NotFound,0")
}
