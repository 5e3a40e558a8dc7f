package ctrlcache

import (
	"context"
	"errors"
	"fmt"
	"reflect"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/internal/failure"
	"github.com/duckwatch/duckwatch/internal/kube/shape"
)

type reconciledKey struct{}

// WithReconciled returns a context whose passes are of a kind. A read of the observer
// itself does not subscribe, so that the controller's predicates keep their say.
func WithReconciled(ctx context.Context, gk *schema.GroupKind) context.Context {
	return context.WithValue(ctx, reconciledKey{}, gk)
}

// targeted reports whether a read is not for the manager's own connection, and so must
// have nothing to do with its informers.
func (c *Cache) targeted(ctx context.Context) bool {
	return source.TargetOf(ctx) != source.Target{} || source.In(ctx, c.source) != c.source
}

// elsewhere reports whether a read may be for another cluster than the manager's.
func (c *Cache) elsewhere(ctx context.Context) bool {
	return source.TargetOf(ctx).Cluster != nil || source.In(ctx, c.source) != c.source
}

// unlessObserver takes the pass out of a context if the object is its observer.
func (k *kind) unlessObserver(ctx context.Context, key client.ObjectKey) context.Context {
	if pass := source.PassOf(ctx); pass != nil && pass.Observer() == key && !k.cache.targeted(ctx) {
		if gk, ok := ctx.Value(reconciledKey{}).(*schema.GroupKind); ok && *gk == k.gvk.GroupKind() {
			return context.WithValue(ctx, source.PassKey{}, struct{}{})
		}
	}
	return ctx
}

// route returns the informer that serves the kind, or else its layout. It returns neither
// where the read is for controller-runtime's cache to refuse.
func (k *kind) route(ctx context.Context) (*informer, *layout, error) {
	if i := k.informer.Load(); i != nil && !k.cache.targeted(ctx) {
		return i, nil, nil
	}
	if !k.cache.started.Load() {
		return nil, nil, &cache.ErrCacheNotStarted{}
	}
	l, err := k.layoutOf(ctx)
	switch {
	case err != nil || !l.needsInformer || k.cache.targeted(ctx):
		return nil, l, err
	case k.cache.options.ReaderFailOnMissingInformer:
		return nil, nil, nil
	}
	i, err := k.ensureInformer(ctx)
	return i, nil, err
}

// Get waits for an answer that is no older than the process's own writes.
func (c *Cache) Get(ctx context.Context, key client.ObjectKey, out client.Object, opts ...client.GetOption) error {
	k, err := c.kindOf(out, false)
	if err != nil {
		return err
	}
	if err := k.judgeGet(ctx, key); err != nil {
		return err
	}
	ctx = k.unlessObserver(ctx, key)
	switch i, l, err := k.route(ctx); {
	case err != nil:
		return err
	case i != nil:
		return k.translate(ctx, i.get(ctx, key, out, opts))
	case l != nil:
		return k.translate(ctx, k.get(ctx, l, key, out, opts))
	}
	return c.Cache.Get(ctx, key, out, opts...)
}

// List waits as Get does.
func (c *Cache) List(ctx context.Context, out client.ObjectList, opts ...client.ListOption) error {
	k, err := c.kindOf(out, true)
	if err != nil {
		return err
	}
	options := new(client.ListOptions).ApplyOptions(opts)
	if proceed, err := k.judgeList(ctx, out, options); !proceed {
		return err
	}
	switch i, l, err := k.route(ctx); {
	case err != nil:
		return err
	case i != nil:
		return k.translate(ctx, i.list(ctx, out, options))
	case l != nil:
		return k.translate(ctx, k.list(ctx, l, out, options))
	}
	return c.Cache.List(ctx, out, options)
}

func (k *kind) outsideCache(namespace string) error {
	return fmt.Errorf("cannot read %s in namespace %q: it is an unknown namespace for the cache; add it to the manager's cache options", k.gvk.GroupKind(), namespace)
}

func (k *kind) missing(key client.ObjectKey) error {
	return failure.Missing(schema.GroupResource{Group: k.gvk.Group, Resource: k.gvk.Kind}, key.Namespace, key.Name)
}

func (k *kind) get(ctx context.Context, l *layout, key client.ObjectKey, out client.Object, opts []client.GetOption) error {
	if !l.namespaced {
		key.Namespace = ""
	}
	p, cached := in(l.parts, key.Namespace)
	if !cached {
		return k.outsideCache(key.Namespace)
	}
	found, err := p.reader.Get(ctx, key.Namespace, key.Name)
	if k.hasSibling.Load() && !k.cache.targeted(ctx) && (err == nil || apierrors.IsNotFound(err)) && k.catchUpByName(l, p, key, found) {
		found, err = p.reader.Get(ctx, key.Namespace, key.Name)
	}
	if err == nil && selectsByField(p.Config) {
		found, err = p.selectedByField(ctx, found)
	}
	switch {
	case err != nil:
		return err
	case !p.selects(found):
		return k.missing(key)
	case found.Err != nil:
		return found.Err
	}
	var noCopy *bool
	if len(opts) > 0 {
		noCopy = new(client.GetOptions).ApplyOptions(opts).UnsafeDisableDeepCopy
	}
	return assign(out, p.handOut(found, noCopy))
}

func assign(out, value runtime.Object) error {
	if reflect.TypeOf(value) != reflect.TypeOf(out) {
		return fmt.Errorf("cannot read into %T what is cached as %T", out, value)
	}
	reflect.ValueOf(out).Elem().Set(reflect.ValueOf(value).Elem())
	return nil
}

// selectedByField asks the server whether the part's field selector matches an object.
func (p *part) selectedByField(ctx context.Context, o *shape.Object) (*shape.Object, error) {
	found, err := p.reader.Fetch(ctx, o.Namespace, nil, fields.AndSelectors(p.FieldSelector, fields.OneTermEqualSelector(metav1.ObjectNameField, o.Name)).String())
	if len(found) == 0 {
		return nil, err
	}
	return found[0], nil
}

// selects takes nil for an object that is absent.
func (p *part) selects(o *shape.Object) bool {
	return o != nil && (p.LabelSelector == nil || p.LabelSelector.Matches(o.Labels))
}

// handOut returns a copy of the value, unless the cache or the caller asks for none.
func (p *part) handOut(o *shape.Object, noCopy *bool) runtime.Object {
	value := o.Value.(runtime.Object) // the shape was made from one
	if ptr.Deref(p.UnsafeDisableDeepCopy, false) || ptr.Deref(noCopy, false) {
		return value
	}
	return value.DeepCopyObject()
}

// translate makes an error of ours match the predicates that callers of a client use.
// In a pass it also marks it as one that a wake will follow.
func (k *kind) translate(ctx context.Context, err error) error {
	ours, ok := err.(*failure.Error) //nolint:errorlint // a Source's errors are bare
	if !ok {
		return err
	}
	inPass := source.PassOf(ctx) != nil
	switch ours.Reason() {
	case failure.NotFound:
		if status, ok := errors.AsType[*apierrors.StatusError](ours); ok && !inPass {
			return status
		}
	case failure.Forbidden:
		ours = ours.Also(apierrors.NewForbidden(schema.GroupResource{Group: k.gvk.Group, Resource: k.gvk.Kind}, "", err))
	case failure.UnknownKind:
		ours = ours.Also(&meta.NoKindMatchError{GroupKind: k.gvk.GroupKind(), SearchedVersions: []string{k.gvk.Version}})
	case failure.Unavailable:
		ours = ours.Also(apierrors.NewServiceUnavailable(err.Error()))
	}
	if inPass {
		return failure.Tracked(ours)
	}
	return ours
}
