package testenv

import (
	"context"
	"io"
	"net/http"
	"path"
	"sync"
	"time"

	"k8s.io/client-go/rest"
)

// A Lag holds back what the watches of some clients receive.
type Lag struct {
	// Delay is added to each read of a watch. Set it before the first request.
	Delay time.Duration
	// Only, if set, picks among the watches of the resource.
	Only func(*http.Request) bool

	mu sync.Mutex
	// released is nil unless the watches are held.
	released chan struct{}
}

// Config returns a copy of config whose watches of the resource, given by its plural, lag.
func (l *Lag) Config(config *rest.Config, resource string) *rest.Config {
	config = rest.CopyConfig(config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return RoundTripFunc(func(r *http.Request) (*http.Response, error) {
			resp, err := next.RoundTrip(r)
			if err == nil && r.URL.Query().Has("watch") && path.Base(r.URL.Path) == resource && (l.Only == nil || l.Only(r)) {
				resp.Body = laggingBody{resp.Body, l, r.Context()}
			}
			return resp, err
		})
	})
	return config
}

// Hold keeps all further events back until the result is called.
func (l *Lag) Hold() (release func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	released := make(chan struct{})
	l.released = released
	return sync.OnceFunc(func() { close(released) })
}

type laggingBody struct {
	io.ReadCloser
	lag *Lag
	ctx context.Context // it is the request's
}

func (b laggingBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	time.Sleep(b.lag.Delay)
	b.lag.mu.Lock()
	released := b.lag.released
	b.lag.mu.Unlock()
	if released != nil {
		select {
		case <-released:
		case <-b.ctx.Done():
		}
	}
	return n, err
}

// RoundTripFunc is a function as an http.RoundTripper.
type RoundTripFunc func(*http.Request) (*http.Response, error)

func (f RoundTripFunc) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }
