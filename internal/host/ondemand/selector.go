package ondemand

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/internal/kube/kinds"
)

// ScopeOf returns the namespace and the selector's text as a source.Query has them, and
// reports whether they can match anything. An empty namespace means all, and a nil
// selector everything.
//
// A selector that was made for matching in memory need not be valid, and its text would
// then mean something else to the server. No object has an invalid key or value, so
// those are left out.
func ScopeOf(namespace string, selector labels.Selector) (scope kinds.Scope, possible bool) {
	if namespace != "" && !source.IsDNSLabel(namespace) {
		return scope, false
	}
	scope.Namespace = cmp.Or(namespace, source.AllNamespaces)
	if selector == nil {
		return scope, true
	}
	requirements, possible := selector.Requirements()
	valid := labels.NewSelector()
	for _, r := range requirements {
		values := slices.DeleteFunc(r.Values().List(), func(value string) bool { return len(content.IsLabelValue(value)) > 0 })
		if kept, err := labels.NewRequirement(r.Key(), r.Operator(), values); err == nil {
			valid = valid.Add(*kept)
		} else if !r.Matches(labels.Set{}) {
			return scope, false
		}
	}
	scope.Selector = valid.String()
	return scope, possible
}
