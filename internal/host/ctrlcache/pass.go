package ctrlcache

import (
	"context"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/duckwatch/duckwatch/internal/engine/source"
)

// A Reconcile is what the reads of a client must know of the pass that they are made in, and what
// they have to tell it. It travels in the context, since the program stands between the two.
type Reconcile struct {
	// Cache is that of the controller's manager, or nil if it is not one of these.
	Cache *Cache
	Kind  schema.GroupKind
	// Unwatched is set by a read that was answered, but that nothing will wake the observer for.
	Unwatched atomic.Bool
}

type reconcileKey struct{}

// WithReconcile returns the context for one pass.
func WithReconcile(ctx context.Context, r *Reconcile) context.Context {
	return context.WithValue(ctx, reconcileKey{}, r)
}

func noteUnwatched(ctx context.Context) {
	if r, ok := ctx.Value(reconcileKey{}).(*Reconcile); ok {
		r.Unwatched.Store(true)
	}
}

// reconciledIn returns the pass of ctx if its observer is of this kind, in this cache's cluster.
// Whether a change to the observer is reconciled is for the controller's predicates to say.
func (k *kind) reconciledIn(ctx context.Context) source.Pass {
	pass := source.PassOf(ctx)
	if pass == nil || targeted(ctx) {
		return nil
	}
	if r, ok := ctx.Value(reconcileKey{}).(*Reconcile); !ok || r.Cache != k.cache || r.Kind != k.gvk.GroupKind() {
		return nil
	}
	return pass
}

// unlessObserver takes the pass out of a context if the object is its observer.
func (k *kind) unlessObserver(ctx context.Context, key client.ObjectKey) context.Context {
	if pass := k.reconciledIn(ctx); pass != nil && pass.Observer() == key {
		return context.WithValue(ctx, source.PassKey{}, struct{}{})
	}
	return ctx
}

// exceptObserver returns the context for a list that may have the observer in it.
func (k *kind) exceptObserver(ctx context.Context) context.Context {
	if pass := k.reconciledIn(ctx); pass != nil {
		return context.WithValue(ctx, source.PassKey{}, passExceptObserver{pass})
	}
	return ctx
}

type passExceptObserver struct{ source.Pass }

func (p passExceptObserver) Depend(q source.Query, prepare source.Prepare) (source.Subscription, error) {
	q.ExceptObserver = true
	return p.Pass.Depend(q, prepare)
}
