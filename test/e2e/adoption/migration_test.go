package adoption_test

import (
	"context"
	"log"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/cache"
	"knative.dev/pkg/controller"
	"knative.dev/pkg/resolver"

	"github.com/duckwatch/duckwatch/pkg/duck"
	"github.com/duckwatch/duckwatch/pkg/reconciler"
)

// These are the snippets of docs/knative.md, kept compiling.
// dropin_test.go runs the same steps.

func Example_attachFirst() {
	var (
		ctx      context.Context
		impl     = &controller.Impl{}
		informer cache.SharedInformer
		r        struct{ sinks *resolver.URIResolver }
	)
	reconciler.Attach(ctx, impl, informer) // replaces impl.Tracker
	r.sinks = resolver.NewURIResolverFromTracker(ctx, impl.Tracker)
	log.Print(r.sinks != nil)
}

func Example_registerInformer() {
	var (
		ctx      context.Context
		services cache.SharedInformer
	)
	factory, err := duck.GetInformerFactory(ctx)
	if err == nil {
		err = factory.RegisterInformer(corev1.SchemeGroupVersion.WithKind("Service"), "", services)
	}
	if err != nil {
		log.Fatal(err)
	}
}
