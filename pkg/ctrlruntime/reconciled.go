package ctrlruntime

import (
	"context"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/utils/lru"
	"knative.dev/pkg/logging"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	ctrlsource "sigs.k8s.io/controller-runtime/pkg/source"
)

// This file follows the objects that a controller reconciles, and releases the references of those that have gone.

// reconciledObjects is the informer of a controller's own kind.
type reconciledObjects interface {
	// Lacks reports whether an object is known not to be there.
	Lacks(types.NamespacedName) bool
	// Cached returns an object, of which only the metadata is certain to be there, or nil.
	Cached(types.NamespacedName) metav1.Object
}

// follow shares the informer of For if the cache says which that is. Any other cache is asked for that of the example.
func (h *host) follow(from cache.Cache, example client.Object, gvk schema.GroupVersionKind) {
	complain := func(err error) {
		if err != nil && h.ctx.Err() == nil {
			logging.FromContext(h.ctx).Errorw("Cannot follow the reconciled kind, so the references of deleted objects may stay", "kind", h.kind.String(), "error", err.Error())
		}
	}
	if h.managed != nil {
		// Events may come before h.objects is set, and need the mutex to use it.
		h.mu.Lock()
		defer h.mu.Unlock()
		if follower := h.managed.Follow(h.ctx, gvk, h, h.release); follower != nil {
			h.objects, h.ensureFollowing = follower, sync.OnceFunc(func() { complain(follower.Ensure(example)) })
			close(h.synced) // the other sources wait for the cache, and that for its followers
			return
		}
	}
	h.objects, h.ensureFollowing, h.released = otherCache{h.ctx, from, example}, func() {}, lru.New(maxReleased)
	objects := ctrlsource.Kind(from, example, handler.Funcs{
		CreateFunc: func(_ context.Context, e event.CreateEvent, _ workQueue) { h.OnAdd(e.Object, e.IsInInitialList) },
		UpdateFunc: func(_ context.Context, e event.UpdateEvent, _ workQueue) { h.OnUpdate(e.ObjectOld, e.ObjectNew) },
		DeleteFunc: func(_ context.Context, e event.DeleteEvent, _ workQueue) { h.OnDelete(e.Object) },
	})
	go func() {
		defer close(h.synced)
		err := objects.Start(h.ctx, h.queue.work)
		if err == nil {
			err = objects.WaitForSync(h.ctx)
		}
		complain(err)
	}()
}

type otherCache struct {
	ctx     context.Context // the controller's lifetime
	cache   cache.Cache
	example client.Object
}

func (c otherCache) get(key types.NamespacedName) (client.Object, error) {
	object := c.example.DeepCopyObject().(client.Object)
	return object, c.cache.Get(c.ctx, key, object, client.UnsafeDisableDeepCopy)
}

func (c otherCache) Lacks(key types.NamespacedName) bool {
	_, err := c.get(key)
	return apierrors.IsNotFound(err)
}

func (c otherCache) Cached(key types.NamespacedName) metav1.Object {
	if object, err := c.get(key); err == nil {
		return object
	}
	return nil
}

// maxReleased bounds host.released, which need only cover the lag between two informers.
const maxReleased = 4096

func (h *host) OnAdd(item any, isInInitialList bool) {
	o, ok := item.(client.Object)
	if !ok {
		return
	}
	h.queue.changed(nil, o, isInInitialList)
	key := client.ObjectKeyFromObject(o)
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.released == nil {
		return
	}
	if _, early := h.released.Get(key); early {
		h.released.Remove(key)
		h.Enqueue(key, true)
	}
}

func (h *host) OnUpdate(oldItem, item any) {
	old, wasObject := oldItem.(client.Object)
	if current, isObject := item.(client.Object); wasObject && isObject {
		h.queue.changed(old, current, false)
		for _, each := range h.handlers {
			each.OnUpdate(old, current)
		}
	}
}

func (h *host) OnDelete(item any) {
	if tombstone, ok := item.(toolscache.DeletedFinalStateUnknown); ok {
		item = tombstone.Obj
	}
	if o, ok := item.(client.Object); ok {
		key := client.ObjectKeyFromObject(o)
		h.release(key)
		h.queue.removed(key)
		for _, each := range h.handlers {
			each.OnDelete(o)
		}
	}
}

// release drops the references of a name that has no object. One that has been created again
// keeps them, until its own pass replaces them. A pass that is not over sees to this itself.
func (h *host) release(key types.NamespacedName) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.unfinished.Has(key) {
		h.releaseIfGone(key)
	}
}

// releaseIfGone needs the mutex, so that no pass can begin between the look and the release.
func (h *host) releaseIfGone(key types.NamespacedName) (gone bool) {
	if !h.objects.Lacks(key) {
		return false
	}
	if _, hadReferences := h.tracker.Explain(key); hadReferences {
		h.tracker.Forget(key)
		if h.released != nil {
			h.released.Add(key, nil)
		}
	}
	return true
}

func (h *host) beginPass(key types.NamespacedName) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.unfinished.Insert(key)
}

// endPass reports whether the object has gone, and its references with it. A pass that only waits
// for a first answer keeps them for the next, so that what cleans up after a deletion gets to run.
func (h *host) endPass(key types.NamespacedName, pending bool) (released bool) {
	if pending {
		return false
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.unfinished.Delete(key)
	return h.releaseIfGone(key)
}
