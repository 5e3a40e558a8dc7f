package memory

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/internal/failure"
	"github.com/duckwatch/duckwatch/internal/kube/kinds"
	"github.com/duckwatch/duckwatch/internal/kube/shape"
)

// A view is what a server would answer to a query at one moment. It is immutable.
type view struct {
	err error
	// objects are sorted by namespace and name.
	objects []object

	// These are set once the kind is known.
	resource kinds.Resource
	scope    kinds.Scope
}

type object struct {
	key  types.NamespacedName
	json []byte
}

func (v view) decode(o object, use func(*shape.Raw) error) error {
	return shape.NewDecoder(shape.JSON, v.resource.GroupVersionKind()).Object(o.json, use)
}

// look is what a watch sees. Like read, it needs s.mu.
func (s *Source) look(q source.Query) view {
	if s.faults[q.Kind.GroupKind()] == failure.Pending {
		return view{err: q.Pending()}
	}
	return s.read(q, "watch")
}

func (s *Source) read(q source.Query, verb string) view {
	if s.unreachable {
		return view{err: s.unreachableErr()}
	}
	r, err := s.resolve(q.Kind)
	if err != nil {
		return view{err: err}
	}
	v := view{resource: r, scope: q.ScopeIn(r)}
	if v.err = s.admit(q, v, verb); v.err != nil {
		return v
	}

	selector, err := labels.Parse(q.Selector)
	if err != nil { // a Query is validated, so this cannot be
		selector = labels.Nothing()
	}
	gvk := r.GroupVersionKind()
	var all []*unstructured.Unstructured
	all, v.err = s.objects(v, q.Shape.KeepsManagedFields())
	for _, stored := range all {
		o := object{key: types.NamespacedName{Namespace: stored.GetNamespace(), Name: stored.GetName()}}
		if v.scope.Namespace != "" && o.key.Namespace != v.scope.Namespace || q.Name != "" && o.key.Name != q.Name ||
			!selector.Matches(labels.Set(stored.GetLabels())) {
			continue
		}
		stored.SetGroupVersionKind(gvk) // as a CRD with no conversion webhook converts
		if o.json, err = stored.MarshalJSON(); err == nil {
			err = v.decode(o, func(*shape.Raw) error { return nil })
		}
		if err != nil {
			v.objects = nil
			v.err = r.Unavailable(v.scope, fmt.Sprintf("no server would accept the object %q: %v", stored.GetName(), err))
			return v
		}
		v.objects = append(v.objects, o)
	}
	// A name may have been written in several versions. The last of them counts.
	slices.Reverse(v.objects)
	slices.SortStableFunc(v.objects, func(a, b object) int { return compareNames(a.key, b.key) })
	v.objects = slices.CompactFunc(v.objects, func(a, b object) bool { return a.key == b.key })
	return v
}

func (v view) status(q source.Query) source.WatchStatus {
	status := source.WatchStatus{
		Kind: q.Kind.GroupKind().String(), Version: v.resource.Version, Shape: source.ShapeOf(q.Shape.OnlyMetadata()),
		Namespace: v.scope.Namespace, Name: q.Name, Selector: q.Selector,
		State: source.StateLive, Objects: len(v.objects),
	}
	if v.resource.Version != "" {
		status.Scope = v.scope.Width()
	}
	if v.err != nil {
		status.State, status.LastError = string(failure.ReasonOf(v.err)), v.err.Error()
	}
	return status
}
