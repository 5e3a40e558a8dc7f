package engine

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/cache"

	"github.com/duckwatch/duckwatch/internal/failure"
	"github.com/duckwatch/duckwatch/internal/kubeapi"
	"github.com/duckwatch/duckwatch/internal/shape"
)

// A registration is an informer that somebody else runs.
type registration struct {
	// version is empty for an informer that serves only metadata.
	version, namespace string
	informer           cache.SharedInformer
}

// RegisterInformer has an informer stand in for the watches in its scope.
func (e *Engine) RegisterInformer(kind schema.GroupVersionKind, namespace string, informer cache.SharedInformer) error {
	e.mu.Lock()
	known := e.informers[kind.GroupKind()]
	duplicate := slices.ContainsFunc(known, func(r registration) bool { return r.version == kind.Version && r.namespace == namespace })
	if !duplicate {
		e.informers[kind.GroupKind()] = append(known, registration{kind.Version, namespace, informer})
	}
	e.mu.Unlock()
	if duplicate {
		return fmt.Errorf("an informer for %s in namespace %q is registered already", kind.GroupKind(), namespace)
	}
	for _, f := range e.allFamilies() {
		if f.kind.GroupKind() == kind.GroupKind() {
			f.mu.Lock()
			f.findInformers()
			f.replan()
			f.unlock()
		}
	}
	return nil
}

// informerFor returns the registered informer that can serve a space, or nil.
// Metadata is the same at every version; any other shape is not.
func (f *family) informerFor(namespace string) *registration {
	f.engine.mu.RLock()
	defer f.engine.mu.RUnlock()
	for _, r := range f.engine.informers[f.kind.GroupKind()] {
		if r.namespace == namespace && (f.shape == shape.Metadata || r.version != "" && r.version == f.resource.Version) {
			return &r
		}
	}
	return nil
}

// findInformers matches the spaces with informers again, after either changed.
func (f *family) findInformers() {
	for _, s := range f.spaces {
		old, current := s.informer, f.informerFor(s.namespace)
		if old == nil && current == nil || old != nil && current != nil && old.version == current.version {
			continue
		}
		if s.watch != nil {
			s.watch.stop()
		}
		s.informer = current
	}
}

// borrow feeds the watch from an informer until ctx ends. The informer updates
// its store before it calls a handler, so a wake never runs ahead of a lister.
func (w *watch) borrow(ctx context.Context, target kubeapi.Target, informer cache.SharedInformer) {
	b := &borrower{watch: w, target: target, decoder: shape.NewDecoder(target.Shape, target.Resource.GroupVersionKind()), objects: store{}}
	handle, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(obj any) { b.event(ctx, obj, false) },
		UpdateFunc: func(_, obj any) { b.event(ctx, obj, false) },
		DeleteFunc: func(obj any) { b.event(ctx, obj, true) },
	})
	if err != nil {
		w.report(ctx, func() { w.interrupt(errors.New("its registered informer has stopped")) })
		return
	}
	defer func() { _ = informer.RemoveEventHandler(handle) }() // it fails only for a foreign handle

	select {
	case <-ctx.Done():
	case <-handle.HasSyncedChecker().Done():
		b.mu.Lock()
		w.report(ctx, func() { w.synced(b.objects, "") })
		b.synced = true
		b.mu.Unlock()
		<-ctx.Done()
	}
}

// A borrower turns an informer's objects into a watch's shape.
type borrower struct {
	watch   *watch
	target  kubeapi.Target
	decoder *shape.Decoder

	// objects becomes the watch's cache once the informer has synced. Only the
	// handler writes it, so the handler reads it with no lock.
	objects store
	mu      sync.Mutex
	synced  bool
}

func (b *borrower) event(ctx context.Context, obj any, deleted bool) {
	if tombstone, ok := obj.(cache.DeletedFinalStateUnknown); ok {
		obj = tombstone.Obj
	}
	accessor, err := meta.Accessor(obj)
	if err != nil || b.target.Scope.Namespace != "" && accessor.GetNamespace() != b.target.Scope.Namespace {
		return
	}
	subject := b.convert(accessor, deleted)
	current := subject
	if deleted {
		current = nil
	}

	b.mu.Lock()
	gathering := !b.synced
	if gathering && deleted {
		b.objects.remove(subject.Namespace, subject.Name)
	} else if gathering {
		b.objects.put(subject)
	}
	b.mu.Unlock()
	if !gathering {
		b.watch.report(ctx, func() { b.watch.changed(subject, current) })
	}
}

func (b *borrower) convert(obj metav1.Object, identityOnly bool) *shape.Object {
	o := &shape.Object{Namespace: obj.GetNamespace(), Name: obj.GetName(), UID: string(obj.GetUID()), ResourceVersion: obj.GetResourceVersion()}
	set := obj.GetLabels()
	if old := b.objects.get(o.Namespace, o.Name); old != nil && sameLabels(old.Labels, set) {
		o.Labels = old.Labels // interning them again is half the cost of an event
	} else {
		o.Labels = shape.NewLabels(set)
	}
	if identityOnly || b.target.Shape == shape.Metadata {
		return o
	}
	decoded, err := b.decode(obj)
	if err != nil {
		o.Err = failure.New(failure.Misfit, "%s %q from the registered informer cannot be read as %s: %v",
			b.target.Resource.Kind, o.Name, b.target.Shape, err)
		return o
	}
	return decoded
}

func sameLabels(interned shape.Labels, set map[string]string) bool {
	n := 0
	for key, value := range interned.All() {
		if other, has := set[key]; !has || other != value {
			return false
		}
		n++
	}
	return n == len(set)
}

func (b *borrower) decode(obj metav1.Object) (*shape.Object, error) {
	if _, partial := obj.(*metav1.PartialObjectMetadata); partial {
		return nil, errors.New("it holds only metadata; register it with no version")
	}
	data, err := json.Marshal(obj)
	if err != nil {
		return nil, err
	}
	return b.decoder.Object(data)
}
