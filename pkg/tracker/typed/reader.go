package typed

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	duckv1 "knative.dev/pkg/apis/duck/v1"

	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

// A Reader reads objects of any kind as a T. Its methods have the guarantees
// and the errors of the functions of package tracker that they are named
// after. What they return is shared and read-only, as a lister's objects are.
//
// The zero Reader takes the informer factory from the context of each call.
type Reader[T any] struct {
	factory *source.Handle
}

// NewReader returns a Reader that remembers the informer factory of ctx, so
// that its live reads also work with a context that holds none.
func NewReader[T any](ctx context.Context) Reader[T] {
	// Without a factory this is the zero Reader, whose reads say what is missing.
	factory, _ := source.From(ctx)
	return Reader[T]{factory: factory}
}

// Get reads the named object, and wakes the observer when what T sees of it
// changes.
func (Reader[T]) Get(ctx context.Context, ref tracker.Reference) (*T, error) {
	return tracker.Get[T](ctx, ref)
}

// GetKReference is Get for Knative's KReference.
func (Reader[T]) GetKReference(ctx context.Context, ref *duckv1.KReference) (*T, error) {
	return tracker.Get[T](ctx, ref)
}

// GetObjectReference is Get for a core ObjectReference.
func (Reader[T]) GetObjectReference(ctx context.Context, ref *corev1.ObjectReference) (*T, error) {
	return tracker.Get[T](ctx, ref)
}

// List reads the objects that a selector matches, and wakes the observer when
// one enters, changes or leaves.
func (Reader[T]) List(ctx context.Context, ref tracker.Reference) ([]*T, error) {
	return tracker.List[T](ctx, ref)
}

// GetLive asks the server for the named object, and starts no watch.
func (r Reader[T]) GetLive(ctx context.Context, ref tracker.Reference) (*T, error) {
	return tracker.GetLive[T](r.withFactory(ctx), ref)
}

// GetLiveKReference is GetLive for Knative's KReference.
func (r Reader[T]) GetLiveKReference(ctx context.Context, ref *duckv1.KReference) (*T, error) {
	return tracker.GetLive[T](r.withFactory(ctx), ref)
}

// GetLiveObjectReference is GetLive for a core ObjectReference.
func (r Reader[T]) GetLiveObjectReference(ctx context.Context, ref *corev1.ObjectReference) (*T, error) {
	return tracker.GetLive[T](r.withFactory(ctx), ref)
}

// ListLive asks the server for the objects that a selector matches, and starts
// no watch.
func (r Reader[T]) ListLive(ctx context.Context, ref tracker.Reference) ([]*T, error) {
	return tracker.ListLive[T](r.withFactory(ctx), ref)
}

func (r Reader[T]) withFactory(ctx context.Context) context.Context {
	if r.factory == nil || source.Has(ctx) {
		return ctx
	}
	return source.With(ctx, r.factory)
}
