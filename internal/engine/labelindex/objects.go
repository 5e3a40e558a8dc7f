package labelindex

import (
	"iter"

	"k8s.io/apimachinery/pkg/labels"
)

// Objects is the reverse of an Index: it holds values by their objects' namespaces and labels.
// It only grows. The zero value is empty. It is not safe for concurrent use.
type Objects[V any] struct {
	// byNamespace holds them all under "".
	byNamespace map[string][]V
	byLabel     map[label][]V
}

// Add files a value.
func (x *Objects[V]) Add(namespace string, pairs iter.Seq2[string, string], value V) {
	if x.byNamespace == nil {
		x.byNamespace, x.byLabel = map[string][]V{}, map[label][]V{}
	}
	x.byNamespace[""] = append(x.byNamespace[""], value)
	if namespace != "" {
		x.byNamespace[namespace] = append(x.byNamespace[namespace], value)
	}
	for key, text := range pairs {
		for _, a := range [...]label{{key: key, value: text}, {key: key, anyValue: true}} {
			x.byLabel[a] = append(x.byLabel[a], value)
		}
	}
}

// Candidates yields, once each, all the values that a selector matches in a namespace, or in any
// for "". It yields others too, but only those that share the rarest requirement. Values that
// are added meanwhile are left out.
func (x *Objects[V]) Candidates(namespace string, selector labels.Selector) iter.Seq[V] {
	best, fewest := [][]V{x.byNamespace[namespace]}, len(x.byNamespace[namespace])
	requirements, _ := selector.Requirements()
	for _, r := range requirements {
		var lists [][]V
		count := 0
		for _, a := range requiredBy(r) {
			lists, count = append(lists, x.byLabel[a]), count+len(x.byLabel[a])
		}
		if len(lists) > 0 && count < fewest {
			best, fewest = lists, count
		}
	}
	return func(yield func(V) bool) {
		for _, list := range best {
			for _, value := range list {
				if !yield(value) {
					return
				}
			}
		}
	}
}
