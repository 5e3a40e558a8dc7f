package memory

import (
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
}

// ReadFrom makes r the home of all objects.
func (s *Source) ReadFrom(r Reader) { s.change(func() { s.reader = r }) }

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

// objects needs s.mu.
func (s *Source) objects(v view) ([]*unstructured.Unstructured, error) {
	if s.reader != nil {
		return s.reader.Objects(v.resource, v.scope)
	}
	return s.store.objects(s.kinds[v.resource.GroupVersionKind().GroupKind()], v.scope), nil
}
