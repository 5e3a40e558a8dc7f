package tracker

import (
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/internal/failure"
	"github.com/duckwatch/duckwatch/internal/kube/shape"
)

const defaultReferenceLimit = 10_000

// An Option configures a [Tracker].
type Option func(*options)

type options struct {
	policies         []func(Request) error
	ownNamespaceOnly bool
	// grantee is the observers' kind, if references need grants.
	grantee        *schema.GroupKind
	uidCheck       bool
	referenceLimit int
	wait           time.Duration
}

// A Request is a valid reference that an observer is about to follow.
type Request struct {
	Observer types.NamespacedName
	Kind     schema.GroupKind
	// Namespace is the reference's, else the observer's, or AllNamespaces. The
	// kind's scope is not known yet, so it is set for a cluster-scoped one too.
	Namespace string
	// Name is empty for a selector.
	Name string
}

// WithPolicy has allow judge each reference, live reads included, before any
// request is made for it. An error makes the read fail with duck.ErrRefused,
// and is quoted in it. Every policy given must allow a reference. A policy must
// be quick and depend on the Request alone: a change of mind wakes nobody.
func WithPolicy(allow func(Request) error) Option {
	return func(o *options) {
		if allow != nil {
			o.policies = append(o.policies, allow)
		}
	}
}

// WithOwnNamespaceOnly refuses references that leave the observer's namespace:
// to another namespace, to all of them, or to a cluster-scoped kind.
func WithOwnNamespaceOnly() Option {
	return func(o *options) { o.ownNamespaceOnly = true }
}

// WithReferenceLimit sets how many distinct references one pass may follow, and
// how many one observer may lease. Those past it fail with duck.ErrRefused. The
// default is 10,000.
func WithReferenceLimit(n int) Option {
	return func(o *options) { o.referenceLimit = n }
}

// WithWait has [Get], [List] and [Field] wait up to d for an answer that they would
// otherwise report as duck.ErrPending, so that an object takes one pass after a
// start however long its chain of references is. A read never waits on any other
// error, nor past the end of its context, nor twice in a pass for one reference.
// It holds its worker meanwhile. By default reads do not wait.
func WithWait(d time.Duration) Option {
	return func(o *options) { o.wait = d }
}

// WithUIDCheck has [Get], [Field] and [GetLive] honour the UID of a
// corev1.ObjectReference: once the name belongs to an object with another UID, the
// read is NotFound. A reference with no UID is not affected. The UID of a
// metav1.OwnerReference counts without this option.
func WithUIDCheck() Option {
	return func(o *options) { o.uidCheck = true }
}

// checkUID fails if the object that has the reference's name is not the one that it means.
func (o *options) checkUID(ref reference, found *shape.Object) error {
	if ref.uid == "" || string(ref.uid) == found.UID || !o.uidCheck && !ref.isOwner {
		return nil
	}
	kind, _ := ref.kind() // it has been validated
	return failure.Superseded(kind.GroupKind(), ref.Name, string(ref.uid))
}

// admit validates a reference and puts it to the policies.
func (o *options) admit(observer types.NamespacedName, ref reference, want arity) (source.Query, error) {
	q, err := ref.query(want, observer.Namespace)
	if err != nil {
		return q, err
	}
	return o.allow(observer, q)
}

// allow puts a valid query to the policies.
func (o *options) allow(observer types.NamespacedName, q source.Query) (source.Query, error) {
	q.NamespacedOnly = o.ownNamespaceOnly
	if o.ownNamespaceOnly && q.OfHost && q.Namespace == "" {
		return q, failure.New(failure.Refused, "reference refused: the %s is in no namespace, and references may not leave their namespace", q.Kind.GroupKind())
	}
	if o.ownNamespaceOnly && q.Namespace != observer.Namespace {
		return q, failure.New(failure.Refused, "reference refused: it is to namespace %q, and may not leave namespace %q",
			q.Namespace, observer.Namespace)
	}
	for _, allow := range o.policies {
		if err := allow(Request{Observer: observer, Kind: q.Kind.GroupKind(), Namespace: q.Namespace, Name: q.Name}); err != nil {
			return q, failure.New(failure.Refused, "reference to %s refused: %v", q.Kind.GroupKind(), err)
		}
	}
	return q, nil
}

func (o *options) overLimit(observer types.NamespacedName) error {
	return failure.New(failure.Refused,
		"reference refused: %s would pass the limit of %d references; raise it with tracker.WithReferenceLimit",
		observer, o.referenceLimit)
}
