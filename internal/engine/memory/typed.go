package memory

import (
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/rand"
	clienttesting "k8s.io/client-go/testing"
)

// Share makes a typed fake clientset keep its objects where the dynamic client does.
func (s *Source) Share(client *clienttesting.Fake, scheme *runtime.Scheme) {
	client.PrependReactor("*", "*", func(action clienttesting.Action) (bool, runtime.Object, error) {
		s.mu.Lock()
		st := s.store
		s.mu.Unlock()
		tracker := typedTracker{st.tracker, s, st, scheme}
		chain := []clienttesting.Reactor{onEveryAction(tracker.apply), onEveryAction(clienttesting.ObjectReaction(tracker))}
		return (&reactor{source: s, store: st, chain: chain}).React(named(action))
	})
}

// named gives a name to an object that is created with a generateName.
func named(action clienttesting.Action) clienttesting.Action {
	if create, ok := action.(clienttesting.CreateActionImpl); ok {
		if o, err := meta.Accessor(create.Object); err == nil && o.GetName() == "" && o.GetGenerateName() != "" {
			o.SetName(o.GetGenerateName() + rand.String(5)) // a reactor has its own copy
		}
	}
	return action
}

// A typedTracker converts between a clientset's types and the unstructured objects of a store.
type typedTracker struct {
	clienttesting.ObjectTracker

	source *Source
	store  *store
	scheme *runtime.Scheme
}

func (t typedTracker) typed(u *unstructured.Unstructured) (runtime.Object, error) {
	object, err := t.scheme.New(u.GroupVersionKind())
	if err != nil {
		return nil, err
	}
	return object, runtime.DefaultUnstructuredConverter.FromUnstructured(u.Object, object)
}

func (t typedTracker) untyped(object runtime.Object) (*unstructured.Unstructured, error) {
	kinds, _, err := t.scheme.ObjectKinds(object)
	if err != nil {
		return nil, fmt.Errorf("the scheme that was given to Share: %w", err)
	}
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(object)
	u := &unstructured.Unstructured{Object: content}
	u.SetGroupVersionKind(kinds[0])
	return u, err
}

func (t typedTracker) Get(gvr schema.GroupVersionResource, namespace, name string, _ ...metav1.GetOptions) (runtime.Object, error) {
	found := t.store.get(gvr, namespace, name)
	if len(found) == 0 {
		return nil, apierrors.NewNotFound(gvr.GroupResource(), name)
	}
	return t.typed(found[0])
}

func (t typedTracker) List(gvr schema.GroupVersionResource, gvk schema.GroupVersionKind, namespace string, _ ...metav1.ListOptions) (runtime.Object, error) {
	list, err := t.scheme.New(gvk.GroupVersion().WithKind(gvk.Kind + "List"))
	if err != nil {
		return nil, err
	}
	t.source.mu.Lock()
	defer t.source.mu.Unlock()
	var items []runtime.Object
	for _, u := range t.store.list(gvr, gvk) {
		if namespace == "" || u.GetNamespace() == namespace {
			item, err := t.typed(u)
			if err != nil {
				return nil, err
			}
			items = append(items, item)
		}
	}
	return list, meta.SetList(list, items)
}

func (t typedTracker) Create(gvr schema.GroupVersionResource, object runtime.Object, namespace string, _ ...metav1.CreateOptions) error {
	u, err := t.untyped(object)
	if err != nil {
		return err
	}
	if err := t.ObjectTracker.Create(gvr, u, namespace); err != nil {
		return err
	}
	t.source.change(func() { t.source.note(t.store, clienttesting.NewCreateAction(gvr, namespace, u)) })
	return nil
}

func (t typedTracker) Update(gvr schema.GroupVersionResource, object runtime.Object, namespace string, options ...metav1.UpdateOptions) error {
	return t.replace(gvr, object, namespace, options[0].FieldManager)
}

func (t typedTracker) Patch(gvr schema.GroupVersionResource, object runtime.Object, namespace string, options ...metav1.PatchOptions) error {
	return t.replace(gvr, object, namespace, options[0].FieldManager)
}

func (t typedTracker) replace(gvr schema.GroupVersionResource, object runtime.Object, namespace, manager string) error {
	after, err := t.untyped(object)
	if err != nil {
		return err
	}
	if found := t.store.get(gvr, namespace, after.GetName()); len(found) > 0 && wasApplied(found[0]) {
		// The zero values that the Go type adds are not the writer's.
		old, err := t.typed(found[0])
		if err != nil {
			return err
		}
		before, err := t.untyped(old)
		if err != nil {
			return err
		}
		noteUpdate(before, after, manager)
	}
	return t.ObjectTracker.Update(gvr, after, namespace)
}

// apply is the reaction to one.
func (t typedTracker) apply(action clienttesting.Action) (bool, runtime.Object, error) {
	patch, ok := asApply(action)
	if !ok {
		return false, nil, nil
	}
	result, err := t.source.applyTo(t.store, patch)
	if err != nil {
		return true, nil, err
	}
	object, err := t.typed(result)
	return true, object, err
}
