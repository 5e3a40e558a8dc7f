// Command controller runs the EnvBinding controller.
//
// It takes sharedmain's flags, variables and ConfigMaps, and a few flags of its
// own: see -help. With -kubeconfig it needs nothing else.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"github.com/go-logr/zapr"
	"go.uber.org/zap"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	kubeclient "knative.dev/pkg/client/injection/kube/client"
	"knative.dev/pkg/controller"
	"knative.dev/pkg/injection"
	"knative.dev/pkg/injection/sharedmain"
	"knative.dev/pkg/leaderelection"
	"knative.dev/pkg/logging"
	profiling "knative.dev/pkg/observability/runtime/k8s"
	"knative.dev/pkg/signals"

	"github.com/duckwatch/duckwatch/internal/envbinding"
	"github.com/duckwatch/duckwatch/pkg/duck"
	"github.com/duckwatch/duckwatch/pkg/duckmain"
)

// component is part of the leases' names, so it must not change.
const component = "duckwatch"

func main() {
	// Garbage could otherwise take the pod past its limit while the caches are within theirs.
	_, _ = memlimit.Set() // it fails where there is no cgroup, and so no such limit
	s, err := parseSettings()
	if err == nil {
		err = run(signals.NewContext(), s)
	}
	if err != nil {
		log.Fatal(err)
	}
}

// run takes sharedmain's steps one by one. duckmain.Main would also listen on
// every interface, on fixed ports that two controllers cannot share, and its
// profiling port cannot be turned off.
func run(ctx context.Context, s *settings) error {
	ctx, startInformers := injection.EnableInjectionOrDie(duckmain.Prepare(duck.WithOptions(ctx, s.factory...), s.client), s.client)

	logger, level := sharedmain.SetupLoggerOrDie(ctx, component)
	defer func() { _ = logger.Sync() }() // a terminal cannot be synced
	ctx = logging.WithLogger(ctx, logger)
	klog.SetLogger(zapr.NewLogger(logger.Desugar()))
	rest.SetDefaultWarningHandler(&logging.WarningHandler{Logger: logger})
	sharedmain.CheckK8sClientMinimumVersionOrDie(ctx, logger)

	if !s.disableHA {
		election, err := sharedmain.GetLeaderElectionConfig(ctx)
		if err != nil {
			return fmt.Errorf("reading %s: %w", leaderelection.ConfigMapName(), err)
		}
		ctx = leaderelection.WithDynamicLeaderElectorBuilder(ctx, kubeclient.Get(ctx), election.GetComponentConfig(component))
	}

	profiler := profiling.NewProfilingServer(logger.Named("pprof"))
	meters, tracers := sharedmain.SetupObservabilityOrDie(ctx, component, logger, profiler)
	defer func() {
		flush, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
		defer cancel()
		if err := errors.Join(meters.Shutdown(flush), tracers.Shutdown(flush)); err != nil {
			logger.Errorw("Cannot flush the telemetry", zap.Error(err))
		}
	}()

	watcher := sharedmain.SetupConfigMapWatchOrDie(ctx, logger)
	sharedmain.WatchLoggingConfigOrDie(ctx, watcher, logger, level, component)
	sharedmain.WatchObservabilityConfigOrDie(ctx, watcher, profiler, logger, component)

	impl := envbinding.NewController(envbinding.WithSettings(ctx, s.binding), watcher)
	if err := s.serve(ctx, impl, profiler.Handler); err != nil {
		return err
	}
	if err := watcher.Start(ctx.Done()); err != nil {
		return fmt.Errorf("watching the configuration: %w", err)
	}
	startInformers()
	return controller.StartAll(ctx, impl)
}
