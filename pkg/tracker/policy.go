package tracker

import (
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/internal/failure"
)

// WithNamespaces lets the reads of every observer also reach these namespaces, with the
// controller's rights and with no ReferenceGrant. [AllNamespaces] allows every one, and a
// selector over all of them. It overrules neither [WithPolicy] nor [WithOwnNamespaceOnly].
//
// Without it, the reads that return data stay in a namespaced observer's own namespace and
// in cluster-scoped kinds: see "Namespaces" in the package's documentation.
func WithNamespaces(namespaces ...string) Option {
	return func(o *options) { o.namespaces = append(o.namespaces, namespaces...) }
}

// A Request is a valid reference that an observer is about to follow.
type Request struct {
	Observer types.NamespacedName
	// Cluster is the name that was given to duck.WithCluster, and User the one that was
	// given to duck.WithImpersonation. Each is empty for the controller's own.
	Cluster, User string
	Kind          schema.GroupKind
	// Namespace is the reference's, else the observer's, or AllNamespaces. A tracked read
	// does not know the kind's scope yet, so it is set for a cluster-scoped one too.
	Namespace string
	// Name is empty for a selector.
	Name string
}

// WithPolicy has allow judge each reference, live reads included, before any
// request is made for it. An error makes the read fail with duck.ErrRefused,
// and is quoted in it. Every policy given must allow a reference, and none can
// allow one that is refused without it. A policy must be quick and depend on the
// Request alone: a change of mind wakes nobody.
func WithPolicy(allow func(Request) error) Option {
	return func(o *options) {
		if allow != nil {
			o.policies = append(o.policies, allow)
		}
	}
}

// WithOwnNamespaceOnly refuses every reference that leaves the observer's namespace: to
// another namespace, to all of them, or to a cluster-scoped kind. Unlike the default it
// holds for any identity and cluster, and for [Track], TrackReference and the manager's client.
func WithOwnNamespaceOnly() Option {
	return func(o *options) { o.ownNamespaceOnly = true }
}

// admit validates a reference and puts it to the policies.
func (o *options) admit(observer types.NamespacedName, target source.Target, ref reference, want arity) (source.Query, error) {
	q, err := ref.query(want, observer.Namespace)
	if err != nil {
		return q, err
	}
	q.NamespacedOnly = o.ownNamespaceOnly
	return q, o.allow(observer, target, q)
}

// allow puts a valid query to the policies.
func (o *options) allow(observer types.NamespacedName, target source.Target, q source.Query) error {
	switch {
	case !o.ownNamespaceOnly:
	case q.OfHost && q.Namespace == "":
		return failure.New(failure.Refused, "reference refused: the %s is in no namespace, and references may not leave their namespace", q.Kind.GroupKind())
	case q.Namespace != observer.Namespace:
		return failure.New(failure.Refused, "reference refused: it is to namespace %q, and may not leave namespace %q",
			q.Namespace, observer.Namespace)
	}
	request := Request{Observer: observer, Kind: q.Kind.GroupKind(), Namespace: q.Namespace, Name: q.Name}
	request.Cluster, request.User = target.Names()
	for _, allow := range o.policies {
		if err := allow(request); err != nil {
			return failure.New(failure.Refused, "reference to %s refused: %v", q.Kind.GroupKind(), err)
		}
	}
	return nil
}

// reaches reports whether an observer needs nobody's consent to read in a namespace.
func (o *options) reaches(observer types.NamespacedName, namespace string) bool {
	return observer.Namespace == "" || namespace == "" || namespace == observer.Namespace ||
		slices.Contains(o.namespaces, namespace) || slices.Contains(o.namespaces, AllNamespaces)
}

// confines reports whether a read of data in a namespace would lend the controller's rights
// to the observer. It may then only be of a cluster-scoped kind, which ignores the namespace.
func (o *options) confines(observer types.NamespacedName, target source.Target, namespace string) bool {
	return !o.reaches(observer, namespace) && o.grantee == nil && target == source.Target{}
}

// withNames adds to the refusal of a confined read what the engine leaves out, since all such
// reads of a kind share one error there. Other errors pass unchanged.
func withNames(err error, observer types.NamespacedName, q source.Query) error {
	if !q.ClusterScopedOnly || !errors.Is(err, source.ErrOtherNamespace) {
		return err
	}
	where := "namespace " + q.Namespace
	if q.Namespace == AllNamespaces {
		where = "all namespaces"
	}
	return failure.New(failure.Refused, "reference refused: %s may not read %s in %s: %v", observer, subjectOf(q), where, source.ErrOtherNamespace)
}

func subjectOf(q source.Query) string {
	if q.Name == "" {
		return "every " + q.Kind.GroupKind().String()
	}
	return fmt.Sprintf("%s %q", q.Kind.GroupKind(), q.Name)
}
