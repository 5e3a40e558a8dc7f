package ctrlcache

import (
	"context"
	"slices"
	"sync/atomic"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/duckwatch/duckwatch/internal/engine/informer"
)

// A Follower hears of the objects that a controller reconciles. It shares the informer that the
// controller's For asks for, in whichever variant that is, and needs only metadata from it.
type Follower struct {
	ctx     context.Context // the controller's lifetime
	cache   *Cache
	gvk     schema.GroupVersionKind
	handler toolscache.ResourceEventHandler
	// deleted is called for a deletion in any informer of the kind.
	deleted func(client.ObjectKey)
	// followed is replaced under the cache's mutex. The handler is on its first informer.
	followed atomic.Pointer[[]followed]
}

type followed struct {
	*informer.Informer
	registration toolscache.ResourceEventHandlerRegistration
}

// Follow returns nil if the informers are those of the program's own cache. It starts none.
func (c *Cache) Follow(ctx context.Context, gvk schema.GroupVersionKind, handler toolscache.ResourceEventHandler, deleted func(client.ObjectKey)) *Follower {
	if c.given != nil {
		return nil
	}
	f := &Follower{ctx: ctx, cache: c, gvk: gvk, handler: handler, deleted: deleted}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.followers = append(slices.Clone(c.followers), f)
	for _, i := range c.informersOf(func(key kindKey) bool { return key.gvk == gvk }) {
		f.follow(i)
	}
	context.AfterFunc(ctx, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.followers = slices.DeleteFunc(slices.Clone(c.followers), func(other *Follower) bool { return other == f })
		for _, each := range f.running() {
			_ = each.RemoveEventHandler(each.registration) // it is that informer's
		}
	})
	return f
}

func (f *Follower) running() []followed {
	all := f.followed.Load()
	if all == nil {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(*all), followed.IsStopped)
}

// follow needs the cache's mutex.
func (f *Follower) follow(i *informer.Informer) {
	handler, running := f.handler, f.running()
	if len(running) > 0 {
		handler = toolscache.ResourceEventHandlerFuncs{DeleteFunc: func(item any) {
			if name, err := toolscache.DeletionHandlingObjectToName(item); err == nil {
				f.deleted(name.AsNamespacedName())
			}
		}}
	}
	// This fails only for an informer that has stopped.
	if registration, err := i.AddMetadataHandler(handler); err == nil {
		f.followed.Store(new(append(running, followed{i, registration})))
	}
}

func (f *Follower) awaitSync(ctx context.Context) {
	for _, each := range f.running() {
		awaitSync(ctx, each.Informer, each.registration.HasSyncedChecker())
	}
}

// Ensure is called once the controller's sources have started. If none has asked for an informer of
// the kind, it starts that of the example.
func (f *Follower) Ensure(example client.Object) error {
	if len(f.running()) == 0 {
		if _, err := f.cache.GetInformer(f.ctx, example, cache.BlockUntilSynced(false)); err != nil {
			return err
		}
	}
	f.awaitSync(f.ctx)
	return nil
}

// Lacks reports whether an object is known to be in none of the kind's informers. It never waits.
func (f *Follower) Lacks(key client.ObjectKey) bool {
	running := f.running()
	return len(running) > 0 && !slices.ContainsFunc(running, func(each followed) bool { return each.MayHave(key) })
}

// Cached returns an object, of which only the metadata is certain to be there, or nil.
func (f *Follower) Cached(key client.ObjectKey) metav1.Object {
	for _, each := range f.running() {
		if o, ok := each.Peek(f.ctx, key).(metav1.Object); ok {
			return o
		}
	}
	return nil
}
