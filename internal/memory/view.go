package memory

import (
	"bytes"
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/duckwatch/duckwatch/internal/failure"
	"github.com/duckwatch/duckwatch/internal/kinds"
	"github.com/duckwatch/duckwatch/internal/shape"
	"github.com/duckwatch/duckwatch/internal/source"
)

// A view is the answer to a query at one moment. It is immutable.
type view struct {
	err     error
	objects map[types.NamespacedName]object

	// These are set once the kind is known.
	resource kinds.Resource
	scope    kinds.Scope
}

type object struct {
	*shape.Object
	json []byte
}

// look is what a watch sees. Like read, it needs s.mu.
func (s *Source) look(q source.Query) view {
	if s.faults[q.Kind.GroupKind()] == failure.Pending {
		return view{err: kinds.Pending(q)}
	}
	return s.read(q, "watch")
}

func (s *Source) read(q source.Query, verb string) view {
	r, err := s.catalog.Resolve(q.Kind)
	if err != nil {
		return view{err: err}
	}
	v := view{resource: r, scope: r.ScopeOf(q)}
	if v.err = s.admit(q, v, verb); v.err != nil {
		return v
	}

	matches := matcher(q)
	gvk := r.GroupVersionKind()
	decoder := shape.NewDecoder(q.Shape, gvk)
	v.objects = map[types.NamespacedName]object{}
	for _, stored := range s.store.objects(s.kinds[gvk.GroupKind()], v.scope) {
		if !matches(stored.GetNamespace(), stored.GetName(), labels.Set(stored.GetLabels())) {
			continue
		}
		stored.SetGroupVersionKind(gvk) // as a CRD with no conversion webhook converts
		var o object
		if o.json, err = stored.MarshalJSON(); err == nil {
			o.Object, err = decoder.Object(o.json)
		}
		if err != nil {
			v.objects = nil
			v.err = r.Unavailable(v.scope, fmt.Sprintf("no server would accept the object %q: %v", stored.GetName(), err))
			return v
		}
		v.objects[types.NamespacedName{Namespace: o.Namespace, Name: o.Name}] = o
	}
	return v
}

// matcher says whether q covers an object. One with no namespace is taken to be
// cluster-scoped.
func matcher(q source.Query) func(namespace, name string, objectLabels labels.Labels) bool {
	selector, err := labels.Parse(q.Selector)
	if err != nil { // a Query is validated, so this cannot be
		selector = labels.Nothing()
	}
	return func(namespace, name string, objectLabels labels.Labels) bool {
		return (namespace == "" || q.Namespace == source.AllNamespaces || q.Namespace == namespace) &&
			(q.Name == "" || q.Name == name) && selector.Matches(objectLabels)
	}
}

func (v view) list() ([]*shape.Object, error) {
	var objects []*shape.Object
	for _, key := range slices.SortedFunc(maps.Keys(v.objects), compareNames) {
		objects = append(objects, v.objects[key].Object)
	}
	return objects, v.err
}

func (v view) changesTo(next view, s shape.Shape) []source.Change {
	switch before, after := failure.ReasonOf(v.err), failure.ReasonOf(next.err); {
	case before != after && after == "":
		return []source.Change{{Type: source.Synced}}
	case before != after:
		return []source.Change{{Type: source.ChangeType(after)}}
	}

	keys := slices.AppendSeq(slices.Collect(maps.Keys(v.objects)), maps.Keys(next.objects))
	slices.SortFunc(keys, compareNames)
	var changes []source.Change
	for _, key := range slices.Compact(keys) {
		old, current := v.objects[key], next.objects[key]
		change, differs := source.Compare(s, old.Object, current.Object)
		// The fake client sets no resourceVersion, so content stands in for it.
		if differs || s == shape.Metadata && !bytes.Equal(old.json, current.json) {
			changes = append(changes, change)
		}
	}
	return changes
}

func (v view) status(q source.Query) source.WatchStatus {
	status := source.WatchStatus{
		Kind: q.Kind.GroupKind().String(), Version: v.resource.Version, Shape: q.Shape.String(),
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
