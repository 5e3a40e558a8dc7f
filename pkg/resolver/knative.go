package resolver

import (
	"context"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/cache"
	duckv1 "knative.dev/pkg/apis/duck/v1"
	"knative.dev/pkg/client/injection/ducks/duck/v1/addressable"
	knativeresolver "knative.dev/pkg/resolver"
	knativetracker "knative.dev/pkg/tracker"
)

// resolveAsKnative has Knative's own resolver choose the address, so that the two
// cannot disagree. It calls read for the referent, and tracks and watches nothing.
func resolveAsKnative(ctx context.Context, dest duckv1.Destination, read func() (runtime.Object, error)) (*duckv1.Addressable, error) {
	ctx = context.WithValue(ctx, addressable.Key{}, oneObjectFactory(read))
	return knativeresolver.NewURIResolverFromTracker(ctx, noTracker{}).AddressableFromDestinationV1(ctx, dest, nil)
}

type oneObjectFactory func() (runtime.Object, error)

func (f oneObjectFactory) Get(context.Context, schema.GroupVersionResource) (cache.SharedIndexInformer, cache.GenericLister, error) {
	return noInformer{}, oneObjectLister(f), nil
}

type oneObjectLister func() (runtime.Object, error)

func (l oneObjectLister) ByNamespace(string) cache.GenericNamespaceLister { return l }
func (l oneObjectLister) Get(string) (runtime.Object, error)              { return l() }

func (l oneObjectLister) List(labels.Selector) ([]runtime.Object, error) {
	object, err := l()
	return []runtime.Object{object}, err
}

// Of these two interfaces the resolver uses only the methods below.
type (
	noInformer struct{ cache.SharedIndexInformer }
	noTracker  struct{ knativetracker.Interface }
)

func (noInformer) AddEventHandler(cache.ResourceEventHandler) (cache.ResourceEventHandlerRegistration, error) {
	return nil, nil
}

func (noTracker) TrackReference(knativetracker.Reference, any) error { return nil }
func (noTracker) OnChanged(any)                                      {}
