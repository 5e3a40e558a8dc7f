package duckmain

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"strconv"

	"k8s.io/client-go/rest"
	"knative.dev/pkg/controller"
	"knative.dev/pkg/injection"
	"knative.dev/pkg/injection/sharedmain"
	"knative.dev/pkg/signals"

	"github.com/duckwatch/duckwatch/pkg/duck"
	"github.com/duckwatch/duckwatch/pkg/duck/bridge"
)

// Main runs the controllers until the process gets a signal. It takes the flags, the variables and
// the ConfigMaps that sharedmain.Main does. It also takes -as USER, unless the program has a flag of that
// name, for trying a controller with the rights of its ServiceAccount from outside the cluster.
func Main(component string, constructors ...injection.ControllerConstructor) {
	MainWithContext(signals.NewContext(), component, constructors...)
}

// MainWithContext is [Main] until ctx ends. The context may hold options, such as those of duck.WithOptions.
func MainWithContext(ctx context.Context, component string, constructors ...injection.ControllerConstructor) {
	// sharedmain.MainWithContext takes this flag and that variable too, but keeps its configuration to itself.
	disableHA := flag.Bool("disable-ha", false, "Lead without an election. Run only one replica then.")
	var user string
	if flag.Lookup("as") == nil {
		flag.StringVar(&user, "as", "", "Act as this `user`, to try its rights.")
	}
	config := injection.ParseAndGetRESTConfigOrDie()
	if err := takeWorkers(); err != nil {
		log.Fatal(err)
	}
	if *disableHA {
		ctx = sharedmain.WithHADisabled(ctx)
	}
	if user != "" {
		config.Impersonate = rest.ImpersonationConfig{UserName: user}
	}
	sharedmain.MainWithConfig(Prepare(ctx, config), component, config, constructors...)
}

func takeWorkers() error {
	text, given := os.LookupEnv("K_THREADS_PER_CONTROLLER")
	if !given {
		return nil
	}
	workers, err := strconv.Atoi(text)
	if err != nil || workers < 1 {
		return fmt.Errorf("K_THREADS_PER_CONTROLLER is %q, and must be a positive number", text)
	}
	controller.DefaultThreadsPerController = workers
	return nil
}

// Prepare sets up the same three things for a program that makes its own configuration, or takes
// sharedmain's steps one by one. It changes config, and returns the context to start injection with.
func Prepare(ctx context.Context, config *rest.Config) context.Context {
	duck.AllowSupportedServers()
	config.Wrap(duck.ObserveWrites)
	return bridge.With(ctx)
}
