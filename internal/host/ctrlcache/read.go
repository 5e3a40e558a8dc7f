package ctrlcache

import (
	"context"
	"errors"
	"fmt"
	"reflect"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/duckwatch/duckwatch/internal/engine/informer"
	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/internal/failure"
)

// A reader answers the reads of one kind: from its informer, on demand, or from the program's own cache.
type reader interface {
	get(ctx context.Context, key client.ObjectKey, out client.Object, opts []client.GetOption) error
	list(ctx context.Context, out client.ObjectList, options *client.ListOptions) error
}

// targeted reports whether a read is not for the manager's own connection, and so must
// have nothing to do with its informers.
func targeted(ctx context.Context) bool { return source.TargetOf(ctx) != source.Target{} }

// elsewhere reports whether a request is for another cluster than the manager's.
func elsewhere(ctx context.Context) bool { return source.TargetOf(ctx).Cluster != nil }

func (k *kind) readerFor(ctx context.Context) (reader, error) {
	c, own := k.cache, !targeted(ctx)
	switch i := k.informer.Load(); {
	case own && c.given != nil:
		return fromGiven{k}, nil
	case own && i == nil && c.options.ReaderFailOnMissingInformer:
		return nil, &cache.ErrResourceNotCached{GVK: k.gvk}
	case !c.hasStarted():
		return nil, &cache.ErrCacheNotStarted{}
	case own && i != nil:
		return i, nil
	}
	l, err := k.onDemandFor(ctx)
	if err == nil && own && l.needsInformer {
		return k.ensureInformer()
	}
	return l, err
}

// read tries again if the kind's informer is removed meanwhile.
func (k *kind) read(ctx context.Context, from func(reader) error) error {
	for {
		r, err := k.readerFor(ctx)
		if err != nil {
			return err
		}
		if err := from(r); !errors.Is(err, informer.ErrRemoved) {
			return k.translate(ctx, err)
		}
	}
}

// Get waits for an answer that is no older than the process's own writes.
func (c *Cache) Get(ctx context.Context, key client.ObjectKey, out client.Object, opts ...client.GetOption) error {
	return source.NoteRead(ctx, c.get(ctx, key, out, opts))
}

func (c *Cache) get(ctx context.Context, key client.ObjectKey, out client.Object, opts []client.GetOption) error {
	k, err := c.kindOf(out, false)
	if err != nil {
		return err
	}
	if err := k.judgeGet(ctx, key); err != nil {
		return err
	}
	ctx = k.unlessObserver(ctx, key)
	return k.read(ctx, func(r reader) error { return r.get(ctx, key, out, opts) })
}

// List waits as Get does.
func (c *Cache) List(ctx context.Context, out client.ObjectList, opts ...client.ListOption) error {
	return source.NoteRead(ctx, c.list(ctx, out, opts))
}

func (c *Cache) list(ctx context.Context, out client.ObjectList, opts []client.ListOption) error {
	k, err := c.kindOf(out, true)
	if err != nil {
		return err
	}
	options := new(client.ListOptions).ApplyOptions(opts)
	if proceed, err := k.judgeList(ctx, out, options); !proceed {
		return err
	}
	if options.Continue != "" && c.given == nil {
		return errors.New("continue list option is not supported by the cache; page through GetAPIReader instead")
	}
	ctx = k.exceptObserver(ctx)
	return k.read(ctx, func(r reader) error { return r.list(ctx, out, options) })
}

func (k *kind) outsideCache(namespace string) error {
	return fmt.Errorf("cannot read %s in namespace %q: it is an unknown namespace for the cache; add it to the manager's cache options", k.gvk.GroupKind(), namespace)
}

func (k *kind) missing(key client.ObjectKey) error {
	return failure.Missing(schema.GroupResource{Group: k.gvk.Group, Resource: k.gvk.Kind}, key.Namespace, key.Name)
}

func wantsNoCopy(opts []client.GetOption) bool {
	return len(opts) > 0 && ptr.Deref(new(client.GetOptions).ApplyOptions(opts).UnsafeDisableDeepCopy, false)
}

func assign(out, value runtime.Object) error {
	if reflect.TypeOf(value) != reflect.TypeOf(out) {
		return fmt.Errorf("cannot read into %T what is cached as %T", out, value)
	}
	reflect.ValueOf(out).Elem().Set(reflect.ValueOf(value).Elem())
	return nil
}

// translate makes an error of ours match the predicates that callers of a client use.
// In a pass it also marks it as one that a wake will follow.
func (k *kind) translate(ctx context.Context, err error) error {
	ours, ok := err.(*failure.Error) //nolint:errorlint // a Source's errors are bare
	if !ok {
		return err
	}
	inPass := source.PassOf(ctx) != nil
	if status, ok := errors.AsType[*apierrors.StatusError](ours); ok && ours.Reason() == failure.NotFound && !inPass {
		return status
	}
	if ours = asClientError(k.gvk, ours); inPass {
		return failure.Tracked(ours)
	}
	return ours
}

func asClientError(gvk schema.GroupVersionKind, err *failure.Error) *failure.Error {
	switch err.Reason() {
	case failure.Forbidden:
		return err.Also(apierrors.NewForbidden(schema.GroupResource{Group: gvk.Group, Resource: gvk.Kind}, "", err))
	case failure.UnknownKind:
		return err.Also(&meta.NoKindMatchError{GroupKind: gvk.GroupKind(), SearchedVersions: []string{gvk.Version}})
	case failure.Unavailable:
		return err.Also(apierrors.NewServiceUnavailable(err.Error()))
	}
	return err
}
