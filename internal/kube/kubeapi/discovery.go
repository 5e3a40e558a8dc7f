package kubeapi

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	discoveryv2 "k8s.io/api/apidiscovery/v2"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/duckwatch/duckwatch/internal/kube/kinds"
)

const (
	aggregatedDiscovery = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"
	// The core group changes only when the server is upgraded.
	coreLifetime  = 10 * time.Minute
	causeLifetime = time.Minute
	causePatience = 2 * time.Second
)

// A document is the last answer of one aggregated discovery endpoint.
type document struct {
	path    string
	etag    string
	fetched time.Time
	entries []kinds.Entry
	stale   map[schema.GroupVersion]staleness
}

type staleness struct {
	cause string
	asked time.Time
}

// Discover returns the kinds that the server has now, usually for one request
// that is answered with 304. For those of the given groups that are broken, it
// also asks why. Calls must not overlap.
func (c *Client) Discover(ctx context.Context, groups []string) (*kinds.Catalog, error) {
	if c.core.fetched.IsZero() || time.Since(c.core.fetched) > coreLifetime {
		if err := c.refresh(ctx, &c.core); err != nil {
			return nil, err
		}
	}
	if err := c.refreshGroups(ctx); err != nil {
		return nil, err
	}
	broken := map[schema.GroupVersion]string{}
	for gv, s := range c.groups.stale {
		if slices.Contains(groups, gv.Group) && time.Since(s.asked) > causeLifetime {
			s = staleness{cause: c.whyStale(ctx, gv), asked: time.Now()}
			c.groups.stale[gv] = s
		}
		broken[gv] = s.cause
	}
	catalog := kinds.NewCatalog(slices.Concat(c.core.entries, c.groups.entries), broken)
	catalog.Cluster = c.Cluster
	return catalog, nil
}

// refreshGroups does not take a starting server's word that a kind is missing.
func (c *Client) refreshGroups(ctx context.Context) error {
	start, next := time.Now(), c.groups
	err := c.refresh(ctx, &next)
	if err == nil && !next.keepsAll(c.groups) && c.contact.outwaitWarmUp(ctx, start) {
		err = c.refresh(ctx, &next)
	}
	if err == nil {
		c.groups = next
	}
	return err
}

// keepsAll reports whether doc is known to have every resource that came before.
func (doc *document) keepsAll(before document) bool {
	if doc.etag != "" && doc.etag == before.etag {
		return true
	}
	has := make(map[kinds.Resource]bool, len(doc.entries))
	for _, e := range doc.entries {
		has[e.Resource] = true
	}
	return !before.fetched.IsZero() && !slices.ContainsFunc(before.entries, func(e kinds.Entry) bool { return !has[e.Resource] })
}

func (c *Client) refresh(ctx context.Context, doc *document) error {
	header := accept(aggregatedDiscovery)
	if doc.etag != "" {
		header.Set("If-None-Match", doc.etag)
	}
	resp, err := c.do(ctx, request{path: []string{doc.path}, header: header, patience: c.stall})
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode == http.StatusNotModified {
		doc.fetched = time.Now()
		return nil
	}

	var list discoveryv2.APIGroupDiscoveryList
	if err := c.decodeDocument(resp.Body, &list); err != nil {
		return fmt.Errorf("decoding /%s: %w", doc.path, err)
	}
	if list.Kind != "APIGroupDiscoveryList" {
		return errors.New("the server does not offer aggregated discovery, which Kubernetes has had since 1.30")
	}
	*doc = document{path: doc.path, etag: resp.Header.Get("ETag"), fetched: time.Now(), stale: map[schema.GroupVersion]staleness{}}
	for _, group := range list.Items {
		for _, version := range group.Versions {
			doc.add(schema.GroupVersion{Group: group.Name, Version: version.Version}, version, c.Cluster)
		}
	}
	return nil
}

func (doc *document) add(gv schema.GroupVersion, version discoveryv2.APIVersionDiscovery, cluster string) {
	if version.Freshness == discoveryv2.DiscoveryFreshnessStale {
		doc.stale[gv] = staleness{cause: markedStale}
	}
	for _, r := range version.Resources {
		// A resource with no kind is only the parent of its subresources.
		if r.ResponseKind == nil || r.ResponseKind.Kind == "" {
			continue
		}
		doc.entries = append(doc.entries, kinds.Entry{
			Resource: kinds.Resource{
				GroupVersionResource: gv.WithResource(r.Resource),
				Kind:                 r.ResponseKind.Kind,
				Namespaced:           r.Scope == discoveryv2.ScopeNamespace,
				Watchable:            slices.Contains(r.Verbs, "watch"),
				Cluster:              cluster,
			},
			Aliases: append(r.ShortNames, r.SingularResource),
		})
	}
}

const markedStale = "the server marks it as stale"

// whyStale asks the group version itself, since aggregated discovery gives no
// cause. It is brief, because every other group waits for it.
func (c *Client) whyStale(ctx context.Context, gv schema.GroupVersion) string {
	ctx, cancel := context.WithTimeoutCause(ctx, causePatience, fmt.Errorf("it did not answer within %v", causePatience))
	defer cancel()
	resp, err := c.do(ctx, request{path: []string{"apis", gv.Group, gv.Version}, header: accept("application/json"), patience: c.stall})
	if err != nil {
		return err.Error()
	}
	_ = resp.Body.Close()
	return markedStale
}
