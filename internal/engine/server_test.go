package engine_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/duckwatch/duckwatch/internal/kinds"
	"github.com/duckwatch/duckwatch/internal/kubeapi"
	"github.com/duckwatch/duckwatch/internal/shape"
)

var widgets = kinds.Resource{
	GroupVersionResource: schema.GroupVersionResource{Group: "example.com", Version: "v1", Resource: "widgets"},
	Kind:                 "Widget", Namespaced: true, Watchable: true,
}

// A widget is one stored version of an object. Readers' shapes have value, and
// lack noise.
type widget struct {
	key                   types.NamespacedName
	uid, version          int
	value, noise, labelID int
}

func (w *widget) in(scope kinds.Scope) bool {
	if w == nil || scope.Namespace != "" && scope.Namespace != w.key.Namespace || scope.Name != "" && scope.Name != w.key.Name {
		return false
	}
	if scope.Selector == "" {
		return true
	}
	selector, err := labels.Parse(scope.Selector)
	return err == nil && selector.Matches(labels.Set{"id": strconv.Itoa(w.labelID)})
}

func (w *widget) decode(t kubeapi.Target, version int) *shape.Object {
	data, _ := json.Marshal(map[string]any{
		"metadata": map[string]any{
			"namespace": w.key.Namespace, "name": w.key.Name, "uid": strconv.Itoa(w.uid),
			"resourceVersion": strconv.Itoa(version), "labels": map[string]string{"id": strconv.Itoa(w.labelID)},
		},
		"spec": map[string]int{"value": w.value, "noise": w.noise},
	})
	o, err := shape.NewDecoder(t.Shape, t.Resource.GroupVersionKind()).Object(data)
	if err != nil {
		panic(err)
	}
	return o
}

// A write is one entry of the server's log. Both sides are nil for a write to
// some other resource, which moves the version and sends no event.
type write struct{ old, current *widget }

// A server is an API server for synctest bubbles, whose watches each lag by an
// amount of their own. It produces the races that a real one does too rarely.
type server struct {
	mu      sync.Mutex
	random  *rand.Rand
	maxLag  time.Duration
	entries []kinds.Entry
	objects map[types.NamespacedName]*widget
	// The version of log[i] is i+1.
	log       []write
	compacted int
	appended  chan struct{}
	streams   map[*stream]struct{}

	allows      func(kinds.Scope) bool
	down        error
	noStreaming bool
	// listsRules makes the rules review exhaustive.
	listsRules bool
	requests   []string
	// intercept, if set, wraps the opening of each watch.
	intercept func(ctx context.Context, scope kinds.Scope, open func() (kubeapi.Stream, error)) (kubeapi.Stream, error)
}

func newServer(seed uint64) *server {
	return &server{
		random:   rand.New(rand.NewPCG(seed, 1)),
		entries:  []kinds.Entry{{Resource: widgets}},
		objects:  map[types.NamespacedName]*widget{},
		log:      []write{{}},
		appended: make(chan struct{}),
		streams:  map[*stream]struct{}{},
		allows:   func(kinds.Scope) bool { return true },
	}
}

// with runs f under the server's mutex.
func (s *server) with(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f()
}

// edit creates or updates an object.
func (s *server) edit(key types.NamespacedName, change func(*widget)) {
	s.with(func() {
		next := widget{key: key, uid: len(s.log) + 1}
		if old := s.objects[key]; old != nil {
			next = *old
		}
		change(&next)
		next.version = len(s.log) + 1
		s.append(write{s.objects[key], &next})
		s.objects[key] = &next
	})
}

func (s *server) remove(key types.NamespacedName) {
	s.with(func() {
		s.append(write{old: s.objects[key]})
		delete(s.objects, key)
	})
}

func (s *server) append(w write) {
	s.log = append(s.log, w)
	close(s.appended)
	s.appended = make(chan struct{})
}

// cut ends each open watch with the given probability.
func (s *server) cut(probability float64, cause error) {
	s.with(func() {
		for stream := range s.streams {
			if s.random.Float64() < probability {
				stream.cancel(cause)
			}
		}
	})
}

func (s *server) openScopes() (scopes []kinds.Scope) {
	s.with(func() {
		for stream := range s.streams {
			scopes = append(scopes, stream.target.Scope)
		}
	})
	return scopes
}

func (s *server) takeRequests() (requests []string) {
	s.with(func() { requests, s.requests = s.requests, nil })
	return requests
}

func (s *server) admit(verb string, scope kinds.Scope) error {
	s.requests = append(s.requests, fmt.Sprintf("%s %v", verb, scope))
	if s.down == nil && !s.allows(scope) {
		return apierrors.NewForbidden(widgets.GroupResource(), scope.Name, errors.New(`User "tester" cannot`))
	}
	return s.down
}

func (s *server) Discover(context.Context, []string) (*kinds.Catalog, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.requests = append(s.requests, "discover")
	return kinds.NewCatalog(s.entries, nil), s.down
}

func (s *server) NamesAllowed(_ context.Context, _ schema.GroupResource, namespace string) ([]string, bool, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.requests = append(s.requests, "rules "+namespace)
	if !s.listsRules || s.allows(kinds.Scope{Namespace: namespace}) {
		return nil, false, s.down
	}
	var names []string
	for i := range 100 {
		if s.allows(kinds.Scope{Namespace: namespace, Name: nameOf(i)}) {
			names = append(names, nameOf(i))
		}
	}
	slices.Sort(names)
	return names, true, s.down
}

func (s *server) Get(_ context.Context, t kubeapi.Target) (*shape.Object, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.admit("get", t.Scope); err != nil {
		return nil, err
	}
	w := s.objects[types.NamespacedName{Namespace: t.Scope.Namespace, Name: t.Scope.Name}]
	if w == nil {
		return nil, apierrors.NewNotFound(t.Resource.GroupResource(), t.Scope.Name)
	}
	return w.decode(t, w.version), nil
}

func (s *server) List(_ context.Context, t kubeapi.Target, each func(*shape.Object)) (string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.admit("list", t.Scope); err != nil {
		return "", err
	}
	for w := range maps.Values(s.objects) {
		if w.in(t.Scope) {
			each(w.decode(t, w.version))
		}
	}
	return strconv.Itoa(len(s.log)), nil
}

func (s *server) Watch(ctx context.Context, t kubeapi.Target, opts kubeapi.WatchOptions) (kubeapi.Stream, error) {
	open := func() (kubeapi.Stream, error) { return s.open(ctx, t, opts) }
	if s.intercept != nil {
		return s.intercept(ctx, t.Scope, open)
	}
	return open()
}

func (s *server) open(ctx context.Context, t kubeapi.Target, opts kubeapi.WatchOptions) (kubeapi.Stream, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.admit("watch", t.Scope); err != nil {
		return nil, err
	}
	st := &stream{server: s, target: t, position: len(s.log)}
	if s.maxLag > 0 && s.random.IntN(2) == 0 {
		st.lag = time.Duration(s.random.Int64N(int64(s.maxLag)))
	}
	switch {
	case opts.Initial && s.noStreaming:
		return nil, apierrors.NewBadRequest("sendInitialEvents is forbidden")
	case opts.Initial:
		for w := range maps.Values(s.objects) {
			if w.in(t.Scope) {
				st.queue = append(st.queue, shape.Event{Type: watch.Added, Object: w.decode(t, w.version)})
			}
		}
		st.queue = append(st.queue, bookmark(st.position, true))
	default:
		if st.position, _ = strconv.Atoi(opts.ResourceVersion); st.position < s.compacted {
			return nil, apierrors.NewResourceExpired("too old resource version")
		}
	}
	if opts.Timeout > 0 {
		st.timeout = make(chan struct{})
		time.AfterFunc(opts.Timeout.Truncate(time.Second), func() { close(st.timeout) })
	}
	st.ctx, st.cancel = context.WithCancelCause(ctx)
	s.streams[st] = struct{}{}
	return st, nil
}

func bookmark(version int, initialEnd bool) shape.Event {
	return shape.Event{Type: watch.Bookmark, Object: &shape.Object{ResourceVersion: strconv.Itoa(version)}, InitialEventsEnd: initialEnd}
}

type stream struct {
	server   *server
	target   kubeapi.Target
	ctx      context.Context // it is the request's
	cancel   context.CancelCauseFunc
	lag      time.Duration
	timeout  chan struct{}
	position int
	queue    []shape.Event
}

func (st *stream) Close() error {
	st.cancel(nil)
	st.server.with(func() { delete(st.server.streams, st) })
	return nil
}

func (st *stream) Next() (shape.Event, error) {
	for len(st.queue) == 0 {
		appended := st.fill()
		if len(st.queue) > 0 {
			break
		}
		select {
		case <-st.ctx.Done():
			return shape.Event{}, context.Cause(st.ctx)
		case <-st.timeout:
			st.cancel(io.EOF)
			return bookmark(st.position, false), nil
		case <-appended:
		}
	}
	event := st.queue[0]
	st.queue = st.queue[1:]
	if len(st.queue) == 0 || event.Type != watch.Added {
		pause(st.ctx, st.lag)
	}
	return event, context.Cause(st.ctx)
}

// pause sets no timer that is already due. In a bubble, each goroutine would run
// its own, and two at once crash Go 1.26's race detector.
func pause(ctx context.Context, d time.Duration) {
	if d > 0 {
		select {
		case <-ctx.Done():
		case <-time.After(d):
		}
	}
}

// fill queues the events of the log's new entries.
func (st *stream) fill() <-chan struct{} {
	s, scope := st.server, st.target.Scope
	s.mu.Lock()
	defer s.mu.Unlock()
	for ; st.position < len(s.log); st.position++ {
		w, version := s.log[st.position], st.position+1
		switch was, is := w.old.in(scope), w.current.in(scope); {
		case was && is:
			st.queue = append(st.queue, shape.Event{Type: watch.Modified, Object: w.current.decode(st.target, version)})
		case is:
			st.queue = append(st.queue, shape.Event{Type: watch.Added, Object: w.current.decode(st.target, version)})
		case was:
			st.queue = append(st.queue, shape.Event{Type: watch.Deleted, Object: w.old.decode(st.target, version)})
		}
	}
	return s.appended
}

func nameOf(i int) string      { return "w" + strconv.Itoa(i) }
func namespaceOf(i int) string { return "n" + strconv.Itoa(i) }
