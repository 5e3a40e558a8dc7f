// Command knative is a Knative-style operator that deploys the image of a build
// of any kind.
package main

import (
	"knative.dev/pkg/injection/sharedmain"

	"github.com/duckwatch/duckwatch/examples/knative/deployer"
)

func main() {
	sharedmain.Main("deployer", deployer.NewController)
}
