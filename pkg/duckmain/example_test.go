package duckmain_test

import (
	"time"

	"knative.dev/pkg/injection"
	"knative.dev/pkg/injection/sharedmain"
	"knative.dev/pkg/signals"

	"github.com/duckwatch/duckwatch/examples/knative/deployer"
	"github.com/duckwatch/duckwatch/pkg/duck"
	"github.com/duckwatch/duckwatch/pkg/duckmain"
)

var newController = deployer.NewController

func ExampleMain() {
	duckmain.Main("controller", newController) // was sharedmain.Main
}

func ExampleMainWithContext() {
	ctx := duck.WithOptions(signals.NewContext(), duck.WithIdleGrace(time.Minute))
	duckmain.MainWithContext(ctx, "controller", newController)
}

func ExamplePrepare() {
	config := injection.ParseAndGetRESTConfigOrDie()
	config.QPS, config.Burst = 100, 200
	sharedmain.MainWithConfig(duckmain.Prepare(signals.NewContext(), config), "controller", config, newController)
}
