package bridge_test

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	duckv1 "knative.dev/pkg/apis/duck/v1"
	"knative.dev/pkg/injection"
	fakedynamicclient "knative.dev/pkg/injection/clients/dynamicclient/fake"
	"knative.dev/pkg/injection/sharedmain"
	"knative.dev/pkg/signals"

	"github.com/duckwatch/duckwatch/pkg/duck/bridge"
	duckfake "github.com/duckwatch/duckwatch/pkg/duck/fake"
)

var newController injection.ControllerConstructor

func ExampleWith() {
	sharedmain.MainWithContext(bridge.With(signals.NewContext()), "controller", newController)
}

func ExampleNewInformerFactory() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	ctx, _ = fakedynamicclient.With(ctx, runtime.NewScheme(), &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": "example.com/v1", "kind": "Sink", "metadata": map[string]any{"namespace": "shop", "name": "orders"},
		"status": map[string]any{"address": map[string]any{"url": "http://orders.shop"}},
	}})
	ctx, _ = duckfake.With(ctx)

	factory := bridge.NewInformerFactory(ctx, &duckv1.AddressableType{})
	_, lister, err := factory.Get(ctx, schema.GroupVersionResource{Group: "example.com", Version: "v1", Resource: "sinks"})
	if err != nil {
		panic(err)
	}
	sink, err := lister.ByNamespace("shop").Get("orders")
	if err != nil {
		panic(err)
	}
	fmt.Println(sink.(*duckv1.AddressableType).Status.Address.URL)
	// Output: http://orders.shop
}
