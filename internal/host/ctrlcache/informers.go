package ctrlcache

import (
	"context"
	"fmt"
	"maps"
	"reflect"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/duckwatch/duckwatch/internal/engine/informer"
	"github.com/duckwatch/duckwatch/internal/kube/kinds"
	"github.com/duckwatch/duckwatch/internal/kube/writes"
)

// This file implements cache.Informers.

// GetInformer has the kind's reads use the informer from then on.
func (c *Cache) GetInformer(ctx context.Context, object client.Object, opts ...cache.InformerGetOption) (cache.Informer, error) {
	if c.given != nil {
		return c.given.GetInformer(ctx, object, opts...)
	}
	k, err := c.kindOf(object, false)
	if err != nil {
		return nil, err
	}
	i, err := k.ensureInformer()
	if err != nil {
		return nil, err
	}
	var options cache.InformerGetOptions
	for _, opt := range opts {
		opt(&options)
	}
	if ptr.Deref(options.BlockUntilSynced, true) && c.hasStarted() && !awaitSync(ctx, i.Informer, i) {
		return nil, apierrors.NewTimeoutError(fmt.Sprintf("failed waiting for %T Informer to sync", object), 0)
	}
	return i.Informer, nil
}

// awaitSync waits for an informer or for one of its handlers. It gives up if the informer stops.
func awaitSync(ctx context.Context, i *informer.Informer, synced toolscache.DoneChecker) bool {
	select {
	case <-synced.Done():
	case <-i.Lifetime().Done():
	case <-ctx.Done():
	}
	return toolscache.IsDone(synced)
}

// GetInformerForKind is GetInformer for the scheme's type.
func (c *Cache) GetInformerForKind(ctx context.Context, gvk schema.GroupVersionKind, opts ...cache.InformerGetOption) (cache.Informer, error) {
	if c.given != nil {
		return c.given.GetInformerForKind(ctx, gvk, opts...)
	}
	object, err := kindKey{gvk, typed}.newObject(c.options.Scheme)
	if err != nil {
		return nil, err
	}
	return c.GetInformer(ctx, object, opts...)
}

// IndexField needs an informer, as GetInformer does.
func (c *Cache) IndexField(ctx context.Context, object client.Object, field string, extract client.IndexerFunc) error {
	k, err := c.kindOf(object, false)
	if err != nil {
		return err
	}
	var i *informed
	if c.given != nil {
		err = c.given.IndexField(ctx, object, field, extract)
	} else if i, err = k.ensureInformer(); err == nil {
		err = i.AddIndexers(informer.FieldIndex(field, extract))
	}
	if err != nil {
		return err
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	indexes := map[string]client.IndexerFunc{field: extract}
	maps.Copy(indexes, k.indexes)
	k.indexes = indexes
	return nil
}

// RemoveInformer has the kind read on demand again, and wakes the observers that have read from it.
func (c *Cache) RemoveInformer(ctx context.Context, object client.Object) error {
	k, err := c.kindOf(object, false)
	if err != nil {
		return err
	}
	if c.given != nil {
		err = c.given.RemoveInformer(ctx, object)
	}
	k.mu.Lock()
	i, given := k.informer.Swap(nil), k.given
	k.indexes, k.given = nil, nil
	k.mu.Unlock()
	if i != nil {
		i.Remove()
	}
	if given != nil {
		given.WakeAll()
	}
	return err
}

// WaitForCacheSync waits for the start, for the informers that there are, and for their Followers.
func (c *Cache) WaitForCacheSync(ctx context.Context) bool {
	select {
	case <-c.started:
	case <-ctx.Done():
		return false
	}
	if c.given != nil {
		return c.given.WaitForCacheSync(ctx)
	}
	c.mu.RLock()
	all, followers := c.informersOf(func(kindKey) bool { return true }), c.followers
	c.mu.RUnlock()
	for _, i := range all {
		awaitSync(ctx, i, i)
	}
	for _, f := range followers {
		f.awaitSync(ctx)
	}
	return ctx.Err() == nil && c.ctx.Err() == nil
}

// informersOf needs mu.
func (c *Cache) informersOf(wanted func(kindKey) bool) (found []*informer.Informer) {
	for key, k := range c.kinds {
		if i := k.informer.Load(); i != nil && wanted(key) {
			found = append(found, i.Informer)
		}
	}
	return found
}

// ensureInformer returns the kind's informer, new if need be. It does not wait for a sync.
func (k *kind) ensureInformer() (*informed, error) {
	if i := k.informer.Load(); i != nil {
		return i, nil
	}
	c := k.cache
	example, err := k.newObject(c.options.Scheme)
	if err != nil {
		return nil, err
	}
	mapping, err := c.options.Mapper.RESTMapping(k.gvk.GroupKind(), k.gvk.Version)
	if err != nil {
		return nil, err
	}
	resource := kinds.Resource{GroupVersionResource: mapping.Resource, Kind: k.gvk.Kind, Namespaced: mapping.Scope.Name() == meta.RESTScopeNameNamespace}
	all := c.options.configsOf(k.gvk, resource.Namespaced)
	var others []*kind
	for _, f := range [...]variant{typed, untyped, onlyMetadata} {
		if f != k.variant {
			others = append(others, c.kind(kindKey{k.gvk, f}))
		}
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	if i := k.informer.Load(); i != nil {
		return i, nil
	}
	i := &informed{kind: k, configs: all, Informer: c.factory.NewInformer(informer.Config{
		Resource: resource, Type: reflect.TypeOf(example).Elem(), Scopes: all.scopes(), OnError: c.options.DefaultWatchErrorHandler,
		Reconciled: c.hasInformerOf, Changed: func(change writes.Write) { c.announce(change, others) },
	}, c.over)}
	k.informer.Store(i)
	for _, f := range c.followers {
		if f.gvk == k.gvk {
			f.follow(i.Informer)
		}
	}
	c.run(i.Informer)
	return i, nil
}

func (c *Cache) hasInformerOf(gk schema.GroupKind) bool {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return len(c.informersOf(func(key kindKey) bool { return key.gvk.GroupKind() == gk })) > 0
}

// announce passes an informer's change on, if its kind is also read on demand in another variant, as
// it is beside builder.OnlyMetadata. The reconcile that the change causes must read nothing older,
// since without Attach no other would follow.
func (c *Cache) announce(change writes.Write, otherVariants []*kind) {
	for _, k := range otherVariants {
		if k.onDemand.Load() != nil && k.informer.Load() == nil {
			c.factory.Announce(change)
			return
		}
	}
}
