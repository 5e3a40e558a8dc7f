package envbinding_test

import (
	"knative.dev/pkg/injection/sharedmain"

	"github.com/duckwatch/duckwatch/pkg/reconciler/envbinding"
)

// The controller can run in a process of your own, beside other controllers,
// and then shares their watches.
func ExampleNewController() {
	sharedmain.Main("my-operator", envbinding.NewController)
}
