package informer_test

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"iter"
	"maps"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	apiwatch "k8s.io/apimachinery/pkg/watch"

	"github.com/duckwatch/duckwatch/internal/kube/kubeapi"
	"github.com/duckwatch/duckwatch/internal/kube/shape"
)

type key = types.NamespacedName

// noise cannot be compressed. Every object's data is a part of it.
var noise = func() []byte {
	data := make([]byte, 2<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}()

// An item is one stored version of an object.
type item struct {
	key
	uid, version int
	// Its data is size bytes of noise, from offset on.
	offset, size int
	// color is its one label.
	color      string
	controlled bool
}

func (it *item) data() []byte       { return noise[it.offset:][:it.size] }
func (it *item) labels() labels.Set { return labels.Set{"color": it.color} }

func (it *item) in(t kubeapi.Target) bool {
	return it != nil && cmp.Or(t.Scope.Namespace, it.Namespace) == it.Namespace && cmp.Or(t.Scope.Name, it.Name) == it.Name &&
		must(labels.Parse(t.Scope.Selector)).Matches(it.labels()) &&
		fields.ParseSelectorOrDie(t.Fields).Matches(fields.Set{"metadata.namespace": it.Namespace})
}

func (it *item) encode(kind string, protobuf bool) []byte {
	meta := metav1.ObjectMeta{
		Namespace: it.Namespace, Name: it.Name, UID: types.UID(strconv.Itoa(it.uid)), ResourceVersion: strconv.Itoa(it.version), Labels: it.labels(),
	}
	if it.controlled {
		meta.OwnerReferences = []metav1.OwnerReference{{APIVersion: "example.com/v1", Kind: "Shop", Controller: new(true)}}
	}
	data := map[string][]byte{"data": it.data()}
	var o interface{ Marshal() ([]byte, error) } = &corev1.Secret{ObjectMeta: meta, Data: data}
	if kind == "ConfigMap" {
		o = &corev1.ConfigMap{ObjectMeta: meta, BinaryData: data}
	}
	if protobuf {
		return must(o.Marshal())
	}
	return must(json.Marshal(o))
}

// envelope returns the body of the answer to a write.
func (it *item) envelope(kind string) []byte {
	envelope := runtime.Unknown{TypeMeta: runtime.TypeMeta{APIVersion: "v1", Kind: kind}, Raw: it.encode(kind, true)}
	return append([]byte("k8s\x00"), must(envelope.Marshal())...)
}

// A record is one entry of the server's log. One with neither side is sent as a bookmark.
type record struct{ old, current *item }

// A server is an API server for synctest bubbles. Every resource that it serves has the same objects.
type server struct {
	kubeapi.Server

	mu     sync.Mutex
	random *rand.Rand
	// The version of log[n] is n+1.
	log       []record
	compacted int
	changed   chan struct{}
	streams   map[*stream]struct{}

	// maxLag bounds the delay of each answer and event. With one, a read that may be stale is
	// answered from the oldest state that it allows, half of the time.
	maxLag time.Duration
	// pausedAfter, unless it is 0, is the last version that watches are sent.
	pausedAfter int
	noStreaming bool
	// refusals are the errors of every "list" or "watch".
	refusals map[string]error

	traffic
}

// traffic counts the LISTs of one name, the reads of more, and the objects that those and watches have sent.
type traffic struct{ byName, inBulk, objects int }

func newServer(seed uint64) *server {
	return &server{random: rand.New(rand.NewPCG(seed, 1)), log: []record{{}}, changed: make(chan struct{}), streams: map[*stream]struct{}{}}
}

var (
	errDown      = errors.New("connection refused")
	errForbidden = apierrors.NewForbidden(secrets.GroupResource(), "", errors.New("no right"))
	errExpired   = apierrors.NewResourceExpired("too old resource version")
)

// with runs edit under the server's mutex, and has the watches look again.
func (s *server) with(edit func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	edit()
	close(s.changed)
	s.changed = make(chan struct{})
}

// at returns the object of a name at a version, or nil. It needs the mutex.
func (s *server) at(k key, version int) *item {
	for _, r := range slices.Backward(s.log[:version]) {
		if changed := cmp.Or(r.old, r.current); changed != nil && changed.key == k {
			return r.current
		}
	}
	return nil
}

// state returns a target's objects at a version, in the order of a LIST. It needs the mutex.
func (s *server) state(t kubeapi.Target, version int) []*item {
	all := map[key]*item{}
	for _, r := range s.log[:version] {
		if changed := cmp.Or(r.old, r.current); changed != nil {
			all[changed.key] = r.current
		}
	}
	found := slices.DeleteFunc(slices.Collect(maps.Values(all)), func(it *item) bool { return !it.in(t) })
	slices.SortFunc(found, func(a, b *item) int { return strings.Compare(a.String(), b.String()) })
	return found
}

func (s *server) all() (found []*item) {
	s.with(func() { found = s.state(kubeapi.Target{}, len(s.log)) })
	return found
}

// put creates an object or gives it other data, and then applies the edits.
func (s *server) put(k key, size int, edits ...func(*item)) (next *item) {
	s.with(func() {
		old, version := s.at(k, len(s.log)), len(s.log)+1
		next = new(*cmp.Or(old, &item{key: k, uid: version, color: "red"}))
		next.version, next.offset, next.size = version, version, size
		for _, edit := range edits {
			edit(next)
		}
		s.log = append(s.log, record{old, next})
	})
	return next
}

func colored(color string) func(*item) { return func(it *item) { it.color = color } }

// remove returns the object, or nil if there was none, and the version that follows.
func (s *server) remove(k key) (old *item, version int) {
	s.with(func() {
		old = s.at(k, len(s.log))
		s.log = append(s.log, record{old: old})
		version = len(s.log)
	})
	return old, version
}

func (s *server) bookmark() { s.with(func() { s.log = append(s.log, record{}) }) }
func (s *server) compact()  { s.with(func() { s.compacted = len(s.log) }) }

// pause holds back the events of later writes, or lets them go.
func (s *server) pause(paused bool) {
	s.with(func() {
		if !paused {
			s.pausedAfter = 0
		} else if s.pausedAfter == 0 {
			s.pausedAfter = len(s.log)
		}
	})
}

// restore takes the server back to a version, as restoring etcd does.
func (s *server) restore(version int) { s.with(func() { s.log = s.log[:version] }) }

// cut ends every watch.
func (s *server) cut(cause error) {
	s.with(func() {
		for each := range s.streams {
			each.cancel(cause)
		}
	})
}

// refuse ends every watch, and fails the requests of these verbs and no others.
func (s *server) refuse(err error, verbs ...string) {
	s.with(func() {
		s.refusals = map[string]error{}
		for _, verb := range verbs {
			s.refusals[verb] = err
		}
	})
	if slices.Contains(verbs, "watch") {
		s.cut(errDown)
	}
}

func (s *server) goDown() { s.refuse(errDown, "list", "watch") }
func (s *server) comeUp() { s.refuse(nil) }

func (s *server) takeTraffic() (taken traffic) {
	s.with(func() { taken, s.traffic = s.traffic, traffic{} })
	return taken
}

func (s *server) lag(ctx context.Context) {
	s.mu.Lock()
	delay := time.Duration(s.random.Int64N(int64(s.maxLag) + 1))
	s.mu.Unlock()
	if delay > 0 {
		select {
		case <-time.After(delay):
		case <-ctx.Done():
		}
	}
}

func (s *server) send(ctx context.Context, t kubeapi.Target, it *item, use func(*shape.Raw) error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	s.mu.Lock()
	s.objects++
	s.mu.Unlock()
	protobuf := t.Format != shape.JSON
	return shape.NewDecoder(t.Format, t.Resource.GroupVersionKind()).FromWire(it.encode(t.Resource.Kind, protobuf), protobuf, use)
}

// versionFor needs the mutex.
func (s *server) versionFor(opts kubeapi.ListOptions) (int, error) {
	asked, _ := strconv.Atoi(cmp.Or(opts.Exact, opts.NotOlderThan))
	switch {
	case asked > len(s.log):
		return 0, apierrors.NewTimeoutError("too large resource version", 1)
	case opts.Exact != "" && asked < s.compacted:
		return 0, errExpired
	case opts.Exact != "", asked > 0 && s.maxLag > 0 && s.random.IntN(2) == 0:
		return asked, nil
	}
	return len(s.log), nil
}

func (s *server) List(ctx context.Context, t kubeapi.Target, opts kubeapi.ListOptions, each func(*shape.Raw) error) (metav1.ListMeta, error) {
	s.lag(ctx)
	s.mu.Lock()
	version, err := s.versionFor(opts)
	err = cmp.Or(s.refusals["list"], err)
	var found []*item
	if opts.Limit > 1 { // the other is a watch's check of the server's version
		if found = s.state(t, version); t.Scope.Name != "" {
			s.byName++
		} else {
			s.inBulk++
		}
	}
	s.mu.Unlock()
	s.lag(ctx)
	for _, it := range found {
		if err == nil {
			err = s.send(ctx, t, it, each)
		}
	}
	return metav1.ListMeta{ResourceVersion: strconv.Itoa(version)}, cmp.Or(err, context.Cause(ctx))
}

type stream struct {
	cancel context.CancelCauseFunc
	next   func() (shape.Event, error, bool)
	close  func()
}

func (s *stream) Next() (shape.Event, error) {
	event, err, _ := s.next()
	return event, err
}

func (s *stream) Close() error {
	s.close()
	return nil
}

func (s *server) Watch(ctx context.Context, t kubeapi.Target, opts kubeapi.WatchOptions) (kubeapi.Stream, error) {
	s.lag(ctx)
	s.mu.Lock()
	defer s.mu.Unlock()
	from, _ := strconv.Atoi(opts.ResourceVersion)
	var initial []*item
	switch {
	case s.refusals["watch"] != nil:
		return nil, s.refusals["watch"]
	case opts.Initial && s.noStreaming:
		return nil, &apierrors.StatusError{ErrStatus: metav1.Status{Code: http.StatusUnprocessableEntity}}
	case opts.Initial:
		from, initial = len(s.log), s.state(t, len(s.log))
		s.inBulk++
	case from < s.compacted:
		return nil, errExpired
	}
	ctx, cancel := context.WithCancelCause(ctx)
	next, stop := iter.Pull2(func(yield func(shape.Event, error) bool) {
		send := func(change apiwatch.EventType, it *item) error {
			return s.send(ctx, t, it, func(raw *shape.Raw) error {
				yield(shape.Event{Type: change, Raw: raw, Version: strconv.Itoa(it.version)}, nil)
				return nil
			})
		}
		for _, it := range initial {
			_ = send(apiwatch.Added, it) // it fails only once ctx has ended
		}
		if opts.Initial && ctx.Err() == nil {
			yield(shape.Event{Type: apiwatch.Bookmark, Version: strconv.Itoa(from), InitialEventsEnd: true}, nil)
		}
		for version := from + 1; ; version++ {
			switch r := s.await(ctx, version); {
			case ctx.Err() != nil:
				yield(shape.Event{}, context.Cause(ctx))
				return
			case r == record{}:
				yield(shape.Event{Type: apiwatch.Bookmark, Version: strconv.Itoa(version)}, nil)
			case r.current.in(t) && r.old.in(t):
				_ = send(apiwatch.Modified, r.current)
			case r.current.in(t):
				_ = send(apiwatch.Added, r.current)
			case r.old.in(t):
				last := *r.old
				last.version = version
				_ = send(apiwatch.Deleted, &last)
			}
		}
	})
	opened := &stream{cancel: cancel, next: next}
	opened.close = func() {
		cancel(nil)
		stop()
		s.with(func() { delete(s.streams, opened) })
	}
	s.streams[opened] = struct{}{}
	return opened, nil
}

// await returns the record of a version, unless ctx ends.
func (s *server) await(ctx context.Context, version int) (r record) {
	for ctx.Err() == nil {
		s.mu.Lock()
		changed, ready := s.changed, version <= min(len(s.log), cmp.Or(s.pausedAfter, version))
		if ready {
			r = s.log[version-1]
		}
		s.mu.Unlock()
		if ready {
			s.lag(ctx)
			break
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
	return r
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
