// Package proxy is a loopback proxy to a test API server that logs requests
// and injects faults. It speaks TLS and HTTP/2 as the server does, unless it is to
// be a [Gateway]. It has no credentials of its own: it passes on the caller's
// bearer token.
package proxy

import (
	"bytes"
	"context"
	"encoding/pem"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"sync"
	"time"

	"k8s.io/client-go/rest"
)

// A Proxy is safe for concurrent use.
type Proxy struct {
	gateway   Gateway
	transport *http.Transport
	server    *httptest.Server
	listener  *listener

	mu         sync.Mutex
	log        []*Request
	open       map[*Request]context.CancelFunc
	injections []*Injection
	// targets take turns.
	targets []*url.URL
}

// New starts a proxy to the server that config names.
func New(config *rest.Config, gateway Gateway) (*Proxy, error) {
	target, err := url.Parse(config.Host)
	if err != nil {
		return nil, err
	}
	tlsConfig, err := rest.TLSConfigFor(rest.AnonymousClientConfig(config))
	if err != nil {
		return nil, err
	}
	p := &Proxy{
		gateway:   gateway,
		targets:   []*url.URL{target},
		transport: &http.Transport{TLSClientConfig: tlsConfig, ForceAttemptHTTP2: true, DisableCompression: true},
		open:      map[*Request]context.CancelFunc{},
	}
	if gateway.HTTP1 {
		p.transport.IdleConnTimeout = time.Second
	}
	p.server = httptest.NewUnstartedServer(http.StripPrefix(gateway.Prefix, http.HandlerFunc(p.serve)))
	p.listener = &listener{Listener: p.server.Listener, conns: map[*conn]struct{}{}}
	p.server.Listener = p.listener
	p.server.EnableHTTP2 = !gateway.HTTP1
	p.server.Config.SetKeepAlivesEnabled(!gateway.HTTP1)
	p.server.Config.ErrorLog = quiet
	p.server.StartTLS()
	return p, nil
}

// quiet drops the complaints about connections that were broken on purpose.
var quiet = log.New(io.Discard, "", 0)

// Close stops the proxy and ends its connections.
func (p *Proxy) Close() {
	p.SetDown(true)
	p.server.Close()
	p.transport.CloseIdleConnections()
}

// Config returns a copy of config that goes through the proxy.
func (p *Proxy) Config(config *rest.Config) *rest.Config {
	config = rest.CopyConfig(config)
	config.Host = p.server.URL + p.gateway.Prefix
	config.CAData = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: p.server.Certificate().Raw})
	return config
}

// Balance sends new requests to some servers in turn, as a load balancer does. They must have
// the certificate of the first.
func (p *Proxy) Balance(servers ...*rest.Config) error {
	targets := make([]*url.URL, len(servers))
	for i, server := range servers {
		var err error
		if targets[i], err = url.Parse(server.Host); err != nil {
			return err
		}
	}
	p.locked(func() { p.targets = targets })
	return nil
}

// Requests returns the logged requests that all of matches pick, oldest first.
func (p *Proxy) Requests(matches ...Match) []Request {
	p.mu.Lock()
	defer p.mu.Unlock()
	var picked []Request
	match := All(matches...)
	for _, request := range p.log {
		if match(*request) {
			picked = append(picked, *request)
		}
	}
	return picked
}

// ClearLog forgets the requests so far, the open ones too.
func (p *Proxy) ClearLog() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.log = nil
}

// ResetConnections breaks every connection with a TCP reset.
func (p *Proxy) ResetConnections() { p.listener.each((*conn).reset) }

// Blackhole makes every present connection swallow all that is sent either
// way, without closing. New connections work.
func (p *Proxy) Blackhole() { p.listener.each(func(c *conn) { c.silent.Store(true) }) }

// SetDown starts or ends an outage, in which every connection is reset.
func (p *Proxy) SetDown(down bool) {
	p.listener.setDown(down)
	if down {
		p.ResetConnections()
	}
}

// EndWatches ends the open watches that match, cleanly, as the server's own
// timeout would.
func (p *Proxy) EndWatches(match Match) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for request, end := range p.open {
		if Watch(*request) && match(*request) {
			end()
		}
	}
}

// An Injection is a fault in force.
type Injection struct {
	proxy *Proxy
	match Match
	fault Fault
	hits  int // guarded by proxy.mu
}

// Inject applies a fault to the requests that match, until it is removed or
// used up. A fault on frames also strikes watches that are already open. Where
// several apply, the oldest wins.
func (p *Proxy) Inject(match Match, fault Fault) *Injection {
	p.mu.Lock()
	defer p.mu.Unlock()
	injection := &Injection{proxy: p, match: match, fault: fault}
	p.injections = append(p.injections, injection)
	return injection
}

// Hits returns how often the fault has struck.
func (i *Injection) Hits() int {
	i.proxy.mu.Lock()
	defer i.proxy.mu.Unlock()
	return i.hits
}

// Remove lifts the fault.
func (i *Injection) Remove() {
	i.proxy.mu.Lock()
	defer i.proxy.mu.Unlock()
	i.proxy.injections = slices.DeleteFunc(i.proxy.injections, func(other *Injection) bool { return other == i })
}

// Heal lifts every fault, and ends an outage.
func (p *Proxy) Heal() {
	p.SetDown(false)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.injections = nil
}

// strike uses the first fault that applies, if there is one.
func (p *Proxy) strike(request *Request, applies func(Fault) bool) (Fault, bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, i := range p.injections {
		if (i.fault.times == 0 || i.hits < i.fault.times) && applies(i.fault) && i.match(*request) {
			i.hits++
			return i.fault, true
		}
	}
	return Fault{}, false
}

func (p *Proxy) locked(do func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	do()
}

func (p *Proxy) serve(w http.ResponseWriter, r *http.Request) {
	request := new(describe(r))
	ctx, end := context.WithCancel(r.Context())
	defer end()
	r = r.WithContext(ctx)
	p.locked(func() {
		if p.open[request] = end; !p.gateway.Unlogged {
			p.log = append(p.log, request)
		}
	})
	defer p.locked(func() { request.Open = false; delete(p.open, request) })
	if p.gateway.HoldsHeaders {
		w = &headerHolder{ResponseWriter: w}
	}
	w = &recorder{ResponseWriter: w, record: func(status int) { p.locked(func() { request.Status = status }) }}

	if fault, ok := p.strike(request, func(f Fault) bool { return f.respond != nil }); ok {
		fault.respond(w, r)
		return
	}
	// A caller stops sending its body once it is refused, and ReverseProxy would wait for the rest.
	sent, err := io.ReadAll(r.Body)
	if err != nil {
		return
	}
	r.Body = io.NopCloser(bytes.NewReader(sent))
	watch := Watch(*request)
	(&httputil.ReverseProxy{
		Transport: p.transport, FlushInterval: -1, ErrorLog: quiet,
		Rewrite: func(r *httputil.ProxyRequest) {
			p.locked(func() {
				r.SetURL(p.targets[0])
				p.targets = append(p.targets[1:], p.targets[0])
			})
			if watch {
				r.Out.Header.Del("Accept-Encoding") // faults need to see the frames
			}
		},
		ModifyResponse: func(response *http.Response) error {
			if watch && response.StatusCode == http.StatusOK {
				response.Body = newStream(ctx, response, func(frame []byte) (Fault, bool) {
					return p.strike(request, func(f Fault) bool { return f.rewrite != nil && f.picks(frame) })
				})
			}
			return nil
		},
	}).ServeHTTP(w, r)
}

type recorder struct {
	http.ResponseWriter
	record func(status int)
}

func (r *recorder) WriteHeader(status int) {
	r.record(status)
	r.ResponseWriter.WriteHeader(status)
}

// Unwrap lets http.ResponseController flush.
func (r *recorder) Unwrap() http.ResponseWriter { return r.ResponseWriter }
