package children

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/internal/failure"
)

var errNotStarted = errors.New("this child controller has not started: call ctrlruntime.Children before the manager starts, and use its result in Reconcile")

// refuseTarget fails for a context that names another connection. Children are watched and
// cleaned up long after the pass, when only the controller's own is to be had.
func refuseTarget(ctx context.Context) error {
	if source.TargetOf(ctx) == (source.Target{}) {
		return nil
	}
	return failure.New(failure.Refused, "children are looked after only in the controller's own cluster and with its own rights, "+
		"but the context is from duck.WithCluster or duck.WithImpersonation")
}

// admit returns the namespace in which a child must be created for the controller to find it.
func (c *core) admit(ctx context.Context, parent, child metav1.Object) (string, error) {
	if err := refuseTarget(ctx); err != nil {
		return "", err
	}
	if kind := kindOf(child); kind.Kind != "" && kind != c.config.Child.GroupKind() {
		return "", failure.New(failure.Refused, "it is a %s, which needs a child controller of its own", kind)
	}
	mapping, err := c.source.RESTMapping(ctx, c.config.Child)
	if err != nil {
		return "", err
	}
	home := parent.GetNamespace()
	c.widenFor(home)

	switch namespace := cmp.Or(child.GetNamespace(), home); {
	case mapping.Scope.Name() == meta.RESTScopeNameRoot && home != "":
		return "", failure.New(failure.Refused, "its kind is cluster-scoped, so a parent in a namespace cannot own it")
	case mapping.Scope.Name() == meta.RESTScopeNameRoot:
		return "", c.covers("")
	case home != "" && namespace != home:
		return "", failure.New(failure.Refused, "it is in namespace %q, and its parent can own only what is in %q", namespace, home)
	case namespace == "" && !slices.Contains(c.namespaces(), source.AllNamespaces):
		return "", failure.New(failure.Refused, "it has no namespace, and children are watched only in %q", c.namespaces())
	default:
		return namespace, c.covers(namespace)
	}
}

// kindOf returns the kind that an object states or that its Go type has, if either is known.
func kindOf(child metav1.Object) schema.GroupKind {
	object, ok := child.(runtime.Object)
	if !ok {
		return schema.GroupKind{}
	}
	if kinds, _, err := scheme.Scheme.ObjectKinds(object); err == nil {
		return kinds[0].GroupKind()
	}
	return object.GetObjectKind().GroupVersionKind().GroupKind()
}
