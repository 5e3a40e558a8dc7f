// Package kubeapi makes the engine's requests to the API server. It uses
// client-go's transport but not its request builder, which hides the ends of
// watches, retries in silence and decodes whole objects.
package kubeapi

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"path"
	"strings"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/transport"

	"github.com/duckwatch/duckwatch/internal/kube/writes"
)

// A Client talks to one API server. It repeats a request only when it was
// denied, and either the server may still have been starting or the credentials
// may have been renewed.
type Client struct {
	http    *http.Client
	base    *url.URL
	conns   *connections
	contact *contact
	peer    *atomic.Pointer[writes.Peer]
	// stall is how long the server may stay silent about discovery or rules.
	stall    time.Duration
	warnings *warnings
	// redactor hides the credentials in what the server says.
	redactor *strings.Replacer
	// user is the one that is impersonated, if it has a name.
	user rest.ImpersonationConfig
	// Cluster names one that is not the factory's own. It is given to each resource that
	// Discover finds, and no error quotes an answer of its server other than a Status.
	Cluster string

	core, groups document
}

// slowFactor scales the stall timeout for requests for objects. The server may
// work on one before it sends anything, and Priority and Fairness may queue it
// for 15 seconds first.
const slowFactor = 3

// New makes no request. The client has connections of its own, until Close.
func New(config *rest.Config, stall time.Duration) (*Client, error) {
	config = rest.CopyConfig(config)
	config.Timeout = 0 // it would cut every watch short
	if config.UserAgent == "" {
		config.UserAgent = rest.DefaultKubernetesUserAgent()
	}
	if config.Proxy == nil && config.Transport == nil {
		// This is the default. Naming it keeps the transport, with the credentials in it, out
		// of client-go's cache of them.
		config.Proxy = utilnet.NewProxierWithNoProxyCIDR(http.ProxyFromEnvironment)
	}
	conns := newConnections(config.Dial)
	config.Dial = conns.dial
	if config.BearerTokenFile != "" {
		// client-go reads the file once a minute. This also reads it after a 401.
		config.Wrap(transport.ResettableTokenSourceWrapTransport(transport.NewCachedFileTokenSource(config.BearerTokenFile)))
		config.BearerToken, config.BearerTokenFile = "", ""
	}

	base, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		// The cause would quote the address, which may have a password in it.
		return nil, errors.New("the API server's address is neither a URL nor a host with a port")
	}
	client, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, fmt.Errorf("setting up the connection to the API server: %w", err)
	}
	peer := new(atomic.Pointer[writes.Peer])
	peer.Store(&writes.Peer{Address: writes.AddressOf(base)})
	return &Client{
		http: client, base: base, conns: conns, contact: &contact{}, peer: peer, stall: stall, warnings: newWarnings(config), redactor: newRedactor(config, base),
		user: config.Impersonate, core: document{path: "api"}, groups: document{path: "apis"},
	}, nil
}

// RefuseRedirects keeps a server from sending the client, with its credentials, to an
// address that nobody has checked. It must come before any request.
func (c *Client) RefuseRedirects() {
	c.http.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
}

// Close ends all sockets, and opens no more until Reopen.
func (c *Client) Close() { c.conns.closeAll() }

// Reopen undoes Close.
func (c *Client) Reopen() {
	if c.conns.reopen() {
		c.contact.forget()
	}
}

type request struct {
	// path holds unescaped segments.
	path   []string
	query  url.Values
	header http.Header
	// method is GET if it is empty.
	method string
	body   []byte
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
	if Denied(err) && c.contact.outwaitWarmUp(ctx, start) || apierrors.IsUnauthorized(err) {
		return c.send(ctx, r)
	}
	return resp, err
}

func (c *Client) send(ctx context.Context, r request) (*http.Response, error) {
	target := *c.base
	target.Path = strings.TrimSuffix(path.Join("/", target.Path), "/") + "/" + strings.Join(r.path, "/")
	target.RawPath = ""
	target.RawQuery = r.query.Encode()

	ctx, cancel := context.WithCancelCause(ctx)
	req, err := http.NewRequestWithContext(ctx, r.method, target.String(), bytes.NewReader(r.body))
	if err != nil {
		cancel(nil)
		return nil, err
	}
	req.Header = r.header.Clone()
	body := &guardedBody{ctx: ctx, cancel: cancel, contact: c.contact, patience: r.patience}
	// Only this request ends. Whether its connection is dead is for HTTP/2's own
	// health check to say, since other watches may be healthy and merely quiet.
	body.timer = time.AfterFunc(r.patience, func() { cancel(fmt.Errorf("the API server sent nothing for %v", r.patience)) })

	resp, err := c.http.Do(req)
	if err != nil {
		c.contact.broke(ctx)
		err = body.explain(err)
		body.release()
		return nil, c.unquoted(err)
	}
	body.ReadCloser, resp.Body = resp.Body, body
	c.noteAnswer(resp)
	c.warnings.pass(ctx, resp.Header, c.redactor)
	if resp.StatusCode >= http.StatusMultipleChoices && resp.StatusCode != http.StatusNotModified {
		defer body.Close()
		return nil, c.explainImpersonation(c.statusOf(resp))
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
	contact  *contact
	timer    *time.Timer
	patience time.Duration
}

func (b *guardedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if n > 0 && b.patience > 0 {
		b.timer.Reset(b.patience)
	}
	if err != nil {
		if err != io.EOF { //nolint:errorlint // only a bare EOF is a clean end
			b.contact.broke(b.ctx)
		}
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

// maxDocument is many times the discovery of a cluster with thousands of kinds.
const maxDocument = 64 << 20

func (c *Client) decodeDocument(body io.ReadCloser, into runtime.Object) error {
	data, err := io.ReadAll(http.MaxBytesReader(nil, body, maxDocument))
	if err != nil {
		return c.unquoted(err)
	}
	if err = json.Unmarshal(data, into); err != nil && c.Cluster != "" {
		return errors.New("the answer is not the JSON that an API server gives")
	}
	return err
}

func accept(types string) http.Header { return http.Header{"Accept": {types}} }
