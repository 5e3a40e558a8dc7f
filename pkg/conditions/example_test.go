package conditions_test

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"github.com/duckwatch/duckwatch/pkg/conditions"
	ctrlfake "github.com/duckwatch/duckwatch/pkg/ctrlruntime/fake"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

// App stands in for your own kind. Any with metav1.Conditions in its status will do.
type App = policyv1.PodDisruptionBudget

type Reconciler struct{ client.Client }

func (r *Reconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	var app App
	if err := r.Get(ctx, req.NamespacedName, &app); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	err := r.reconcile(ctx, &app)
	conditions.Set(&app.Status.Conditions, "Ready", app.Generation, err)
	return ctrl.Result{}, errors.Join(err, r.Status().Update(ctx, &app))
}

func (*Reconciler) reconcile(ctx context.Context, app *App) error {
	settings, err := tracker.Get[corev1.ConfigMap](ctx, tracker.Reference{APIVersion: "v1", Kind: "ConfigMap", Name: app.Name})
	if err == nil && len(settings.Data) == 0 {
		return conditions.Wait("Empty", "ConfigMap %s has no data yet", app.Name)
	}
	return err
}

func ExampleSet() {
	ctx, web := context.Background(), metav1.ObjectMeta{Namespace: "shop", Name: "web", Generation: 1}
	app := &App{ObjectMeta: web}
	c := fake.NewClientBuilder().WithObjects(app, &corev1.ConfigMap{ObjectMeta: web}).WithStatusSubresource(app).Build()
	r := ctrlfake.Attach(c, &Reconciler{c})
	show := func(when string) {
		_, err := r.Reconcile(ctx, ctrl.Request{NamespacedName: client.ObjectKeyFromObject(app)})
		err = errors.Join(err, c.Get(ctx, client.ObjectKeyFromObject(app), app))
		fmt.Println(when, app.Status.Conditions[0].Status, app.Status.Conditions[0].Reason, err)
	}

	show("at first:")
	fmt.Println("fill:", c.Update(ctx, &corev1.ConfigMap{ObjectMeta: web, Data: map[string]string{"region": "eu-1"}}))
	show("with data:")
	r.Hold(schema.GroupKind{Kind: "ConfigMap"})
	show("after a restart:")
	app.Generation++
	fmt.Println("edit:", c.Update(ctx, app))
	show("after the edit:")
	// Output:
	// at first: False Empty <nil>
	// fill: <nil>
	// with data: True Succeeded <nil>
	// after a restart: True Succeeded <nil>
	// edit: <nil>
	// after the edit: Unknown Pending <nil>
}
