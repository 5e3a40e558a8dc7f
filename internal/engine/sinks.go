package engine

import (
	"maps"
	"net/http"
	"slices"

	"context"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/internal/kube/writes"
)

// This file decides which clusters hear of a write. Only the one that is known to have answered
// believes the answer. Any other that may be the same asks its own server.

// Follows reports whether a cache or an informer may hold the resource.
func (f *Factory) Follows(resource schema.GroupResource) bool {
	return len(f.own.of(resource)) > 0 ||
		slices.ContainsFunc(f.allEngines(), func(e *Engine) bool { return len(e.remotesOf(resource))+len(e.registrationsOf(resource)) > 0 })
}

// Wrote takes a write that is known to have gone to the factory's own cluster.
func (f *Factory) Wrote(w writes.Write) { f.wroteTo(f.cluster, w) }

func (f *Factory) wroteTo(answered *cluster, w writes.Write) {
	for _, c := range f.allClusters() {
		if c == answered {
			c.wrote(w)
		} else if c.client.Peer().MayBe(w.Peer) {
			c.wrote(w.Unproven())
		}
	}
}

func (c *cluster) wrote(w writes.Write) {
	if w.Outcome == writes.Deleted {
		c.deletions.Add(w.Object.UID)
	}
	if c == c.factory.cluster {
		for _, i := range c.factory.own.of(w.Resource.GroupResource()) {
			i.Wrote(w)
		}
	}
	for _, e := range c.allEngines() {
		told := w
		if e.user() != w.User {
			told.Body = nil // each identity reads the content for itself
		}
		e.wrote(told)
	}
}

func (f *Factory) allClusters() []*cluster {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Collect(maps.Values(f.clusters))
}

// Overhearing returns the sink for the writes of a client that may lead anywhere. named is the
// cluster of their context, or nil.
func (f *Factory) Overhearing(named *source.Cluster) writes.Sink { return overhearing{f, named} }

type overhearing struct {
	*Factory
	named *source.Cluster
}

func (o overhearing) Wrote(w writes.Write) {
	all := o.allClusters()
	isNamed := func(c *cluster) bool {
		if o.named == nil {
			return c == o.cluster
		}
		return c.key.name == o.named.Name && c.key.digest == o.named.Digest
	}
	// A gateway may serve several clusters at one address, and tell them apart by the credentials.
	atNamedAddress := false
	if o.named != nil && o.named.Config != nil {
		base, _, err := rest.DefaultServerUrlFor(o.named.Config)
		atNamedAddress = err == nil && writes.AddressOf(base) == w.Peer.Address
	}
	possible := slices.DeleteFunc(slices.Clone(all), func(c *cluster) bool { return !c.client.Peer().MayBe(w.Peer) || atNamedAddress && !isNamed(c) })
	if len(possible) == 1 && possible[0].client.Peer().Is(w.Peer) {
		o.wroteTo(possible[0], w)
		return
	}
	known := atNamedAddress || len(possible) > 0
	for _, c := range all {
		// A cluster may have several addresses.
		if c.client.Peer().MayBe(w.Peer) || !known && isNamed(c) {
			c.wrote(w.Unproven())
		}
	}
}

// ClientFor returns what a client needs to make its requests to a target's cluster, as the target's
// identity. It shares that connection's sockets and limits, and its writes reach that connection's caches.
func (f *Factory) ClientFor(t source.Target, tenant string) (*rest.Config, *http.Client, error) {
	h := &handle{f, t}
	e, release, err := f.acquire(h, tenant)
	if err != nil {
		return nil, nil, err
	}
	defer release()
	config := rest.CopyConfig(t.Cluster.Config)
	config.RateLimiter, config.QPS, config.Timeout = e.liveRate, -1, 0
	if t.Identity != nil {
		config.Impersonate = t.Identity.ImpersonationConfig
	}
	return config, &http.Client{Transport: h, Timeout: t.Cluster.Config.Timeout}, e.unusable()
}

func (h *handle) RoundTrip(r *http.Request) (*http.Response, error) {
	return live(r.Context(), h, func(ctx context.Context, e *Engine) (*http.Response, error) {
		observed := writes.Observe(e.server, func(context.Context) writes.Sink { return answering{e} })
		return e.GuardAbsence(observed).RoundTrip(r.WithContext(ctx))
	})
}

// answering is the sink for the writes that a connection itself has made.
type answering struct{ *Engine }

func (a answering) Follows(resource schema.GroupResource) bool { return a.factory.Follows(resource) }

func (a answering) Wrote(w writes.Write) {
	w.User = a.user()
	a.factory.wroteTo(a.cluster, w)
}
