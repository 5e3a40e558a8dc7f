package fake

import (
	"context"

	dynamicfake "k8s.io/client-go/dynamic/fake"
	"knative.dev/pkg/injection"
	"knative.dev/pkg/injection/clients/dynamicclient"

	"github.com/duckwatch/duckwatch/internal/engine/memory"
	"github.com/duckwatch/duckwatch/internal/engine/source"
)

func init() {
	// Informer factories are injected after every client and before every duck
	// and informer, whatever the order of imports.
	injection.Fake.RegisterInformerFactory(func(ctx context.Context) context.Context {
		if !source.Has(ctx) {
			ctx, _ = With(ctx)
		}
		return ctx
	})
}

// With returns a context that holds a new in-memory informer factory, over the
// fake dynamic client of ctx. If ctx has none, an empty one is added.
func With(ctx context.Context) (context.Context, *Cluster) {
	client, ok := clientOf(ctx)
	if !ok {
		client = memory.NewClient()
		ctx = context.WithValue(ctx, dynamicclient.Key{}, client)
	}
	s := memory.New(client)
	handle := source.NewHandle(s)
	return source.WithFake(ctx, handle, func(ctx context.Context) (*source.Handle, error) {
		if client, ok := clientOf(ctx); ok {
			s.Follow(client)
		}
		return handle, nil
	}), &Cluster{source: s}
}

// Get returns the Cluster behind the informer factory of ctx. Like Knative's
// fakes, it panics if the test has not set one up.
func Get(ctx context.Context) *Cluster {
	if handle, err := source.From(ctx); err == nil {
		if s, ok := handle.Source().(*memory.Source); ok {
			return &Cluster{source: s}
		}
	}
	panic("the context holds no fake informer factory: get it from SetupFakeContext or fake.With")
}

func clientOf(ctx context.Context) (*dynamicfake.FakeDynamicClient, bool) {
	client, ok := ctx.Value(dynamicclient.Key{}).(*dynamicfake.FakeDynamicClient)
	return client, ok
}
