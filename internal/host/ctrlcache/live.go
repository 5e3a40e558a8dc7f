package ctrlcache

import (
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/internal/failure"
	"github.com/duckwatch/duckwatch/internal/host/ondemand"
	"github.com/duckwatch/duckwatch/internal/kube/shape"
)

// A subscribingClient makes the reads that bypass the cache subscribe too.
type subscribingClient struct {
	client.Client
	cache   *Cache
	options client.CacheOptions
	// uncached holds the kinds of options.DisableFor, in every variant.
	uncached []*kind
	// ownReader says that the program has given the client a reader of its own.
	ownReader bool
}

// Subscribing wraps a client that was made with the given options. In a pass, a read that
// those send to the server then also follows the metadata of what it reads.
func (c *Cache) Subscribing(inner client.Client, options client.CacheOptions, ownReader bool) (client.Client, error) {
	s := &subscribingClient{Client: inner, cache: c, options: options, ownReader: ownReader}
	for _, object := range options.DisableFor {
		k, err := c.kindOf(object, false)
		if err != nil {
			return nil, err
		}
		s.uncached = append(s.uncached, k)
	}
	return judgedClient{s, c}, nil
}

// cannotServe reports whether the client has no way to the connection of ctx. Its requests
// can impersonate, but not go to another cluster, and a program's own reader does neither.
func (s *subscribingClient) cannotServe(ctx context.Context) bool {
	return elsewhere(ctx) || s.ownReader && source.TargetOf(ctx).Identity != nil
}

// bypassing returns the kind of a read that is in a pass and bypasses the cache, or nil.
func (s *subscribingClient) bypassing(ctx context.Context, object runtime.Object, isList bool) *kind {
	if source.PassOf(ctx) == nil {
		return nil
	}
	k, err := s.cache.kindOf(object, isList)
	if err == nil && (s.ownReader || k.variant == untyped && !s.options.Unstructured ||
		slices.ContainsFunc(s.uncached, func(other *kind) bool { return other.gvk == k.gvk })) {
		return k
	}
	return nil // the client reports any error
}

func (s *subscribingClient) Get(ctx context.Context, key client.ObjectKey, out client.Object, opts ...client.GetOption) error {
	if s.cannotServe(ctx) {
		return s.cache.Get(ctx, key, out, opts...)
	}
	if k := s.bypassing(ctx, out, false); k != nil {
		if err := k.follow(k.unlessObserver(ctx, key), key, nil); err != nil {
			return k.translate(ctx, err)
		}
	}
	return s.Client.Get(ctx, key, out, opts...)
}

func (s *subscribingClient) List(ctx context.Context, out client.ObjectList, opts ...client.ListOption) error {
	if s.cannotServe(ctx) {
		return s.cache.List(ctx, out, opts...)
	}
	if k := s.bypassing(ctx, out, true); k != nil {
		options := new(client.ListOptions).ApplyOptions(opts)
		if err := k.follow(k.exceptObserver(ctx), client.ObjectKey{Namespace: options.Namespace}, options); err != nil {
			return k.translate(ctx, err)
		}
	}
	return s.Client.List(ctx, out, opts...)
}

// follow has the observer of a pass woken when an object changes, or if list is set any
// that it may select in the key's namespace. Like tracker.Track, it fails only if the
// reference is refused.
func (k *kind) follow(ctx context.Context, key client.ObjectKey, list *client.ListOptions) error {
	if source.PassOf(ctx) == nil {
		return nil
	}
	l, err := k.onDemandFor(ctx)
	if err != nil {
		return err
	}
	if !l.namespaced {
		key.Namespace = ""
	}
	if list != nil && list.FieldSelector != nil && (key.Namespace != "" || !l.namespaced) {
		key.Name, _ = list.FieldSelector.RequiresExactMatch(metav1.ObjectNameField)
	}
	if list == nil || key.Name != "" {
		_, err = l.follower.Get(ctx, key.Namespace, key.Name)
	} else {
		selector := list.LabelSelector
		// The text of a selector that matches nothing may mean everything to the server, and one
		// that is too long to watch still needs its wake.
		if scope, possible := ondemand.ScopeOf("", selector); !possible || len(scope.Selector) > source.MaxSelector {
			selector = nil
		}
		_, err = l.follower.List(ctx, key.Namespace, selector)
	}
	if cannotWatch(err) {
		noteUnwatched(ctx)
	}
	if failure.ReasonOf(err) == failure.Refused || ctx.Err() != nil {
		return err
	}
	return nil
}

// listByField asks the server, since without an index only it knows what a field is.
func (k *kind) listByField(ctx context.Context, p *part, options *client.ListOptions) ([]*shape.Object, error) {
	if err := k.follow(ctx, client.ObjectKey{Namespace: options.Namespace}, options); err != nil {
		return nil, err
	}
	return p.reader.Fetch(ctx, options.Namespace, options.LabelSelector, options.FieldSelector.String())
}
