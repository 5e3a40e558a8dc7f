package duck

import (
	"context"
	"slices"
	"sync"

	"k8s.io/client-go/rest"
	"knative.dev/pkg/injection"
	"knative.dev/pkg/logging"

	"github.com/duckwatch/duckwatch/internal/engine/source"
)

func init() { injection.Default.RegisterClient(inject) }

// WithInformerFactory returns a context that holds the factory. Injection never
// replaces one that is there.
func WithInformerFactory(ctx context.Context, f *InformerFactory) context.Context {
	if f == nil {
		return ctx
	}
	return source.With(ctx, (*source.Handle)(f))
}

// GetInformerFactory returns the factory of ctx. An injected one is built by the
// first call, here or in tracker.New.
func GetInformerFactory(ctx context.Context) (*InformerFactory, error) {
	handle, err := source.From(ctx)
	return (*InformerFactory)(handle), err
}

type optionsKey struct{}

// WithOptions adds options for the factory that injection provides. Pass the
// result to sharedmain.
func WithOptions(ctx context.Context, opts ...Option) context.Context {
	return context.WithValue(ctx, optionsKey{}, slices.Concat(optionsOf(ctx), opts))
}

func optionsOf(ctx context.Context) []Option {
	opts, _ := ctx.Value(optionsKey{}).([]Option)
	return opts
}

// inject is lazy because sharedmain injects before it has a logger or metrics.
// The factory lives as long as the process's context, and takes its logger and
// options from the first that asks for it.
func inject(ctx context.Context, config *rest.Config) context.Context {
	if source.Has(ctx) {
		return ctx
	}
	var (
		once    sync.Once
		factory *InformerFactory
		err     error
	)
	return source.WithProvider(ctx, func(user context.Context) (*source.Handle, error) {
		once.Do(func() {
			factory, err = NewInformerFactory(logging.WithLogger(ctx, logging.FromContext(user)), config, optionsOf(user)...)
		})
		return (*source.Handle)(factory), err
	})
}
