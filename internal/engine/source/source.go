// Package source is the contract between those who read objects (the tracker
// and the child controller) and what serves them (the engine, or the in-memory
// fake).
package source

import (
	"context"

	"github.com/duckwatch/duckwatch/internal/kube/kubeapi"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"github.com/duckwatch/duckwatch/internal/kube/shape"
	"github.com/duckwatch/duckwatch/internal/kube/writes"
)

// An Origin hands out subscriptions.
type Origin interface {
	// Subscribe never waits for the server, and never calls back itself, though a
	// wake may come from elsewhere before it returns. What goes wrong is a state of
	// the subscription.
	Subscribe(Query, Subscriber) Subscription
}

// A Connection is one cluster, as one identity. Its errors are bare *failure.Error values.
// Equal ones compare equal with ==.
type Connection interface {
	Origin

	// Fetch asks the server, in pages for a selector, and starts no watch. A
	// query by name gives one object or failure.NotFound. The result is sorted
	// by namespace and name.
	Fetch(context.Context, Query) ([]*shape.Object, error)
	// RESTMapping resolves a kind, and may wait for discovery.
	RESTMapping(context.Context, schema.GroupVersionKind) (*meta.RESTMapping, error)
	// Write returns the server's answer in JSON, and no later read gives anything older. Unlike
	// the other methods it returns the server's refusal as it is, as an apierrors.APIStatus.
	Write(context.Context, Request) ([]byte, error)
}

// A Request is a write to one object.
type Request struct {
	Kind schema.GroupVersionKind
	// Namespace is empty for a cluster-scoped kind.
	Namespace, Name string
	kubeapi.Change
}

// A Source is the factory's own connection, and leads to its others.
type Source interface {
	Connection
	// Connection takes a valid target that is not zero. It does not wait for the server.
	Connection(t Target, tenant string) (Connection, error)

	// Sink takes the process's own writes. No later read gives anything older.
	writes.Sink

	// Subscribers returns who follows the object in the Metadata shape, in
	// whatever state their subscriptions are. One may be listed twice.
	Subscribers(kind schema.GroupKind, namespace, name string, objectLabels labels.Set) []Subscription

	// KindFor finds the kind of a resource, and may wait for discovery.
	KindFor(context.Context, schema.GroupVersionResource) (schema.GroupVersionKind, error)

	// WakeAfterContent has the kind's Metadata shape served together with the other
	// shapes at that version, so that none of its wakes runs ahead of their reads.
	WakeAfterContent(schema.GroupVersionKind)

	// RegisterInformer serves a kind, in one namespace or in all (""), from an
	// informer that somebody else runs.
	RegisterInformer(kind schema.GroupVersionKind, namespace string, informer cache.SharedInformer) error
	// Watches describes every watch, and every kind that has none for a reason.
	Watches() []WatchStatus
	// Connections describes each, and Tenants what each of those holds.
	Connections() []ConnectionStatus
	Tenants() []TenantStatus
	// Kinds says how the objects of each are held.
	Kinds() []KindStatus
}

// A Subscription is one subscriber's hold on a query. It is safe for
// concurrent use, and reads never wait.
type Subscription interface {
	Query() Query
	Subscriber() Subscriber
	// Err is nil while the query is served, whether or not anything matches.
	Err() error
	// Get returns one of the objects that the query covers, or
	// failure.NotFound. A query by name ignores the arguments.
	Get(namespace, name string) (*shape.Object, error)
	// List returns all that the query covers, sorted by namespace and name.
	List() ([]*shape.Object, error)
	// Cancel is idempotent. A wake that is under way may still arrive.
	Cancel()
}

// A Subscriber hears of changes, with no lock held, after reads reflect them.
// Wake must not block, and may be called concurrently.
type Subscriber interface {
	Wake(Subscription, Change)
}

// An Observer is a Subscriber that stands for a reconciled object. Its namespace
// is the tenant whose turn the requests for its subscriptions take.
type Observer interface {
	Subscriber
	Observer() types.NamespacedName
}

// A Change is why a subscriber is woken.
type Change struct {
	Type ChangeType
	// Old and New are the object as the query saw it before and after. Either
	// is nil where it did not match, and both are nil for a change of state.
	Old, New *shape.Object
	// CaughtUp marks the Synced that follows a read which was pending only for a write
	// of this process. The subscription has missed no change meanwhile.
	CaughtUp bool
}

// A ChangeType is one of the constants below, or the failure.Reason that the
// subscription now fails for.
type ChangeType string

// An object that enters or leaves a selector is Added or Removed.
const (
	Added    ChangeType = "Added"
	Updated  ChangeType = "Updated"
	Replaced ChangeType = "Replaced" // same name, new UID
	Removed  ChangeType = "Removed"
	// Synced says that a query that was pending or failing is now served. No
	// change is sent for the objects that it starts with.
	Synced ChangeType = "Synced"
)

// Compare returns the change between two sightings of one name, either of
// which may be nil, and whether a reader of the shape can tell them apart.
func Compare(s shape.Shape, old, current *shape.Object) (Change, bool) {
	change := Change{Old: old, New: current}
	switch {
	case old == nil && current == nil:
		return change, false
	case old == nil:
		change.Type = Added
	case current == nil:
		change.Type = Removed
	case old.UID != current.UID:
		change.Type = Replaced
	default:
		change.Type = Updated
		return change, !s.Same(old, current)
	}
	return change, true
}

// TenantOf returns the tenant that a subscriber's references count for.
func TenantOf(s Subscriber) string {
	if o, ok := s.(Observer); ok {
		return o.Observer().Namespace
	}
	return ""
}

// Named is implemented by a Connection that is not a Source's own.
type Named interface {
	// Names returns those of the cluster and the user. Either may be empty.
	Names() (cluster, user string)
}
