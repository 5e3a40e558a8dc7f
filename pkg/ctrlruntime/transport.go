package ctrlruntime

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"strings"

	"k8s.io/client-go/transport"

	"github.com/duckwatch/duckwatch/internal/engine"
	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/internal/kube/writes"
)

// wrapOwn is for the transports of the manager's client and API reader, which are known to lead to its cluster.
func (m *managed) wrapOwn(next http.RoundTripper) http.RoundTripper {
	if next == nil {
		next = http.DefaultTransport
	}
	next = writes.Observe(next, func(context.Context) writes.Sink { return m.source })
	if factory, ok := m.source.(*engine.Factory); ok {
		next = factory.GuardAbsence(next)
	}
	return targeted{next}
}

// wrapAny is for every other transport that is made from the manager's configuration. A program
// may have copied that and changed where it leads.
func (m *managed) wrapAny(next http.RoundTripper) http.RoundTripper {
	return targeted{writes.Observe(next, func(context.Context) writes.Sink {
		if factory, ok := m.source.(*engine.Factory); ok {
			return factory.Overhearing(nil)
		}
		return nil
	})}
}

// targeted keeps a request from being made with the controller's rights, or in its cluster, when
// its context asks for a tenant's.
type targeted struct{ next http.RoundTripper }

// WrappedRoundTripper lets client-go reach the connections underneath.
func (t targeted) WrappedRoundTripper() http.RoundTripper { return t.next }

var errOtherCluster = errors.New("this client cannot go to the cluster of duck.WithCluster; use the manager's GetClient or GetAPIReader, " +
	"or a context that names no cluster")

func (t targeted) RoundTrip(r *http.Request) (*http.Response, error) {
	target := source.TargetOf(r.Context())
	if target == (source.Target{}) {
		return t.next.RoundTrip(r)
	}
	err := target.Err()
	if err == nil && target.Cluster != nil {
		err = errOtherCluster
	}
	if err != nil {
		if r.Body != nil {
			_ = r.Body.Close()
		}
		return nil, err
	}
	// The configuration may impersonate somebody itself, and has added its headers by now.
	r = r.Clone(r.Context())
	maps.DeleteFunc(r.Header, func(name string, _ []string) bool { return strings.HasPrefix(name, "Impersonate-") })
	return transport.NewImpersonatingRoundTripper(transport.ImpersonationConfig(target.Identity.ImpersonationConfig), t.next).RoundTrip(r)
}
