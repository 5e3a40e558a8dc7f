// Package ondemand makes reads that wait for their answer, for the interfaces of host
// frameworks that have no way to say "pending". A read in a pass becomes a dependency
// of its observer. Any other holds a lease, which each read of it renews.
package ondemand

import (
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/duckwatch/duckwatch/internal/failure"
	"github.com/duckwatch/duckwatch/internal/kinds"
	"github.com/duckwatch/duckwatch/internal/shape"
	"github.com/duckwatch/duckwatch/internal/source"
)

// A Config says what a Reader reads.
type Config struct {
	Source source.Source
	Kind   schema.GroupVersionKind
	Shape  shape.Shape
	// Lease is how long a name or a selector stays cached after a read outside a pass.
	Lease time.Duration
	// Listener, if set, hears of the leases.
	Listener Listener
}

// A Reader reads one kind in one shape. It is safe for concurrent use. Its errors are
// those of a Source but for failure.Pending.
type Reader struct {
	config Config
	// stopped is closed when no answer will come any more.
	stopped <-chan struct{}
	leases  leases
}

// NewReader returns a Reader whose leases and waits end with ctx.
func NewReader(ctx context.Context, config Config) *Reader {
	r := &Reader{config: config, stopped: ctx.Done()}
	r.leases = leases{reader: r, byScope: map[kinds.Scope]*lease{}}
	context.AfterFunc(ctx, r.leases.stop)
	return r
}

// Shape returns that of the values.
func (r *Reader) Shape() shape.Shape { return r.config.Shape }

// Get returns one object, which may have a misfit's Err. The namespace is empty for a
// cluster-scoped kind. A name that no object can have is simply not found.
func (r *Reader) Get(ctx context.Context, namespace, name string) (found *shape.Object, err error) {
	// Most reads end here.
	if name != "" && source.PassOf(ctx) == nil {
		if l := r.leases.held(kinds.Scope{Namespace: namespace, Name: name}); l != nil {
			if found, err := l.subscription.Get("", ""); err == nil {
				return found, nil
			}
		}
	}
	if !validName(namespace, name) {
		return nil, r.missing(namespace, name)
	}
	err = r.read(ctx, kinds.Scope{Namespace: namespace, Name: name}, func(s source.Subscription) (err error) {
		found, err = s.Get("", "")
		return err
	})
	if err != nil && failure.ReasonOf(err) == failure.InvalidReference { // the kind has namespaces
		return nil, r.missing(namespace, name)
	}
	return found, err
}

// validName reports whether an object could have the namespace and the name.
func validName(namespace, name string) bool {
	return name != "" && len(content.IsPathSegmentName(name)) == 0 && (namespace == "" || source.IsDNSLabel(namespace))
}

func (r *Reader) missing(namespace, name string) error {
	return failure.Missing(schema.GroupResource{Group: r.config.Kind.Group, Resource: r.config.Kind.Kind}, namespace, name)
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
	return found, err
}

func (r *Reader) query(scope kinds.Scope) source.Query {
	return source.Query{
		From: r.config.Source, Kind: r.config.Kind, Shape: r.config.Shape,
		Namespace: scope.Namespace, Name: scope.Name, Selector: scope.Selector,
	}
}

// read calls look until its error is not failure.Pending.
func (r *Reader) read(ctx context.Context, scope kinds.Scope, look func(source.Subscription) error) error {
	if pass := source.PassOf(ctx); pass != nil {
		if err := r.readInPass(ctx, pass, scope, look); !errors.Is(err, source.ErrNoPass) {
			return err
		}
	}
	l, release := r.leases.hold(scope)
	defer release()
	return r.await(ctx, &l.waiter, look)
}

// readInPass waits on a subscription of its own. The observer's is made only after
// that, or the wake that ends the wait would cause a needless second pass.
func (r *Reader) readInPass(ctx context.Context, pass source.Pass, scope kinds.Scope, look func(source.Subscription) error) error {
	var own *waiter
	subscribe := func(q source.Query) *waiter {
		if own == nil {
			own = &waiter{observer: pass.Observer()}
			q.Waits = false
			own.subscription = r.config.Source.Subscribe(q, own)
		}
		return own
	}
	defer func() {
		if own != nil {
			own.subscription.Cancel()
		}
	}()
	q := r.query(scope)
	q.Waits = true
	subscription, err := pass.Depend(q, func(q source.Query) {
		_ = r.await(ctx, subscribe(q), source.Subscription.Err) // the read below meets the same error
	})
	if err != nil {
		return err
	}
	if err := look(subscription); !unsettled(err) {
		return err
	}
	return r.await(ctx, subscribe(subscription.Query()), look)
}

// unsettled reports whether waiting might give another answer soon.
func unsettled(err error) bool {
	return err != nil && (errors.Is(err, failure.ErrPending) || errors.Is(err, failure.ErrUnknownKind))
}

var errStopped = errors.New("the informer factory has stopped")

func (r *Reader) await(ctx context.Context, w *waiter, look func(source.Subscription) error) error {
	for {
		woken := w.next()
		err := look(w.subscription)
		if !unsettled(err) {
			return err
		}
		// Whoever has just installed a CRD expects to be able to read it.
		if errors.Is(err, failure.ErrUnknownKind) {
			if _, unknown := r.config.Source.RESTMapping(ctx, r.config.Kind); unknown != nil {
				return err
			}
		}
		select {
		case <-woken:
		case <-ctx.Done():
			return fmt.Errorf("%s: %w", err.Error(), context.Cause(ctx))
		case <-r.stopped:
			return fmt.Errorf("%s: %w", err.Error(), errStopped)
		}
	}
}
