package kubeapi

import (
	"context"
	"io"
	"net/url"
	"strconv"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"github.com/duckwatch/duckwatch/internal/kinds"
	"github.com/duckwatch/duckwatch/internal/shape"
)

// Pages grow with the list, since the server's cache copies all that remains for
// each one: small pages cost it the square of a long list's length. They cost us
// nothing, as items are decoded one at a time.
const minPage, maxPage = 500, 10_000

// A Target says which objects to ask for, and in what shape to decode them.
type Target struct {
	Resource kinds.Resource
	Scope    kinds.Scope
	Shape    shape.Shape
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
	if t.Scope.Name != "" {
		// This is also the only form that a Role with resourceNames allows.
		query.Set("fieldSelector", fields.OneTermEqualSelector(metav1.ObjectNameField, t.Scope.Name).String())
	}
	if t.Scope.Selector != "" {
		query.Set("labelSelector", t.Scope.Selector)
	}
	return query
}

func (t Target) decoder() *shape.Decoder {
	decoder := shape.NewDecoder(t.Shape, t.Resource.GroupVersionKind())
	decoder.AnyDepth = t.AnyDepth
	return decoder
}

// Get reads the object that the target names.
func (c *Client) Get(ctx context.Context, t Target) (*shape.Object, error) {
	resp, err := c.do(ctx, request{
		path: append(t.path(), t.Scope.Name), header: accept(t.Shape.Accept(false)), patience: slowFactor * c.stall,
	})
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	return t.decoder().Single(resp.Body, resp.Header.Get("Content-Type"))
}

// List makes a consistent read, a page at a time, and returns its
// resourceVersion. It names none itself: with "0" the server may ignore the
// limit, and may answer from the past.
func (c *Client) List(ctx context.Context, t Target, each func(*shape.Object)) (string, error) {
	decoder, query := t.decoder(), t.selectors()
	for seen := 0; ; {
		query.Set("limit", strconv.Itoa(min(max(minPage, seen/2), maxPage)))
		resp, err := c.do(ctx, request{
			path: t.path(), query: query, header: accept(t.Shape.Accept(true)), patience: slowFactor * c.stall,
		})
		if err != nil {
			return "", err
		}
		page, err := decoder.List(resp.Body, resp.Header.Get("Content-Type"), func(o *shape.Object) {
			seen++
			each(o)
		})
		_ = resp.Body.Close()
		if err != nil || page.Continue == "" {
			return page.ResourceVersion, err
		}
		query.Set("continue", page.Continue)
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
}

// A Stream is an open watch. It ends with the context that opened it.
type Stream interface {
	// Next behaves as shape.EventReader's does.
	Next() (shape.Event, error)
	io.Closer
}

// Watch opens a watch.
func (c *Client) Watch(ctx context.Context, t Target, opts WatchOptions) (Stream, error) {
	query := t.selectors()
	query.Set("watch", "true")
	query.Set("allowWatchBookmarks", "true")
	if opts.Initial {
		query.Set("sendInitialEvents", "true")
		query.Set("resourceVersionMatch", string(metav1.ResourceVersionMatchNotOlderThan))
	} else {
		query.Set("resourceVersion", opts.ResourceVersion)
	}
	if seconds := int(opts.Timeout / time.Second); seconds > 0 {
		query.Set("timeoutSeconds", strconv.Itoa(seconds))
	}
	resp, err := c.do(ctx, request{ //nolint:bodyclose // the Stream closes it
		path: t.path(), query: query, header: accept(t.Shape.Accept(false)), patience: c.stall, endless: true,
	})
	if err != nil {
		return nil, err
	}
	return struct {
		*shape.EventReader
		io.Closer
	}{t.decoder().Events(resp.Body, resp.Header.Get("Content-Type")), resp.Body}, nil
}
