// Command controller runs the EnvBinding controller.
//
// It takes sharedmain's flags and a few of its own: see -help. With -kubeconfig
// it needs no environment variable and no ConfigMap.
package main

import (
	"context"
	"errors"
	"flag"
	"log"
	"os"
	"time"

	"go.uber.org/zap"
	"knative.dev/pkg/configmap"
	"knative.dev/pkg/controller"
	"knative.dev/pkg/injection/sharedmain"
	"knative.dev/pkg/logging"
	"knative.dev/pkg/signals"
	"knative.dev/pkg/system"

	"github.com/duckwatch/duckwatch/pkg/duck"
	"github.com/duckwatch/duckwatch/pkg/reconciler/envbinding"
)

// defaults are for the variables that sharedmain reads. It has no namespace of
// its own, and its 5 requests a second bind about one workload.
var defaults = map[string]string{
	system.NamespaceEnvKey:     "duckwatch-system",
	"KUBE_API_QPS":             "100",
	"KUBE_API_BURST":           "200",
	"K_THREADS_PER_CONTROLLER": "8",
}

type settings struct {
	debugAddress, healthAddress string
	factory                     []duck.Option
}

func main() {
	for name, value := range defaults {
		if os.Getenv(name) == "" {
			if err := os.Setenv(name, value); err != nil {
				log.Fatal(err)
			}
		}
	}

	var s settings
	flag.StringVar(&s.debugAddress, "debug-address", "",
		"Serve the debug page on this `host:port`. It has no authentication, so use loopback. Off by default.")
	flag.StringVar(&s.healthAddress, "health-address", "",
		"Serve /health and /readiness on this `host:port`. Off by default.")
	flag.Func("idle-grace", "Stop a watch that has had no dependents for this `duration`. (default 30s)",
		s.duration(duck.WithIdleGrace))
	flag.Func("access-recheck", "Notice a revoked right within this `duration`. (default 1m)",
		s.duration(duck.WithAccessRecheck))

	// sharedmain parses the flags. Its probes are on a fixed port of every
	// interface, which two controllers on one machine cannot share.
	sharedmain.MainWithContext(sharedmain.WithHealthProbesDisabled(signals.NewContext()), "duckwatch", s.newController)
}

// duration returns the parser of a flag that sets an option of the factory.
func (s *settings) duration(option func(time.Duration) duck.Option) func(string) error {
	return func(text string) error {
		d, err := time.ParseDuration(text)
		if err != nil || d <= 0 {
			return errors.New("must be a positive duration, such as 30s")
		}
		s.factory = append(s.factory, option(d))
		return nil
	}
}

func (s *settings) newController(ctx context.Context, watcher configmap.Watcher) *controller.Impl {
	logger := logging.FromContext(ctx)
	if flag.NArg() > 0 {
		logger.Fatalf("Unexpected argument %q: the controller takes only flags", flag.Arg(0))
	}
	ctx = duck.WithOptions(ctx, s.factory...)
	impl := envbinding.NewController(ctx, watcher)

	if s.healthAddress != "" {
		if err := serve(ctx, "health", s.healthAddress, healthHandler(ctx)); err != nil {
			logger.Fatalw("Cannot serve on -health-address", zap.Error(err))
		}
	}
	if s.debugAddress != "" {
		handler, err := debugHandler(ctx, impl)
		if err == nil {
			err = serve(ctx, "debug", s.debugAddress, handler)
		}
		if err != nil {
			logger.Fatalw("Cannot serve on -debug-address", zap.Error(err))
		}
	}
	return impl
}
