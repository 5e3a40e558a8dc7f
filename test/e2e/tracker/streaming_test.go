package tracker_test

import (
	"context"
	"net/http"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	k8sruntime "k8s.io/apimachinery/pkg/runtime"

	"github.com/duckwatch/duckwatch/internal/testenv"
	"github.com/duckwatch/duckwatch/internal/testenv/proxy"
	"github.com/duckwatch/duckwatch/pkg/duck"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

func TestEveryShapeSyncsWithOneStreamingRequestAndNoList(t *testing.T) {
	needsStreaming(t)
	w := newWidgets(t)
	w.paint("a", "1", "red")
	for _, test := range []struct {
		name, want, accept string
		read               read
	}{
		{"metadata", "1", k8sruntime.ContentTypeProtobuf + ";as=PartialObjectMetadata;", track(w.ref("a"), w)},
		{"struct", "1", k8sruntime.ContentTypeJSON, get(w.ref("a"))},
		{"unstructured", "1", k8sruntime.ContentTypeJSON, getUnstructured(w.ref("a"))},
		{"field", "1", k8sruntime.ContentTypeJSON, field(w.ref("a"), ".spec.value")},
		{"selector", "a=1", k8sruntime.ContentTypeJSON, list(w.selector("red"))},
		{"cluster", "a=1", k8sruntime.ContentTypeJSON, list(w.in(tracker.AllNamespaces).selector(""))},
	} {
		t.Run(test.name, func(t *testing.T) {
			r := newRig(t, env.Config())
			r.observe(w.namespace, test.read).sees(test.want).tracks("Live")
			requests := r.proxy.Requests(proxy.Resource("widgets"))
			if len(requests) != 1 || !proxy.Streaming(requests[0]) || !strings.HasPrefix(requests[0].Accept, test.accept) {
				t.Errorf("got the requests\n%s\nwant one that streams and accepts %s", last(requests), test.accept)
			}
		})
	}
}

// expectFallback follows two widgets in every shape on a server that does not
// stream.
func expectFallback(r *rig, w widgets, cause string) {
	t := r.t
	t.Helper()
	for _, name := range []string{"a", "b"} {
		w.set(name, "1")
		var observers []*observer
		for shape := range shapes {
			observers = append(observers, r.follow(shape, w, name, "1"))
		}
		w.set(name, "2")
		allSee(observers, "2")
	}
	for _, request := range r.requested(2*len(shapes), proxy.List) {
		// The server may ignore the limit at resourceVersion 0.
		if request.Query.Get("limit") == "" || request.Query.Get("resourceVersion") == "0" {
			t.Errorf("%v is not paged", request)
		}
	}
	if lines := r.logged("paged LIST"); len(lines) != 1 || !strings.Contains(lines[0], cause) {
		t.Errorf("the fallback was logged as %q, want once, with %q", lines, cause)
	}
}

func TestAServerThatCannotStreamGetsAPagedListAndOneLogLine(t *testing.T) {
	needsStreaming(t)
	for cause, fault := range map[string]proxy.Fault{
		"sendInitialEvents is forbidden": proxy.RefuseStreaming(),
		"no progress notifications":      proxy.StreamError(http.StatusInternalServerError, "no progress notifications"),
		"Too large resource version":     proxy.StreamError(http.StatusGatewayTimeout, "Too large resource version"),
		"no end bookmark":                proxy.DropEndBookmark(),
	} {
		t.Run(cause, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, env.Config(), duck.WithStallTimeout(3*time.Second))
			r.proxy.Inject(proxy.Streaming, fault)
			expectFallback(r, newWidgets(t), cause)
		})
	}
}

func TestARealServerWithStreamingOffGetsAPagedList(t *testing.T) {
	old := testenv.New(t, testenv.WithAPIServerFlag("feature-gates", "WatchList=false"))
	defer func(shared *testenv.Env) { env = shared }(env) // no other test is running
	env = old
	r := newRig(t, env.Config())
	defer r.stop()
	expectFallback(r, newWidgets(t), "WatchList")
}

func liveHeap() int {
	runtime.GC()
	runtime.GC() // the first only moves pooled buffers aside
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func TestEachPageIsShrunkBeforeTheNextIsFetched(t *testing.T) {
	const objects, size = 1100, 16 << 10
	namespace := env.Namespace(t)
	var writers errgroup.Group
	writers.SetLimit(8)
	for i := range objects {
		writers.Go(func() error {
			_, err := env.Kube.CoreV1().ConfigMaps(namespace).Create(t.Context(), &corev1.ConfigMap{
				ObjectMeta: metav1.ObjectMeta{Name: nth(i)}, Data: map[string]string{"unread": strings.Repeat("x", size)},
			}, metav1.CreateOptions{})
			return err
		})
	}
	check(t, writers.Wait())

	r := newRig(t, env.Config())
	var mu sync.Mutex
	var heaps []int
	r.proxy.Inject(proxy.Streaming, proxy.RefuseStreaming())
	r.proxy.Inject(func(request proxy.Request) bool {
		if proxy.List(request) {
			mu.Lock()
			defer mu.Unlock()
			heaps = append(heaps, liveHeap())
		}
		return false
	}, proxy.Hang())
	r.observe(namespace, func(ctx context.Context) (string, error) {
		all, err := tracker.List[namedWidget](ctx, tracker.Reference{APIVersion: "v1", Kind: "ConfigMap", Selector: &metav1.LabelSelector{}})
		return strconv.Itoa(len(all)), err
	}).sees(strconv.Itoa(objects))

	mu.Lock()
	defer mu.Unlock()
	check(t, atLeast("pages", len(heaps), 3))
	limit, err := strconv.Atoi(r.proxy.Requests(proxy.List)[0].Query.Get("limit"))
	check(t, err)
	growth := heaps[len(heaps)-1] - heaps[0]
	t.Logf("the heap grew by %d KiB over %d pages of %d KiB", growth>>10, len(heaps)-1, limit*size>>10)
	check(t, atMost("the heap's growth", growth, limit*size/2))
}
