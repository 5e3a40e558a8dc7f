package ctrlcache

import (
	"context"
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"

	"github.com/duckwatch/duckwatch/internal/engine/informer"
	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/internal/kube/shape"
)

// fromGiven reads a kind from the program's own cache, as it is. It only adds the subscriptions.
type fromGiven struct{ *kind }

func (g fromGiven) get(ctx context.Context, key client.ObjectKey, out client.Object, opts []client.GetOption) error {
	return g.read(ctx, source.Query{Namespace: key.Namespace, Name: key.Name}, func() error { return g.cache.given.Get(ctx, key, out, opts...) })
}

// list is woken whatever the fields of a changed object, since only that cache knows its indexes.
func (g fromGiven) list(ctx context.Context, out client.ObjectList, options *client.ListOptions) error {
	read := func() error { return g.cache.given.List(ctx, out, options) }
	if q, possible := queryOf(options); possible {
		return g.read(ctx, q, read)
	}
	return read()
}

func (g fromGiven) read(ctx context.Context, q source.Query, read func() error) error {
	if source.PassOf(ctx) == nil {
		return read()
	}
	if g.cache.options.ReaderFailOnMissingInformer { // following the kind would start an informer
		err := read()
		if _, missing := errors.AsType[*cache.ErrResourceNotCached](err); missing {
			return err
		}
	}
	if namespaced, err := apiutil.IsGVKNamespaced(g.gvk, g.cache.options.Mapper); err == nil && !namespaced && q.Name != "" {
		q.Namespace = ""
	}
	for {
		subscriptions, err := g.subscriptions(ctx)
		if err == nil {
			err = g.subscribe(ctx, subscriptions, q)
		}
		if err != nil {
			return err
		}
		g.mu.Lock()
		removed := g.given != subscriptions
		g.mu.Unlock()
		if !removed {
			return read()
		}
	}
}

// subscriptions are woken by a handler on that cache's informer, so no wake runs ahead of its reads.
func (g fromGiven) subscriptions(ctx context.Context) (*informer.Subscriptions, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.given != nil {
		return g.given, nil
	}
	example, err := g.newObject(g.cache.options.Scheme)
	if err != nil {
		return nil, err
	}
	theirs, err := g.cache.given.GetInformer(ctx, example, cache.BlockUntilSynced(false))
	if err != nil {
		return nil, err
	}
	subscriptions := &informer.Subscriptions{Find: func(s informer.Selection) []*shape.Object {
		if !theirs.HasSynced() || theirs.IsStopped() { // a read would wait, or start it again
			return nil
		}
		return g.find(s)
	}}
	_, err = theirs.AddEventHandler(toolscache.ResourceEventHandlerDetailedFuncs{
		AddFunc: func(item any, isInInitialList bool) {
			if !isInInitialList {
				subscriptions.Changed(nil, identityOf(item))
			}
		},
		UpdateFunc: func(old, current any) { subscriptions.Changed(identityOf(old), identityOf(current)) },
		DeleteFunc: func(item any) { subscriptions.Changed(identityOf(item), nil) },
	})
	if err != nil {
		return nil, fmt.Errorf("following the informer of %s: %w", g.gvk.Kind, err)
	}
	g.given = subscriptions
	return subscriptions, nil
}

func (g fromGiven) find(s informer.Selection) (found []*shape.Object) {
	list, err := g.newList(g.cache.options.Scheme)
	if err != nil || g.cache.given.List(g.cache.ctx, list, &client.ListOptions{Namespace: s.Namespace, LabelSelector: s.Labels}, client.UnsafeDisableDeepCopy) != nil {
		return nil
	}
	_ = meta.EachListItem(list, func(item runtime.Object) error { // it is a list
		if o := identityOf(item); o != nil && (s.Name == "" || s.Name == o.Name) {
			found = append(found, o)
		}
		return nil
	})
	return found
}

func identityOf(item any) *shape.Object {
	if tombstone, ok := item.(toolscache.DeletedFinalStateUnknown); ok {
		item = tombstone.Obj
	}
	if o, ok := item.(metav1.Object); ok {
		return shape.IdentityOf(o)
	}
	return nil
}
