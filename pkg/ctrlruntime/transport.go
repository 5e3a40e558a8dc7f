package ctrlruntime

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"strings"

	"k8s.io/client-go/transport"

	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/internal/kube/writes"
)

// wrap is for every transport that is made from the manager's configuration.
func (m *managed) wrap(next http.RoundTripper) http.RoundTripper {
	if next == nil {
		next = http.DefaultTransport
	}
	return writes.Observe(targetedReads{next}, func(context.Context) writes.Sink {
		if sink := m.sink.Load(); sink != nil {
			return sink
		}
		return nil
	})
}

// targetedReads keeps a read that goes straight to the server from being made with the
// controller's rights when its context asks for a tenant's.
type targetedReads struct{ next http.RoundTripper }

// WrappedRoundTripper lets client-go reach the connections underneath.
func (t targetedReads) WrappedRoundTripper() http.RoundTripper { return t.next }

var errOtherCluster = errors.New("this reader cannot go to the cluster of duck.WithCluster; read with the manager's GetClient, or with tracker.GetLive")

func (t targetedReads) RoundTrip(r *http.Request) (*http.Response, error) {
	target := source.TargetOf(r.Context())
	switch err := target.Err(); {
	case r.Method != http.MethodGet || target == source.Target{}:
		return t.next.RoundTrip(r)
	case err != nil:
		return nil, err
	case target.Cluster != nil:
		return nil, errOtherCluster
	}
	// The configuration may impersonate somebody itself, and has added its headers by now.
	r = r.Clone(r.Context())
	maps.DeleteFunc(r.Header, func(name string, _ []string) bool { return strings.HasPrefix(name, "Impersonate-") })
	return transport.NewImpersonatingRoundTripper(transport.ImpersonationConfig(target.Identity.ImpersonationConfig), t.next).RoundTrip(r)
}
