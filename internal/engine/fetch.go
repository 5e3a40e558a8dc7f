package engine

import (
	"context"
	"errors"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/duckwatch/duckwatch/internal/kinds"
	"github.com/duckwatch/duckwatch/internal/kubeapi"
	"github.com/duckwatch/duckwatch/internal/shape"
	"github.com/duckwatch/duckwatch/internal/source"
)

// RESTMapping resolves a kind.
func (e *Engine) RESTMapping(ctx context.Context, kind schema.GroupVersionKind) (*meta.RESTMapping, error) {
	resource, err := e.discovery.resolve(ctx, kind)
	if err != nil {
		return nil, err
	}
	return resource.RESTMapping(), nil
}

// Fetch reads from the server.
func (e *Engine) Fetch(ctx context.Context, q source.Query) ([]*shape.Object, error) {
	resource, err := e.discovery.resolve(ctx, q.Kind)
	if err != nil {
		return nil, err
	}
	objects, doubtful, err := e.fetch(ctx, resource, q)
	if !doubtful {
		return objects, err
	}
	current, lookupErr := e.discovery.resolveAfresh(ctx, q.Kind)
	switch {
	case lookupErr != nil:
		return nil, lookupErr
	case current != resource:
		objects, _, err = e.fetch(ctx, current, q)
	}
	return objects, err
}

// fetch also reports whether an outdated resource would explain its error.
func (e *Engine) fetch(ctx context.Context, resource kinds.Resource, q source.Query) (objects []*shape.Object, doubtful bool, err error) {
	if err := resource.Admit(q); err != nil {
		return nil, true, err
	}
	target := kubeapi.Target{Resource: resource, Scope: resource.ScopeOf(q), Shape: q.Shape}
	verb := "list"
	if q.Name == "" {
		collect := func(o *shape.Object) { objects = append(objects, o) }
		if _, err = e.server.List(ctx, target, collect); errors.Is(err, shape.ErrGarbled) {
			objects, target.AnyDepth = nil, true
			_, err = e.server.List(ctx, target, collect)
		}
	} else {
		verb, objects = "get", make([]*shape.Object, 1)
		objects[0], err = e.server.Get(ctx, target)
	}

	switch code := statusCode(err); {
	case err == nil:
		sortObjects(objects)
		return objects, false, nil
	case code == http.StatusForbidden:
		return nil, true, resource.Forbidden(target.Scope, verb, kubeapi.DeniedUser(err))
	case code == http.StatusNotFound && q.Name != "" && namesObject(err, q.Name):
		return nil, false, resource.Missing(target.Scope.Namespace, q.Name)
	default:
		return nil, code == http.StatusNotFound, resource.Unavailable(target.Scope, err.Error())
	}
}

// namesObject tells the 404 for an object from the 404 for a path.
func namesObject(err error, name string) bool {
	status, ok := errors.AsType[*apierrors.StatusError](err)
	return ok && status.ErrStatus.Details != nil && status.ErrStatus.Details.Name == name
}
