package ctrlruntime

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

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

// NewManager is ctrl.NewManager with a cache that holds only what is read.
//
// A Get or a List of a kind that has no informer fetches just that, waits for it, and
// keeps it current. Under [Attach] the read subscribes, and lasts as long as the object's
// reconciles keep making it. Any other read keeps its answer cached for 15 minutes. For,
// Owns, Watches and IndexField get informers as before, and those kinds are read from
// them. No read returns anything older than a write made with the manager's client or
// configuration.
//
// The options keep their meaning. A kind is read from an informer if they give it a field
// selector, and every kind is if they set NewCache or Cache.HTTPClient.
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

	config = rest.CopyConfig(config)
	config.Wrap(m.wrap)
	if own := options.Client.HTTPClient; own != nil {
		options.Client.HTTPClient = new(*own)
		options.Client.HTTPClient.Transport = m.wrap(own.Transport)
	}
	m.replaceCache(&options)
	m.replaceClient(&options)
	return manager.New(config, options)
}

// managed is the cache of a manager from NewManager, which is how the manager leads to
// all that its controllers share.
type managed struct {
	*ctrlcache.Cache
	ctx     context.Context // it holds the factory, and ends with the cache
	stop    context.CancelFunc
	factory *duck.InformerFactory
	// sink is the Cache, for the transports that are made before it.
	sink        atomic.Pointer[ctrlcache.Cache]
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
	base, logger := options.BaseContext, options.Logger
	if base == nil {
		base = context.Background
	}
	if logger.GetSink() == nil {
		logger = log.Log
	}

	m := &managed{}
	m.ctx, m.stop = context.WithCancel(telemetry.WithProvider(withLogger(context.WithoutCancel(base()), logger), provider))
	switch {
	case !source.Has(m.ctx):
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
	options.BaseContext = func() context.Context {
		return duck.WithInformerFactory(telemetry.WithProvider(base(), provider), m.factory)
	}
	return m, nil
}

func (m *managed) replaceCache(options *manager.Options) {
	newCache, opaque := options.NewCache, options.NewCache != nil || options.Cache.HTTPClient != nil
	if newCache == nil {
		newCache = cache.New
	}
	if opaque {
		logging.FromContext(m.ctx).Warn("Every kind that is read gets an informer, because the manager's options set NewCache or Cache.HTTPClient")
	}
	options.NewCache = func(config *rest.Config, opts cache.Options) (_ cache.Cache, err error) {
		m.Cache, err = ctrlcache.New(m.ctx, (*source.Handle)(m.factory).Source(), config, opts, newCache, opaque)
		m.sink.Store(m.Cache)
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
		return m.Subscribing(made, *opts.Cache, !isOurs)
	}
}

// Start is called by the manager, which stops its cache after its controllers.
func (m *managed) Start(ctx context.Context) error {
	defer m.stop()
	return m.Cache.Start(ctx)
}
