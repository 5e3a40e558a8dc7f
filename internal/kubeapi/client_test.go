package kubeapi

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"github.com/duckwatch/duckwatch/internal/kinds"
	"github.com/duckwatch/duckwatch/internal/shape"
)

// pipes is a listener without sockets, so that a synctest bubble can hold it.
type pipes chan net.Conn

func (p pipes) Accept() (net.Conn, error) {
	if conn, open := <-p; open {
		return conn, nil
	}
	return nil, net.ErrClosed
}
func (p pipes) Close() error   { close(p); return nil }
func (p pipes) Addr() net.Addr { return &net.UnixAddr{} }

func serve(t *testing.T, handler http.HandlerFunc) *Client {
	t.Helper()
	listener, server := make(pipes), &http.Server{Handler: handler, ReadHeaderTimeout: time.Hour}
	go func() { _ = server.Serve(listener) }()
	client, err := New(&rest.Config{
		Host:  "http://server.invalid/prefix",
		Proxy: func(*http.Request) (*url.URL, error) { return nil, nil }, // no proxy
		Dial: func(context.Context, string, string) (net.Conn, error) {
			near, far := net.Pipe()
			listener <- far
			return near, nil
		},
	}, 10*time.Second)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		client.Close()
		_ = server.Close()
		time.Sleep(gatherPause) // the bubble's clock stops with the test
	})
	return client
}

var widgets = kinds.Resource{GroupVersionResource: schema.GroupVersionResource{Group: "example.com", Version: "v1", Resource: "widgets"}, Kind: "Widget"}

func TestAStartingServersDenialsAreNotBelieved(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var ready atomic.Pointer[time.Time]
		ready.Store(new(time.Now()))
		client := serve(t, func(w http.ResponseWriter, r *http.Request) {
			starting, groups := time.Now().Before(*ready.Load()), ""
			switch {
			case r.URL.Path == "/prefix/apis" && !starting:
				groups = `{"metadata":{"name":"example.com"},"versions":[{"version":"v1","resources":[{"resource":"widgets","responseKind":{"kind":"Widget"}}]}]}`
			case strings.HasSuffix(r.URL.Path, "/secret") || strings.HasSuffix(r.URL.Path, "/open") && starting:
				w.WriteHeader(http.StatusForbidden)
				return
			}
			w.Header().Set("Content-Type", "application/json")
			_, _ = fmt.Fprintf(w, `{"kind":"APIGroupDiscoveryList","metadata":{"name":"open"},"items":[%s]}`, groups)
		})
		restart := func() {
			client.conns.closeSilent(0)
			synctest.Wait()
			ready.Store(new(time.Now().Add(time.Second)))
		}
		get := func(name string) error {
			_, err := client.Get(t.Context(), Target{Resource: widgets, Scope: kinds.Scope{Name: name}})
			return err
		}
		discover := func() error {
			catalog, err := client.Discover(t.Context(), nil)
			if err == nil {
				_, err = catalog.Resolve(widgets.GroupVersionKind())
			}
			return err
		}

		start := time.Now()
		if denial, err := get("secret"), discover(); !apierrors.IsForbidden(denial) || err != nil || time.Since(start) > 0 {
			t.Fatalf("with no restart, got %v and %v after %v", denial, err, time.Since(start))
		}
		restart()
		if err := get("open"); err != nil {
			t.Errorf("get: %v", err)
		}
		restart()
		if err := discover(); err != nil {
			t.Errorf("discovery: %v", err)
		}
		restart()
		if err := get("secret"); !apierrors.IsForbidden(err) {
			t.Errorf("a lasting denial gave %v", err)
		}
	})
}

func TestANameStaysTextInPathsAndSelectors(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const name = `a?watch=1#b,c=d \`
		seen := make(chan *url.URL, 2)
		client := serve(t, func(w http.ResponseWriter, r *http.Request) {
			seen <- r.URL
			w.WriteHeader(http.StatusTeapot)
		})
		target := Target{Resource: widgets, Scope: kinds.Scope{Namespace: "shop", Name: name}}
		_, _ = client.Get(t.Context(), target)
		if got := <-seen; got.Path != "/prefix/apis/example.com/v1/namespaces/shop/widgets/"+name || got.RawQuery != "" {
			t.Errorf("GET went to %v", got)
		}
		_, _ = client.Watch(t.Context(), target, WatchOptions{Initial: true})
		if got, want := (<-seen).Query().Get("fieldSelector"), `metadata.name=a?watch\=1#b\,c\=d \\`; got != want {
			t.Errorf("the field selector is %q, want %q", got, want)
		}
	})
}

func TestALongListTakesFewPagesAndNoneIsUnbounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const total = 50_000
		var limits []int
		client := serve(t, func(w http.ResponseWriter, r *http.Request) {
			limit, _ := strconv.Atoi(r.URL.Query().Get("limit"))
			sent, _ := strconv.Atoi(r.URL.Query().Get("continue"))
			limits = append(limits, limit)
			count, next := min(limit, total-sent), ""
			if sent+count < total {
				next = strconv.Itoa(sent + count)
			}
			items := strings.Repeat(`,{"metadata":{"name":"x"}}`, count)[1:]
			_, _ = fmt.Fprintf(w, `{"metadata":{"continue":%q,"resourceVersion":"7"},"items":[%s]}`, next, items)
		})
		seen := 0
		version, err := client.List(t.Context(), Target{Resource: widgets}, func(*shape.Object) { seen++ })
		if err != nil || version != "7" || seen != total || limits[0] != 500 || slices.Max(limits) != 10_000 || len(limits) > 15 {
			t.Errorf("got %d objects at version %q, %v, with limits %v", seen, version, err, limits)
		}
	})
}

func TestASilentServerIsAnErrorAndLosesItsConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := serve(t, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
		_, err := client.Watch(t.Context(), Target{Resource: widgets}, WatchOptions{Initial: true})
		synctest.Wait()
		if err == nil || !strings.Contains(err.Error(), "sent nothing for 10s") || len(client.conns.open) != 0 {
			t.Errorf("got %v, with %d connections left", err, len(client.conns.open))
		}
	})
}
