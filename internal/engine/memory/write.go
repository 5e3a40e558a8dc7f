package memory

import (
	"context"
	"encoding/json"
	"errors"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/utils/ptr"

	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/internal/kube/kinds"
)

// Write is a write of the cluster's own identity.
func (s *Source) Write(ctx context.Context, r source.Request) ([]byte, error) {
	return connection{source: s}.Write(ctx, r)
}

// Write records no action on any client.
func (c connection) Write(ctx context.Context, r source.Request) ([]byte, error) {
	s, verb := c.source, "patch"
	if r.Delete != nil {
		verb = "delete"
	}
	s.mu.Lock()
	resource, err := s.resolve(r.Kind)
	st, reader := s.store, s.reader
	s.mu.Unlock()
	for _, err := range []error{ctx.Err(), s.Authorize(c.user, verb, r.Kind.GroupKind(), r.Namespace), err} {
		if err != nil {
			return nil, err
		}
	}

	w := write{Request: r, resource: resource, body: &unstructured.Unstructured{}}
	if r.Delete == nil {
		if w.body, err = decodePatch(r.Patch); err != nil {
			return nil, err
		}
	} else if wanted := r.Delete.Preconditions; wanted != nil {
		w.body.SetUID(ptr.Deref(wanted.UID, ""))
		w.body.SetResourceVersion(ptr.Deref(wanted.ResourceVersion, ""))
	}
	var left *unstructured.Unstructured
	if reader != nil {
		left, err = s.writeToReader(source.Bare(ctx), reader, w)
	} else {
		left, err = c.writeToStore(st, w)
	}
	switch {
	case err != nil:
		return nil, err
	case left == nil:
		return json.Marshal(metav1.Status{Status: metav1.StatusSuccess})
	}
	return inVersion(left, resource.GroupVersionKind()).MarshalJSON()
}

// A write is a request whose kind is known.
type write struct {
	source.Request
	resource kinds.Resource
	// body is the patch, or has the preconditions of a deletion.
	body *unstructured.Unstructured
}

func (w write) isApply() bool { return w.PatchType == types.ApplyYAMLPatchType }

func (w write) options() metav1.PatchOptions {
	options := metav1.PatchOptions{FieldManager: w.FieldManager}
	if w.isApply() {
		options.Force = new(true)
	}
	return options
}

// check takes nil for an object that is absent.
func (w write) check(live *unstructured.Unstructured) error {
	_, namesUID, _ := unstructured.NestedFieldNoCopy(w.body.Object, "metadata", "uid")
	switch {
	case live == nil && !w.isApply():
		return apierrors.NewNotFound(w.resource.GroupResource(), w.Name)
	case live != nil && w.isApply() && w.body.GetResourceVersion() == "1" && !namesUID:
		// No object on a server has that version, so this only ever creates. In a fake, many have it.
		return apierrors.NewConflict(w.resource.GroupResource(), w.Name, errors.New("it exists"))
	}
	return checkPreconditions(w.resource.GroupResource(), w.Name, live, w.body)
}

// writeToStore goes through all the client's reactors, so that a test can make it fail. It returns nil for an object that it has deleted.
func (c connection) writeToStore(st *store, w write) (*unstructured.Unstructured, error) {
	s := c.source
	st.client.Lock() // as a call of the client does
	defer st.client.Unlock()

	_, stored := s.find(st, w.resource.GroupVersionResource, w.Namespace, w.Name)
	var action clienttesting.Action
	switch {
	case w.Delete != nil:
		action = clienttesting.NewDeleteActionWithOptions(stored, w.Namespace, w.Name, *w.Delete)
	case w.isApply():
		action = clienttesting.NewPatchActionWithOptions(w.resource.GroupVersionResource, w.Namespace, w.Name, w.PatchType, w.Patch, w.options())
	default:
		action = clienttesting.NewPatchActionWithOptions(stored, w.Namespace, w.Name, w.PatchType, w.Patch, w.options())
	}

	chain := slices.Clone(st.client.ReactionChain)
	for i, each := range chain {
		if own, ok := each.(*reactor); ok && own.store == st {
			chain[i] = &reactor{source: s, store: st, chain: st.chain, user: c.user, check: func() error {
				st.written.Insert(objectName{w.Kind.GroupKind(), w.Namespace, w.Name})
				live, _ := s.find(st, stored, w.Namespace, w.Name)
				return w.check(live)
			}}
		}
	}
	_, result, err := react(chain, action)
	if err != nil {
		return nil, err
	}
	if left, ok := result.(*unstructured.Unstructured); ok && w.Delete == nil {
		return left, nil // it may have gone with its last finalizer
	}
	left, _ := s.find(st, stored, w.Namespace, w.Name)
	return left, nil
}

type objectName struct {
	kind            schema.GroupKind
	namespace, name string
}

// keepRecords stops an update of a parent's status from undoing what a set has written. client-go's fakes store
// the whole of the object that they are given, which Knative takes from a lister.
func (st *store) keepRecords(kind schema.GroupKind, action clienttesting.Action) {
	update, ok := action.(clienttesting.UpdateActionImpl)
	if !ok || update.Subresource != "status" {
		return
	}
	if o, ok := update.Object.(metav1.Object); ok && st.written.Has(objectName{kind, update.Namespace, o.GetName()}) {
		for _, stored := range st.get(update.Resource, update.Namespace, o.GetName()) {
			o.SetAnnotations(stored.GetAnnotations()) // a reactor has its own copy
			o.SetFinalizers(stored.GetFinalizers())
			o.SetManagedFields(stored.GetManagedFields())
		}
	}
}

// react gives an action to the first reactor that handles it.
func react(chain []clienttesting.Reactor, action clienttesting.Action) (bool, runtime.Object, error) {
	for _, next := range chain {
		if next.Handles(action) {
			if handled, result, err := next.React(action); handled {
				return true, result, err
			}
		}
	}
	return false, nil, nil
}
