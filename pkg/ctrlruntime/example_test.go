package ctrlruntime_test

import (
	"context"
	"log"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/duckwatch/duckwatch/pkg/ctrlruntime"
	"github.com/duckwatch/duckwatch/pkg/duck"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

func ExampleAttach() {
	mgr, err := ctrl.NewManager(ctrl.GetConfigOrDie(), ctrl.Options{})
	if err != nil {
		log.Fatal(err)
	}
	r := reconcile.Func(func(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
		database := tracker.Reference{APIVersion: "db.example.com/v1", Kind: "Database", Name: req.Name}
		endpoint, err := tracker.Field(ctx, database, ".status.endpoint")
		if err == nil {
			ctrl.LoggerFrom(ctx).Info("Found the database", "endpoint", endpoint)
		}
		return ctrl.Result{}, err
	})

	tracked := ctrlruntime.Attach(mgr, &appsv1.Deployment{}, r, tracker.WithOwnNamespaceOnly())
	err = ctrl.NewControllerManagedBy(mgr).For(&appsv1.Deployment{}).WatchesRawSource(tracked).Complete(tracked)
	if err != nil {
		log.Fatal(err)
	}
	log.Print(mgr.Start(ctrl.SetupSignalHandler()))
}

type restarter struct{ reconcile.Reconciler }

func (restarter) deploymentsOf(context.Context, client.Object) []ctrl.Request { return nil }

// With builder.OnlyMetadata, an operator downloads only the Secrets that it reads.
func ExampleNewManager() {
	mgr, err := ctrlruntime.NewManager(ctrl.GetConfigOrDie(), ctrl.Options{})
	if err != nil {
		log.Fatal(err)
	}
	var r restarter
	err = ctrl.NewControllerManagedBy(mgr).For(&appsv1.Deployment{}).
		Watches(&corev1.Secret{}, handler.EnqueueRequestsFromMapFunc(r.deploymentsOf), builder.OnlyMetadata).
		Complete(r)
	if err != nil {
		log.Fatal(err)
	}
	log.Print(mgr.Start(ctrl.SetupSignalHandler()))
}

// A factory in the manager's BaseContext serves all of its controllers.
func Example_factoryOptions() {
	ctx, config := ctrl.SetupSignalHandler(), ctrl.GetConfigOrDie()
	factory, err := duck.NewInformerFactory(ctx, config, duck.WithIdleGrace(time.Minute))
	if err != nil {
		log.Fatal(err)
	}
	mgr, err := ctrl.NewManager(config, ctrl.Options{
		BaseContext: func() context.Context { return duck.WithInformerFactory(context.Background(), factory) },
	})
	if err != nil {
		log.Fatal(err)
	}
	log.Print(mgr.Start(ctx))
}
