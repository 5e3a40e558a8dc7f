package memory

import (
	"context"
	"maps"
	"reflect"
	"sync"

	jsonpatch "github.com/evanphx/json-patch/v5"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/uuid"

	"github.com/duckwatch/duckwatch/internal/kube/kinds"
	"github.com/duckwatch/duckwatch/internal/kube/writes"
)

// This file keeps the managedFields of a Reader's objects, which controller-runtime's fake client
// hides. What differs from the last sighting of an object counts as one update by the test.

// A ledger has the last sighting, with managedFields, of each object that Write has stored. Those are immutable.
type ledger map[schema.GroupKind]map[types.NamespacedName]*unstructured.Unstructured

// lastWritten has the same by UID, for the objects that Write has given one. A test may make a new Source
// over the same client for every pass, and nothing else tells which client is the same.
var lastWritten sync.Map

// managedObjects returns a kind's objects with their managedFields, each in the version that it was written in. It needs s.mu.
func (s *Source) managedObjects(resource kinds.Resource, scope kinds.Scope) (all []*unstructured.Unstructured, _ error) {
	gk := resource.GroupVersionKind().GroupKind()
	if s.kinds[gk] == nil { // it has just been removed
		return nil, nil
	}
	for _, resource.Version = range s.kinds[gk].versions {
		found, err := s.reader.Objects(resource, scope)
		if err != nil {
			return nil, err
		}
		all = append(all, found...)
	}
	known := maps.Clone(s.ledger[gk])
	maps.DeleteFunc(s.ledger[gk], func(key types.NamespacedName, _ *unstructured.Unstructured) bool {
		return (scope.Namespace == "" || key.Namespace == scope.Namespace) && (scope.Name == "" || key.Name == scope.Name)
	})
	for _, o := range all {
		last := known[keyOf(o)]
		if written, ok := lastWritten.Load(o.GetUID()); ok && last == nil {
			last = written.(*unstructured.Unstructured)
		}
		if o.SetManagedFields(nil); last != nil && catchUp(last, o) {
			s.ledger.put(o)
		} else {
			o.SetManagedFields(nil)
			assumeCreated(o)
		}
	}
	return all, nil
}

// catchUp gives an object its managedFields, and reports false if it is not the one that was last seen, but a new one of that name.
func catchUp(last, o *unstructured.Unstructured) bool {
	if o.SetManagedFields(last.GetManagedFields()); reflect.DeepEqual(last, o) {
		return true
	}
	// The client counts the versions of each object from 1, and lets an update drop the UID.
	if keyOf(o) != keyOf(last) || !writes.Later(o.GetResourceVersion(), last.GetResourceVersion()) || o.GetUID() != "" && o.GetUID() != last.GetUID() {
		return false
	}
	noteUpdate(last, o, "")
	return true
}

func (l ledger) put(o *unstructured.Unstructured) {
	gk := o.GroupVersionKind().GroupKind()
	if l[gk] == nil {
		l[gk] = map[types.NamespacedName]*unstructured.Unstructured{}
	}
	l[gk][keyOf(o)] = o.DeepCopy()
}

func keyOf(o *unstructured.Unstructured) types.NamespacedName {
	return types.NamespacedName{Namespace: o.GetNamespace(), Name: o.GetName()}
}

// writeToReader returns nil for an object that it has deleted. The Reader's own check of the version makes it atomic.
func (s *Source) writeToReader(ctx context.Context, reader Reader, w write) (*unstructured.Unstructured, error) {
	defer s.change(func() {})
	live, err := s.current(w)
	if err == nil {
		err = w.check(live)
	}
	if err != nil {
		return nil, err
	}
	if w.Delete != nil {
		if err := reader.Delete(ctx, live); err != nil {
			return nil, err
		}
		return s.current(w)
	}

	next, err := w.patched(live)
	if err != nil {
		return nil, err
	}
	_, ownUID := lastWritten.Load(next.GetUID())
	if next.GetUID() == "" && w.isApply() {
		next.SetUID(uuid.NewUUID())
		ownUID = true
	}
	managedFields := next.GetManagedFields()
	next.SetManagedFields(nil)
	if err := reader.Store(ctx, next, w.FieldManager); err != nil {
		return nil, err
	}
	// What the client has added, such as the zero values of a Go type, belongs to nobody, as a default does.
	if stored, _ := s.current(w); stored != nil && stored.GetResourceVersion() == next.GetResourceVersion() {
		next = stored
	}
	if next.SetManagedFields(managedFields); ownUID {
		lastWritten.Store(next.GetUID(), next.DeepCopy())
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ledger.put(next)
	return next, nil
}

// current returns the object that a write is to, or nil.
func (s *Source) current(w write) (*unstructured.Unstructured, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	found, err := s.managedObjects(w.resource, kinds.Scope{Namespace: w.Namespace, Name: w.Name})
	if len(found) == 0 {
		return nil, err
	}
	return found[0], nil
}

// patched returns what an apply or a merge patch makes of an object.
func (w write) patched(live *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	if w.isApply() {
		return applied(live, w.body, "", w.options())
	}
	next := &unstructured.Unstructured{}
	text, err := live.MarshalJSON()
	if err == nil {
		text, err = jsonpatch.MergePatch(text, w.Patch)
	}
	if err == nil {
		err = next.UnmarshalJSON(text)
	}
	if err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	noteUpdate(live, next, w.FieldManager)
	return next, nil
}
