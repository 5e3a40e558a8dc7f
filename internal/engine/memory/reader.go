package memory

import (
	"context"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/duckwatch/duckwatch/internal/kube/kinds"
)

// A Reader stands in for the fake dynamic client as the home of all objects. The Source
// does not hear of its writes, so they wake observers at the next Sync.
type Reader interface {
	// Kinds returns the versions that it has of a kind, if any.
	Kinds(schema.GroupVersionKind) []Kind
	// Objects returns copies, of at least those in the scope.
	Objects(kinds.Resource, kinds.Scope) ([]*unstructured.Unstructured, error)
	// Store creates an object that has no resourceVersion, and updates any other. It leaves the new version in it.
	Store(ctx context.Context, o *unstructured.Unstructured, manager string) error
	// Delete holds only for the object's resourceVersion.
	Delete(context.Context, *unstructured.Unstructured) error
}

// ReadFrom makes r the home of all objects.
func (s *Source) ReadFrom(r Reader) { s.change(func() { s.reader, s.ledger = r, ledger{} }) }

// resolve needs s.mu.
func (s *Source) resolve(gvk schema.GroupVersionKind) (kinds.Resource, error) {
	s.discover(gvk)
	if k := s.kinds[gvk.GroupKind()]; s.reader != nil && (k == nil || !k.declared) {
		for _, found := range s.reader.Kinds(gvk) {
			if s.serve(found, false); !s.removed.Has(gvk.GroupKind()) {
				s.kinds[gvk.GroupKind()].clusterScoped = found.ClusterScoped
			}
		}
		s.catalog = s.newCatalog()
	}
	return s.catalog.Resolve(gvk)
}

// objects needs s.mu. With managed, each has the managedFields that it would have on a server.
func (s *Source) objects(v view, managed bool) ([]*unstructured.Unstructured, error) {
	switch {
	case s.reader != nil && managed:
		return s.managedObjects(v.resource, v.scope)
	case s.reader != nil:
		return s.reader.Objects(v.resource, v.scope)
	}
	all := s.store.objects(s.kinds[v.resource.GroupVersionKind().GroupKind()], v.scope)
	for _, o := range all {
		if managed {
			assumeCreated(o)
		}
	}
	return all, nil
}
