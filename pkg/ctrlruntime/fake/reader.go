package fake

import (
	"context"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"

	"github.com/duckwatch/duckwatch/internal/engine/memory"
	"github.com/duckwatch/duckwatch/internal/failure"
	"github.com/duckwatch/duckwatch/internal/kube/kinds"
)

// A reader is a client as a memory.Reader.
type reader struct{ client client.Client }

func (r reader) Kinds(wanted schema.GroupVersionKind) (found []memory.Kind) {
	versions := r.client.Scheme().VersionsForGroupKind(wanted.GroupKind())
	if wanted.Version != "" && !slices.Contains(versions, wanted.GroupVersion()) {
		versions = append(versions, wanted.GroupVersion())
	}
	for _, version := range versions {
		gvk := version.WithKind(wanted.Kind)
		found = append(found, memory.Kind{GroupVersionKind: gvk, ClusterScoped: r.clusterScoped(gvk)})
	}
	return found
}

// clusterScoped goes by the kind's objects, unless the client was given a mapping for it.
func (r reader) clusterScoped(gvk schema.GroupVersionKind) bool {
	if namespaced, err := apiutil.IsGVKNamespaced(gvk, r.client.RESTMapper()); err == nil {
		return !namespaced
	}
	objects, _ := r.list(gvk, "") // the read that follows reports any error
	return len(objects) > 0 && objects[0].GetNamespace() == ""
}

func (r reader) Objects(resource kinds.Resource, scope kinds.Scope) (objects []*unstructured.Unstructured, err error) {
	if scope.Name == "" {
		objects, err = r.list(resource.GroupVersionKind(), scope.Namespace)
	} else {
		objects = []*unstructured.Unstructured{{}}
		objects[0].SetGroupVersionKind(resource.GroupVersionKind())
		err = r.client.Get(context.Background(), client.ObjectKey{Namespace: scope.Namespace, Name: scope.Name}, objects[0])
	}
	switch {
	case err == nil:
		return objects, nil
	case apierrors.IsNotFound(err):
		return nil, nil
	case apierrors.IsForbidden(err):
		return nil, resource.Forbidden(scope, kinds.Denial{Verb: "watch"})
	case meta.IsNoMatchError(err):
		return nil, failure.New(failure.UnknownKind, "%v", err)
	}
	return nil, resource.Unavailable(scope, err.Error())
}

func (r reader) list(gvk schema.GroupVersionKind, namespace string) (objects []*unstructured.Unstructured, err error) {
	list := &unstructured.UnstructuredList{}
	list.SetGroupVersionKind(gvk.GroupVersion().WithKind(gvk.Kind + "List"))
	err = r.client.List(context.Background(), list, client.InNamespace(namespace))
	for i := range list.Items {
		objects = append(objects, &list.Items[i])
	}
	return objects, err
}

func (r reader) Store(ctx context.Context, o *unstructured.Unstructured, manager string) error {
	if o.GetResourceVersion() == "" {
		return r.client.Create(ctx, o, client.FieldOwner(manager))
	}
	return r.client.Update(ctx, o, client.FieldOwner(manager))
}

func (r reader) Delete(ctx context.Context, o *unstructured.Unstructured) error {
	return r.client.Delete(ctx, o, client.Preconditions{ResourceVersion: new(o.GetResourceVersion())})
}
