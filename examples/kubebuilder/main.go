// Command kubebuilder is a controller-runtime operator that restarts Deployments when
// their Secret changes, and keeps them on the image of a build of any kind.
package main

import (
	"errors"
	"flag"
	"log"

	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"

	"github.com/duckwatch/duckwatch/examples/kubebuilder/after"
	"github.com/duckwatch/duckwatch/examples/kubebuilder/follower"
	"github.com/duckwatch/duckwatch/pkg/ctrlruntime"
)

func main() {
	flag.Parse()
	ctrl.SetLogger(zap.New())
	mgr, err := ctrlruntime.NewManager(ctrl.GetConfigOrDie(), ctrl.Options{}) // was ctrl.NewManager
	if err != nil {
		log.Fatal(err)
	}
	if err := errors.Join(
		(&after.Reconciler{Client: mgr.GetClient()}).SetupWithManager(mgr),
		(&follower.Reconciler{Client: mgr.GetClient()}).SetupWithManager(mgr),
	); err != nil {
		log.Fatal(err)
	}
	if err := mgr.Start(ctrl.SetupSignalHandler()); err != nil {
		log.Fatal(err)
	}
}
