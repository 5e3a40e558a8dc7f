package testenv_test

import (
	"context"
	"errors"
	"net/http"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/duckwatch/duckwatch/internal/testenv/proxy"
)

// client-go is the judge here: a fault must look to it as the real one does.
func TestStreamFaultsReachTheClientInBothEncodings(t *testing.T) {
	t.Parallel()
	env := env.Streaming(t)
	namespace := env.Namespace(t)
	_, err := env.Kube.CoreV1().ConfigMaps(namespace).Create(t.Context(),
		&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "a"}}, metav1.CreateOptions{})
	check(t, err)

	for _, encoding := range []string{runtime.ContentTypeJSON, runtime.ContentTypeProtobuf} {
		for name, test := range map[string]struct {
			fault proxy.Fault
			want  []watch.EventType // "" is the end of the stream
		}{
			"none":        {proxy.Fault{}, []watch.EventType{watch.Added, watch.Bookmark, watch.Modified}},
			"no bookmark": {proxy.DropEndBookmark(), []watch.EventType{watch.Added, watch.Modified}},
			"truncated":   {proxy.Truncate(), []watch.EventType{""}},
			"garbled":     {proxy.Garble(), []watch.EventType{watch.Error}},
			"expired":     {proxy.Expired(), []watch.EventType{watch.Error, ""}},
		} {
			t.Run(encoding+" "+name, func(t *testing.T) {
				p := env.Proxy(t)
				p.Inject(proxy.Streaming, test.fault)
				config := p.Config(env.Config())
				config.ContentType = encoding
				client := kubernetes.NewForConfigOrDie(config).CoreV1().ConfigMaps(namespace)
				w, err := client.Watch(t.Context(), metav1.ListOptions{
					SendInitialEvents: new(true), ResourceVersionMatch: metav1.ResourceVersionMatchNotOlderThan, AllowWatchBookmarks: true,
				})
				check(t, err)
				defer w.Stop()

				for i, want := range test.want {
					event := <-w.ResultChan()
					if event.Type != want {
						t.Fatalf("event %d is %q (%v), want %q", i, event.Type, event.Object, want)
					}
					if name == "expired" && i == 0 && !apierrors.IsResourceExpired(apierrors.FromObject(event.Object)) {
						t.Errorf("the error is %v, want 410 Expired", event.Object)
					}
					// An edit before the bookmark has arrived may overtake it on an old server.
					if i+1 < len(test.want) && test.want[i+1] == watch.Modified {
						edited := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "a"}, Data: map[string]string{"edit": env.Name("edit")}}
						_, err := client.Update(t.Context(), edited, metav1.UpdateOptions{})
						check(t, err)
					}
				}
				logged := p.Requests(proxy.Streaming, proxy.Resource("configmaps"))
				if len(logged) != 1 || logged[0].Namespace != namespace || logged[0].Status != http.StatusOK {
					t.Errorf("the log has %v, want the one watch", logged)
				}
			})
		}
	}
}

func TestConnectionFaultsReachTheClient(t *testing.T) {
	t.Parallel()
	p := env.Proxy(t)
	config := p.Config(env.Config())
	client, err := rest.HTTPClientFor(config)
	check(t, err)
	get := func(ctx context.Context) (int, error) {
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, config.Host+"/apis", nil)
		check(t, err)
		response, err := client.Do(request)
		if err != nil {
			return 0, err
		}
		if response.ProtoMajor != 2 {
			t.Errorf("the proxy speaks %s", response.Proto)
		}
		return response.StatusCode, response.Body.Close()
	}

	p.SetDown(true)
	if _, err := get(t.Context()); err == nil {
		t.Error("a request succeeded during an outage")
	}
	p.Heal()

	p.Inject(proxy.Discovery, proxy.TooManyRequests(1).Times(1))
	for _, want := range []int{http.StatusTooManyRequests, http.StatusOK} {
		if got, err := get(t.Context()); got != want {
			t.Errorf("got %d, %v; want %d", got, err, want)
		}
	}

	p.Blackhole()
	ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
	defer cancel()
	if _, err := get(ctx); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("a request into the black hole ended with %v, want silence", err)
	}
}
