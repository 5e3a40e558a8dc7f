package tracker

import (
	"context"
	"errors"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/internal/failure"
	"github.com/duckwatch/duckwatch/internal/kube/shape"
)

// WithReferenceGrants allows a reference into another namespace if a Gateway API
// ReferenceGrant in that namespace does, or [WithNamespaces]. Any other is duck.ErrRefused,
// for any identity and cluster, and for [Track], TrackReference and the manager's client too.
// observers is the kind that the tracker's observers are of, as a grant's "from" names it.
//
// A selector needs a grant that names no object, and no grant allows [AllNamespaces]. A
// cluster-scoped observer needs none. The grants are a tracked read of their own, made in the
// reference's cluster and never with impersonation. So a reference is pending until they
// have been read, and its observer is woken when they change. If they cannot be read, it is
// refused. Nothing is asked about the object of a refused reference.
func WithReferenceGrants(observers schema.GroupKind) Option {
	return func(o *options) { o.grantee = &observers }
}

var grantKind = schema.GroupVersionKind{Group: "gateway.networking.k8s.io", Kind: "ReferenceGrant"}

// A referenceGrant is the same in every version.
type referenceGrant struct {
	Spec struct {
		From []grantFrom `json:"from"`
		To   []grantTo   `json:"to"`
	} `json:"spec"`
}

type grantFrom struct {
	Group     string `json:"group"`
	Kind      string `json:"kind"`
	Namespace string `json:"namespace"`
}

type grantTo struct {
	Group string  `json:"group"`
	Kind  string  `json:"kind"`
	Name  *string `json:"name"`
}

func (g *referenceGrant) allows(from grantFrom, q source.Query) bool {
	return slices.Contains(g.Spec.From, from) && slices.ContainsFunc(g.Spec.To, func(to grantTo) bool {
		return to.Group == q.Kind.Group && to.Kind == q.Kind.Kind && (to.Name == nil || q.Name != "" && *to.Name == q.Name)
	})
}

// checkGrants fails unless the observer may follow a query. list reads the grants.
func (o *options) checkGrants(ctx context.Context, observer types.NamespacedName, q source.Query, list func(source.Query) ([]*shape.Object, error)) error {
	if o.grantee == nil || o.reaches(observer, q.Namespace) {
		return nil
	}
	if q.Namespace == AllNamespaces {
		return failure.New(failure.Refused, "reference refused: it is to all namespaces, which no ReferenceGrant can allow")
	}
	grants := source.Query{Kind: grantKind, Namespace: q.Namespace, OfHost: q.OfHost}
	grants.Shape, _ = shape.Struct[referenceGrant]() // it is a struct
	var err error
	if grants.From, err = connect(source.WithTarget(ctx, source.Target{Cluster: source.TargetOf(ctx).Cluster}), observer); err != nil {
		return err
	}

	objects, err := list(grants)
	switch {
	case errors.Is(err, failure.ErrUnknownKind):
		return failure.New(failure.Refused, "reference refused: it needs a ReferenceGrant in namespace %s, and the cluster serves no such kind; "+
			"install the Gateway API's CRD for it", q.Namespace)
	case errors.Is(err, failure.ErrPending), errors.Is(err, source.ErrNoPass):
		return err
	case err != nil:
		return failure.New(failure.Refused, "reference refused: it needs a ReferenceGrant in namespace %s, and those cannot be read: %v", q.Namespace, err)
	}
	from := grantFrom{o.grantee.Group, o.grantee.Kind, observer.Namespace}
	for _, object := range objects {
		if grant, fits := object.Value.(*referenceGrant); fits && grant.allows(from, q) {
			return nil
		}
	}
	return failure.New(failure.Refused, "reference refused: no ReferenceGrant in namespace %s allows a %s in namespace %s to refer to %s",
		q.Namespace, o.grantee, observer.Namespace, subjectOf(q))
}

func listOf(subscription source.Subscription, err error) ([]*shape.Object, error) {
	if err != nil {
		return nil, err
	}
	return subscription.List()
}
