package bridge

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/cache"
	"knative.dev/pkg/apis"
	knativeduck "knative.dev/pkg/apis/duck"
	"knative.dev/pkg/controller"
	"knative.dev/pkg/logging"

	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/internal/failure"
	"github.com/duckwatch/duckwatch/internal/host/ondemand"
	"github.com/duckwatch/duckwatch/internal/kube/kinds"
	"github.com/duckwatch/duckwatch/internal/kube/shape"
	_ "github.com/duckwatch/duckwatch/pkg/duck" // it has injection provide the engine
)

// NewInformerFactory returns a factory whose listers and informers give objects of the
// type of example, which is a pointer to a struct. It reads through the informer factory
// of ctx, and stops with ctx.
//
// Its Get fails with a NotFound error for a resource that is not served. A lister returns
// copies. A missing right is an error of its reads, for which apierrors.IsForbidden holds.
// An object that does not fit the type fails its own Get with duck.ErrMisfit, and is left
// out of lists and logged.
func NewInformerFactory(ctx context.Context, example apis.Listable) knativeduck.InformerFactory {
	return &factory{ctx: ctx, example: example, resources: map[schema.GroupVersionResource]*resource{}}
}

type factory struct {
	ctx     context.Context // the lifetime of its informers
	example apis.Listable

	mu        sync.Mutex
	resources map[schema.GroupVersionResource]*resource
}

type resource struct {
	informer *lazyInformer
	lister   lister
}

// asKnative decodes as Knative's informers do. All factories share it, and so share values.
var asKnative = &shape.Decoding{AnyCase: true}

func shapeOf(example apis.Listable) shape.Shape {
	return shape.Decoded(reflect.TypeOf(example).Elem(), asKnative)
}

func (f *factory) Get(ctx context.Context, gvr schema.GroupVersionResource) (cache.SharedIndexInformer, cache.GenericLister, error) {
	if source.TargetOf(ctx) != (source.Target{}) || source.TargetOf(f.ctx) != (source.Target{}) {
		return nil, nil, failure.New(failure.Refused, "a bridge's listers are shared, and so cannot read as another identity or in another cluster; use package tracker")
	}
	f.mu.Lock()
	r := f.resources[gvr]
	f.mu.Unlock()
	if r == nil {
		var err error
		if r, err = f.start(ctx, gvr); err != nil {
			return nil, nil, err
		}
	}
	return r.informer, r.lister, nil
}

func (f *factory) start(ctx context.Context, gvr schema.GroupVersionResource) (*resource, error) {
	if t := reflect.TypeOf(f.example); t == nil || t.Kind() != reflect.Pointer || t.Elem().Kind() != reflect.Struct {
		return nil, fmt.Errorf("bridge.NewInformerFactory needs a pointer to a struct, and got %T", f.example)
	}
	// Injection makes the factory's context before there is a logger.
	logger := logging.FromContext(ctx)
	handle, err := source.From(logging.WithLogger(f.ctx, logger))
	if err != nil {
		return nil, err
	}
	kind, err := handle.Source().KindFor(ctx, gvr)
	if err != nil {
		return nil, translate(gvr, err)
	}
	mapping, err := handle.Source().RESTMapping(ctx, kind)
	if err != nil {
		return nil, translate(gvr, err)
	}
	if err := f.ctx.Err(); err != nil {
		return nil, fmt.Errorf("the informer factory of %s has stopped: %w", gvr.GroupResource(), err)
	}
	handle.Source().WakeAfterContent(kind)

	f.mu.Lock()
	defer f.mu.Unlock()
	if f.resources[gvr] == nil {
		served := kinds.Resource{GroupVersionResource: gvr, Kind: kind.Kind, Namespaced: mapping.Scope.Name() == meta.RESTScopeNameNamespace}
		i := newLazyInformer(logging.WithLogger(f.ctx, logger), handle.Source(), served, f.example)
		reader := ondemand.NewReader(f.ctx, ondemand.Config{
			Source: handle.Source(), Kind: kind, Shape: shapeOf(f.example),
			Lease: controller.GetTrackerLease(f.ctx), Listener: i.forwarder,
		})
		f.resources[gvr] = &resource{i, lister{resource: gvr, reader: reader, logger: logger}}
	}
	return f.resources[gvr], nil
}

// translate makes an error of ours match the predicates that Knative's code uses.
func translate(gvr schema.GroupVersionResource, err error) error {
	ours, ok := errors.AsType[*failure.Error](err)
	switch {
	case !ok:
	case ours.Reason() == failure.Forbidden:
		return ours.Also(apierrors.NewForbidden(gvr.GroupResource(), "", err))
	case ours.Reason() == failure.UnknownKind:
		// psbinding takes this to mean that there is nothing to unbind.
		return ours.Also(apierrors.NewNotFound(gvr.GroupResource(), ""))
	}
	return err
}
