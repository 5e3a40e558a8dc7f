// Package access knows what the server has denied, and when to ask it again. It
// makes no request itself.
package access

import (
	"slices"

	"github.com/duckwatch/duckwatch/internal/kube/kinds"
)

// Rules are what a rules review said of one resource in a namespace that may not
// be watched whole. The zero Rules say nothing.
type Rules struct {
	// Names are the objects that may be watched, sorted.
	Names []string
	// Exhaustive says that nothing else may. Not every authorizer can tell.
	Exhaustive bool
}

// Exclude reports whether a watch of a name or selector would certainly be denied.
func (r Rules) Exclude(scope kinds.Scope) bool {
	_, named := slices.BinarySearch(r.Names, scope.Name)
	return r.Exhaustive && (scope.Name == "" || !named)
}

// Equal reports whether two reviews said the same.
func (r Rules) Equal(other Rules) bool {
	return r.Exhaustive == other.Exhaustive && slices.Equal(r.Names, other.Names)
}
