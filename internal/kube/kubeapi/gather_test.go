package kubeapi

import (
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/client-go/rest"
)

// A trickle gives each read one frame, as a server does that is slower than its client.
type trickle []string

func (frames *trickle) Read(p []byte) (int, error) {
	if len(*frames) == 0 {
		return 0, io.EOF
	}
	n := copy(p, (*frames)[0])
	*frames = (*frames)[1:]
	return n, nil
}

func (frames *trickle) Close() error { return nil }

type answering http.Response

func (a *answering) RoundTrip(*http.Request) (*http.Response, error) { return (*http.Response)(a), nil }

func TestOnlyALongInitialStateIsLeftToGather(t *testing.T) {
	added := `{"type":"ADDED","object":{"metadata":{"name":"w"},"padding":"` + strings.Repeat("x", 300) + `"}}`
	const end = `{"type":"BOOKMARK","object":{"metadata":{"annotations":{"k8s.io/initial-events-end":"true"}}}}`
	for name, c := range map[string]struct {
		protocol, objects int
		initial, gathers  bool
	}{
		"a long initial state": {2, 1000, true, true},
		"a short one":          {2, 100, true, false},
		"one over HTTP/1.1":    {1, 1000, true, false},
		"a busy watch":         {2, 1000, false, false},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var frames trickle
				for range c.objects {
					frames = append(frames, added)
				}
				frames = append(frames, end, added)
				client := serve(t, nil, func(config *rest.Config) {
					config.Wrap(func(http.RoundTripper) http.RoundTripper {
						return &answering{StatusCode: http.StatusOK, ProtoMajor: c.protocol, Body: &frames}
					})
				})
				stream, err := client.Watch(t.Context(), Target{Resource: widgets}, WatchOptions{Initial: c.initial})
				if err != nil {
					t.Fatal(err)
				}
				defer stream.Close()
				timeFor := func(events int) time.Duration {
					start := time.Now()
					for range events {
						if _, err := stream.Next(); err != nil {
							t.Fatal(err)
						}
					}
					return time.Since(start)
				}
				if state, next := timeFor(c.objects+1), timeFor(1); state > 0 != c.gathers || next > 0 {
					t.Errorf("the objects took %v, and the event after them %v", state, next)
				}
			})
		})
	}
}
