// Package labelindex finds the selectors that match a label set, and the objects that
// a selector matches, without trying them all.
package labelindex

import (
	"iter"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
)

// A label is one that every match of a selector must carry. The zero
// label stands for selectors that need no label, such as "!key".
type label struct {
	key, value string
	anyValue   bool
}

// An Index holds values by selector. Each is filed under one of its selector's
// requirements, so a lookup tries only those filed under the object's labels.
// The zero Index is empty. It is not safe for concurrent use.
type Index[V comparable] struct {
	buckets  map[label]map[V]labels.Selector
	required map[V][]label
}

// Add files a value that is not in the index yet.
func (x *Index[V]) Add(selector labels.Selector, value V) {
	if x.buckets == nil {
		x.buckets = map[label]map[V]labels.Selector{}
		x.required = map[V][]label{}
	}
	required := x.rarest(selector)
	x.required[value] = required
	for _, a := range required {
		if x.buckets[a] == nil {
			x.buckets[a] = map[V]labels.Selector{}
		}
		x.buckets[a][value] = selector
	}
}

// rarest picks the requirement with the emptiest buckets, so that a label which
// all selectors share does not gather them in one.
func (x *Index[V]) rarest(selector labels.Selector) []label {
	best, bestLoad := []label{{}}, -1
	requirements, _ := selector.Requirements()
	for _, r := range requirements {
		required, load := requiredBy(r), 0
		for _, a := range required {
			load += len(x.buckets[a])
		}
		if len(required) > 0 && (bestLoad < 0 || load < bestLoad) {
			best, bestLoad = required, load
		}
	}
	return best
}

func requiredBy(r labels.Requirement) []label {
	var required []label
	switch r.Operator() {
	case selection.Equals, selection.DoubleEquals, selection.In:
		for value := range r.Values() {
			required = append(required, label{key: r.Key(), value: value})
		}
	case selection.Exists, selection.GreaterThan, selection.LessThan:
		required = append(required, label{key: r.Key(), anyValue: true})
	case selection.NotEquals, selection.NotIn, selection.DoesNotExist:
	}
	return required
}

// Remove forgets a value.
func (x *Index[V]) Remove(value V) {
	for _, a := range x.required[value] {
		delete(x.buckets[a], value)
		if len(x.buckets[a]) == 0 {
			delete(x.buckets, a)
		}
	}
	delete(x.required, value)
}

// AppendMatches appends, once each, the values whose selector matches a label
// set, which is given both for lookup and as its pairs.
func (x *Index[V]) AppendMatches(found []V, set labels.Labels, pairs iter.Seq2[string, string]) []V {
	try := func(a label) {
		for value, selector := range x.buckets[a] {
			if selector.Matches(set) {
				found = append(found, value)
			}
		}
	}
	try(label{})
	for key, value := range pairs {
		if key != "" {
			try(label{key: key, value: value})
			try(label{key: key, anyValue: true})
		}
	}
	return found
}
