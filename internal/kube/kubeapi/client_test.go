package kubeapi

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"github.com/duckwatch/duckwatch/internal/kube/kinds"
	"github.com/duckwatch/duckwatch/internal/kube/shape"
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

func ignore(*shape.Raw) error { return nil }

func serve(t *testing.T, handler http.HandlerFunc, edits ...func(*rest.Config)) *Client {
	t.Helper()
	listener, server := make(pipes), &http.Server{Handler: handler, ReadHeaderTimeout: time.Hour}
	go func() { _ = server.Serve(listener) }()
	config := &rest.Config{
		Host:  "http://server.invalid/prefix",
		Proxy: func(*http.Request) (*url.URL, error) { return nil, nil }, // no proxy
		Dial: func(context.Context, string, string) (net.Conn, error) {
			near, far := net.Pipe()
			listener <- far
			return near, nil
		},
	}
	for _, edit := range edits {
		edit(config)
	}
	client, err := New(config, 10*time.Second)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		client.Close()
		_ = server.Close()
	})
	return client
}

var widgets = kinds.Resource{GroupVersionResource: schema.GroupVersionResource{Group: "example.com", Version: "v1", Resource: "widgets"}, Kind: "Widget"}

func TestAStartingServersDenialsAreNotBelieved(t *testing.T) {
	t.Run("after a broken connection", func(t *testing.T) {
		doubtsAStartingServer(t, func(http.ResponseWriter) { panic(http.ErrAbortHandler) })
	})
	t.Run("after a broken answer", func(t *testing.T) {
		doubtsAStartingServer(t, func(w http.ResponseWriter) {
			_ = http.NewResponseController(w).Flush()
			panic(http.ErrAbortHandler)
		})
	})
	t.Run("after a gateway's 502", func(t *testing.T) {
		doubtsAStartingServer(t, func(w http.ResponseWriter) { w.WriteHeader(http.StatusBadGateway) })
	})
}

func TestAClosedIdleSocketIsNoLostContact(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := serve(t, func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Connection", "close")
			switch {
			case r.URL.Query().Has("watch"):
				_ = http.NewResponseController(w).Flush()
				<-r.Context().Done()
			case strings.HasSuffix(r.URL.Path, "/secret"):
				w.WriteHeader(http.StatusForbidden)
			default:
				_, _ = fmt.Fprint(w, `{"kind":"APIGroupDiscoveryList"}`)
			}
		})
		start := time.Now()
		if _, err := client.Discover(t.Context(), nil); err != nil || time.Since(start) > 0 {
			t.Errorf("discovery gave %v after %v", err, time.Since(start))
		}
		// Nor is the socket of a watch that the client has ended itself.
		ctx, cancel := context.WithCancel(t.Context())
		stream, err := client.Watch(ctx, Target{Resource: widgets}, WatchOptions{})
		if err != nil {
			t.Fatal(err)
		}
		cancel()
		_, _ = stream.Next()
		_ = stream.Close()
		start = time.Now()
		if err := client.Get(t.Context(), Target{Resource: widgets, Scope: kinds.Scope{Name: "secret"}}, ignore); !Denied(err) || time.Since(start) > 0 {
			t.Errorf("a forbidden read gave %v after %v", err, time.Since(start))
		}
	})
}

func doubtsAStartingServer(t *testing.T, crash func(http.ResponseWriter)) {
	synctest.Test(t, func(t *testing.T) {
		var ready atomic.Pointer[time.Time]
		ready.Store(new(time.Now()))
		client := serve(t, func(w http.ResponseWriter, r *http.Request) {
			starting, groups := time.Now().Before(*ready.Load()), ""
			switch {
			case strings.HasSuffix(r.URL.Path, "/crash"):
				crash(w)
				return
			case r.URL.Path == "/prefix/apis" && !starting:
				groups = `{"metadata":{"name":"example.com"},"versions":[{"version":"v1","resources":[{"resource":"widgets","responseKind":{"kind":"Widget"}}]}]}`
			case strings.HasSuffix(r.URL.Path, "/secret") || strings.HasSuffix(r.URL.Path, "/open") && starting:
				w.WriteHeader(http.StatusForbidden)
				return
			}
			w.Header().Set("Content-Type", "application/json")
			_, _ = fmt.Fprintf(w, `{"kind":"APIGroupDiscoveryList","metadata":{"name":"open"},"items":[%s]}`, groups)
		})
		get := func(name string) error {
			return client.Get(t.Context(), Target{Resource: widgets, Scope: kinds.Scope{Name: name}}, ignore)
		}
		restart := func() {
			if err := get("crash"); !Unreachable(err) {
				t.Fatalf("a server that is away gave %v", err)
			}
			ready.Store(new(time.Now().Add(time.Second)))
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
		_ = client.Get(t.Context(), target, ignore)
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
		version, err := ListAll(t.Context(), client, Target{Resource: widgets}, "", func(*shape.Raw) error { seen++; return nil })
		if err != nil || version != "7" || seen != total || limits[0] != 500 || slices.Max(limits) != 10_000 || len(limits) > 15 {
			t.Errorf("got %d objects at version %q, %v, with limits %v", seen, version, err, limits)
		}
	})
}

func TestASilentRequestFailsAloneAndSparesQuietWatches(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var quietEnded atomic.Bool
		client := serve(t, func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Query().Get("labelSelector") == "quiet" {
				defer quietEnded.Store(true)
				_ = http.NewResponseController(w).Flush()
			}
			<-r.Context().Done()
		})
		quiet, err := client.Watch(t.Context(), Target{Resource: widgets, Scope: kinds.Scope{Selector: "quiet"}}, WatchOptions{})
		if err != nil {
			t.Fatal(err)
		}
		defer quiet.Close()
		_, err = client.Watch(t.Context(), Target{Resource: widgets}, WatchOptions{Initial: true})
		synctest.Wait()
		if err == nil || !strings.Contains(err.Error(), "sent nothing for 30s") || quietEnded.Load() {
			t.Errorf("got %v; the quiet watch ended: %v", err, quietEnded.Load())
		}
	})
}

func TestARejectedTokenIsReadAgainFromItsFile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		file := filepath.Join(t.TempDir(), "token")
		var valid atomic.Value
		rotate := func(token string) {
			valid.Store("Bearer " + token)
			if err := os.WriteFile(file, []byte(token), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		rotate("first")
		client := serve(t, func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get("Authorization") != valid.Load() {
				w.WriteHeader(http.StatusUnauthorized)
			}
			_, _ = fmt.Fprint(w, `{"metadata":{"name":"x"}}`)
		}, func(config *rest.Config) { config.BearerToken, config.BearerTokenFile = "first", file })
		for _, next := range []string{"second", "third"} {
			if err := client.Get(t.Context(), Target{Resource: widgets, Scope: kinds.Scope{Name: "x"}}, ignore); err != nil {
				t.Fatal(err)
			}
			time.Sleep(time.Second)
			rotate(next)
		}
	})
}

func TestADenialKeepsWhatTheServerSaidBeyondTheUsual(t *testing.T) {
	const usual = `widgets.example.com is forbidden: User "bob" cannot watch resource "widgets" in API group "example.com" in the namespace "shop"`
	const other = `users "bob" is forbidden: User "alice" cannot impersonate resource "users" in API group "" at the cluster scope`
	for message, want := range map[string]kinds.Denial{
		usual:                           {Verb: "watch", User: "bob"},
		usual + `: RBAC: role "x" gone`: {Verb: "watch", User: "bob", Remark: `RBAC: role "x" gone`},
		other:                           {Verb: "watch", Cause: other},
	} {
		err := &apierrors.StatusError{ErrStatus: metav1.Status{Code: http.StatusForbidden, Message: message}}
		if got := DenialOf(err, "watch", widgets); got != want {
			t.Errorf("%s: got %+v, want %+v", message, got, want)
		}
	}
}
