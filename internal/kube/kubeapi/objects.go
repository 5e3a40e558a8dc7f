package kubeapi

import (
	"context"
	"io"
	"net/url"
	"strconv"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/duckwatch/duckwatch/internal/kube/kinds"
	"github.com/duckwatch/duckwatch/internal/kube/shape"
)

// A Server is the API server, as a Client presents it.
type Server interface {
	Discover(ctx context.Context, groups []string) (*kinds.Catalog, error)
	Get(ctx context.Context, t Target, use func(*shape.Raw) error) error
	List(ctx context.Context, t Target, opts ListOptions, each func(*shape.Raw) error) (metav1.ListMeta, error)
	Watch(ctx context.Context, t Target, opts WatchOptions) (Stream, error)
	NamesAllowed(ctx context.Context, resource schema.GroupResource, namespace string) (names []string, exhaustive bool, err error)
}

// A Target says which objects to ask for, and in what format.
type Target struct {
	Resource kinds.Resource
	Scope    kinds.Scope
	Format   shape.Format
	// Fields is the text of a field selector.
	Fields string
	// AnyDepth is shape.Decoder's. It is worth its cost after a garbled response.
	AnyDepth bool
}

func (t Target) path() []string {
	path := []string{"apis", t.Resource.Group, t.Resource.Version}
	if t.Resource.Group == "" {
		path = []string{"api", t.Resource.Version}
	}
	if t.Scope.Namespace != "" {
		path = append(path, "namespaces", t.Scope.Namespace)
	}
	return append(path, t.Resource.Resource)
}

func (t Target) selectors() url.Values {
	query := url.Values{}
	var byField []string
	if t.Scope.Name != "" {
		// This is also the only form that a Role with resourceNames allows.
		byField = append(byField, fields.OneTermEqualSelector(metav1.ObjectNameField, t.Scope.Name).String())
	}
	if t.Fields != "" {
		byField = append(byField, t.Fields)
	}
	if len(byField) > 0 {
		query.Set("fieldSelector", strings.Join(byField, ","))
	}
	if t.Scope.Selector != "" {
		query.Set("labelSelector", t.Scope.Selector)
	}
	return query
}

func (t Target) decoder() *shape.Decoder {
	decoder := shape.NewDecoder(t.Format, t.Resource.GroupVersionKind())
	decoder.AnyDepth = t.AnyDepth
	return decoder
}

// Get reads the object that the target names.
func (c *Client) Get(ctx context.Context, t Target, use func(*shape.Raw) error) error {
	resp, err := c.do(ctx, request{
		path: append(t.path(), t.Scope.Name), header: accept(t.Format.Accept(false)), patience: slowFactor * c.stall,
	})
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	return c.unquoted(t.decoder().Single(resp.Body, resp.Header.Get("Content-Type"), use))
}

// ListOptions say which page to read.
type ListOptions struct {
	// NotOlderThan lets the server's cache answer, from that version or a later
	// one. Without it the read is consistent. It is never "0", at which the server
	// may ignore the limit.
	NotOlderThan string
	// Exact asks for the state at a version of the last few minutes.
	Exact    string
	Limit    int
	Continue string
}

// List reads one page.
func (c *Client) List(ctx context.Context, t Target, opts ListOptions, each func(*shape.Raw) error) (metav1.ListMeta, error) {
	query := t.selectors()
	query.Set("limit", strconv.Itoa(opts.Limit))
	switch {
	case opts.Continue != "":
		query.Set("continue", opts.Continue)
	case opts.Exact != "":
		query.Set("resourceVersion", opts.Exact)
		query.Set("resourceVersionMatch", string(metav1.ResourceVersionMatchExact))
	case opts.NotOlderThan != "":
		query.Set("resourceVersion", opts.NotOlderThan)
		query.Set("resourceVersionMatch", string(metav1.ResourceVersionMatchNotOlderThan))
	}
	resp, err := c.do(ctx, request{path: t.path(), query: query, header: accept(t.Format.Accept(true)), patience: slowFactor * c.stall})
	if err != nil {
		return metav1.ListMeta{}, err
	}
	defer resp.Body.Close()
	page, err := t.decoder().List(resp.Body, resp.Header.Get("Content-Type"), each)
	return page, c.unquoted(err)
}

// Pages grow with the list, since the server's cache copies all that remains for
// each one: small pages cost it the square of a long list's length. They cost us
// nothing, as items are decoded one at a time.
const (
	MinPage = 500
	MaxPage = 10_000
)

// ListAll reads every page, and returns the list's resourceVersion.
func ListAll(ctx context.Context, server Server, t Target, notOlderThan string, each func(*shape.Raw) error) (string, error) {
	return ListFrom(ctx, server, t, ListOptions{NotOlderThan: notOlderThan}, each)
}

// ListFrom is ListAll with the options of the first page, of which it sets the limit.
func ListFrom(ctx context.Context, server Server, t Target, opts ListOptions, each func(*shape.Raw) error) (string, error) {
	for seen := 0; ; {
		opts.Limit = min(max(MinPage, seen/2), MaxPage)
		page, err := server.List(ctx, t, opts, func(raw *shape.Raw) error {
			seen++
			return each(raw)
		})
		if err != nil || page.Continue == "" {
			return page.ResourceVersion, err
		}
		opts.Continue = page.Continue
	}
}

// WatchOptions say where a watch begins and ends.
type WatchOptions struct {
	// Initial streams a consistent read first, ended by a marked bookmark.
	// Otherwise the watch starts after ResourceVersion.
	Initial         bool
	ResourceVersion string
	// Timeout, if a second or more, has the server end the watch. It sends a
	// bookmark shortly before.
	Timeout time.Duration
	// NoBookmarks is for a watch that is not Initial.
	NoBookmarks bool
}

// A Stream is an open watch. It ends with the context that opened it.
type Stream interface {
	// Next behaves as shape.EventReader's does.
	Next() (shape.Event, error)
	io.Closer
}

// maxQuiet is twice the time between the server's bookmarks.
const maxQuiet = 2 * time.Minute

// Watch opens a watch.
func (c *Client) Watch(ctx context.Context, t Target, opts WatchOptions) (Stream, error) {
	query := t.selectors()
	query.Set("watch", "true")
	query.Set("allowWatchBookmarks", strconv.FormatBool(opts.Initial || !opts.NoBookmarks))
	if opts.Initial {
		query.Set("sendInitialEvents", "true")
		query.Set("resourceVersionMatch", string(metav1.ResourceVersionMatchNotOlderThan))
	} else {
		query.Set("resourceVersion", opts.ResourceVersion)
	}
	if seconds := int(opts.Timeout / time.Second); seconds > 0 {
		query.Set("timeoutSeconds", strconv.Itoa(seconds))
	}
	patience := slowFactor * c.stall
	if !opts.Initial {
		// A gateway may hold the header back until there is an event, a bookmark or an end.
		patience = max(patience, min(opts.Timeout+c.stall, maxQuiet))
	}
	resp, err := c.do(ctx, request{ //nolint:bodyclose // the Stream closes it
		path: t.path(), query: query, header: accept(t.Format.Accept(false)), patience: patience, endless: true,
	})
	if err != nil {
		return nil, err
	}
	body := newGatherer(resp, opts.Initial)
	return redactedStream{t.decoder().Events(body, resp.Header.Get("Content-Type")), body, resp.Body, c}, nil
}
