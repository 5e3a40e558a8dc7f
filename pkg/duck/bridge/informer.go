package bridge

import (
	"cmp"
	"context"
	"maps"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"knative.dev/pkg/apis"
	"knative.dev/pkg/controller"

	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/internal/failure"
	"github.com/duckwatch/duckwatch/internal/kube/shape"
)

// An informer is one of client-go's, whose watch is made of what the listers have read.
// It is their ondemand.Listener.
type informer struct {
	cache.SharedIndexInformer
	kind    schema.GroupVersionKind
	example apis.Listable
	work    workqueue.TypedInterface[task]
	events  chan watch.Event

	// These belong to the goroutine that does the work.
	leases  map[source.Subscription]sets.Set[types.NamespacedName]
	objects map[types.NamespacedName]*published
}

// A task says to look at one object of a lease, or at all of them if it has no key.
type task struct {
	lease source.Subscription
	key   types.NamespacedName
	// removed is the object that has left the lease, if that is the cause.
	removed *shape.Object
	ended   bool
}

// published is an object that the informer holds.
type published struct {
	object *shape.Object
	leases int
}

func startInformer(ctx context.Context, kind schema.GroupVersionKind, example apis.Listable) *informer {
	i := &informer{
		kind: kind, example: example, work: workqueue.NewTyped[task](), events: make(chan watch.Event),
		leases: map[source.Subscription]sets.Set[types.NamespacedName]{}, objects: map[types.NamespacedName]*published{},
	}
	i.SharedIndexInformer = cache.NewSharedIndexInformer(feed{i}, example, controller.GetResyncPeriod(ctx),
		cache.Indexers{cache.NamespaceIndex: cache.MetaNamespaceIndexFunc})
	context.AfterFunc(ctx, i.work.ShutDown)
	go i.RunWithContext(ctx)
	go i.publish(ctx)
	return i
}

// A feed lists nothing, and has one watch that never ends.
type feed struct{ informer *informer }

func (f feed) List(metav1.ListOptions) (runtime.Object, error) {
	return f.informer.example.GetListType(), nil
}

func (f feed) Watch(metav1.ListOptions) (watch.Interface, error) {
	return watch.NewProxyWatcher(f.informer.events), nil
}

// IsWatchListSemanticsUnSupported keeps client-go from waiting for a streamed initial state.
func (feed) IsWatchListSemanticsUnSupported() bool { return true }

func (i *informer) Wake(lease source.Subscription, change source.Change) {
	t := task{lease: lease}
	if o := cmp.Or(change.New, change.Old); o != nil {
		t.key = keyOf(o)
	}
	if change.Type == source.Removed {
		t.removed = change.Old
	}
	i.work.Add(t)
}

func (i *informer) Ended(lease source.Subscription) { i.work.Add(task{lease: lease, ended: true}) }

func keyOf(o *shape.Object) types.NamespacedName {
	return types.NamespacedName{Namespace: o.Namespace, Name: o.Name}
}

func (i *informer) publish(ctx context.Context) {
	for {
		t, stopped := i.work.Get()
		if stopped {
			return
		}
		switch {
		case t.ended:
			i.forget(t.lease)
		case t.key.Name == "":
			i.publishAll(ctx, t.lease)
		default:
			if t.removed != nil && i.objects[t.key] == nil {
				// It went before it was published, but a lister may have returned it.
				i.publishOne(ctx, t.lease, t.key, t.removed)
			}
			// After any other error, a wake for the whole lease is still to come.
			if o, err := t.lease.Get(t.key.Namespace, t.key.Name); err == nil || failure.ReasonOf(err) == failure.NotFound {
				i.publishOne(ctx, t.lease, t.key, o)
			}
		}
		i.work.Done(t)
	}
}

// publishAll leaves the objects of a lease that is not served as they are, as any
// informer does whose watch fails, unless their kind has gone.
func (i *informer) publishAll(ctx context.Context, lease source.Subscription) {
	objects, err := lease.List()
	if err != nil && failure.ReasonOf(err) != failure.UnknownKind {
		return
	}
	gone := maps.Clone(i.leases[lease])
	for _, o := range objects {
		delete(gone, keyOf(o))
		i.publishOne(ctx, lease, keyOf(o), o)
	}
	for key := range gone {
		i.publishOne(ctx, lease, key, nil)
	}
}

// publishOne takes an object as a lease has it now, or nil if it has it no longer.
func (i *informer) publishOne(ctx context.Context, lease source.Subscription, key types.NamespacedName, o *shape.Object) {
	known := i.objects[key]
	if o == nil {
		// If another lease has the object, that one tells what has become of it.
		if i.release(lease, key) {
			i.send(ctx, watch.Deleted, known.object)
		}
		return
	}
	if known == nil {
		known = &published{}
		i.objects[key] = known
	}
	if i.leases[lease] == nil {
		i.leases[lease] = sets.New[types.NamespacedName]()
	}
	if !i.leases[lease].Has(key) {
		i.leases[lease].Insert(key)
		known.leases++
	}
	if known.object != o {
		known.object = o
		i.send(ctx, watch.Modified, o) // the informer tells its handlers whether it is new
	}
}

// release takes an object from a lease, and reports whether that was the last to have it.
func (i *informer) release(lease source.Subscription, key types.NamespacedName) (last bool) {
	if !i.leases[lease].Has(key) {
		return false
	}
	if i.leases[lease].Delete(key).Len() == 0 {
		delete(i.leases, lease)
	}
	if i.objects[key].leases--; i.objects[key].leases > 0 {
		return false
	}
	delete(i.objects, key)
	return true
}

// forget drops the objects of a lease that has ended. They still exist, so no handler hears.
func (i *informer) forget(lease source.Subscription) {
	for key := range i.leases[lease] {
		if known := i.objects[key]; i.release(lease, key) {
			_ = i.GetStore().Delete(i.valueOf(known.object)) // a store in memory cannot fail
		}
	}
}

func (i *informer) send(ctx context.Context, change watch.EventType, o *shape.Object) {
	select {
	case i.events <- watch.Event{Type: change, Object: i.valueOf(o)}:
	case <-ctx.Done():
	}
}

// valueOf gives a misfit as an object with only its identity, so that its observers are woken.
func (i *informer) valueOf(o *shape.Object) runtime.Object {
	if value, fits := o.Value.(runtime.Object); fits {
		return value
	}
	value := i.example.DeepCopyObject()
	value.GetObjectKind().SetGroupVersionKind(i.kind)
	if m, ok := value.(metav1.Object); ok {
		m.SetNamespace(o.Namespace)
		m.SetName(o.Name)
		m.SetUID(types.UID(o.UID))
		m.SetResourceVersion(o.ResourceVersion)
		m.SetLabels(maps.Collect(o.Labels.All()))
	}
	return value
}
