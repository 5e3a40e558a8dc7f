package engine

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	informers "k8s.io/client-go/tools/cache"

	"github.com/duckwatch/duckwatch/internal/engine/cache"
	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/internal/kube/kinds"
	"github.com/duckwatch/duckwatch/internal/kube/shape"
	"github.com/duckwatch/duckwatch/internal/kube/writes"
)

// A registration is an informer that somebody else runs.
type registration struct {
	engine *Engine
	// kind has no version for an informer that serves only the Metadata shape.
	kind      schema.GroupVersionKind
	namespace string
	informer  informers.SharedInformer

	progress *writes.Informer
	// listening adds the handler of progress, at the first write.
	listening sync.Once
	// unseen holds, as keys, the writes that the informer has yet to show. It changes
	// only under Engine.mu, so that a new live cache misses none.
	unseen sync.Map
}

// RegisterInformer has an informer stand in for the watches and fills in its scope.
func (e *Engine) RegisterInformer(gvk schema.GroupVersionKind, namespace string, informer informers.SharedInformer) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	known := e.informers[gvk.GroupKind()]
	if slices.ContainsFunc(known, func(r *registration) bool { return r.kind == gvk && r.namespace == namespace }) {
		return fmt.Errorf("an informer for %s in namespace %q is registered already", gvk.GroupKind(), namespace)
	}
	r := &registration{engine: e, kind: gvk, namespace: namespace, informer: informer}
	r.progress = &writes.Informer{Cached: r.cached, Ask: r.ask, Deletions: &e.deletions}
	e.informers[gvk.GroupKind()] = append(known, r)
	if k := e.kinds[gvk.GroupKind()]; k != nil {
		go e.update(k, func() { k.rerouted = true })
	}
	return nil
}

// informerFor returns the narrowest registered informer that can serve a query, or
// nil. Identity and labels are the same at every version; any other shape is not.
func (e *Engine) informerFor(q source.Query, resource kinds.Resource) (found *registration) {
	if q.Shape.NeedsServer() {
		return nil
	}
	for _, r := range e.informers[q.Kind.GroupKind()] {
		switch {
		case q.Shape != shape.Metadata && r.kind.Version != resource.Version:
		case r.namespace == q.ScopeIn(resource).Namespace:
			return r
		case r.namespace == "" && found == nil:
			found = r
		}
	}
	return found
}

// registrationsOf returns those that are of a resource, or may be for all that
// discovery has said so far.
func (e *Engine) registrationsOf(resource schema.GroupResource) (found []*registration) {
	e.mu.RLock()
	defer e.mu.RUnlock()
	for gk, registered := range e.informers {
		if gk.Group != resource.Group {
			continue
		}
		if catalog := e.discovery.latest(); catalog != nil {
			if known, err := catalog.Resolve(gk.WithVersion("")); err == nil && known.Resource != resource.Resource {
				continue
			}
		}
		found = append(found, registered...)
	}
	return found
}

// cached returns the store's object of a name, or its objects in a namespace if the
// key has no name, or all of them if it has neither.
func (r *registration) cached(key types.NamespacedName) (found []metav1.Object) {
	var items []any
	if key.Name == "" {
		items = r.informer.GetStore().List()
	} else if item, exists, _ := r.informer.GetStore().GetByKey(informers.NamespacedNameAsObjectName(key).String()); exists { // a store in memory cannot fail
		items = []any{item}
	}
	for _, item := range items {
		if o, err := meta.Accessor(item); err == nil && (key.Namespace == "" || o.GetNamespace() == key.Namespace) {
			found = append(found, o)
		}
	}
	return found
}

func (r *registration) ask(ctx context.Context, key types.NamespacedName) (writes.State, error) {
	resource, err := r.engine.discovery.resolve(ctx, r.kind)
	if err != nil {
		return writes.State{}, err
	}
	return r.engine.ask(ctx, resource, key)
}

// wrote holds back the reads that a write may have changed, until the informer has it.
func (r *registration) wrote(w writes.Write) {
	if r.namespace != "" && r.namespace != w.Object.Namespace {
		return
	}
	e, unseen, expected := r.engine, unseenOf(w), r.progress.Expected(w)
	r.withLiveCaches(func() { r.unseen.Store(unseen, nil) }, func(b *fromInformer) { b.cache.Expect(unseen) })
	seen := func() {
		r.withLiveCaches(func() { r.unseen.Delete(unseen) }, func(b *fromInformer) {
			b.refresh(unseen.Key)
			b.cache.Seen(unseen)
		})
	}
	if r.progress.Has(unseen.Key, expected) {
		seen()
		return
	}
	r.listening.Do(func() {
		// This fails only if the informer has stopped, and then there is nothing to hear.
		if handle, err := r.informer.AddEventHandler(r.progress.Handler()); err == nil {
			context.AfterFunc(e.ctx, func() { _ = r.informer.RemoveEventHandler(handle) })
		}
	})
	w.Settle(func() {
		r.progress.Await(e.ctx, unseen.Key, expected)
		seen()
	})
}

// withLiveCaches runs edit while no live cache can be added, and then calls each for those
// that the informer supplied at that moment.
func (r *registration) withLiveCaches(edit func(), each func(*fromInformer)) {
	var liveCaches []*liveCache
	r.engine.mu.RLock()
	edit()
	if k := r.engine.kinds[r.kind.GroupKind()]; k != nil {
		liveCaches = k.readLiveCaches()
	}
	r.engine.mu.RUnlock()
	for _, s := range liveCaches {
		if b, ok := s.updater.(*fromInformer); ok && b.from == r {
			each(b)
		}
	}
}

// expectIn has a new cache expect what the informer has yet to show.
func (r *registration) expectIn(c *cache.Cache) {
	for unseen := range r.unseen.Range {
		c.Expect(unseen.(*cache.Unseen))
	}
}
