package ctrlruntime

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"

	otelprometheus "go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/metric"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"k8s.io/client-go/rest"
	"knative.dev/pkg/logging"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/internal/engine/telemetry"
	"github.com/duckwatch/duckwatch/internal/host/ctrlcache"
	"github.com/duckwatch/duckwatch/pkg/duck"
)

// NewManager is ctrl.NewManager with a cache that keeps almost nothing of what nobody reads.
//
// For, Owns, Watches and IndexField get informers, whose handlers, predicates and indexes see
// whole objects as before. Afterwards an unread object is kept compressed, and an unread Secret
// or ConfigMap may be kept without its data, which is then fetched when it is needed.
//
// A Get or a List of a kind that has no informer fetches just that, waits for it, and
// keeps it current. Under [Attach] a read subscribes, and lasts as long as the object's
// reconciles keep making it. Any other read keeps its answer cached for 15 minutes. No read
// returns anything older than a write made with the manager's client or configuration.
//
// Every request of the manager's client and API reader goes to the cluster of duck.WithCluster,
// as the user of duck.WithImpersonation.
//
// The options keep their meaning. A kind is read from an informer if they give it a field
// selector, and every kind is if they set Cache.HTTPClient. If they set NewCache or
// Cache.NewInformer, that cache is used as it is.
//
// The informer factory behind the cache takes factoryOptions, logs to the manager's
// logger, reports to its metrics endpoint, and stops with it. The contexts of the
// manager's runnables hold it.
func NewManager(config *rest.Config, options manager.Options, factoryOptions ...duck.Option) (_ manager.Manager, err error) {
	if config == nil {
		return nil, errors.New("ctrlruntime.NewManager: the REST config is nil")
	}
	m, err := newManaged(config, &options, factoryOptions)
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			m.stop()
		}
	}()

	if options.Client.HTTPClient, err = m.clientFor(config, options.Client.HTTPClient); err != nil {
		return nil, err
	}
	forReader, err := m.clientFor(config, nil)
	if err != nil {
		return nil, err
	}
	config = rest.CopyConfig(config)
	config.Wrap(m.wrapAny)
	m.replaceCache(&options)
	m.replaceClient(&options)
	made, err := manager.New(config, options)
	if err != nil {
		return nil, err
	}
	reader, err := client.New(made.GetConfig(), client.Options{HTTPClient: forReader, Scheme: made.GetScheme(), Mapper: made.GetRESTMapper()})
	if err != nil {
		return nil, err
	}
	return &routingManager{made, m.RoutedReader(reader)}, nil
}

// A routingManager has an API reader that follows duck.WithCluster.
type routingManager struct {
	manager.Manager
	reader client.Reader
}

func (m *routingManager) GetAPIReader() client.Reader { return m.reader }

// clientFor returns an HTTP client for the manager's own cluster. own is the program's, or nil.
func (m *managed) clientFor(config *rest.Config, own *http.Client) (*http.Client, error) {
	if own != nil {
		own = new(*own)
		own.Transport = m.wrapOwn(own.Transport)
		return own, nil
	}
	config = rest.CopyConfig(config)
	config.UserAgent = cmp.Or(config.UserAgent, rest.DefaultKubernetesUserAgent())
	config.Wrap(m.wrapOwn)
	return rest.HTTPClientFor(config)
}

// managed is the cache of a manager from NewManager, which is how the manager leads to
// all that its controllers share.
type managed struct {
	*ctrlcache.Cache
	ctx     context.Context // it holds the factory, and ends with the cache
	stop    context.CancelFunc
	factory *duck.InformerFactory
	source  source.Source

	controllers controllers
}

// meters puts our metrics into controller-runtime's registry, of which a process has one.
var meters = sync.OnceValues(func() (metric.MeterProvider, error) {
	exporter, err := otelprometheus.New(otelprometheus.WithRegisterer(metrics.Registry), otelprometheus.WithoutScopeInfo(), otelprometheus.WithoutTargetInfo())
	if err != nil {
		return nil, fmt.Errorf("adding duckwatch's metrics to controller-runtime's registry: %w", err)
	}
	return sdkmetric.NewMeterProvider(sdkmetric.WithReader(exporter)), nil
})

// newManaged makes the factory, and has the options' BaseContext hold it.
func newManaged(config *rest.Config, options *manager.Options, factoryOptions []duck.Option) (*managed, error) {
	provider, err := meters()
	if err != nil {
		return nil, err
	}
	given, logger := options.BaseContext, options.Logger
	base := func() context.Context {
		if given == nil {
			return context.Background()
		}
		// It may be that of a reconcile which makes this manager for another cluster.
		return context.WithValue(source.WithTarget(given(), source.Target{}), source.PassKey{}, struct{}{})
	}
	if logger.GetSink() == nil {
		logger = log.Log
	}

	m := &managed{}
	m.ctx, m.stop = context.WithCancel(telemetry.WithProvider(withLogger(context.WithoutCancel(base()), logger), provider))
	switch {
	case !source.Given(m.ctx):
		m.factory, err = duck.NewInformerFactory(m.ctx, config, factoryOptions...)
	case len(factoryOptions) > 0:
		err = errors.New("ctrlruntime.NewManager: BaseContext holds an informer factory, so options for one would have no effect")
	default:
		m.factory, err = duck.GetInformerFactory(m.ctx)
	}
	if err != nil {
		m.stop()
		return nil, err
	}
	m.source = (*source.Handle)(m.factory).Source()
	options.BaseContext = func() context.Context {
		return source.Leave(telemetry.WithProvider(base(), provider), (*source.Handle)(m.factory))
	}
	return m, nil
}

func (m *managed) replaceCache(options *manager.Options) {
	newCache, own := options.NewCache, options.Cache.HTTPClient
	if newCache == nil && (options.Cache.NewInformer != nil || source.IsFake(m.ctx)) {
		newCache = cache.New
	}
	if newCache != nil {
		logging.FromContext(m.ctx).Warn("The manager's cache keeps every object whole, because its options set NewCache or Cache.NewInformer")
	}
	options.NewCache = func(config *rest.Config, opts cache.Options) (_ cache.Cache, err error) {
		parts := ctrlcache.Config{Source: m.source, Options: opts, HTTPClient: own}
		if newCache != nil {
			if parts.Given, err = newCache(config, opts); err != nil {
				return nil, err
			}
		}
		m.Cache, err = ctrlcache.New(m.ctx, parts)
		return m, err
	}
}

func (m *managed) replaceClient(options *manager.Options) {
	newClient := options.NewClient
	if newClient == nil {
		newClient = client.New
	}
	if options.Client.Cache != nil {
		options.Client.Cache = new(*options.Client.Cache) // the manager fills in its Reader
	}
	options.NewClient = func(config *rest.Config, opts client.Options) (client.Client, error) {
		made, err := newClient(config, opts)
		if err != nil {
			return nil, err
		}
		_, isOurs := opts.Cache.Reader.(*managed)
		return m.Subscribing(m.Routed(made, newClient, opts), *opts.Cache, !isOurs)
	}
}

// Start is called by the manager, which stops its cache after its controllers.
func (m *managed) Start(ctx context.Context) error {
	defer m.stop()
	return m.Cache.Start(ctx)
}
