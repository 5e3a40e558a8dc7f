package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"

	"go.uber.org/zap"
	"knative.dev/pkg/controller"
	"knative.dev/pkg/logging"

	bindinginformer "github.com/duckwatch/duckwatch/pkg/client/injection/informers/duckwatch/v1alpha1/envbinding"
	"github.com/duckwatch/duckwatch/pkg/debug"
	"github.com/duckwatch/duckwatch/pkg/duck"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

// serve opens the ports that the flags ask for.
func (s *settings) serve(ctx context.Context, impl *controller.Impl, profiles http.Handler) error {
	if s.healthAddress != "" {
		if err := listen(ctx, "health", s.healthAddress, healthHandler(ctx)); err != nil {
			return err
		}
	}
	if s.debugAddress == "" {
		return nil
	}
	page, err := debugHandler(ctx, impl)
	if err != nil {
		return err
	}
	mux := http.NewServeMux()
	mux.Handle("/", page)
	mux.Handle("/debug/pprof/", profiles) // not found until config-observability enables it
	return listen(ctx, "debug", s.debugAddress, mux)
}

// listen answers on address until ctx ends, and logs the port that it got.
func listen(ctx context.Context, name, address string, handler http.Handler) error {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return fmt.Errorf("cannot serve on -%s-address: %w", name, err)
	}
	logger := logging.FromContext(ctx)
	logger.Infof("Serving %s on http://%s", name, listener.Addr())

	server := &http.Server{Handler: handler, ReadHeaderTimeout: 10 * time.Second}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	go func() {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			logger.Errorw("Stopped serving "+name, zap.Error(err))
		}
	}()
	return nil
}

// healthHandler is ready once the EnvBindings are known. No referenced kind has
// a say, since any tenant can name one that fails.
func healthHandler(ctx context.Context) http.Handler {
	informer := bindinginformer.Get(ctx).Informer()
	mux := http.NewServeMux()
	mux.HandleFunc("GET /health", func(http.ResponseWriter, *http.Request) {})
	mux.HandleFunc("GET /readiness", func(w http.ResponseWriter, _ *http.Request) {
		if !informer.HasSynced() {
			http.Error(w, "the EnvBindings have not been listed yet", http.StatusServiceUnavailable)
		}
	})
	return mux
}

func debugHandler(ctx context.Context, impl *controller.Impl) (http.Handler, error) {
	factory, err := duck.GetInformerFactory(ctx)
	if err != nil {
		return nil, err
	}
	attached, ok := impl.Tracker.(*tracker.Tracker)
	if !ok {
		return nil, fmt.Errorf("the controller's tracker is a %T, not the one of Attach", impl.Tracker)
	}
	return debug.NewHandler(factory, map[string]*tracker.Tracker{"envbinding": attached}), nil
}
