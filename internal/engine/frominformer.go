package engine

import (
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	informers "k8s.io/client-go/tools/cache"

	"github.com/duckwatch/duckwatch/internal/engine/cache"
	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/internal/engine/telemetry"
	"github.com/duckwatch/duckwatch/internal/failure"
	"github.com/duckwatch/duckwatch/internal/kube/kinds"
	"github.com/duckwatch/duckwatch/internal/kube/shape"
	"github.com/duckwatch/duckwatch/internal/kube/writes"
)

// fromInformer supplies a cache from a registered informer.
//
// Fills read the informer's store, which runs ahead of its handlers. So an event that
// is not plainly newer than the cache only says which object to look up there. The
// store never goes back, and neither then does the cache.
type fromInformer struct {
	*liveCache
	from    *registration
	decoder *shape.Decoder

	// looking is held from a look at the store until the cache has what was seen.
	looking sync.Mutex
	// record is nil until the informer has synced. It is set under both mutexes.
	record *cache.Watch
	// failure is guarded by the live cache's mutex.
	failure *cache.Failure

	showing sync.Mutex
	shown   source.WatchStatus
}

func newFromInformer(s *liveCache) *fromInformer {
	b := &fromInformer{liveCache: s, from: s.route.informer, decoder: shape.NewDecoder(shape.JSON, s.route.resource.GroupVersionKind()), shown: s.status()}
	b.shown.Registered, b.shown.Scope, b.shown.Namespace = true, b.scope().Width(), b.from.namespace
	b.shown.State, b.shown.Since = string(failure.Pending), time.Now()
	b.from.expectIn(s.cache)
	go b.follow()
	return b
}

func (b *fromInformer) scope() kinds.Scope { return kinds.Scope{Namespace: b.from.namespace} }

func (b *fromInformer) follow() {
	handle, err := b.from.informer.AddEventHandler(informers.ResourceEventHandlerFuncs{
		AddFunc:    func(obj any) { b.event(obj, false) },
		UpdateFunc: func(_, obj any) { b.event(obj, false) },
		DeleteFunc: func(obj any) { b.event(obj, true) },
	})
	if err != nil {
		b.fail("its registered informer has stopped")
		return
	}
	defer func() { _ = b.from.informer.RemoveEventHandler(handle) }() // it fails only for a foreign handle

	bound := b.kind.engine.factory.config.StalenessBound
	after(b.ctx, bound, func() { b.fail(fmt.Sprintf("its registered informer has not synced within %v", bound)) })
	select {
	case <-b.ctx.Done():
	case <-handle.HasSyncedChecker().Done():
		b.locked(func() {
			b.looking.Lock()
			defer b.looking.Unlock()
			b.record, _ = b.cache.Attach(b.scope(), true, "") // an unordered cache takes any version
			b.show(source.StateLive, nil)
		})
		<-b.ctx.Done()
	}
}

// fail does nothing once the informer has synced.
func (b *fromInformer) fail(cause string) {
	b.locked(func() {
		if b.record == nil {
			b.failure = &cache.Failure{Reason: failure.Unavailable, Err: func(scope kinds.Scope) error { return b.route.resource.Unavailable(scope, cause) }}
			b.cache.Fail(b.scope(), true, b.failure, cache.All)
			b.show(string(failure.Unavailable), b.failure.Err(b.scope()))
		}
	})
}

func (b *fromInformer) event(obj any, deleted bool) {
	if tombstone, ok := obj.(informers.DeletedFinalStateUnknown); ok {
		obj = tombstone.Obj
	}
	changed, err := meta.Accessor(obj)
	if err != nil || !b.covers(changed) {
		return
	}
	b.looking.Lock()
	defer b.looking.Unlock()
	if b.record == nil {
		return
	}
	current, cached := changed, b.cache.Identity(types.NamespacedName{Namespace: changed.GetNamespace(), Name: changed.GetName()})
	if deleted || !supersedes(changed, cached) || b.from.progress.Hides(changed) {
		current = b.lookUp(changed.GetNamespace(), changed.GetName())
	}
	// An unordered cache has no error to give, and a misfit is none.
	if current != nil {
		_, _ = b.record.Changed(b.rawOf(current, cached))
	} else {
		_, _ = b.record.Deleted(b.rawOf(changed, cached))
	}
}

// supersedes reports whether o is a later version of the cached object, which may be nil.
func supersedes(o metav1.Object, cached *shape.Object) bool {
	return cached != nil && cached.UID == string(o.GetUID()) && writes.Later(o.GetResourceVersion(), cached.ResourceVersion)
}

func (b *fromInformer) covers(o metav1.Object) bool {
	return b.from.namespace == "" || o.GetNamespace() == b.from.namespace
}

// lookUp returns an object of the informer's store, or nil.
func (b *fromInformer) lookUp(namespace, name string) metav1.Object {
	if found := b.from.cached(types.NamespacedName{Namespace: namespace, Name: name}); len(found) > 0 && !b.from.progress.Hides(found[0]) {
		return found[0]
	}
	return nil
}

// fewSelectors is how many selectors are each read by themselves. More than that at
// once share one pass over the store.
const fewSelectors = 8

func (b *fromInformer) changed(changes cache.Changes) {
	var selectors []kinds.Scope
	for _, d := range changes.Demands {
		switch {
		case b.record == nil && b.failure != nil:
			b.cache.Fail(d.Scope, false, b.failure, cache.All)
		case b.record == nil || b.cache.Due(d.Scope) == cache.NotDue:
		case d.Scope.Name == "":
			selectors = append(selectors, d.Scope)
		default:
			b.fill(b.cache.ReadReference(b.ctx, d.Scope), d.Scope)
		}
	}
	if len(selectors) > fewSelectors {
		b.fill(b.cache.ReadAll(b.ctx, cache.Bulk{Namespace: b.from.namespace}), b.scope())
		return
	}
	for _, scope := range selectors {
		b.fill(b.cache.ReadReference(b.ctx, scope), scope)
	}
}

// refresh gives the cache what the store has of a name, or of a namespace if the key has
// no name, without waiting for the informer's events.
func (b *fromInformer) refresh(key types.NamespacedName) {
	if scope := (kinds.Scope{Namespace: key.Namespace, Name: key.Name}); key.Name != "" {
		b.fill(b.cache.ReadReference(b.ctx, scope), scope)
	} else {
		b.fill(b.cache.ReadAll(b.ctx, cache.Bulk{Namespace: key.Namespace}), scope)
	}
}

// fill completes a read from the store, if the informer has synced.
func (b *fromInformer) fill(read *cache.Read, scope kinds.Scope) {
	defer read.Close()
	selector, err := labels.Parse(scope.Selector)
	if err != nil { // queries are validated
		selector = labels.Nothing()
	}
	b.looking.Lock()
	defer b.looking.Unlock()
	if b.record == nil {
		return
	}
	for _, o := range b.from.cached(types.NamespacedName{Namespace: scope.Namespace, Name: scope.Name}) {
		if selector.Matches(labels.Set(o.GetLabels())) && !b.from.progress.Hides(o) {
			_, _ = read.Add(b.rawOf(o, nil)) // as in event
		}
	}
	_ = read.Finish("")
}

func (b *fromInformer) show(state string, err error) {
	b.showing.Lock()
	before := b.shown.State
	b.shown.State, b.shown.Since = state, time.Now()
	if err != nil {
		b.shown.LastError = err.Error()
	}
	status := b.shown
	b.showing.Unlock()
	b.logState(b.route.resource.Describe(b.scope()), before, status, err)
}

func (b *fromInformer) addStatus(g *telemetry.Gauges) {
	b.showing.Lock()
	status := b.shown
	b.showing.Unlock()
	totals := b.cache.Totals()
	status.Objects, status.Dependents = totals.Objects, totals.Subscriptions
	g.Watches = append(g.Watches, status)
}

// A stored is an informer's object as a cache.Raw.
type stored struct {
	identity *shape.Object
	object   metav1.Object
	from     *fromInformer
	json     []byte
}

// rawOf takes the version of the object that is cached, or nil.
func (b *fromInformer) rawOf(o metav1.Object, cached *shape.Object) *stored {
	identity := &shape.Object{Namespace: o.GetNamespace(), Name: o.GetName(), UID: string(o.GetUID()), ResourceVersion: o.GetResourceVersion()}
	if cached != nil && cached.Labels.Equal(o.GetLabels()) {
		identity.Labels = cached.Labels // interning them again is half the cost of an event
	} else {
		identity.Labels = shape.NewLabels(o.GetLabels())
	}
	return &stored{identity: identity, object: o, from: b}
}

func (s *stored) Identity() *shape.Object { return s.identity }

func (s *stored) As(wanted shape.Shape) (o *shape.Object, err error) {
	if _, partial := s.object.(*metav1.PartialObjectMetadata); partial && !wanted.OnlyMetadata() {
		err = errors.New("it holds only metadata; register it with no version")
	} else if s.json == nil {
		s.json, err = json.Marshal(s.object)
	}
	if err == nil {
		err = s.from.decoder.Object(s.json, func(raw *shape.Raw) (err error) {
			o, err = raw.As(wanted)
			return err
		})
	}
	if err != nil {
		o = s.identity.Identity()
		o.Err = failure.New(failure.Misfit, "%s %q from the registered informer cannot be read as %s: %v", s.from.route.resource.Kind, o.Name, wanted, err)
	}
	return o, nil
}
