// Package labelindex finds the selectors that match a label set, and the objects that
// a selector matches, without trying them all.
package labelindex

import (
	"iter"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
)

// An anchor is a label that every match of a selector must carry. The zero
// anchor stands for selectors that need no label, such as "!key".
type anchor struct {
	key, value string
	anyValue   bool
}

// An Index holds values by selector. Each is filed under one of its selector's
// requirements, so a lookup tries only those anchored at the object's labels.
// The zero Index is empty. It is not safe for concurrent use.
type Index[V comparable] struct {
	buckets map[anchor]map[V]labels.Selector
	anchors map[V][]anchor
}

// Add files a value that is not in the index yet.
func (x *Index[V]) Add(selector labels.Selector, value V) {
	if x.buckets == nil {
		x.buckets = map[anchor]map[V]labels.Selector{}
		x.anchors = map[V][]anchor{}
	}
	anchors := x.rarest(selector)
	x.anchors[value] = anchors
	for _, a := range anchors {
		if x.buckets[a] == nil {
			x.buckets[a] = map[V]labels.Selector{}
		}
		x.buckets[a][value] = selector
	}
}

// rarest picks the requirement with the emptiest buckets, so that a label which
// all selectors share does not gather them in one.
func (x *Index[V]) rarest(selector labels.Selector) []anchor {
	best, bestLoad := []anchor{{}}, -1
	requirements, _ := selector.Requirements()
	for _, r := range requirements {
		anchors, load := anchorsOf(r), 0
		for _, a := range anchors {
			load += len(x.buckets[a])
		}
		if len(anchors) > 0 && (bestLoad < 0 || load < bestLoad) {
			best, bestLoad = anchors, load
		}
	}
	return best
}

func anchorsOf(r labels.Requirement) []anchor {
	var anchors []anchor
	switch r.Operator() {
	case selection.Equals, selection.DoubleEquals, selection.In:
		for value := range r.Values() {
			anchors = append(anchors, anchor{key: r.Key(), value: value})
		}
	case selection.Exists, selection.GreaterThan, selection.LessThan:
		anchors = append(anchors, anchor{key: r.Key(), anyValue: true})
	case selection.NotEquals, selection.NotIn, selection.DoesNotExist:
	}
	return anchors
}

// Remove forgets a value.
func (x *Index[V]) Remove(value V) {
	for _, a := range x.anchors[value] {
		delete(x.buckets[a], value)
		if len(x.buckets[a]) == 0 {
			delete(x.buckets, a)
		}
	}
	delete(x.anchors, value)
}

// AppendMatches appends, once each, the values whose selector matches a label
// set, which is given both for lookup and as its pairs.
func (x *Index[V]) AppendMatches(found []V, set labels.Labels, pairs iter.Seq2[string, string]) []V {
	try := func(a anchor) {
		for value, selector := range x.buckets[a] {
			if selector.Matches(set) {
				found = append(found, value)
			}
		}
	}
	try(anchor{})
	for key, value := range pairs {
		if key != "" {
			try(anchor{key: key, value: value})
			try(anchor{key: key, anyValue: true})
		}
	}
	return found
}
