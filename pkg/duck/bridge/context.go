package bridge

import (
	"context"
	"sync"

	"knative.dev/pkg/apis"
	knativeduck "knative.dev/pkg/apis/duck"
	duckv1 "knative.dev/pkg/apis/duck/v1"
	"knative.dev/pkg/client/injection/ducks/duck/v1/addressable"
	"knative.dev/pkg/client/injection/ducks/duck/v1/authstatus"
	"knative.dev/pkg/client/injection/ducks/duck/v1/binding"
	"knative.dev/pkg/client/injection/ducks/duck/v1/conditions"
	"knative.dev/pkg/client/injection/ducks/duck/v1/kresource"
	"knative.dev/pkg/client/injection/ducks/duck/v1/podspecable"
	ducksource "knative.dev/pkg/client/injection/ducks/duck/v1/source"
	"knative.dev/pkg/controller"
	"knative.dev/pkg/injection"
)

func init() {
	// These injectors run last, and so after every duck's, whatever the order of imports.
	again := func(ctx context.Context) (context.Context, []controller.Informer) {
		if ctx.Value(bridgedKey{}) != nil {
			ctx = With(ctx)
		}
		return ctx, nil
	}
	injection.Default.RegisterFilteredInformers(again)
	injection.Fake.RegisterFilteredInformers(again)
}

// With returns a context in which the duck injection packages give factories of this
// package: those of knative.dev/pkg, and those that its generator writes for your own duck
// types. Pass the result to sharedmain, or call With in a controller's constructor before
// anything takes a factory from the context.
func With(ctx context.Context) context.Context { return &bridged{Context: ctx} }

type bridgedKey struct{}

type bridged struct {
	context.Context
	// factories holds those that have been asked for, by their context keys.
	factories sync.Map
}

func (b *bridged) Value(key any) any {
	if key == (bridgedKey{}) {
		return b
	}
	value := b.Context.Value(key)
	example := replacedType(key, value)
	if example == nil {
		return value
	}
	if known, ok := b.factories.Load(key); ok {
		return known
	}
	factory, _ := b.factories.LoadOrStore(key, NewInformerFactory(b.Context, example))
	return factory
}

// replacedType returns the duck type of a context value that is to be replaced, or nil.
func replacedType(key, value any) apis.Listable {
	// This is what generated injection stores, under a key of its own for each duck type.
	if cached, ok := value.(*knativeduck.CachedInformerFactory); ok {
		if typed, ok := cached.Delegate.(*knativeduck.TypedInformerFactory); ok {
			return typed.Type
		}
	}
	if value != nil {
		return nil
	}
	// Knative's own work without injection too.
	switch key.(type) {
	case addressable.Key:
		return &duckv1.AddressableType{}
	case authstatus.Key:
		return &duckv1.AuthenticatableType{}
	case binding.Key:
		return &duckv1.Binding{}
	case conditions.Key, kresource.Key:
		return &duckv1.KResource{}
	case podspecable.Key:
		return &duckv1.WithPod{}
	case ducksource.Key:
		return &duckv1.Source{}
	}
	return nil
}
