package ondemand

import (
	"cmp"
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/duckwatch/duckwatch/internal/engine/source"
)

// A Judge decides whether a read through a host's client may go ahead. It comes before
// anything else that is done for the read, so that it does not matter what would serve it.
type Judge struct {
	Source source.Source
	// Mapper is the host's, for the host's own cluster.
	Mapper meta.RESTMapper
	// Stopped is closed when no answer will come any more.
	Stopped <-chan struct{}
}

// Get returns nil if an object may be read. A name or a namespace that no object can have
// is failure.NotFound. Hosts join the two into one key, so those could lead to another object.
func (j Judge) Get(ctx context.Context, kind schema.GroupVersionKind, namespace, name string) error {
	if !validName("", name) {
		return missing(kind, namespace, name)
	}
	possible, err := j.judge(ctx, source.Query{Kind: kind, Name: name}, namespace)
	if err == nil && !possible {
		return missing(kind, namespace, name)
	}
	return err
}

// List reports whether the objects of a namespace, or of all for "", may be read. If it
// reports false with no error, there can be none. name is the one that the list's field
// selector requires, if any.
func (j Judge) List(ctx context.Context, kind schema.GroupVersionKind, namespace, name string) (possible bool, err error) {
	q := source.Query{Kind: kind, Name: name}
	if namespace == "" {
		q.Namespace = source.AllNamespaces
	}
	if !validName("", name) {
		q.Name = ""
	}
	return j.judge(ctx, q, namespace)
}

// judge takes the namespace as the caller gave it. That of q is what an empty one means.
func (j Judge) judge(ctx context.Context, q source.Query, namespace string) (possible bool, err error) {
	pass := source.PassOf(ctx)
	valid, judged := namespace == "" || source.IsDNSLabel(namespace), pass != nil && pass.HasPolicy()
	if valid && !judged {
		return true, nil
	}
	// A kind that cannot be looked up is taken to have namespaces, so that its read goes on
	// to the error and the wake that any other gets.
	switch mapping, err := j.mapping(ctx, q.Kind); {
	case err == nil && mapping.Scope.Name() == meta.RESTScopeNameRoot:
		q.Namespace = ""
	case valid:
		q.Namespace = cmp.Or(namespace, q.Namespace)
	case err != nil:
		return false, fmt.Errorf("finding out whether %s has namespaces: %w", q.Kind.GroupKind(), err)
	default:
		return false, nil
	}
	if judged {
		q.OfHost = true
		err = pass.Judge(ctx, q, Prepare(ctx, j.Stopped))
	}
	return err == nil, err
}

func (j Judge) mapping(ctx context.Context, kind schema.GroupVersionKind) (*meta.RESTMapping, error) {
	target := source.TargetOf(ctx)
	if target.Cluster == nil {
		return j.Mapper.RESTMapping(kind.GroupKind(), kind.Version)
	}
	connection, err := source.Connect(j.Source, target, source.Tenant(ctx))
	if err != nil {
		return nil, err
	}
	return connection.RESTMapping(ctx, kind)
}
