package engine_test

import (
	"cmp"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/duckwatch/duckwatch/internal/kube/kinds"
)

func resourceOf(group, kind string) kinds.Resource {
	return kinds.Resource{
		GroupVersionResource: schema.GroupVersionResource{Group: group, Version: "v1", Resource: strings.ToLower(kind) + "s"},
		Kind:                 kind, Namespaced: true, Watchable: true,
	}
}

var widgets, gadgets, secrets = resourceOf("example.com", "Widget"), resourceOf("example.com", "Gadget"), resourceOf("", "Secret")

// A widget is one stored version of an object. Readers' shapes have value, and
// lack noise and padding.
type widget struct {
	key                            types.NamespacedName
	uid, version                   int
	value, noise, labelID, padding int
}

var parsedSelectors sync.Map

func (w *widget) in(scope kinds.Scope) bool {
	if w == nil || scope.Namespace != "" && scope.Namespace != w.key.Namespace || scope.Name != "" && scope.Name != w.key.Name {
		return false
	}
	if scope.Selector == "" {
		return true
	}
	selector, ok := parsedSelectors.Load(scope.Selector)
	if !ok {
		selector = must(labels.Parse(scope.Selector))
		parsedSelectors.Store(scope.Selector, selector)
	}
	return selector.(labels.Selector).Matches(labels.Set{"id": strconv.Itoa(w.labelID)})
}

// A write is one entry of the server's log. Both sides are nil for a write to
// some other resource, which moves the version and sends no event.
type write struct{ old, current *widget }

// A server is an API server for synctest bubbles, whose answers each lag by an
// amount of their own. It produces the races that a real one does too rarely.
// Every resource that it serves has the same objects. Its HTTP side is in
// transport_test.go.
type server struct {
	mu        sync.Mutex
	random    *rand.Rand
	resources []kinds.Resource
	objects   map[types.NamespacedName]*widget
	// The version of log[i] is i+1.
	log       []write
	compacted int
	appended  chan struct{}
	streams   map[*stream]struct{}

	// maxLag bounds the delay of each answer and event. With one, a read that may
	// be stale is answered from the oldest state that it allows, half of the time.
	maxLag time.Duration
	allows func(verb string, scope kinds.Scope) bool
	// down is the error of every request, while it is set.
	down                   error
	noStreaming, unordered bool
	// listsRules makes the rules review exhaustive.
	listsRules bool
	// intercept, if set, wraps the answer to each request.
	intercept func(r request, answer answerFunc) (*response, error)

	requests []request
	sent     int
}

func newServer(seed uint64) *server {
	return &server{
		random:    rand.New(rand.NewPCG(seed, 1)),
		resources: []kinds.Resource{widgets, gadgets, secrets},
		objects:   map[types.NamespacedName]*widget{},
		log:       []write{{}},
		appended:  make(chan struct{}),
		streams:   map[*stream]struct{}{},
		allows:    everything,
	}
}

func everything(string, kinds.Scope) bool { return true }
func nothing(string, kinds.Scope) bool    { return false }

// with runs f under the server's mutex.
func (s *server) with(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f()
}

func (s *server) allow(allows func(verb string, scope kinds.Scope) bool) {
	s.with(func() { s.allows = allows })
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

func (s *server) set(key types.NamespacedName, value int) {
	s.edit(key, func(w *widget) { w.value = value })
}

// fill creates so many objects of a size in each of so many namespaces.
func (s *server) fill(namespaces, names, padding int) {
	for namespace := range namespaces {
		for name := range names {
			s.edit(keyOf(namespace, name), func(w *widget) { w.value, w.padding = 1, padding })
		}
	}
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

func (s *server) version() (version int) {
	s.with(func() { version = len(s.log) })
	return version
}

// stateAt returns the objects of a scope at a version, in the order of a LIST.
func (s *server) stateAt(version int, scope kinds.Scope) []*widget {
	state := map[types.NamespacedName]*widget{}
	if scope.Name != "" {
		key := types.NamespacedName{Namespace: scope.Namespace, Name: scope.Name}
		state[key] = s.objects[key]
	} else {
		maps.Copy(state, s.objects)
	}
	for _, w := range slices.Backward(s.log[version:]) {
		if changed := cmp.Or(w.old, w.current); changed != nil {
			state[changed.key] = w.old
		}
	}
	found := slices.DeleteFunc(slices.Collect(maps.Values(state)), func(w *widget) bool { return !w.in(scope) })
	slices.SortFunc(found, func(a, b *widget) int {
		return cmp.Or(cmp.Compare(a.key.Namespace, b.key.Namespace), cmp.Compare(a.key.Name, b.key.Name))
	})
	return found
}

// restore takes the server back to a version, as restoring etcd does.
func (s *server) restore(version int) {
	s.with(func() {
		state := s.stateAt(version, kinds.Scope{})
		clear(s.objects)
		for _, w := range state {
			s.objects[w.key] = w
		}
		s.log, s.compacted = s.log[:version], version
	})
}

// cut ends each open watch with the given probability.
func (s *server) cut(probability float64, cause error) {
	s.with(func() {
		for stream := range s.streams {
			if !stream.admin && s.random.Float64() < probability {
				stream.cancel(cause)
			}
		}
	})
}

// open returns the requests of the open watches.
func (s *server) open() (requests []request) {
	s.with(func() {
		for stream := range s.streams {
			if !stream.admin {
				requests = append(requests, stream.request)
			}
		}
	})
	return requests
}

func (s *server) takeRequests() (requests []request) {
	s.with(func() { requests, s.requests = s.requests, nil })
	return requests
}

// takeSent returns how many bytes of objects were sent since the last call.
func (s *server) takeSent() (sent int) {
	s.with(func() { sent, s.sent = s.sent, 0 })
	return sent
}

func nameOf(i int) string      { return "w" + strconv.Itoa(i) }
func namespaceOf(i int) string { return "n" + strconv.Itoa(i) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
