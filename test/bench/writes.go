package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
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

func (c *cluster) setGauges(t testenv.TB, url string) {
	for i := range gauges {
		gauge := &unstructured.Unstructured{Object: map[string]any{"status": map[string]any{"address": map[string]any{"url": url}}}}
		gauge.SetGroupVersionKind(gaugeCRD.GVK())
		gauge.SetName(gaugeKey(i).Name)
		_, err := c.Dynamic.Resource(gaugeCRD.GVR()).Namespace(gaugeNamespace).
			Apply(t.Context(), gauge.GetName(), gauge, metav1.ApplyOptions{FieldManager: "bench", Force: true})
		fatal(t, err)
	}
}

// write patches the gauges in turn, calling pace before each, and then marks
// them all done.
func (c *cluster) write(t testenv.TB, writes int, pace func(), patch func() string) {
	var group errgroup.Group
	group.SetLimit(8)
	for i := range writes {
		pace()
		group.Go(func() error {
			_, err := c.Dynamic.Resource(gaugeCRD.GVR()).Namespace(gaugeNamespace).
				Patch(t.Context(), gaugeKey(i).Name, types.MergePatchType, []byte(patch()), metav1.PatchOptions{})
			return err
		})
	}
	fatal(t, group.Wait())
	c.setGauges(t, doneURL)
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

func allDone() string { return lines(gauges, func(i int) string { return gaugeKey(i).Name + doneURL }) }

// reconcileGauges runs a controller with an observer for each gauge.
func (t *trial) reconcileGauges(b *board) *loop {
	keys := make([]types.NamespacedName, gauges)
	for i := range keys {
		keys[i] = gaugeKey(i)
	}
	l := t.newLoop()
	l.start(t.ctx, keys, func(ctx context.Context, key types.NamespacedName) (bool, error) {
		gauge, err := tracker.Get[address](ctx, reference(gaugeCRD.GVK(), key))
		if err == nil {
			b.see(key.Name, gauge.Status.Address.URL)
		}
		return true, err
	})()
	b.await(startURL)
	return l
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
		return needless(t, b, &t.reconcileGauges(b).wakes)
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
		drive: func(t testenv.TB, c *cluster) {
			c.write(t, writes, func() {}, func() string { return fmt.Sprintf(`{"spec":{"touched":"%d"}}`, time.Now().UnixNano()) })
		},
	}
}

// latencyWork times each write from just before it is sent until a contender's
// own code has the new value.
func latencyWork(writes int) work {
	percentiles := func(t *trial, b *board) string {
		answer := b.follow(t)
		slices.Sort(b.latencies)
		if len(b.latencies) == 0 {
			check(errors.New("saw none of the timed writes"))
		}
		t.figures[p50], t.figures[p99] = b.latencies[len(b.latencies)/2], b.latencies[len(b.latencies)*99/100]
		return answer
	}
	duckwatch := func(t *trial) string {
		b := newBoard()
		t.reconcileGauges(b)
		return percentiles(t, b)
	}
	bare := func(t *trial) string {
		b := newBoard()
		w := must(must(dynamic.NewForConfig(t.config)).Resource(gaugeCRD.GVR()).Namespace(gaugeNamespace).Watch(t.ctx, metav1.ListOptions{}))
		go func() {
			for event := range w.ResultChan() {
				gauge := as[unstructured.Unstructured](event.Object)
				url, _, err := unstructured.NestedString(gauge.Object, "status", "address", "url")
				b.see(gauge.GetName(), must(url, err))
			}
			check(errors.New("the watch ended"))
		}()
		b.await(startURL)
		return percentiles(t, b)
	}
	return work{
		name: "latency", group: "latency", want: allDone,
		contenders: []contender{{ours, duckwatch}, {bareWatch, bare}},
		drive: func(t testenv.TB, c *cluster) {
			ticker := time.NewTicker(time.Second / writesPerSecond)
			defer ticker.Stop()
			c.write(t, writes, func() { <-ticker.C }, func() string {
				return fmt.Sprintf(`{"status":{"address":{"url":"%s%d"}}}`, stampURL, time.Now().UnixNano())
			})
		},
	}
}
