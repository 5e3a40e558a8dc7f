package intercept

import (
	"context"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	"knative.dev/pkg/controller"
	"knative.dev/pkg/injection"
)

// A Host is a controller of any framework, as the child controller needs it.
type Host interface {
	// Add runs a hook inside those that are there.
	Add(Hook)
	// Enqueue asks for a reconcile. changed is false if only a watch's state is new.
	Enqueue(key types.NamespacedName, changed bool)
	IsLeaderFor(types.NamespacedName) bool
	// Cached returns one of the reconciled objects, or nil.
	Cached(types.NamespacedName) metav1.Object
	// Follow has a handler hear of the reconciled objects until ctx ends.
	Follow(context.Context, cache.ResourceEventHandler) error
	// Namespaces returns those that the program is confined to for a kind, or nil. Unless
	// firm is set, they are only where its reconciled objects are expected to be.
	Namespaces(schema.GroupVersionKind) (namespaces []string, firm bool)
}

type hostKey struct{}

// WithHost returns a context for which HostOf returns h.
func WithHost(ctx context.Context, h Host) context.Context {
	return context.WithValue(ctx, hostKey{}, h)
}

// HostOf returns the Host of ctx, or else that of a Knative controller and its informer.
func HostOf(ctx context.Context, impl *controller.Impl, informer cache.SharedInformer) Host {
	if h, ok := ctx.Value(hostKey{}).(Host); ok {
		return h
	}
	return knativeHost{For(ctx, impl, informer.GetStore()), informer, injection.GetNamespaceScope(ctx)}
}

type knativeHost struct {
	*Wrapper
	informer  cache.SharedInformer
	namespace string
}

func (h knativeHost) Follow(ctx context.Context, handler cache.ResourceEventHandler) error {
	return Follow(ctx, h.informer, handler)
}

func (h knativeHost) Namespaces(schema.GroupVersionKind) (namespaces []string, firm bool) {
	if h.namespace == "" {
		return nil, true
	}
	return []string{h.namespace}, false
}

// Handlers is the part of an informer that Follow needs.
type Handlers interface {
	AddEventHandler(cache.ResourceEventHandler) (cache.ResourceEventHandlerRegistration, error)
	RemoveEventHandler(cache.ResourceEventHandlerRegistration) error
}

// Follow adds a handler to an informer until ctx ends.
func Follow(ctx context.Context, informer Handlers, handler cache.ResourceEventHandler) error {
	registration, err := informer.AddEventHandler(handler)
	if err != nil {
		return fmt.Errorf("following the reconciled objects: %w", err)
	}
	// The only failure is for a registration of another informer.
	context.AfterFunc(ctx, func() { _ = informer.RemoveEventHandler(registration) })
	return nil
}
