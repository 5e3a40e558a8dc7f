package sets_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"github.com/duckwatch/duckwatch/pkg/apply"
)

// This file has the objects of the crash test, and says what must hold of them.

// An object's role says what it is. It is a ConfigMap in the parent's namespace unless that begins with "far",
// for another namespace, "account", for a ServiceAccount, or "role", for a ClusterRole. "kept" and
// "foreign" end it.
var (
	allChildren = []string{"near-1", "near-2", "near-kept", "adopted", "account", "far-1", "far-2", "far-kept", "role"}
	// Between these two, one kind leaves the inventory and another enters it, and a child appears
	// where the controller before already has a watch.
	firstChildren  = []string{"near-1", "near-kept", "adopted", "account", "far-1", "far-kept"}
	secondChildren = []string{"near-1", "near-kept", "far-2", "role"}

	crashResources = map[string]schema.GroupVersionResource{
		"ConfigMap": configMaps, "ClusterRole": clusterRoles, "ServiceAccount": corev1.SchemeGroupVersion.WithResource("serviceaccounts"),
	}
)

// A world is one parent and the objects around it. Worlds share namespaces, since those are slow to delete.
type world struct {
	t *testing.T
	// name is the parent's, and begins those of the others. It is also the set's, so that no world watches another's children.
	name, near, far string

	// These say what the parent asks for now. deleted is empty until it has been.
	declared []string
	revision int
	deleted  metav1.DeletionPropagation
	// copies holds each version of the parent that has been read.
	copies []*unstructured.Unstructured
	// staying holds the UIDs of the objects that have been seen and must stay, by role.
	staying map[string]types.UID
	// foreign holds the versions of the objects with copied labels, by role.
	foreign map[string]string
}

func newWorld(t *testing.T, near, far string) *world {
	return &world{t: t, name: env.Name("crash"), near: near, far: far, staying: map[string]types.UID{}, foreign: map[string]string{}}
}

// label is the children's, and the parent's finalizer.
func (w *world) label() string { return "set.duckwatch.dev/" + w.name }

func (w *world) object(role string) *unstructured.Unstructured {
	o := &unstructured.Unstructured{}
	switch first, _, _ := strings.Cut(role, "-"); first {
	case "role":
		o.SetGroupVersionKind(clusterRoles.GroupVersion().WithKind("ClusterRole"))
	case "account":
		o.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("ServiceAccount"))
		o.SetNamespace(w.near)
	default:
		o.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("ConfigMap"))
		o.SetNamespace(map[bool]string{false: w.near, true: w.far}[first == "far"])
	}
	o.SetName(w.name + "." + role)
	o.SetLabels(map[string]string{"world": w.name})
	return o
}

func (w *world) create(o *unstructured.Unstructured) *unstructured.Unstructured {
	created, err := env.Dynamic.Resource(crashResources[o.GetKind()]).Namespace(o.GetNamespace()).Create(w.t.Context(), o, metav1.CreateOptions{})
	must(w.t, err)
	return created
}

func (w *world) childrenOf(parent *unstructured.Unstructured) (all []apply.Object) {
	roles, _, _ := unstructured.NestedStringSlice(parent.Object, "spec", "children")
	revision, _, _ := unstructured.NestedString(parent.Object, "spec", "revision")
	for _, role := range roles {
		child := w.object(role)
		if child.SetAnnotations(map[string]string{"revision": revision}); isKeptRole(role) {
			apply.Keep(child)
		}
		all = append(all, child)
	}
	return all
}

func isKeptRole(role string) bool { return strings.HasSuffix(role, "-kept") }

func (w *world) parents() dynamic.ResourceInterface {
	return env.Dynamic.Resource(shops.GVR()).Namespace(w.near)
}

func (w *world) note(parent *unstructured.Unstructured, err error) *unstructured.Unstructured {
	w.t.Helper()
	must(w.t, err)
	if len(w.copies) == 0 || w.copies[len(w.copies)-1].GetResourceVersion() != parent.GetResourceVersion() {
		w.copies = append(w.copies, parent)
	}
	return parent
}

// parent returns nil if it has gone.
func (w *world) parent() *unstructured.Unstructured {
	parent, err := w.parents().Get(w.t.Context(), w.name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	}
	return w.note(parent, err)
}

// createParent also gives it a child, as an earlier release of its controller would have.
func (w *world) createParent() {
	parent := w.note(w.parents().Create(w.t.Context(),
		manifest(w.t, "{apiVersion: %s, kind: %s, metadata: {name: %s}, spec: {}}", shops.APIVersion(), shops.Kind, w.name), metav1.CreateOptions{}))
	adopted := w.object("adopted")
	adopted.SetOwnerReferences([]metav1.OwnerReference{*metav1.NewControllerRef(parent, parent.GroupVersionKind())})
	w.create(adopted)
	w.declared, w.deleted = nil, ""
}

func (w *world) declare(roles []string) {
	w.declared = slices.Compact(slices.Sorted(slices.Values(roles)))
	w.revision++
	patch, err := json.Marshal(map[string]any{"spec": map[string]any{"children": w.declared, "revision": fmt.Sprint(w.revision)}})
	must(w.t, err)
	parent := w.note(w.parents().Patch(w.t.Context(), w.name, types.MergePatchType, patch, metav1.PatchOptions{}))
	w.t.Logf("version %s of the parent declares %s", parent.GetResourceVersion(), w.declared)
}

func (w *world) deleteParent(policy metav1.DeletionPropagation) {
	w.t.Logf("the parent is deleted with %s", policy)
	if w.deleted = policy; policy != metav1.DeletePropagationOrphan {
		w.declared = nil
	}
	must(w.t, w.parents().Delete(w.t.Context(), w.name, metav1.DeleteOptions{PropagationPolicy: &policy}))
}

// mustStay takes the name or the role of an object.
func (w *world) mustStay(name string) bool {
	role := strings.TrimPrefix(name, w.name+".")
	return slices.Contains(w.declared, role) || isKeptRole(role) || strings.HasSuffix(role, "-foreign")
}

// isSafe checks what must hold at every moment, and returns the objects by role. No controller may be writing.
func (w *world) isSafe(when string) map[string]*unstructured.Unstructured {
	w.t.Helper()
	found := map[string]*unstructured.Unstructured{}
	for _, resource := range crashResources {
		list, err := env.Dynamic.Resource(resource).List(w.t.Context(), metav1.ListOptions{LabelSelector: "world=" + w.name})
		must(w.t, err)
		for _, o := range list.Items {
			found[strings.TrimPrefix(o.GetName(), w.name+".")] = &o
		}
	}
	maps.DeleteFunc(w.staying, func(role string, _ types.UID) bool { return !w.mustStay(role) })
	for role, uid := range w.staying {
		if found[role] == nil || found[role].GetUID() != uid {
			w.t.Fatalf("%s, %s has been deleted", when, role)
		}
	}
	parent := w.parent()
	for role, o := range found {
		if w.mustStay(role) {
			w.staying[role] = o.GetUID()
		}
		if version, isForeign := w.foreign[role]; isForeign {
			expect(w.t, when+", the version of "+role, o.GetResourceVersion(), version)
		} else if o.GetLabels()[w.label()] != "" {
			if err := w.isFound(role, o, parent); err != nil {
				w.t.Fatalf("%s, %s is orphaned: %v", when, role, err)
			}
			w.copyLabels(o)
		}
	}
	return found
}

// isFound returns nil if a child would be removed, should its parent stop declaring it or be deleted now.
func (w *world) isFound(role string, child, parent *unstructured.Unstructured) error {
	isOwned := len(child.GetOwnerReferences()) > 0
	switch {
	case isKeptRole(role) && isOwned:
		return errors.New("it is to be kept, and has an owner reference")
	case isKeptRole(role), w.deleted == metav1.DeletePropagationOrphan, w.deleted != "" && isOwned:
		return nil
	case parent == nil:
		return errors.New("its parent has gone")
	case !isOwned && !slices.Contains(parent.GetFinalizers(), w.label()):
		return errors.New("it has no owner reference, and its parent has no finalizer")
	}
	var inventory struct{ Kinds map[string][]string }
	text := parent.GetAnnotations()["inventory.duckwatch.dev/"+w.name]
	if json.Unmarshal([]byte(text), &inventory) != nil || !slices.Contains(inventory.Kinds[child.GroupVersionKind().GroupKind().String()], child.GetNamespace()) {
		return fmt.Errorf("the inventory is %q", text)
	}
	return nil
}

// copyLabels gives the labels and the annotations of the first child to objects of somebody else's.
func (w *world) copyLabels(child *unstructured.Unstructured) {
	if len(w.foreign) > 0 {
		return
	}
	for _, role := range []string{"near-foreign", "far-foreign", "role-foreign"} {
		o := w.object(role)
		o.SetLabels(child.GetLabels())
		annotations := child.GetAnnotations()
		delete(annotations, "duckwatch.dev/prune")
		o.SetAnnotations(annotations)
		o = w.create(o)
		w.foreign[role], w.staying[role] = o.GetResourceVersion(), o.GetUID()
	}
}

// isSettled returns nil if the objects are just those that the parent asks for.
func (w *world) isSettled(found map[string]*unstructured.Unstructured) error {
	if w.deleted != "" && w.parent() != nil {
		return errors.New("the parent has not gone")
	}
	for _, role := range w.declared {
		// An outdated pass may have been the last to write the child of a parent that has gone.
		if o := found[role]; o == nil || w.deleted == "" && o.GetAnnotations()["revision"] != fmt.Sprint(w.revision) {
			return fmt.Errorf("%s is not as it is declared", role)
		}
	}
	for role, o := range found {
		_, isLabelled := o.GetLabels()[w.label()]
		switch {
		case role == "adopted" && !isLabelled && (w.deleted == "" || w.deleted == metav1.DeletePropagationOrphan): // it has never been adopted
		case !w.mustStay(role):
			return fmt.Errorf("%s is left", role)
		}
	}
	return nil
}
