package informer_test

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.opentelemetry.io/otel/metric/noop"
	"go.uber.org/goleak"
	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"

	"github.com/duckwatch/duckwatch/internal/engine/informer"
	"github.com/duckwatch/duckwatch/internal/engine/pace"
	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/internal/engine/telemetry"
	"github.com/duckwatch/duckwatch/internal/engine/watch"
	"github.com/duckwatch/duckwatch/internal/kube/kinds"
	"github.com/duckwatch/duckwatch/internal/kube/shape"
	"github.com/duckwatch/duckwatch/internal/kube/writes"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func resourceOf(kind string) kinds.Resource {
	return kinds.Resource{GroupVersionResource: corev1.SchemeGroupVersion.WithResource(strings.ToLower(kind) + "s"), Kind: kind, Namespaced: true}
}

var secrets = resourceOf("Secret")

// The budget holds five large objects, and a handler's backlog twenty-one.
const small, large = 100, 200_000

// name returns keys that a LIST gives in the order of their numbers.
func name(n int) key { return key{Namespace: "shop", Name: fmt.Sprintf("s%03d", n)} }

// A rig is an informer and its server, in a bubble.
type rig struct {
	*informer.Informer
	t      *testing.T
	server *server
	config informer.Config
}

// inBubble gives a test a rig for Secrets that has yet to start, and whose server has so many objects of a size.
func inBubble(t *testing.T, objects, size int, test func(*testing.T, *rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		r := &rig{t: t, server: newServer(1)}
		r.config = informer.Config{Resource: secrets, Type: reflect.TypeFor[corev1.Secret](), Scopes: map[string]informer.Scope{"": {}}}
		for n := range objects {
			r.server.put(name(n), size)
		}
		test(t, r)
	})
}

func (r *rig) create() {
	shared := &watch.Shared{
		Server: r.server, Scheduler: pace.NewScheduler(), Metrics: must(telemetry.New(noop.NewMeterProvider(), nil)), Logger: zap.NewNop().Sugar(),
		AccessRecheck: time.Minute, StalenessBound: 2 * time.Minute, StallTimeout: 10 * time.Second,
	}
	r.Informer = informer.New(context.Background(), shared, r.config)
}

// run has the informer run until the test ends.
func (r *rig) run() {
	if r.Informer == nil {
		r.create()
	}
	var running sync.WaitGroup
	running.Go(func() { r.RunWithContext(r.t.Context()) })
	r.t.Cleanup(running.Wait)
}

// start returns a handler that has had the first sync, whose traffic is then forgotten.
func (r *rig) start() *handler {
	r.t.Helper()
	r.create()
	h := r.addHandler(&handler{})
	r.run()
	pass(time.Second)
	h.wantCurrent()
	r.server.takeTraffic()
	return h
}

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func (r *rig) status() source.KindStatus {
	status, _ := r.Status()
	return status
}

func (r *rig) wantHeld(decoded, packed, dropped int) {
	r.t.Helper()
	if s := r.status(); s.Decoded.Objects != decoded || s.Packed.Objects != packed || s.Dropped.Objects != dropped {
		r.t.Errorf("%d objects are decoded, %d packed and %d dropped, want %d, %d and %d",
			s.Decoded.Objects, s.Packed.Objects, s.Dropped.Objects, decoded, packed, dropped)
	}
}

func (r *rig) wantTraffic(want traffic) {
	r.t.Helper()
	if got := r.server.takeTraffic(); got != want {
		r.t.Errorf("the traffic is %+v, want %+v", got, want)
	}
}

// aDropped returns the name of an object that is dropped. It reads none.
func (r *rig) aDropped() key {
	r.t.Helper()
	for n := range len(r.Identities(informer.Selection{})) {
		if s, ok := r.Peek(r.t.Context(), name(n)).(*corev1.Secret); ok && s.Data == nil {
			return name(n)
		}
	}
	r.t.Fatal("no object is dropped")
	return key{}
}

// wantGet takes nil for no object.
func (r *rig) wantGet(k key, want *item) {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(r.t.Context(), time.Minute)
	defer cancel()
	found, err := r.Get(ctx, k)
	if got, _ := found.(*corev1.Secret); err != nil || (got == nil) != (want == nil) || got != nil && (versionOf(got) != want.version || !bytes.Equal(got.Data["data"], want.data())) {
		r.t.Errorf("Get(%v) gives version %d with the error %v, want %+v", k, versionOf(got), err, want)
	}
}

func (r *rig) current(k key) (it *item) {
	r.server.with(func() { it = r.server.at(k, len(r.server.log)) })
	return it
}

// covers reports whether an object, which may be nil, is in a scope.
func (r *rig) covers(it *item) bool {
	if it == nil {
		return false
	}
	scope, ok := r.config.Scopes[it.Namespace]
	if !ok {
		scope, ok = r.config.Scopes[""]
	}
	return ok && (scope.Labels == nil || scope.Labels.Matches(it.labels()))
}

// stored returns the write whose answer held an object.
func stored(it *item) writes.Write {
	return writes.Write{
		Resource: secrets.GroupVersionResource, Outcome: writes.Stored, Body: it.envelope("Secret"), ContentType: runtime.ContentTypeProtobuf,
		Object: shape.Object{
			Namespace: it.Namespace, Name: it.Name, UID: strconv.Itoa(it.uid), ResourceVersion: strconv.Itoa(it.version), Labels: shape.NewLabels(it.labels()),
		},
	}
}

func deletion(it *item) writes.Write {
	return writes.Write{
		Resource: secrets.GroupVersionResource, Outcome: writes.Deleted, KeepsLabels: true,
		Object: shape.Object{Namespace: it.Namespace, Name: it.Name, UID: strconv.Itoa(it.uid)},
	}
}

// unknown returns a write whose answer said nothing.
func unknown(k key) writes.Write {
	return writes.Write{Resource: secrets.GroupVersionResource, Object: shape.Object{Namespace: k.Namespace, Name: k.Name}}
}

func keyOf(s *corev1.Secret) key { return key{Namespace: s.Namespace, Name: s.Name} }

// versionOf returns 0 for nil.
func versionOf(s *corev1.Secret) int {
	if s == nil {
		return 0
	}
	return must(strconv.Atoi(s.ResourceVersion))
}

// parity is an index of the data, so it cannot be computed from a dropped object.
func parity(data []byte) string { return strconv.Itoa(int(data[0] % 2)) }

func byParity(index string) cache.Indexers {
	return cache.Indexers{index: func(o any) ([]string, error) {
		if data := o.(*corev1.Secret).Data["data"]; data != nil {
			return []string{parity(data)}, nil
		}
		return nil, nil
	}}
}

// rejectBlack is a transform that makes misfits.
func rejectBlack(o any) (any, error) {
	if o.(*corev1.Secret).Labels["color"] == "black" {
		return nil, errors.New("it is black")
	}
	return o, nil
}

// A handler fails the test if an event does not follow from the one before, or has the wrong data.
type handler struct {
	// delay is how long each event takes. With a gate, each first waits for that to be closed.
	delay  time.Duration
	gate   chan struct{}
	resync time.Duration
	// mayLackData says that it may be given objects without their data.
	mayLackData bool

	rig          *rig
	registration cache.ResourceEventHandlerRegistration

	mu sync.Mutex
	// has holds the version of each object that it last got.
	has                                    map[key]int
	initial, resyncs, tombstones, dataless int
}

func (r *rig) addHandler(h *handler) *handler {
	h.rig, h.has = r, map[key]int{}
	h.registration = must(r.AddEventHandlerWithResyncPeriod(h, h.resync))
	return h
}

func (h *handler) handle(check func()) {
	if h.gate != nil {
		select {
		case <-h.gate:
		case <-h.rig.t.Context().Done():
		}
	}
	time.Sleep(h.delay)
	h.mu.Lock()
	defer h.mu.Unlock()
	check()
}

// checkData takes the version at which the server held the object.
func (h *handler) checkData(s *corev1.Secret, version int) {
	server := h.rig.server
	server.mu.Lock()
	defer server.mu.Unlock()
	if s.Data == nil && h.mayLackData {
		h.dataless++
	} else if it := server.at(keyOf(s), version); it == nil || !bytes.Equal(s.Data["data"], it.data()) {
		h.rig.t.Errorf("a handler got %d bytes of %v at version %d, which are not its data", len(s.Data["data"]), keyOf(s), version)
	}
}

func (h *handler) OnAdd(o any, initial bool) {
	h.handle(func() {
		s := o.(*corev1.Secret)
		if had := h.has[keyOf(s)]; had != 0 {
			h.rig.t.Errorf("%v was added at version %d to a handler that has it at %d", keyOf(s), versionOf(s), had)
		}
		if initial {
			h.initial++
		}
		h.checkData(s, versionOf(s))
		h.has[keyOf(s)] = versionOf(s)
	})
}

func (h *handler) OnUpdate(before, after any) {
	h.handle(func() {
		old, s := before.(*corev1.Secret), after.(*corev1.Secret)
		if had := h.has[keyOf(s)]; versionOf(old) != had || versionOf(s) < had {
			h.rig.t.Errorf("%v went from version %d to %d for a handler that has it at %d", keyOf(s), versionOf(old), versionOf(s), had)
		}
		if versionOf(old) == versionOf(s) {
			h.resyncs++
		}
		h.checkData(old, versionOf(old))
		h.checkData(s, versionOf(s))
		h.has[keyOf(s)] = versionOf(s)
	})
}

func (h *handler) OnDelete(o any) {
	h.handle(func() {
		tombstone, missed := o.(cache.DeletedFinalStateUnknown)
		s := cmp.Or(tombstone.Obj, o).(*corev1.Secret)
		had := h.has[keyOf(s)]
		if had == 0 || missed && (versionOf(s) != had || tombstone.Key != keyOf(s).String()) || !missed && versionOf(s) <= had {
			h.rig.t.Errorf("%v was deleted at version %d for a handler that has it at %d", keyOf(s), versionOf(s), had)
		}
		if missed {
			h.tombstones++
		}
		h.checkData(s, had)
		delete(h.has, keyOf(s))
	})
}

// wantCurrent checks that the handler has synced, and has what the server has.
func (h *handler) wantCurrent() {
	r := h.rig
	r.t.Helper()
	want := map[key]int{}
	for _, it := range r.server.all() {
		if r.covers(it) {
			want[it.key] = it.version
		}
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if !reflect.DeepEqual(h.has, want) || !h.registration.HasSynced() {
		r.t.Errorf("a handler for which HasSynced is %v has %v, want %v", h.registration.HasSynced(), h.has, want)
	}
}

// count returns one of the handler's counters.
func (h *handler) count(counter *int) int {
	h.mu.Lock()
	defer h.mu.Unlock()
	return *counter
}

type subscriber struct{ wakes atomic.Int32 }

func (s *subscriber) Wake(source.Subscription, source.Change) { s.wakes.Add(1) }

func (r *rig) subscribe(q source.Query) *subscriber {
	s := &subscriber{}
	r.Subscriptions().Subscribe(q, s)
	return s
}
