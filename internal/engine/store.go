package engine

import (
	"cmp"
	"iter"
	"slices"

	"github.com/duckwatch/duckwatch/internal/shape"
)

// A store holds the objects of one watch by namespace and name. A nil store is
// empty.
type store map[string]map[string]*shape.Object

func (s store) get(namespace, name string) *shape.Object { return s[namespace][name] }

func (s store) put(o *shape.Object) {
	names := s[o.Namespace]
	if names == nil {
		names = map[string]*shape.Object{}
		s[o.Namespace] = names
	}
	names[o.Name] = o
}

func (s store) remove(namespace, name string) {
	delete(s[namespace], name)
	if len(s[namespace]) == 0 {
		delete(s, namespace)
	}
}

func (s store) size() int {
	n := 0
	for _, names := range s {
		n += len(names)
	}
	return n
}

// in yields the objects of one namespace, or all of them for "".
func (s store) in(namespace string) iter.Seq[*shape.Object] {
	return func(yield func(*shape.Object) bool) {
		each := func(names map[string]*shape.Object) bool {
			for _, o := range names {
				if !yield(o) {
					return false
				}
			}
			return true
		}
		if namespace != "" {
			each(s[namespace])
			return
		}
		for _, names := range s {
			if !each(names) {
				return
			}
		}
	}
}

// A pair is one name in two stores. Either side may be nil.
type pair struct{ old, current *shape.Object }

// differences returns the objects of a namespace that are not shared.
func differences(old, current store, namespace string) []pair {
	var pairs []pair
	for o := range current.in(namespace) {
		if before := old.get(o.Namespace, o.Name); before != o {
			pairs = append(pairs, pair{before, o})
		}
	}
	for o := range old.in(namespace) {
		if current.get(o.Namespace, o.Name) == nil {
			pairs = append(pairs, pair{o, nil})
		}
	}
	return pairs
}

func sortObjects(objects []*shape.Object) {
	slices.SortFunc(objects, func(a, b *shape.Object) int {
		if a.Namespace != b.Namespace {
			return cmp.Compare(a.Namespace, b.Namespace)
		}
		return cmp.Compare(a.Name, b.Name)
	})
}
