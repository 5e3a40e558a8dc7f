package main

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	duckv1 "knative.dev/pkg/apis/duck/v1"
	knativetracker "knative.dev/pkg/tracker"

	"github.com/duckwatch/duckwatch/internal/testenv"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

// A gauge's address goes from startURL to doneURL in each run. In between it
// may be stampURL and the time of the write.
const (
	startURL = "http://start"
	stampURL = "http://stamp/"
	doneURL  = "http://done"

	writesPerSecond = 200
)

// A carrier is where a gauge keeps its address: in a custom object, or in a Secret of
// the same name.
type carrier struct {
	resource schema.GroupVersionResource
	kind     schema.GroupVersionKind
	content  func(url string) map[string]any
}

var (
	customCarrier = carrier{gaugeCRD.GVR(), gaugeCRD.GVK(), func(url string) map[string]any {
		return map[string]any{"status": map[string]any{"address": map[string]any{"url": url}}}
	}}
	secretCarrier = carrier{corev1.SchemeGroupVersion.WithResource("secrets"), secretKind, func(url string) map[string]any {
		return map[string]any{"data": map[string]any{"url": base64.StdEncoding.EncodeToString([]byte(url))}}
	}}
)

func (c *cluster) setGauges(t testenv.TB, d carrier, url string) {
	for i := range gauges {
		gauge := &unstructured.Unstructured{Object: d.content(url)}
		gauge.SetGroupVersionKind(d.kind)
		gauge.SetName(gaugeKey(i).Name)
		_, err := c.Dynamic.Resource(d.resource).Namespace(gaugeNamespace).
			Apply(t.Context(), gauge.GetName(), gauge, metav1.ApplyOptions{FieldManager: "bench", Force: true})
		fatal(t, err)
	}
}

func (d carrier) reset(t testenv.TB, c *cluster) { c.setGauges(t, d, startURL) }

// write patches the gauges in turn, calling pace before each, and then marks
// them all done.
func (c *cluster) write(t testenv.TB, d carrier, writes int, pace func(), patch func() map[string]any) {
	var group errgroup.Group
	group.SetLimit(8)
	for i := range writes {
		pace()
		group.Go(func() error {
			_, err := c.Dynamic.Resource(d.resource).Namespace(gaugeNamespace).
				Patch(t.Context(), gaugeKey(i).Name, types.MergePatchType, must(json.Marshal(patch())), metav1.PatchOptions{})
			return err
		})
	}
	fatal(t, group.Wait())
	c.setGauges(t, d, doneURL)
}

// stamp writes the time of each write, at a steady pace.
func (d carrier) stamp(writes int) func(testenv.TB, *cluster) {
	return func(t testenv.TB, c *cluster) {
		ticker := time.NewTicker(time.Second / writesPerSecond)
		defer ticker.Stop()
		c.write(t, d, writes, func() { <-ticker.C }, func() map[string]any { return d.content(fmt.Sprint(stampURL, time.Now().UnixNano())) })
	}
}

// A board holds the address that a contender last saw on each gauge.
type board struct {
	mu        sync.Mutex
	urls      map[string]string
	latencies []float64
}

func newBoard() *board { return &board{urls: map[string]string{}} }

func (b *board) see(gauge, url string) {
	now := time.Now()
	b.mu.Lock()
	defer b.mu.Unlock()
	if stamp, ok := strings.CutPrefix(url, stampURL); ok && b.urls[gauge] != url {
		b.latencies = append(b.latencies, now.Sub(time.Unix(0, must(strconv.ParseInt(stamp, 10, 64)))).Seconds())
	}
	b.urls[gauge] = url
}

// await waits until every gauge has the address. It polls slowly, to stay out
// of the way of what is being timed.
func (b *board) await(url string) {
	for ; ; time.Sleep(100 * time.Millisecond) {
		b.mu.Lock()
		n := 0
		for _, seen := range b.urls {
			if seen == url {
				n++
			}
		}
		b.mu.Unlock()
		if n == gauges {
			return
		}
	}
}

// follow tells the writer to start, and returns the answer when it has finished.
func (b *board) follow(t *trial) string {
	t.ready()
	b.await(doneURL)
	return lines(gauges, func(i int) string { return gaugeKey(i).Name + b.urls[gaugeKey(i).Name] })
}

// percentiles is follow, and also records how late the timed writes were seen.
func (b *board) percentiles(t *trial) string {
	answer := b.follow(t)
	slices.Sort(b.latencies)
	if len(b.latencies) == 0 {
		check(errors.New("saw none of the timed writes"))
	}
	t.figures[p50], t.figures[p99] = b.latencies[len(b.latencies)/2], b.latencies[len(b.latencies)*99/100]
	return answer
}

func allDone() string { return lines(gauges, func(i int) string { return gaugeKey(i).Name + doneURL }) }

// reconcileGauges runs a controller with an observer for each gauge.
func (t *trial) reconcileGauges(b *board, read readOne) *loop {
	l := t.newLoop()
	l.start(t.ctx, keysOf(gauges, gaugeKey), func(ctx context.Context, key types.NamespacedName) (bool, error) {
		url, err := read(ctx, key)
		if err == nil {
			b.see(key.Name, url)
		}
		return true, err
	})()
	b.await(startURL)
	return l
}

func readGauge(ctx context.Context, key types.NamespacedName) (string, error) {
	gauge, err := tracker.Get[address](ctx, reference(gaugeCRD.GVK(), key))
	if err != nil {
		return "", err
	}
	return gauge.Status.Address.URL, nil
}

// unreadWork counts the wakes for writes to a field that no observer reads.
func unreadWork(writes int) work {
	// The last write to each gauge does change its address.
	needless := func(t *trial, b *board, count *atomic.Int64) string {
		before := count.Load()
		answer := b.follow(t)
		t.figures[wakes] = float64(count.Load() - before - gauges)
		return answer
	}
	duckwatch := func(t *trial) string {
		b := newBoard()
		return needless(t, b, &t.reconcileGauges(b, readGauge).wakes)
	}
	viaKnative := func(t *trial) string {
		b := newBoard()
		var count atomic.Int64
		woken := make(chan types.NamespacedName, 2*gauges)
		references := knativetracker.New(func(key types.NamespacedName) { count.Add(1); woken <- key }, lease)
		informer, lister := t.knativeInformer(gaugeCRD.GVR(), &duckv1.AddressableType{}, references)
		// A later handler is given the initial objects later, so once it has them
		// all, none is left to be taken for a write.
		<-must(informer.AddEventHandler(cache.ResourceEventHandlerFuncs{})).HasSyncedChecker().Done()
		go func() {
			for key := range woken {
				b.see(key.Name, as[duckv1.AddressableType](must(lister.ByNamespace(key.Namespace).Get(key.Name))).Status.Address.URL.String())
			}
		}()
		for i := range gauges {
			gauge := &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Namespace: gaugeNamespace, Name: gaugeKey(i).Name}}
			check(references.TrackReference(reference(gaugeCRD.GVK(), gaugeKey(i)), gauge))
		}
		b.await(startURL)
		return needless(t, b, &count)
	}
	return work{
		name: "unread", group: "unread", want: allDone,
		contenders: []contender{{ours, duckwatch}, {knative, viaKnative}},
		reset:      customCarrier.reset,
		drive: func(t testenv.TB, c *cluster) {
			c.write(t, customCarrier, writes, func() {}, func() map[string]any {
				return map[string]any{"spec": map[string]any{"touched": fmt.Sprint(time.Now().UnixNano())}}
			})
		},
	}
}

// timeBareWatch is the peer of the latency works: a loop over a watch's events.
func timeBareWatch[T any](t *trial, w watch.Interface, read func(*T) (name, url string)) string {
	b := newBoard()
	go func() {
		for event := range w.ResultChan() {
			b.see(read(as[T](event.Object)))
		}
		check(errors.New("the watch ended"))
	}()
	b.await(startURL)
	return b.percentiles(t)
}

// latencyWork times each write from just before it is sent until a contender's
// own code has the new value.
func latencyWork(writes int) work {
	duckwatch := func(t *trial) string {
		b := newBoard()
		t.reconcileGauges(b, readGauge)
		return b.percentiles(t)
	}
	bare := func(t *trial) string {
		w := must(must(dynamic.NewForConfig(t.config)).Resource(gaugeCRD.GVR()).Namespace(gaugeNamespace).Watch(t.ctx, metav1.ListOptions{}))
		return timeBareWatch(t, w, func(gauge *unstructured.Unstructured) (string, string) {
			url, _, err := unstructured.NestedString(gauge.Object, "status", "address", "url")
			return gauge.GetName(), must(url, err)
		})
	}
	return work{
		name: "latency", group: "latency", want: allDone,
		contenders: []contender{{ours, duckwatch}, {bareWatch, bare}},
		reset:      customCarrier.reset, drive: customCarrier.stamp(writes),
	}
}

// fillLatencyWork is latencyWork on Secrets, of which a wide watch carries only the
// metadata. So each write needs a fill.
func fillLatencyWork(writes int) work {
	duckwatch := func(t *trial) string {
		b := newBoard()
		t.reconcileGauges(b, func(ctx context.Context, key types.NamespacedName) (string, error) {
			secret, err := tracker.Get[corev1.Secret](ctx, reference(secretKind, key))
			if err != nil {
				return "", err
			}
			return string(secret.Data["url"]), nil
		})
		return b.percentiles(t)
	}
	bare := func(t *trial) string {
		w := must(must(kubernetes.NewForConfig(t.config)).CoreV1().Secrets(gaugeNamespace).Watch(t.ctx, metav1.ListOptions{}))
		return timeBareWatch(t, w, func(secret *corev1.Secret) (string, string) { return secret.Name, string(secret.Data["url"]) })
	}
	return work{
		name: "latency-fill", group: "latency", want: allDone,
		contenders: []contender{{ours, duckwatch}, {bareWatch, bare}},
		reset:      secretCarrier.reset, drive: secretCarrier.stamp(writes),
	}
}
