package duck

import (
	"context"
	"errors"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"knative.dev/pkg/logging"

	"github.com/duckwatch/duckwatch/internal/engine"
	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/internal/engine/telemetry"
)

// An InformerFactory runs the watches that tracked reads need. It is safe for
// concurrent use.
type InformerFactory source.Handle

// NewInformerFactory returns a factory that makes no request until something is
// read, and stops with ctx. It logs to the logger of ctx, and reports metrics to
// OpenTelemetry's global provider. It paces its requests by how fast the server
// answers. Live reads also keep to the config's RateLimiter or QPS, if it sets
// one. The config's Timeout is ignored.
func NewInformerFactory(ctx context.Context, config *rest.Config, opts ...Option) (*InformerFactory, error) {
	if config == nil {
		return nil, errors.New("duck.NewInformerFactory: the REST config is nil")
	}
	settings, err := configOf(opts)
	if err != nil {
		return nil, err
	}
	settings.Logger, settings.Meters = logging.FromContext(ctx), telemetry.Provider(ctx)
	e, err := engine.New(ctx, config, settings)
	if err != nil {
		return nil, err
	}
	return (*InformerFactory)(source.NewHandle(e)), nil
}

func (f *InformerFactory) source() source.Source { return (*source.Handle)(f).Source() }

// RESTMapping returns the resource and scope of a kind, for writing to it with
// the dynamic client. An empty version means the preferred one. It waits for
// discovery only if the kind is not known yet, or what is known is older than
// WithAccessRecheck. It fails with ErrUnknownKind or ErrUnavailable, and with
// ErrForbidden if the server rejects the credentials. It asks the cluster of ctx.
func (f *InformerFactory) RESTMapping(ctx context.Context, kind schema.GroupVersionKind) (*meta.RESTMapping, error) {
	connection, err := source.Connect(f.source(), source.TargetOf(ctx), source.Tenant(ctx))
	if err != nil {
		return nil, err
	}
	return connection.RESTMapping(ctx, kind)
}

// RegisterInformer serves reads of a kind from an informer that the process
// already runs, in place of a second watch. The informer must hold all objects
// of the kind in namespace, or in the cluster if namespace is empty. It serves
// Track, and reads at the kind's version; give no version for one that holds
// only metadata, or whose transform drops fields.
//
// The factory neither starts nor stops the informer, and cannot see its health:
// revoked access and outages go unreported. Register it before the first read.
func (f *InformerFactory) RegisterInformer(kind schema.GroupVersionKind, namespace string, informer cache.SharedInformer) error {
	switch {
	case kind.Kind == "":
		return errors.New("cannot register an informer: the kind is empty")
	case informer == nil:
		return errors.New("cannot register an informer: it is nil")
	}
	if namespace == source.AllNamespaces {
		namespace = ""
	}
	return f.source().RegisterInformer(kind, namespace, informer)
}

// A WatchStatus describes one watch: the Cluster and User of its connection; its Kind, Version, Shape, Scope,
// Namespace, Name and Selector; whether it is a Registered informer, or that of an Informer of the factory's own; its State,
// Since when, and LastError; and its numbers of Objects and Dependents. Shape is
// what the watch carries, "whole" or "metadata", since all shapes of a kind share
// its watches. It holds no object contents.
type WatchStatus = source.WatchStatus

// Watches describes every watch, and every kind that is wanted but cannot be
// watched.
func (f *InformerFactory) Watches() []WatchStatus { return f.source().Watches() }

// A ConnectionStatus describes one connection: its Cluster and User, which are empty for
// the factory's own; its State; and its numbers of Watches and cached Objects. It holds
// no credentials.
type ConnectionStatus = source.ConnectionStatus

// Connections describes every connection, the factory's own first.
func (f *InformerFactory) Connections() []ConnectionStatus { return f.source().Connections() }

// A TenantStatus says how many Kinds, Watches, Connections and cached Bytes count against
// the limits of one Tenant.
type TenantStatus = source.TenantStatus

// Tenants says what each tenant holds. It goes through every reference, so it is for a
// person to look at, and not for a reconciler.
func (f *InformerFactory) Tenants() []TenantStatus { return f.source().Tenants() }

// A KindStatus says how many Objects and Bytes of one Kind are Decoded, Packed and Dropped. That of
// an informer also has its Version and Go Type, the Requests made for dropped objects, and the
// count of Inexact old objects. That of what is read on demand has no Type.
type KindStatus = source.KindStatus

// Kinds says how the objects of each kind are held. It goes through every object of the informers.
func (f *InformerFactory) Kinds() []KindStatus { return f.source().Kinds() }
