// Command knative is a Knative-style operator that deploys the image of a build
// of any kind.
package main

import (
	"knative.dev/pkg/injection"
	"knative.dev/pkg/injection/sharedmain"
	"knative.dev/pkg/signals"

	"github.com/duckwatch/duckwatch/examples/knative/deployer"
	"github.com/duckwatch/duckwatch/pkg/duck"
)

func main() {
	duck.AllowSupportedServers()
	config := injection.ParseAndGetRESTConfigOrDie()
	config.Wrap(duck.ObserveWrites) // reads see this process's own writes
	sharedmain.MainWithConfig(signals.NewContext(), "deployer", config, deployer.NewController)
}
