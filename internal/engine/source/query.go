package source

import (
	"errors"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/duckwatch/duckwatch/internal/engine/plan"
	"github.com/duckwatch/duckwatch/internal/failure"
	"github.com/duckwatch/duckwatch/internal/kube/kinds"
	"github.com/duckwatch/duckwatch/internal/kube/shape"
)

// AllNamespaces as a Query's namespace makes a selector reach every namespace.
const AllNamespaces = "*"

// A Query is one validated need: some objects of a kind, in a shape. Equal
// needs compare equal with ==.
type Query struct {
	// Kind has no version when the preferred one will do.
	Kind  schema.GroupVersionKind
	Shape shape.Shape
	// Namespace is ignored for a cluster-scoped kind. For a namespaced kind an
	// empty one is failure.InvalidReference.
	Namespace string
	// Name is empty in a query by selector.
	Name string
	// Selector is the canonical text of a label selector. Empty, with no Name,
	// it selects everything.
	Selector string
	// NamespacedOnly makes a cluster-scoped kind failure.Refused.
	NamespacedOnly bool
	// ClusterScopedOnly makes a namespaced kind failure.Refused, with ErrOtherNamespace.
	ClusterScopedOnly bool

	// From is what serves the query. A tracker's queries always have it.
	From Origin
	// Waits says that a read which is pending for a write of this process is owed no wake,
	// because its reader waits for the answer by other means.
	Waits bool
	// OfHost says that the read was made through a host framework's own interface, such as
	// the manager's client, and not through package tracker. The limits on references and on
	// the process's bytes neither count nor refuse it.
	OfHost bool
	// ExceptObserver says that a change to the object with the observer's own name is owed no wake.
	ExceptObserver bool
	// Stock is set for a read of the manager's client. It is the widest scope around the query
	// whose every object controller-runtime's own cache would download, or zero if there is none.
	Stock plan.Width
	// Fields is the text of a field selector. Only Fetch and an informer's Origin take one.
	Fields string
	// Set is not nil in a query for the children of a set, whose selector is one key=value. All such
	// queries with one key may share a watch of every object that has the key.
	Set Filter
}

// A Filter says which changes of an object are owed a wake. It must not block.
type Filter interface {
	Wakes(Query, Change) bool
}

// Wakes reports whether the query's subscriber is to hear of a change.
func (q Query) Wakes(change Change) bool {
	return q.Set == nil || change.Old == nil && change.New == nil || q.Set.Wakes(q, change)
}

// Verb returns the one that a live read of the query needs.
func (q Query) Verb() string {
	if q.Name == "" {
		return "list"
	}
	return "get"
}

// ErrOtherNamespace is why a query that is ClusterScopedOnly is refused.
var ErrOtherNamespace = errors.New("reads stay in the observer's namespace; allow more with tracker.WithNamespaces or a ReferenceGrant " +
	"(tracker.WithReferenceGrants), or read as the tenant with duck.WithImpersonation or duck.WithCluster")

// Admit makes the checks that had to wait for the scope of the query's kind.
func (q Query) Admit(r kinds.Resource) error {
	switch {
	case r.Namespaced && q.Namespace == "":
		return failure.New(failure.InvalidReference,
			"invalid reference: namespace: %s is namespaced, and neither the reference nor the observer has a namespace", r.Kind)
	case r.Namespaced && q.ClusterScopedOnly:
		return failure.New(failure.Refused, "reference refused: %v", ErrOtherNamespace).Also(ErrOtherNamespace)
	case !r.Namespaced && q.NamespacedOnly:
		return failure.New(failure.Refused,
			"reference refused: %s is cluster-scoped, and references may not leave their namespace", r.Kind)
	}
	return nil
}

// ScopeIn returns the narrowest scope that answers an admitted query.
func (q Query) ScopeIn(r kinds.Resource) kinds.Scope {
	scope := kinds.Scope{Name: q.Name, Selector: q.Selector}
	if r.Namespaced && q.Namespace != AllNamespaces {
		scope.Namespace = q.Namespace
	}
	return scope
}

// Pending is the error for a query that has no answer yet.
func (q Query) Pending() error {
	if q.Name == "" {
		return failure.New(failure.Pending, "waiting for the watch on %s to sync", q.Kind.GroupKind())
	}
	return failure.New(failure.Pending, "waiting for the watch on %s %q to sync", q.Kind.GroupKind(), q.Name)
}
