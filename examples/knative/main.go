// Command knative is a Knative-style operator that deploys the image of a build
// of any kind.
package main

import (
	"github.com/duckwatch/duckwatch/examples/knative/deployer"
	"github.com/duckwatch/duckwatch/pkg/duckmain"
)

func main() {
	duckmain.Main("deployer", deployer.NewController)
}
