// Command stack is a controller-runtime operator that keeps a list of manifests applied, as a
// ServiceAccount or in a second cluster.
package main

import (
	"flag"
	"log"

	"k8s.io/client-go/kubernetes/scheme"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/duckwatch/duckwatch/examples/stack/api/v1alpha1"
	"github.com/duckwatch/duckwatch/examples/stack/controller"
	"github.com/duckwatch/duckwatch/pkg/ctrlruntime"
)

func main() {
	flag.Parse()
	ctrl.SetLogger(zap.New())
	if err := v1alpha1.AddToScheme(scheme.Scheme); err != nil {
		log.Fatal(err)
	}
	mgr, err := ctrlruntime.NewManager(ctrl.GetConfigOrDie(), ctrl.Options{Metrics: metricsserver.Options{BindAddress: "0"}})
	if err != nil {
		log.Fatal(err)
	}
	if err := (&controller.Reconciler{Client: mgr.GetClient()}).SetupWithManager(mgr); err != nil {
		log.Fatal(err)
	}
	if err := mgr.Start(ctrl.SetupSignalHandler()); err != nil {
		log.Fatal(err)
	}
}
