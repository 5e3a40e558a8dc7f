package engine

import (
	"context"
	"errors"
	"net/http"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/duckwatch/duckwatch/internal/engine/pace"
	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/internal/failure"
	"github.com/duckwatch/duckwatch/internal/kube/kinds"
	"github.com/duckwatch/duckwatch/internal/kube/kubeapi"
	"github.com/duckwatch/duckwatch/internal/kube/shape"
)

// RESTMapping resolves a kind.
func (e *Engine) RESTMapping(ctx context.Context, kind schema.GroupVersionKind) (*meta.RESTMapping, error) {
	resource, err := e.discovery.resolve(ctx, kind)
	if err != nil {
		return nil, err
	}
	return resource.RESTMapping(), nil
}

// KindFor finds a resource's kind in the last catalog, or else in a new one.
func (e *Engine) KindFor(ctx context.Context, resource schema.GroupVersionResource) (schema.GroupVersionKind, error) {
	if catalog := e.discovery.latest(); catalog != nil {
		if kind, err := catalog.KindFor(resource); err == nil {
			return kind, nil
		}
	}
	catalog, err := e.discovery.afresh(ctx, resource.GroupVersion().WithKind(resource.Resource))
	if err != nil {
		return schema.GroupVersionKind{}, err
	}
	return catalog.KindFor(resource)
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

// maxThrottled is how many 429s a live read outwaits, as client-go's requests do.
const maxThrottled = 10

// fetch also reports whether an outdated resource would explain its error.
func (e *Engine) fetch(ctx context.Context, resource kinds.Resource, q source.Query) (objects []*shape.Object, doubtful bool, err error) {
	if err := q.Admit(resource); err != nil {
		return nil, true, err
	}
	target := kubeapi.Target{Resource: resource, Scope: q.ScopeIn(resource), Format: shape.JSON, Fields: q.Fields}
	if q.Shape.OnlyMetadata() {
		target.Format = shape.OnlyMetadata
	} else if q.Shape.Native(resource.GroupVersionKind()) {
		target.Format = shape.Protobuf
	}
	var backoff pace.Backoff
	for throttled := 0; ; {
		objects, err = e.request(ctx, target, q.Shape)
		if errors.Is(err, shape.ErrGarbled) && !target.AnyDepth {
			target.AnyDepth = true
		} else if throttled++; kubeapi.Code(err) == http.StatusTooManyRequests && throttled <= maxThrottled && ctx.Err() == nil {
			backoff.Sleep(ctx, err)
		} else {
			break
		}
	}

	switch code := kubeapi.Code(err); {
	case err == nil:
		shape.Sort(objects)
		return objects, false, nil
	case kubeapi.Denied(err):
		return nil, code == http.StatusForbidden, resource.Forbidden(target.Scope, kubeapi.DenialOf(err, q.Verb(), resource))
	case q.Name != "" && kubeapi.Absent(err, resource.GroupResource(), q.Name):
		return nil, false, resource.Missing(target.Scope.Namespace, q.Name)
	default:
		return nil, code == http.StatusNotFound, resource.Unavailable(target.Scope, err.Error())
	}
}

// request makes one attempt at a live read, in its turn.
func (e *Engine) request(ctx context.Context, target kubeapi.Target, s shape.Shape) (objects []*shape.Object, err error) {
	collect := func(raw *shape.Raw) error {
		o, err := raw.As(s)
		objects = append(objects, o)
		return err
	}
	err = e.inTurn(ctx, target, func() error {
		if target.Scope.Name != "" {
			return e.connection.Server.Get(ctx, target, collect)
		}
		_, err := kubeapi.ListAll(ctx, e.connection.Server, target, "", collect)
		return err
	})
	return objects, err
}

// GuardAbsence wraps a transport that leads to the connection's cluster, so that no gateway's 404
// passes for the absence of an object.
func (e *Engine) GuardAbsence(next http.RoundTripper) http.RoundTripper {
	return e.client.GuardAbsence(next, func(ctx context.Context, resource schema.GroupVersionResource) bool {
		catalog, err := e.discovery.afresh(ctx, resource.GroupVersion().WithKind(resource.Resource))
		if err == nil {
			_, err = catalog.KindFor(resource)
		}
		return failure.ReasonOf(err) == failure.UnknownKind
	})
}
