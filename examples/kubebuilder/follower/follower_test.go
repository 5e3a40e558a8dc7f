package follower_test

import (
	"slices"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"github.com/duckwatch/duckwatch/examples/kubebuilder/follower"
	ctrlfake "github.com/duckwatch/duckwatch/pkg/ctrlruntime/fake"
)

func TestADeploymentFollowsItsBuild(t *testing.T) {
	web := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web", Annotations: map[string]string{
		follower.Annotation: `{"apiVersion": "build.example.com/v1", "kind": "KanikoBuild", "name": "app"}`,
	}}}
	web.Spec.Template.Spec.Containers = []corev1.Container{{Name: "app"}}
	build := &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": "build.example.com/v1", "kind": "KanikoBuild",
		"metadata": map[string]any{"namespace": "shop", "name": "app"}, "status": map[string]any{"image": "app:1"},
	}}
	ctx, key := t.Context(), client.ObjectKeyFromObject(web)

	c := fake.NewClientBuilder().WithObjects(web, build).Build()
	r := ctrlfake.Attach(c, &follower.Reconciler{Client: c})
	if _, err := r.Reconcile(ctx, ctrl.Request{NamespacedName: key}); err != nil {
		t.Fatal(err)
	}
	if err := c.Get(ctx, key, web); err != nil || web.Spec.Template.Spec.Containers[0].Image != "app:1" {
		t.Fatalf("got %+v, %v", web.Spec.Template.Spec.Containers, err)
	}

	if err := c.Delete(ctx, build); err != nil {
		t.Fatal(err)
	}
	if woken := r.Woken(); !slices.Contains(woken, key) {
		t.Errorf("the build's deletion woke %v", woken)
	}
}
