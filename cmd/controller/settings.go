package main

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"os"
	"strconv"
	"time"

	"k8s.io/client-go/rest"
	"knative.dev/pkg/controller"
	"knative.dev/pkg/injection"
	"knative.dev/pkg/system"

	"github.com/duckwatch/duckwatch/internal/envbinding"
	"github.com/duckwatch/duckwatch/pkg/duck"
)

type settings struct {
	client                      *rest.Config
	factory                     []duck.Option
	debugAddress, healthAddress string
	binding                     envbinding.Settings
	disableHA                   bool
}

// parseSettings reads the flags and the environment, and sets what Knative takes
// from globals.
func parseSettings() (*settings, error) {
	s := &settings{}
	flag.BoolVar(&s.disableHA, "disable-ha", false, "Lead without an election. Run only one replica then.")
	flag.BoolVar(&s.binding.AllowSecretKeys, "allow-secret-keys", false,
		"Let secretKey name any Secret of an EnvBinding's namespace, and not only those that its account may read.")
	flag.BoolVar(&s.binding.RequireServiceAccount, "require-service-account", false, "Refuse an EnvBinding that has no serviceAccountName.")
	flag.StringVar(&s.debugAddress, "debug-address", "",
		"Serve the debug page on this `host:port`. It has no authentication, so use loopback. Off by default.")
	flag.StringVar(&s.healthAddress, "health-address", "",
		"Serve /health and /readiness on this `host:port`. Off by default.")
	flag.Func("idle-grace", "Keep an object, and its watch, for this `duration` after its last reference ends. (default 30s)",
		s.duration(duck.WithIdleGrace))
	flag.Func("access-recheck", "Notice a revoked right within this `duration`. (default 1m)",
		s.duration(duck.WithAccessRecheck))
	s.client = injection.ParseAndGetRESTConfigOrDie()
	if flag.NArg() > 0 {
		return nil, fmt.Errorf("unexpected argument %q: the controller takes only flags", flag.Arg(0))
	}

	// Knative's default of 5 requests a second would bind one workload a second.
	s.client.QPS, s.client.Burst = cmp.Or(s.client.QPS, 100), cmp.Or(s.client.Burst, 200)

	text := cmp.Or(os.Getenv("K_THREADS_PER_CONTROLLER"), "8")
	workers, err := strconv.Atoi(text)
	if err != nil || workers < 1 {
		return nil, fmt.Errorf("K_THREADS_PER_CONTROLLER is %q, and must be a positive number", text)
	}
	controller.DefaultThreadsPerController = workers

	return s, os.Setenv(system.NamespaceEnvKey, cmp.Or(os.Getenv(system.NamespaceEnvKey), "duckwatch-system"))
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
