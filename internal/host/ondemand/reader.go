// Package ondemand makes reads that wait for their answer, for the interfaces of host
// frameworks that have no way to say "pending". A read in a pass becomes a dependency
// of its observer. Any other holds a lease, which each read of it renews.
package ondemand

import (
	"context"
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/duckwatch/duckwatch/internal/engine/plan"
	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/internal/failure"
	"github.com/duckwatch/duckwatch/internal/kube/kinds"
	"github.com/duckwatch/duckwatch/internal/kube/shape"
)

// A Config says what a Reader reads.
type Config struct {
	Source source.Source
	Kind   schema.GroupVersionKind
	Shape  shape.Shape
	// ClusterScoped says that the kind is known to have no namespaces.
	ClusterScoped bool
	// Stock is that of every source.Query.
	Stock plan.Width
	// Lease is how long a name or a selector stays cached after a read outside a pass.
	Lease time.Duration
	// Listener, if set, hears of the leases.
	Listener Listener
}

// A Reader reads one kind in one shape. It is safe for concurrent use. Its errors are
// those of a Source but for failure.Pending. A read in a pass must have been put to a Judge.
type Reader struct {
	config Config
	// stopped is closed when no answer will come any more.
	stopped <-chan struct{}
	leases  leases
}

// NewReader returns a Reader whose leases and waits end with ctx.
func NewReader(ctx context.Context, config Config) *Reader {
	r := &Reader{config: config, stopped: ctx.Done()}
	r.leases = leases{reader: r, byKey: map[leaseKey]*lease{}}
	context.AfterFunc(ctx, r.leases.stop)
	return r
}

// Get returns one object, which may have a misfit's Err. The namespace is empty for a
// cluster-scoped kind. A name that no object can have is simply not found.
func (r *Reader) Get(ctx context.Context, namespace, name string) (found *shape.Object, err error) {
	// Most reads end here.
	if name != "" && source.PassOf(ctx) == nil && isOwn(ctx) {
		if l := r.leases.held(leaseKey{scope: kinds.Scope{Namespace: namespace, Name: name}}); l != nil {
			if found, err := l.subscription.Get("", ""); err == nil {
				return found, nil
			}
		}
	}
	if !validName(namespace, name) {
		return nil, missing(r.config.Kind, namespace, name)
	}
	err = r.read(ctx, kinds.Scope{Namespace: namespace, Name: name}, func(s source.Subscription) (err error) {
		found, err = s.Get("", "")
		return err
	})
	if err != nil && namespace == "" && failure.ReasonOf(err) == failure.InvalidReference { // the kind has namespaces
		return nil, missing(r.config.Kind, namespace, name)
	}
	return found, err
}

// validName reports whether an object could have the namespace and the name.
func validName(namespace, name string) bool {
	return name != "" && len(name) <= source.MaxName && len(content.IsPathSegmentName(name)) == 0 && (namespace == "" || source.IsDNSLabel(namespace))
}

func missing(kind schema.GroupVersionKind, namespace, name string) error {
	return failure.Missing(schema.GroupResource{Group: kind.Group, Resource: kind.Kind}, namespace, name)
}

// List returns the objects that a selector, which may be nil, matches in a namespace,
// or in all for "".
func (r *Reader) List(ctx context.Context, namespace string, selector labels.Selector) (found []*shape.Object, err error) {
	scope, possible := ScopeOf(namespace, selector)
	if !possible {
		return nil, nil
	}
	err = r.read(ctx, scope, func(s source.Subscription) (err error) {
		found, err = s.List()
		return err
	})
	if namespace != "" && len(found) > 0 && found[0].Namespace == "" { // the engine ignores the namespace of a kind that has none
		return nil, err
	}
	return found, err
}

// FetchOne is Get from the server.
func (r *Reader) FetchOne(ctx context.Context, namespace, name string) (*shape.Object, error) {
	scope := kinds.Scope{Namespace: namespace, Name: name}
	connection, err := r.connect(ctx, scope)
	if err != nil {
		return nil, err
	}
	found, err := connection.Fetch(ctx, r.query(connection, scope))
	if err != nil {
		return nil, err
	}
	return found[0], nil
}

// Fetch is List from the server, with the text of a field selector.
func (r *Reader) Fetch(ctx context.Context, namespace string, selector labels.Selector, fields string) ([]*shape.Object, error) {
	scope, possible := ScopeOf(namespace, selector)
	if !possible {
		return nil, nil
	}
	connection, err := r.connect(ctx, scope)
	if err != nil {
		return nil, err
	}
	q := r.query(connection, scope)
	q.Fields = fields
	return connection.Fetch(ctx, q)
}

// isOwn reports whether ctx leaves its reads to the own connection of the Reader's Source.
func isOwn(ctx context.Context) bool { return source.TargetOf(ctx) == source.Target{} }

// connect takes a read outside a pass to be for the tenant whose namespace it reads.
func (r *Reader) connect(ctx context.Context, scope kinds.Scope) (source.Connection, error) {
	if size := len(scope.Selector); size > source.MaxSelector {
		return nil, failure.New(failure.InvalidReference, "invalid selector: it is %d bytes long, and the limit is %d", size, source.MaxSelector)
	}
	tenant := scope.Namespace
	if source.PassOf(ctx) != nil {
		tenant = source.Tenant(ctx)
	}
	return source.Connect(r.config.Source, source.TargetOf(ctx), tenant)
}

func (r *Reader) query(from source.Connection, scope kinds.Scope) source.Query {
	if r.config.ClusterScoped {
		scope.Namespace = "" // so that it does not count as a reference into other namespaces
	}
	return source.Query{
		From: from, Kind: r.config.Kind, Shape: r.config.Shape, OfHost: true, Stock: r.config.Stock,
		Namespace: scope.Namespace, Name: scope.Name, Selector: scope.Selector,
	}
}

// read calls look until its error is not failure.Pending.
func (r *Reader) read(ctx context.Context, scope kinds.Scope, look func(source.Subscription) error) error {
	connection, err := r.connect(ctx, scope)
	if err != nil {
		return err
	}
	q := r.query(connection, scope)
	if pass := source.PassOf(ctx); pass != nil {
		if err := r.readInPass(ctx, pass, q, look); !errors.Is(err, source.ErrNoPass) {
			return err
		}
	}
	key := leaseKey{scope: scope}
	if !isOwn(ctx) {
		key.connection = connection
	}
	l, release := r.leases.hold(key, q)
	defer release()
	return l.await(ctx, r.stopped, look)
}

func (r *Reader) readInPass(ctx context.Context, pass source.Pass, q source.Query, look func(source.Subscription) error) error {
	q.Waits = true
	subscription, err := pass.Depend(q, Prepare(ctx, r.stopped))
	if err != nil {
		return err
	}
	if err := look(subscription); !unsettled(err) {
		return err
	}
	own := newWaiter(ctx, subscription.Query())
	defer own.subscription.Cancel()
	return own.await(ctx, r.stopped, look)
}
