// Package kubeapi makes the engine's requests to the API server. It uses
// client-go's transport but not its request builder, which hides the ends of
// watches, retries in silence and decodes whole objects.
package kubeapi

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"
)

// A Client talks to one API server. It repeats a request only when the answer
// may have come from a server that was still starting.
type Client struct {
	http  *http.Client
	base  *url.URL
	conns *connections
	// stall is how long the server may stay silent before it answers a watch.
	stall time.Duration

	core, groups document
}

// slowFactor scales the stall timeout for requests on which the server works
// before it sends anything.
const slowFactor = 3

// New makes no request. The client has connections of its own, until Close.
func New(config *rest.Config, stall time.Duration) (*Client, error) {
	config = rest.CopyConfig(config)
	config.Timeout = 0 // it would cut every watch short
	if config.UserAgent == "" {
		config.UserAgent = rest.DefaultKubernetesUserAgent()
	}
	conns := newConnections(config.Dial)
	config.Dial = conns.dial

	base, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return nil, fmt.Errorf("reading the API server's address: %w", err)
	}
	client, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, fmt.Errorf("setting up the connection to the API server: %w", err)
	}
	return &Client{
		http: client, base: base, conns: conns, stall: stall,
		core: document{path: "api"}, groups: document{path: "apis"},
	}, nil
}

// Close ends all connections.
func (c *Client) Close() { c.conns.closeAll() }

type request struct {
	// path holds unescaped segments.
	path   []string
	query  url.Values
	header http.Header
	// body makes the request a POST.
	body []byte
	// patience bounds the wait for the response's header. Unless the response
	// is endless, it bounds each silence in the body too.
	patience time.Duration
	endless  bool
}

// do returns a response of status 2xx or 304, or else an error, which is an
// *apierrors.StatusError if the server answered.
func (c *Client) do(ctx context.Context, r request) (*http.Response, error) {
	start := time.Now()
	resp, err := c.send(ctx, r)
	if apierrors.IsForbidden(err) && c.conns.outwaitWarmUp(ctx, start) {
		return c.send(ctx, r)
	}
	return resp, err
}

func (c *Client) send(ctx context.Context, r request) (*http.Response, error) {
	target := *c.base
	target.Path = strings.TrimSuffix(target.Path, "/") + "/" + strings.Join(r.path, "/")
	target.RawPath = ""
	target.RawQuery = r.query.Encode()
	method := http.MethodGet
	if r.body != nil {
		method = http.MethodPost
	}

	ctx, cancel := context.WithCancelCause(ctx)
	req, err := http.NewRequestWithContext(ctx, method, target.String(), bytes.NewReader(r.body))
	if err != nil {
		cancel(nil)
		return nil, err
	}
	req.Header = r.header.Clone()
	body := &guardedBody{ctx: ctx, cancel: cancel, patience: r.patience}
	body.timer = time.AfterFunc(r.patience, func() {
		cancel(fmt.Errorf("the API server sent nothing for %v", r.patience))
		// HTTP/2 would send the retry down the same dead connection.
		c.conns.closeSilent(r.patience)
	})

	resp, err := c.http.Do(req)
	if err != nil {
		err = body.explain(err)
		body.release()
		return nil, err
	}
	body.ReadCloser, resp.Body = resp.Body, body
	if resp.StatusCode >= http.StatusMultipleChoices && resp.StatusCode != http.StatusNotModified {
		defer body.Close()
		return nil, statusOf(resp)
	}
	if r.endless {
		body.timer.Stop()
		body.patience = 0
	}
	return resp, nil
}

// A guardedBody ends its request when the server falls silent.
type guardedBody struct {
	io.ReadCloser
	ctx      context.Context // it is the request's
	cancel   context.CancelCauseFunc
	timer    *time.Timer
	patience time.Duration
}

func (b *guardedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if n > 0 && b.patience > 0 {
		b.timer.Reset(b.patience)
	}
	if err != nil {
		err = b.explain(err)
	}
	return n, err
}

func (b *guardedBody) Close() error {
	defer b.release()
	return b.ReadCloser.Close()
}

func (b *guardedBody) release() {
	b.timer.Stop()
	b.cancel(nil)
}

// explain prefers the reason for a cancellation, and drops the URL, whose
// parameters change with every attempt.
func (b *guardedBody) explain(err error) error {
	if cause := context.Cause(b.ctx); cause != nil {
		return cause
	}
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		return wrapped.Err
	}
	return err
}

func accept(types string) http.Header { return http.Header{"Accept": {types}} }
