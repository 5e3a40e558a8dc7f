package ctrlcache

import (
	"context"
	"errors"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/internal/failure"
)

// A router sends each request to the cluster of its context. In the manager's own cluster, the
// transport sees to the context's identity.
type router struct {
	cache *Cache
	// newClient and options are those that the client for the manager's own cluster was made with.
	newClient client.NewClientFunc
	options   client.Options
}

// Routed wraps a client that newClient has made with options, so that it follows duck.WithCluster.
func (c *Cache) Routed(own client.Client, newClient client.NewClientFunc, options client.Options) client.Client {
	return routedClient{own, router{c, newClient, options}}
}

// RoutedReader does the same for a reader that goes straight to the server.
func (c *Cache) RoutedReader(own client.Reader) client.Reader {
	return routedReader{own, router{c, client.New, client.Options{Scheme: c.options.Scheme}}}
}

// clientFor makes a client for one request. That costs little, since the sockets and discovery are the connection's.
func (r router) clientFor(ctx context.Context) (client.Client, error) {
	target, tenant := source.TargetOf(ctx), source.Tenant(ctx)
	if r.cache.factory == nil {
		return nil, errors.New("the fake informer factory cannot take a manager's requests to another cluster")
	}
	connection, err := source.Connect(r.cache.source, target, tenant)
	if err != nil {
		return nil, err
	}
	config, httpClient, err := r.cache.factory.ClientFor(target, tenant)
	if err != nil {
		return nil, err
	}
	options := r.options
	options.HTTPClient, options.Mapper = httpClient, mapper{meta.NewDefaultRESTMapper(nil), ctx, connection}
	if options.Cache != nil {
		options.Cache = &client.CacheOptions{Reader: r.cache, DisableFor: options.Cache.DisableFor, Unstructured: options.Cache.Unstructured}
	}
	return r.newClient(config, options)
}

// route calls use with own, or with the same part of a client for the context's cluster.
func route[T any](ctx context.Context, r router, own T, part func(client.Client) T, use func(T) error) error {
	if !elsewhere(ctx) {
		return use(own)
	}
	other, err := r.clientFor(ctx)
	if err != nil {
		return err
	}
	return use(part(other))
}

// A mapper maps kinds as another cluster does, which is all that a client asks of it.
type mapper struct {
	meta.RESTMapper
	ctx        context.Context // that of the one request
	connection source.Connection
}

func (m mapper) RESTMapping(gk schema.GroupKind, versions ...string) (*meta.RESTMapping, error) {
	gvk := gk.WithVersion("")
	if len(versions) > 0 {
		gvk.Version = versions[0]
	}
	mapping, err := m.connection.RESTMapping(m.ctx, gvk)
	if ours, ok := errors.AsType[*failure.Error](err); ok {
		return nil, asClientError(gvk, ours)
	}
	return mapping, err
}

func (m mapper) RESTMappings(gk schema.GroupKind, versions ...string) ([]*meta.RESTMapping, error) {
	mapping, err := m.RESTMapping(gk, versions...)
	if err != nil {
		return nil, err
	}
	return []*meta.RESTMapping{mapping}, nil
}

type routedReader struct {
	own    client.Reader
	router router
}

func (r routedReader) with(ctx context.Context, use func(client.Reader) error) error {
	return source.NoteRead(ctx, route(ctx, r.router, r.own, func(c client.Client) client.Reader { return c }, use))
}

func (r routedReader) Get(ctx context.Context, key client.ObjectKey, out client.Object, opts ...client.GetOption) error {
	return r.with(ctx, func(c client.Reader) error { return c.Get(ctx, key, out, opts...) })
}

func (r routedReader) List(ctx context.Context, out client.ObjectList, opts ...client.ListOption) error {
	return r.with(ctx, func(c client.Reader) error { return c.List(ctx, out, opts...) })
}

// A routedClient leaves Get and List to the cache, which follows the context itself. Any verb that
// controller-runtime may add is refused for another cluster by the transport of the embedded client.
type routedClient struct {
	client.Client
	router router
}

func (r routedClient) with(ctx context.Context, use func(client.Writer) error) error {
	return route(ctx, r.router, client.Writer(r.Client), func(c client.Client) client.Writer { return c }, use)
}

func (r routedClient) Apply(ctx context.Context, o runtime.ApplyConfiguration, opts ...client.ApplyOption) error {
	return r.with(ctx, func(c client.Writer) error { return c.Apply(ctx, o, opts...) })
}

func (r routedClient) Create(ctx context.Context, o client.Object, opts ...client.CreateOption) error {
	return r.with(ctx, func(c client.Writer) error { return c.Create(ctx, o, opts...) })
}

func (r routedClient) Update(ctx context.Context, o client.Object, opts ...client.UpdateOption) error {
	return r.with(ctx, func(c client.Writer) error { return c.Update(ctx, o, opts...) })
}

func (r routedClient) Patch(ctx context.Context, o client.Object, patch client.Patch, opts ...client.PatchOption) error {
	return r.with(ctx, func(c client.Writer) error { return c.Patch(ctx, o, patch, opts...) })
}

func (r routedClient) Delete(ctx context.Context, o client.Object, opts ...client.DeleteOption) error {
	return r.with(ctx, func(c client.Writer) error { return c.Delete(ctx, o, opts...) })
}

func (r routedClient) DeleteAllOf(ctx context.Context, o client.Object, opts ...client.DeleteAllOfOption) error {
	return r.with(ctx, func(c client.Writer) error { return c.DeleteAllOf(ctx, o, opts...) })
}

func (r routedClient) Status() client.SubResourceWriter {
	return routedSubResourceWriter{r.Client.Status(), r.router, client.Client.Status}
}

func (r routedClient) SubResource(name string) client.SubResourceClient {
	own := r.Client.SubResource(name)
	writer := routedSubResourceWriter{own, r.router, func(c client.Client) client.SubResourceWriter { return c.SubResource(name) }}
	return routedSubResource{writer, own, name}
}

type routedSubResourceWriter struct {
	client.SubResourceWriter
	router router
	of     func(client.Client) client.SubResourceWriter
}

func (r routedSubResourceWriter) with(ctx context.Context, use func(client.SubResourceWriter) error) error {
	return route(ctx, r.router, r.SubResourceWriter, r.of, use)
}

func (r routedSubResourceWriter) Apply(ctx context.Context, o runtime.ApplyConfiguration, opts ...client.SubResourceApplyOption) error {
	return r.with(ctx, func(c client.SubResourceWriter) error { return c.Apply(ctx, o, opts...) })
}

func (r routedSubResourceWriter) Create(ctx context.Context, o, subResource client.Object, opts ...client.SubResourceCreateOption) error {
	return r.with(ctx, func(c client.SubResourceWriter) error { return c.Create(ctx, o, subResource, opts...) })
}

func (r routedSubResourceWriter) Update(ctx context.Context, o client.Object, opts ...client.SubResourceUpdateOption) error {
	return r.with(ctx, func(c client.SubResourceWriter) error { return c.Update(ctx, o, opts...) })
}

func (r routedSubResourceWriter) Patch(ctx context.Context, o client.Object, patch client.Patch, opts ...client.SubResourcePatchOption) error {
	return r.with(ctx, func(c client.SubResourceWriter) error { return c.Patch(ctx, o, patch, opts...) })
}

type routedSubResource struct {
	routedSubResourceWriter
	own  client.SubResourceReader
	name string
}

func (r routedSubResource) Get(ctx context.Context, o, out client.Object, opts ...client.SubResourceGetOption) error {
	return route(ctx, r.router, r.own, func(c client.Client) client.SubResourceReader { return c.SubResource(r.name) },
		func(c client.SubResourceReader) error { return c.Get(ctx, o, out, opts...) })
}
