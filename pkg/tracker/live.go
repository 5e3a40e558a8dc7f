package tracker

import (
	"context"

	"k8s.io/apimachinery/pkg/types"

	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/internal/kube/shape"
)

// GetLive asks the API server for the object, and starts no watch. It is for
// finalizers, and for kinds that cannot be watched. It needs the right to get.
//
// Its errors are those of Get, less duck.ErrPending. No wake follows them, so a
// reconcile that returns one is retried. It also works outside a pass, with any
// context that holds an informer factory; there is then no observer to lend its
// namespace or to confine the read, and no policy.
func GetLive[T any, R Ref](ctx context.Context, ref R) (*T, error) {
	values, err := fetch[T](ctx, referenceOf(ref), one)
	if err != nil {
		return nil, source.NoteRead(ctx, err)
	}
	return values[0], nil
}

// ListLive is to List as GetLive is to Get. It reads in pages, and needs the
// right to list.
func ListLive[T any](ctx context.Context, ref Reference) ([]*T, error) {
	values, err := fetch[T](ctx, referenceOf(ref), many)
	return values, source.NoteRead(ctx, err)
}

func listLive(ctx context.Context, q source.Query) ([]*shape.Object, error) {
	return q.From.(source.Connection).Fetch(ctx, q)
}

func fetch[T any](ctx context.Context, ref reference, want arity) ([]*T, error) {
	s, err := shape.Struct[T]()
	if err != nil {
		return nil, err
	}
	rules, observer := &options{}, types.NamespacedName{}
	if p := passOf(ctx); p != nil {
		rules, observer = &p.observer.tracker.options, p.observer.Observer()
	}
	target := source.TargetOf(ctx)
	q, err := rules.admit(observer, target, ref, want)
	if err != nil {
		return nil, err
	}
	q.Shape, q.ClusterScopedOnly = s, rules.confines(observer, target, q.Namespace)
	err = rules.checkGrants(ctx, observer, q, func(grants source.Query) ([]*shape.Object, error) { return listLive(ctx, grants) })
	if err != nil {
		return nil, err
	}
	connection, err := connect(ctx, observer)
	if err != nil {
		return nil, err
	}
	objects, err := connection.Fetch(ctx, q)
	if err == nil && want == one {
		err = ref.checkUID(objects[0])
	}
	if err != nil {
		return nil, withNames(err, observer, q)
	}
	return valuesOf[T](objects)
}
