package fake

import (
	"cmp"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/apimachinery/pkg/types"
	knativetracker "knative.dev/pkg/tracker"

	"github.com/duckwatch/duckwatch/internal/engine/memory"
	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/internal/failure"
)

// A Cluster is a test's hold on the in-memory informer factory. Each change
// wakes the observers that it concerns before it returns. It is safe for
// concurrent use.
type Cluster struct {
	source *memory.Source
	// user is the one that Revoke, Grant and Client are about.
	user string
}

// A Kind is one version of a kind, as a CRD would define it.
type Kind struct {
	schema.GroupVersionKind
	// Resource is the plural. It defaults to client-go's guess; with another,
	// the objects that the client was made with move to it.
	Resource      string
	ClusterScoped bool
}

// InstallKind serves a kind. Call it again for each further version. It panics
// if the version or the kind is empty.
//
// A fake client cannot be asked for all its kinds, only for a given one. So even a kind of its scheme
// needs InstallKind in these cases, unless an object of it is created through the client:
//
//   - client-go guesses the plural wrongly, as it does gatewaies for a Gateway. A plural that only
//     adds s or es is learnt from the first call that uses it.
//   - The version is unusual, such as v20240101, and no reference names it. Track names none.
//   - The bridge is asked for a resource whose kind has several words, such as kanikobuilds, before
//     any reference has named that kind.
//
// Without InstallKind, a kind is cluster-scoped if its objects have no namespace.
func (c *Cluster) InstallKind(k Kind) {
	if k.Version == "" || k.Kind == "" {
		panic(fmt.Sprintf("InstallKind needs a version and a kind, and got %q", k.GroupVersionKind))
	}
	c.source.Install(memory.Kind(k))
}

// RemoveKind deletes a kind's objects, and makes reads of it fail with
// duck.ErrUnknownKind until InstallKind.
func (c *Cluster) RemoveKind(kind schema.GroupKind) { c.source.Remove(kind) }

// Revoke makes reads of a kind in a namespace fail with duck.ErrForbidden, and
// writes with an error for which apierrors.IsForbidden holds. For
// tracker.AllNamespaces, or "", it does so everywhere. A test can still write with
// the [Cluster.Client] of another user.
func (c *Cluster) Revoke(kind schema.GroupKind, namespace string) {
	c.source.SetAccess(c.user, kind, namespace, false)
}

// Grant allows reads and writes of a kind in a namespace, whatever was revoked before. For
// tracker.AllNamespaces, or "", it does so everywhere.
func (c *Cluster) Grant(kind schema.GroupKind, namespace string) {
	c.source.SetAccess(c.user, kind, namespace, true)
}

// Hold makes tracked reads of a kind fail with duck.ErrPending, as they do just
// after a controller starts, until Resume. Live reads still work.
func (c *Cluster) Hold(kind schema.GroupKind) { c.source.SetFault(kind, failure.Pending) }

// Break makes all reads of a kind fail with duck.ErrUnavailable until Resume.
func (c *Cluster) Break(kind schema.GroupKind) { c.source.SetFault(kind, failure.Unavailable) }

// Resume ends Hold or Break.
func (c *Cluster) Resume(kind schema.GroupKind) { c.source.SetFault(kind, "") }

// Sync wakes observers for what was written to the client's Tracker, which
// bypasses its reactors. Writes through the client need no Sync.
func (c *Cluster) Sync() { c.source.Sync() }

// Woken returns the observers that the factory has woken since the last call,
// each once, sorted by namespace and name.
func (c *Cluster) Woken() []types.NamespacedName { return c.source.TakeWoken() }

// Tracked returns the references that an observer depends on, each once, sorted
// by group, kind, namespace, name and selector.
//
// The namespace is filled in, or empty for a cluster-scoped kind. A reference
// that names no version, as none of tracker.Track does, is given the preferred
// one; while its kind is unknown, its APIVersion is "group/".
func (c *Cluster) Tracked(observer types.NamespacedName) []knativetracker.Reference {
	queries := c.source.Queries(observer)
	for i, q := range queries {
		queries[i] = source.Query{Kind: q.Kind, Namespace: q.Namespace, Name: q.Name, Selector: q.Selector}
	}
	slices.SortFunc(queries, func(a, b source.Query) int {
		return cmp.Or(cmp.Compare(a.Kind.Group, b.Kind.Group), cmp.Compare(a.Kind.Kind, b.Kind.Kind),
			cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name),
			cmp.Compare(a.Selector, b.Selector), cmp.Compare(a.Kind.Version, b.Kind.Version))
	})
	var references []knativetracker.Reference
	for _, q := range slices.Compact(queries) {
		ref := knativetracker.Reference{APIVersion: q.Kind.GroupVersion().String(), Kind: q.Kind.Kind, Namespace: q.Namespace, Name: q.Name}
		if q.Name == "" {
			ref.Selector = labelSelector(q.Selector)
		}
		references = append(references, ref)
	}
	return references
}

var operators = map[selection.Operator]metav1.LabelSelectorOperator{
	selection.In:           metav1.LabelSelectorOpIn,
	selection.NotIn:        metav1.LabelSelectorOpNotIn,
	selection.Exists:       metav1.LabelSelectorOpExists,
	selection.DoesNotExist: metav1.LabelSelectorOpDoesNotExist,
}

// labelSelector undoes metav1.LabelSelectorAsSelector. Unlike
// metav1.ParseToLabelSelector it leaves unused fields nil, as literals in a
// test do.
func labelSelector(text string) *metav1.LabelSelector {
	requirements, _ := labels.ParseToRequirements(text) // the tracker wrote it
	selector := &metav1.LabelSelector{}
	for _, r := range requirements {
		values := slices.Sorted(slices.Values(r.ValuesUnsorted()))
		if operator, ok := operators[r.Operator()]; ok {
			selector.MatchExpressions = append(selector.MatchExpressions,
				metav1.LabelSelectorRequirement{Key: r.Key(), Operator: operator, Values: values})
		} else {
			metav1.AddLabelToSelector(selector, r.Key(), values[0])
		}
	}
	return selector
}
