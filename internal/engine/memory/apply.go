package memory

import (
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	clienttesting "k8s.io/client-go/testing"
	"sigs.k8s.io/yaml"

	"github.com/duckwatch/duckwatch/internal/kube/kinds"
)

// This file gives a fake dynamic client server-side apply. Its tracker cannot be replaced by one that has it.

// withApply returns a client's reactors, with the one that client-go has given it replaced. That
// is the last for every action, since a test's must be prepended to have any effect.
func (s *Source) withApply(st *store, chain []clienttesting.Reactor) []clienttesting.Reactor {
	chain = slices.Clone(chain)
	for i, each := range slices.Backward(chain) {
		if simple, ok := each.(*clienttesting.SimpleReactor); ok && simple.Verb == "*" && simple.Resource == "*" {
			others := clienttesting.ObjectReaction(notingTracker{st.tracker, st})
			chain[i] = onEveryAction(func(action clienttesting.Action) (bool, runtime.Object, error) {
				if patch, ok := asApply(action); ok {
					result, err := s.applyTo(st, patch)
					if err != nil {
						return true, nil, err
					}
					return true, result, nil
				}
				return others(action)
			})
			break
		}
	}
	return chain
}

func onEveryAction(reaction clienttesting.ReactionFunc) clienttesting.Reactor {
	return &clienttesting.SimpleReactor{Verb: "*", Resource: "*", Reaction: reaction}
}

func asApply(action clienttesting.Action) (clienttesting.PatchActionImpl, bool) {
	patch, ok := action.(clienttesting.PatchActionImpl)
	return patch, ok && patch.PatchType == types.ApplyYAMLPatchType
}

// applyTo needs st.requests.
func (s *Source) applyTo(st *store, action clienttesting.PatchActionImpl) (*unstructured.Unstructured, error) {
	resource := action.Resource.GroupResource()
	configuration, err := decodePatch(action.Patch)
	if err != nil {
		return nil, err
	}
	kind := configuration.GroupVersionKind()
	if kind.Kind == "" || kind.GroupVersion() != action.Resource.GroupVersion() {
		return nil, apierrors.NewBadRequest(fmt.Sprintf("an apply to %s needs a kind, and the apiVersion %s", resource, action.Resource.GroupVersion()))
	}
	if name, namespace := configuration.GetName(), configuration.GetNamespace(); name != "" && name != action.Name || namespace != "" && namespace != action.Namespace {
		return nil, apierrors.NewBadRequest(fmt.Sprintf("the apply is to %q in namespace %q, and its object is %q in %q", action.Name, action.Namespace, name, namespace))
	}
	live, stored := s.find(st, action.Resource, action.Namespace, action.Name)
	if err := checkPreconditions(resource, action.Name, live, configuration); err != nil {
		return nil, err
	}
	switch {
	case action.Subresource == "":
	case action.Subresource != "status":
		return nil, apierrors.NewMethodNotSupported(resource, "apply to "+action.Subresource)
	case live == nil:
		return nil, apierrors.NewNotFound(resource, action.Name)
	default:
		status, given := configuration.Object["status"]
		if configuration = empty(kind); given {
			configuration.Object["status"] = status
		}
	}
	configuration.SetName(action.Name)
	configuration.SetNamespace(action.Namespace)

	result, err := applied(live, configuration, action.Subresource, action.PatchOptions)
	switch {
	case err != nil:
		return nil, err
	case len(action.PatchOptions.DryRun) > 0:
	case live != nil:
		err = st.tracker.Update(stored, result, action.Namespace)
	default:
		if err = st.tracker.Create(stored, result, action.Namespace); err == nil {
			s.change(func() { s.note(st, clienttesting.NewCreateAction(stored, action.Namespace, result)) })
		}
	}
	return inVersion(result, kind), err
}

// find returns an object and its resource, in whichever version it was written, or else nil and the given resource.
func (s *Source) find(st *store, resource schema.GroupVersionResource, namespace, name string) (*unstructured.Unstructured, schema.GroupVersionResource) {
	s.mu.Lock()
	defer s.mu.Unlock()
	found := st.get(resource, namespace, name)
	if len(found) > 0 {
		return found[0], resource
	}
	if k := s.kinds[s.kindOf(resource)]; k != nil {
		if found = st.objects(k, kinds.Scope{Namespace: namespace, Name: name}); len(found) > 0 && found[0].GetName() == name {
			return found[0], found[0].GroupVersionKind().GroupVersion().WithResource(resource.Resource)
		}
	}
	return nil, resource
}

func decodePatch(patch []byte) (*unstructured.Unstructured, error) {
	decoded := &unstructured.Unstructured{}
	text, err := yaml.YAMLToJSON(patch)
	if err == nil {
		err = utiljson.Unmarshal(text, &decoded.Object)
	}
	if err != nil {
		return nil, apierrors.NewBadRequest("the patch is not an object: " + err.Error())
	}
	return decoded, nil
}

// checkPreconditions takes nil for an object that is absent. One that a test has made may have no UID and no version.
func checkPreconditions(resource schema.GroupResource, name string, live *unstructured.Unstructured, wanted metav1.Object) error {
	switch uid, version := wanted.GetUID(), wanted.GetResourceVersion(); {
	case uid != "" && (live == nil || live.GetUID() != uid):
		return apierrors.NewConflict(resource, name, fmt.Errorf("no object of that name has the UID %q", uid))
	case version != "" && live != nil && live.GetResourceVersion() != version:
		return apierrors.NewConflict(resource, name, fmt.Errorf("its resourceVersion is %q, and not %q", live.GetResourceVersion(), version))
	}
	return nil
}

// A notingTracker keeps the managedFields of applied objects up to date, so that an update shows as drift.
type notingTracker struct {
	clienttesting.ObjectTracker
	store *store
}

func (t notingTracker) Update(gvr schema.GroupVersionResource, object runtime.Object, namespace string, options ...metav1.UpdateOptions) error {
	return t.replace(gvr, object, namespace, options[0].FieldManager)
}

func (t notingTracker) Patch(gvr schema.GroupVersionResource, object runtime.Object, namespace string, options ...metav1.PatchOptions) error {
	return t.replace(gvr, object, namespace, options[0].FieldManager)
}

func (t notingTracker) replace(gvr schema.GroupVersionResource, object runtime.Object, namespace, manager string) error {
	if after, ok := object.(*unstructured.Unstructured); ok {
		if before := t.store.get(gvr, namespace, after.GetName()); len(before) > 0 && wasApplied(before[0]) {
			noteUpdate(before[0], after, manager)
		}
	}
	return t.ObjectTracker.Update(gvr, object, namespace)
}
