package bridge

import (
	"cmp"
	"context"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"knative.dev/pkg/apis"

	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/internal/failure"
	"github.com/duckwatch/duckwatch/internal/kube/shape"
)

// A forwarder gives handlers the changes to what the listers have read, where the engine's
// informer does not. It is their ondemand.Listener.
type forwarder struct {
	kind    schema.GroupVersionKind
	example apis.Listable
	work    workqueue.TypedInterface[task]
	// store holds the values that the handlers were last told of.
	store cache.Indexer

	// These belong to the goroutine that does the work.
	leases   map[source.Subscription]sets.Set[types.NamespacedName]
	objects  map[types.NamespacedName]*published
	handlers []*registration
}

// A task says to look at one object of a lease, or at all of them if it has no key. One with no
// lease has a call to make instead.
type task struct {
	lease source.Subscription
	key   types.NamespacedName
	// removed is the object that has left the lease, if that is the cause.
	removed *shape.Object
	call    *func()
}

// published is an object that the store holds.
type published struct {
	object *shape.Object
	leases int
}

func startForwarder(ctx context.Context, kind schema.GroupVersionKind, example apis.Listable) *forwarder {
	f := &forwarder{
		kind: kind, example: example, work: workqueue.NewTyped[task](),
		store:  cache.NewIndexer(cache.MetaNamespaceKeyFunc, cache.Indexers{cache.NamespaceIndex: cache.MetaNamespaceIndexFunc}),
		leases: map[source.Subscription]sets.Set[types.NamespacedName]{}, objects: map[types.NamespacedName]*published{},
	}
	context.AfterFunc(ctx, f.work.ShutDown)
	go f.publish()
	return f
}

// inTurn makes a call once the changes before it have been forwarded, and then closes the channel.
func (f *forwarder) inTurn(call func()) <-chan struct{} {
	done := make(chan struct{})
	f.work.Add(task{call: new(func() { call(); close(done) })})
	return done
}

// add first gives a handler the objects that are there.
func (f *forwarder) add(r *registration) (synced <-chan struct{}) {
	return f.inTurn(func() {
		f.handlers = append(f.handlers, r)
		for _, each := range f.objects {
			if r.lacks(each.object) {
				r.OnAdd(f.valueOf(each.object), true)
			}
		}
	})
}

func (f *forwarder) remove(r *registration) {
	f.inTurn(func() {
		f.handlers = slices.DeleteFunc(f.handlers, func(other *registration) bool { return other == r })
	})
}

func (f *forwarder) Wake(lease source.Subscription, change source.Change) {
	t := task{lease: lease}
	if o := cmp.Or(change.New, change.Old); o != nil {
		t.key = keyOf(o)
	}
	if change.Type == source.Removed {
		t.removed = change.Old
	}
	f.work.Add(t)
}

func (f *forwarder) Ended(lease source.Subscription) { f.inTurn(func() { f.forget(lease) }) }

func keyOf(o *shape.Object) types.NamespacedName {
	return types.NamespacedName{Namespace: o.Namespace, Name: o.Name}
}

func (f *forwarder) publish() {
	for {
		t, stopped := f.work.Get()
		if stopped {
			return
		}
		switch {
		case t.call != nil:
			(*t.call)()
		case t.key.Name == "":
			f.publishAll(t.lease)
		default:
			if t.removed != nil && f.objects[t.key] == nil {
				// It went before it was published, but a lister may have returned it.
				f.publishOne(t.lease, t.key, t.removed)
			}
			// After any other error, a wake for the whole lease is still to come.
			if o, err := t.lease.Get(t.key.Namespace, t.key.Name); err == nil || failure.ReasonOf(err) == failure.NotFound {
				f.publishOne(t.lease, t.key, o)
			}
		}
		f.work.Done(t)
	}
}

// publishAll leaves the objects of a lease that is not served as they are, as any
// informer does whose watch fails, unless their kind has gone.
func (f *forwarder) publishAll(lease source.Subscription) {
	objects, err := lease.List()
	if err != nil && failure.ReasonOf(err) != failure.UnknownKind {
		return
	}
	gone := maps.Clone(f.leases[lease])
	for _, o := range objects {
		delete(gone, keyOf(o))
		f.publishOne(lease, keyOf(o), o)
	}
	for key := range gone {
		f.publishOne(lease, key, nil)
	}
}

// publishOne takes an object as a lease has it now, or nil if it has it no longer.
func (f *forwarder) publishOne(lease source.Subscription, key types.NamespacedName, o *shape.Object) {
	known := f.objects[key]
	if o == nil {
		// If another lease has the object, that one tells what has become of it.
		if f.release(lease, key) {
			f.tell(known.object, nil)
		}
		return
	}
	if known == nil {
		known = &published{}
		f.objects[key] = known
	}
	if f.leases[lease] == nil {
		f.leases[lease] = sets.New[types.NamespacedName]()
	}
	if !f.leases[lease].Has(key) {
		f.leases[lease].Insert(key)
		known.leases++
	}
	// Two leases may each have their own value of one version.
	if old := known.object; old == nil || old.UID != o.UID || old.ResourceVersion != o.ResourceVersion || !shapeOf(f.example).Same(old, o) {
		known.object = o
		f.tell(old, o)
	}
}

// release takes an object from a lease, and reports whether that was the last to have it.
func (f *forwarder) release(lease source.Subscription, key types.NamespacedName) (last bool) {
	if !f.leases[lease].Has(key) {
		return false
	}
	if f.leases[lease].Delete(key).Len() == 0 {
		delete(f.leases, lease)
	}
	if f.objects[key].leases--; f.objects[key].leases > 0 {
		return false
	}
	delete(f.objects, key)
	return true
}

// forget drops the objects of a lease that has ended. They still exist, so no handler hears.
func (f *forwarder) forget(lease source.Subscription) {
	for key := range f.leases[lease] {
		if known := f.objects[key]; f.release(lease, key) {
			_ = f.store.Delete(f.valueOf(known.object)) // a store in memory cannot fail
		}
	}
}

// tell takes nil for the object before its creation, or after its deletion.
func (f *forwarder) tell(old, current *shape.Object) {
	latest := cmp.Or(current, old)
	value := f.valueOf(latest)
	if current == nil {
		_ = f.store.Delete(value)
	} else {
		_ = f.store.Update(value)
	}
	for _, r := range f.handlers {
		switch {
		case !r.lacks(latest):
		case current == nil:
			r.OnDelete(value)
		case old == nil:
			r.OnAdd(value, false)
		default:
			r.OnUpdate(f.valueOf(old), value)
		}
	}
}

// valueOf gives a misfit as an object with only its identity, so that its observers are woken.
func (f *forwarder) valueOf(o *shape.Object) runtime.Object {
	if value, fits := o.Value.(runtime.Object); fits {
		return value
	}
	value := f.example.DeepCopyObject()
	value.GetObjectKind().SetGroupVersionKind(f.kind)
	if m, ok := value.(metav1.Object); ok {
		m.SetNamespace(o.Namespace)
		m.SetName(o.Name)
		m.SetUID(types.UID(o.UID))
		m.SetResourceVersion(o.ResourceVersion)
		m.SetLabels(maps.Collect(o.Labels.All()))
	}
	return value
}
