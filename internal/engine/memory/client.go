package memory

import (
	"cmp"
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	dynamicfake "k8s.io/client-go/dynamic/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/duckwatch/duckwatch/internal/engine/source"
)

// Client returns one whose every call goes to the cluster of its context, as the user of its
// context. Where the context names none, they are this cluster and the given user.
func (s *Source) Client(user string) dynamic.Interface { return client{source: s, user: user} }

// A client is also its own resource. client-go's fake drops a call's context, so the choice of
// a cluster cannot be left to a reactor.
type client struct {
	source    *Source
	user      string
	resource  schema.GroupVersionResource
	namespace string
}

func (c client) Resource(resource schema.GroupVersionResource) dynamic.NamespaceableResourceInterface {
	c.resource = resource
	return c
}

func (c client) Namespace(namespace string) dynamic.ResourceInterface {
	c.namespace = namespace
	return c
}

// on returns a fake client for one call, which has the objects of the context's cluster.
func (c client) on(ctx context.Context) dynamic.ResourceInterface {
	target, s := source.TargetOf(ctx), c.source
	cluster, user := target.Names()
	if user = cmp.Or(user, c.user); cluster != "" {
		s = s.Cluster(cluster)
	}
	s.mu.Lock()
	st, kind := s.store, s.kindOf(c.resource)
	s.mu.Unlock()
	authorize := func(action clienttesting.Action) error {
		return cmp.Or(target.Err(), s.Authorize(user, action.GetVerb(), kind, c.namespace))
	}

	fake := dynamicfake.NewSimpleDynamicClientWithCustomListKinds(runtime.NewScheme(), map[schema.GroupVersionResource]string{c.resource: kind.Kind + "List"})
	fake.PrependReactor("*", "*", func(action clienttesting.Action) (bool, runtime.Object, error) {
		if err := authorize(action); err != nil {
			return true, nil, err
		}
		if action.GetVerb() == "list" { // the store's scheme may have no type for it
			return true, s.list(st, c.resource, kind.Kind, c.namespace), nil
		}
		return (&reactor{source: s, store: st, chain: st.chain, user: user}).React(action)
	})
	fake.PrependWatchReactor("*", func(action clienttesting.Action) (bool, watch.Interface, error) {
		if err := authorize(action); err != nil {
			return true, nil, err
		}
		w, err := st.tracker.Watch(c.resource, c.namespace)
		return true, w, err
	})
	return fake.Resource(c.resource).Namespace(c.namespace)
}

func (s *Source) list(st *store, gvr schema.GroupVersionResource, kind, namespace string) *unstructured.UnstructuredList {
	s.mu.Lock()
	defer s.mu.Unlock()
	list := &unstructured.UnstructuredList{}
	list.SetGroupVersionKind(gvr.GroupVersion().WithKind(kind + "List"))
	for _, o := range st.list(gvr, gvr.GroupVersion().WithKind(kind)) {
		if namespace == "" || o.GetNamespace() == namespace {
			list.Items = append(list.Items, *o)
		}
	}
	return list
}

func (c client) Create(ctx context.Context, o *unstructured.Unstructured, options metav1.CreateOptions, subresources ...string) (*unstructured.Unstructured, error) {
	return c.on(ctx).Create(ctx, o, options, subresources...)
}

func (c client) Update(ctx context.Context, o *unstructured.Unstructured, options metav1.UpdateOptions, subresources ...string) (*unstructured.Unstructured, error) {
	return c.on(ctx).Update(ctx, o, options, subresources...)
}

func (c client) UpdateStatus(ctx context.Context, o *unstructured.Unstructured, options metav1.UpdateOptions) (*unstructured.Unstructured, error) {
	return c.on(ctx).UpdateStatus(ctx, o, options)
}

func (c client) Delete(ctx context.Context, name string, options metav1.DeleteOptions, subresources ...string) error {
	return c.on(ctx).Delete(ctx, name, options, subresources...)
}

func (c client) DeleteCollection(ctx context.Context, options metav1.DeleteOptions, selection metav1.ListOptions) error {
	return c.on(ctx).DeleteCollection(ctx, options, selection)
}

func (c client) Get(ctx context.Context, name string, options metav1.GetOptions, subresources ...string) (*unstructured.Unstructured, error) {
	return c.on(ctx).Get(ctx, name, options, subresources...)
}

func (c client) List(ctx context.Context, options metav1.ListOptions) (*unstructured.UnstructuredList, error) {
	return c.on(ctx).List(ctx, options)
}

func (c client) Watch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	return c.on(ctx).Watch(ctx, options)
}

func (c client) Patch(ctx context.Context, name string, pt types.PatchType, data []byte, options metav1.PatchOptions, subresources ...string) (*unstructured.Unstructured, error) {
	return c.on(ctx).Patch(ctx, name, pt, data, options, subresources...)
}

func (c client) Apply(ctx context.Context, name string, o *unstructured.Unstructured, options metav1.ApplyOptions, subresources ...string) (*unstructured.Unstructured, error) {
	return c.on(ctx).Apply(ctx, name, o, options, subresources...)
}

func (c client) ApplyStatus(ctx context.Context, name string, o *unstructured.Unstructured, options metav1.ApplyOptions) (*unstructured.Unstructured, error) {
	return c.on(ctx).ApplyStatus(ctx, name, o, options)
}
