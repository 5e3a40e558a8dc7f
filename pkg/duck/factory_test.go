package duck_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"knative.dev/pkg/injection"

	"github.com/duckwatch/duckwatch/pkg/duck"
)

// unused is never dialled: a factory makes no request until something is read.
var unused = &rest.Config{Host: "https://127.0.0.1:1"}

func TestABadOptionIsAnErrorThatNamesIt(t *testing.T) {
	for name, option := range map[string]duck.Option{
		"WithIdleGrace":       duck.WithIdleGrace(-time.Second),
		"WithAccessRecheck":   duck.WithAccessRecheck(0),
		"WithStalenessBound":  duck.WithStalenessBound(0),
		"WithStallTimeout":    duck.WithStallTimeout(-1),
		"WithWidestScope":     duck.WithWidestScope(0),
		"WithKindLimit":       duck.WithKindLimit(0),
		"WithWatchLimit":      duck.WithWatchLimit(-1),
		"WithConnectionLimit": duck.WithConnectionLimit(0),
		"WithByteLimit":       duck.WithByteLimit(-1),
		"WithTenantLimits":    duck.WithTenantLimits(duck.TenantLimits{Watches: -1}),
	} {
		if _, err := duck.NewInformerFactory(t.Context(), unused, option); err == nil || !strings.Contains(err.Error(), name) {
			t.Errorf("%s gave %v", name, err)
		}
	}
	if _, err := duck.NewInformerFactory(t.Context(), nil); err == nil {
		t.Error("a nil config was accepted")
	}
}

func injected(ctx context.Context) context.Context {
	ctx, _ = injection.Default.SetupInformers(ctx, unused)
	return ctx
}

func TestInjectionBuildsOneFactoryOnFirstUse(t *testing.T) {
	ctx := injected(t.Context())
	first, err := duck.GetInformerFactory(ctx)
	if err != nil {
		t.Fatal(err)
	}
	if second, _ := duck.GetInformerFactory(ctx); second != first {
		t.Error("two calls got two factories")
	}

	// An option that comes after injection counts only if the factory is lazy.
	late := duck.WithOptions(injected(t.Context()), duck.WithKindLimit(0))
	if _, err := duck.GetInformerFactory(duck.WithOptions(late, duck.WithIdleGrace(0))); err == nil {
		t.Error("the context's options were not applied")
	}
}

func TestInjectionNeverReplacesAFactory(t *testing.T) {
	own, err := duck.NewInformerFactory(t.Context(), unused)
	if err != nil {
		t.Fatal(err)
	}
	if got, _ := duck.GetInformerFactory(injected(duck.WithInformerFactory(t.Context(), own))); got != own {
		t.Error("the factory was replaced")
	}
}

func TestAnInformerIsRegisteredOnlyOnce(t *testing.T) {
	factory, err := duck.NewInformerFactory(t.Context(), unused)
	if err != nil {
		t.Fatal(err)
	}
	pods, informer := schema.GroupVersionKind{Version: "v1", Kind: "Pod"}, cache.NewSharedInformer(&cache.ListWatch{}, nil, 0)
	if err := factory.RegisterInformer(pods, "", informer); err != nil {
		t.Fatal(err)
	}
	for name, err := range map[string]error{
		"a second time": factory.RegisterInformer(pods, "*", informer),
		"no informer":   factory.RegisterInformer(pods, "shop", nil),
		"no kind":       factory.RegisterInformer(schema.GroupVersionKind{}, "shop", informer),
	} {
		if err == nil {
			t.Errorf("%s: no error", name)
		}
	}
}
