package memory

import (
	"cmp"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clienttesting "k8s.io/client-go/testing"
)

// EnforceFinalizers makes deletions wait for finalizers from now on.
func (s *Source) EnforceFinalizers() { s.change(func() { s.enforcesFinalizers = true }) }

// finalizers is the reactor that marks an object as terminating, where client-go would delete it.
type finalizers struct {
	source *Source
	store  *store
}

func (f finalizers) Handles(action clienttesting.Action) bool {
	f.source.mu.Lock()
	defer f.source.mu.Unlock()
	return f.source.enforcesFinalizers && (action.GetVerb() == "delete" || action.GetVerb() == "update")
}

func (f finalizers) React(action clienttesting.Action) (bool, runtime.Object, error) {
	if update, ok := action.(clienttesting.UpdateActionImpl); ok {
		// No update can take a deletion back.
		if o, err := meta.Accessor(update.Object); err == nil {
			for _, stored := range f.store.get(update.Resource, update.Namespace, o.GetName()) {
				o.SetDeletionTimestamp(cmp.Or(stored.GetDeletionTimestamp(), o.GetDeletionTimestamp()))
			}
		}
	}
	deletion, ok := action.(clienttesting.DeleteAction)
	if !ok {
		return false, nil, nil
	}
	found := f.store.get(deletion.GetResource(), deletion.GetNamespace(), deletion.GetName())
	if len(found) == 0 || len(found[0].GetFinalizers()) == 0 {
		return false, nil, nil
	}
	if found[0].GetDeletionTimestamp() == nil {
		found[0].SetDeletionTimestamp(new(metav1.Now()))
	}
	return true, nil, f.store.tracker.Update(deletion.GetResource(), found[0], deletion.GetNamespace())
}

// finishDeletion removes a terminating object that a write has left with no finalizer. It needs s.mu.
func (s *Source) finishDeletion(st *store, gvr schema.GroupVersionResource, written runtime.Object) {
	o, err := meta.Accessor(written)
	if err == nil && s.enforcesFinalizers && o.GetDeletionTimestamp() != nil && len(o.GetFinalizers()) == 0 {
		_ = st.tracker.Delete(gvr, o.GetNamespace(), o.GetName()) // it was just written
	}
}
