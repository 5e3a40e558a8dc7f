package engine_test

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"strings"
	"sync"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/internal/kube/kinds"
	"github.com/duckwatch/duckwatch/internal/kube/shape"
	"github.com/duckwatch/duckwatch/pkg/duck"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

// otherSpec is a second struct on the same objects.
type otherSpec spec

// generation finds a widget's value in its metadata, where the server repeats it.
type generation struct {
	Metadata struct {
		Namespace       string `json:"namespace"`
		Name            string `json:"name"`
		ResourceVersion string `json:"resourceVersion"`
		Generation      int    `json:"generation"`
	} `json:"metadata"`
}

// A how is a way to follow a widget's value.
type how = shape.Shape

var (
	byTrack       = shape.Metadata
	byMetadata    = must(shape.Struct[generation]())
	byField       = must(shape.Field(".spec.value"))
	byStruct      = must(shape.Struct[spec]())
	byOtherStruct = must(shape.Struct[otherSpec]())
)

// A need is one tracked call.
type need struct {
	scope kinds.Scope
	how   how
}

func (n need) reference() tracker.Reference {
	ref := refTo(widgets, types.NamespacedName{Namespace: cmp.Or(n.scope.Namespace, tracker.AllNamespaces), Name: n.scope.Name})
	if n.scope.Name == "" {
		ref.Selector = must(metav1.ParseToLabelSelector(n.scope.Selector))
	}
	return ref
}

// A glimpse is what a read gave of one object. A field gives no version.
type glimpse struct{ value, version int }

type glimpses = map[types.NamespacedName]glimpse

// A sighting is what a pass learned of one need.
type sighting struct {
	// version is the server's at the time of the pass.
	version int
	// since holds, for the objects that the need has ever covered, the earliest
	// version at which the answer can have been true.
	since map[types.NamespacedName]int
	err   error
	// subscribed says that the read made a new subscription.
	subscribed bool
	// token is the one that it was made with.
	token string
}

func glimpseAll[T any](ctx context.Context, n need, of func(*T) (namespace, name, version string, value int)) (glimpses, error) {
	var all []*T
	var err error
	if n.scope.Name == "" {
		all, err = tracker.List[T](ctx, n.reference())
	} else if one, failed := tracker.Get[T](ctx, n.reference()); failed == nil {
		all = []*T{one}
	} else {
		err = failed
	}
	seen := glimpses{}
	for _, each := range all {
		namespace, name, version, value := of(each)
		seen[types.NamespacedName{Namespace: namespace, Name: name}] = glimpse{value, versionOf(version)}
	}
	return seen, err
}

func (s *spec) parts() (namespace, name, version string, value int) {
	return s.Metadata.Namespace, s.Metadata.Name, s.Metadata.ResourceVersion, s.Spec.Value
}

func (n need) read(ctx context.Context) (glimpses, error) {
	switch n.how {
	case byTrack:
		return nil, tracker.Track(ctx, n.reference())
	case byField:
		value, err := tracker.Field(ctx, n.reference(), ".spec.value")
		if err != nil {
			return nil, err
		}
		return glimpses{{Namespace: n.scope.Namespace, Name: n.scope.Name}: {value: int(value.(int64))}}, nil
	case byMetadata:
		return glimpseAll(ctx, n, func(g *generation) (string, string, string, int) {
			return g.Metadata.Namespace, g.Metadata.Name, g.Metadata.ResourceVersion, g.Metadata.Generation
		})
	case byOtherStruct:
		return glimpseAll(ctx, n, func(s *otherSpec) (string, string, string, int) { return (*spec)(s).parts() })
	}
	return glimpseAll(ctx, n, (*spec).parts)
}

// sight reads a need, and holds the answer to guarantees 2 and 8: for each object it
// was true at some version not before the last read, calm or own write.
func (m *model) sight(ctx context.Context, n need) sighting {
	before := m.auditor.subscriptions
	seen, err := n.read(ctx)
	s := sighting{subscribed: m.auditor.subscriptions > before, token: m.token, version: m.server.version(), since: map[types.NamespacedName]int{}}
	if err != nil && !apierrors.IsNotFound(err) {
		s.err = err
	}
	if s.err != nil || n.how == byTrack {
		return s
	}
objects:
	for key := range m.covered(n.scope).Union(sets.KeySet(seen)) {
		got, present := seen[key]
		from := max(m.calm, m.readAt[n][key])
		if written, ok := m.heard.Load(key); ok {
			from = max(from, written.(int))
		}
		for version, w := range m.history(n.scope, key, from) {
			if w == nil && !present || w != nil && present && got.value == w.value && (n.how == byField || got.version == w.version) {
				s.since[key] = version
				continue objects
			}
		}
		m.t.Fatalf("guarantee 2 or 8: a read of %+v gave %s as %+v (present: %v), which it was not at or after version %d", n, key, got, present, from)
	}
	m.readAt[n] = s.since
	return s
}

// covered returns the objects that were ever in a scope. Only this goroutine
// appends to the log, so it reads it with no lock.
func (m *model) covered(scope kinds.Scope) sets.Set[types.NamespacedName] {
	keys := sets.New[types.NamespacedName]()
	for _, w := range m.server.log {
		if w.current.in(scope) {
			keys.Insert(w.current.key)
		}
	}
	return keys
}

// history yields an object as a scope sees it, nil when absent, at a version and
// after each later change.
func (m *model) history(scope kinds.Scope, key types.NamespacedName, from int) iter.Seq2[int, *widget] {
	return func(yield func(int, *widget) bool) {
		var state *widget
		for i, w := range m.server.log {
			changed := w.old != nil && w.old.key == key || w.current != nil && w.current.key == key
			if changed {
				if state = w.current; !state.in(scope) {
					state = nil
				}
			}
			if version := i + 1; (version == from || version > from && changed) && !yield(version, state) {
				return
			}
		}
	}
}

// changesSince reports whether an object has ever differed, in a need's shape,
// from what it was at a version, and whether it differs now.
func (m *model) changesSince(n need, key types.NamespacedName, from int) (ever, now bool) {
	var first *widget
	for version, w := range m.history(n.scope, key, from) {
		if version == from {
			first = w
		}
		now = w != first && (w == nil || first == nil || n.how == byTrack || w.uid != first.uid || w.value != first.value)
		ever = ever || now
	}
	return ever, now
}

// wakeIsDue says whether a sighting must, and whether it may, have been followed
// by a wake for a change of an object.
func (m *model) wakeIsDue(n need, s sighting) (must, may bool) {
	for key := range m.covered(n.scope) {
		// The cache may have been anywhere from since to the version of the pass. A
		// wake is certain only if the object differs from each state in between
		// that fits what was read, which for Track is all of them.
		since := max(m.calm, s.since[key])
		ever, _ := m.changesSince(n, key, since)
		certain := true
		var first *widget
		for version, w := range m.history(n.scope, key, since) {
			if version == since {
				first = w
			}
			fits := n.how == byTrack || w == first || n.how == byField && w != nil && first != nil && w.value == first.value
			if version <= s.version && fits {
				_, differs := m.changesSince(n, key, version)
				certain = certain && differs
			}
		}
		must, may = must || certain, may || ever
	}
	return must, may
}

// checkWakes holds each need to guarantees 1 and 4 on its own, so that a wake for
// one cannot cover up for another.
func (m *model) checkWakes(key types.NamespacedName, o *modelObserver) {
	woken := m.auditor.take(key)
	if len(woken) > 0 && m.takeWakes(key) == 0 {
		m.t.Fatalf("guarantee 1: the tracker did not pass on the wakes of %s", key)
	}
	for n, s := range o.last {
		change, was := woken[n]
		must, may := m.wakeIsDue(n, s)
		switch allowed := m.allowed(n.scope); {
		case errors.Is(s.err, duck.ErrRefused), m.watchLimit > 0 && n.how == byTrack:
			must, may = false, true // checkTruth holds a refusal to the limit
		case s.err != nil:
			must, may = allowed || !errors.Is(s.err, duck.ErrForbidden), allowed || m.troubled || errors.Is(s.err, duck.ErrPending)
		case n.how == byTrack:
			// It does not tell whether it was served.
			must, may = must && allowed, may || change == source.Synced || !allowed
		case !allowed:
			must, may = true, true
		}
		// A fill takes no time here, so it can come between a subscription and its read.
		may = may || change == caughtUp || change == source.Synced && (m.troubled || s.subscribed)
		// A cache that starts afresh needs new places for its watches.
		may = may || change == "Refused" && m.watchLimit > 0
		// A pass that did not settle keeps what was read with the credentials before.
		may = may || change == "Unavailable" && m.rotations > 0
		if must && !was {
			m.t.Fatalf("guarantee 1: %s was not woken for %+v after %+v", key, n, s)
		} else if was && !may {
			m.t.Fatalf("guarantee 4: %s was woken for %+v by %s after %+v", key, n, change, s)
		}
	}
}

// checkTruth looks at the errors of a pass in the calm. sight has held its
// values to the server's present state.
func (m *model) checkTruth(key types.NamespacedName, o *modelObserver) {
	open := len(m.server.open())
	if m.watchLimit > 0 {
		atMost(m.t, "open watches", open, m.watchLimit)
	}
	for n, s := range o.last {
		switch {
		case errors.Is(s.err, duck.ErrRefused) && open == m.watchLimit:
		case n.how != byTrack && !m.allowed(n.scope):
			if !errors.Is(s.err, duck.ErrForbidden) {
				m.t.Fatalf("%s read the forbidden %+v: %v", key, n, s.err)
			}
		case s.err != nil:
			m.t.Fatalf("%s cannot read %+v, with %d watches open: %v", key, n, open, s.err)
		}
	}
}

// An auditor sees each wake's need. It also checks the half of guarantee 2 that a
// pass cannot: at the instant of a wake, a read already reflects its cause.
type auditor struct {
	source.Source
	t *testing.T
	// subscriptions belongs to the goroutine that makes the passes.
	subscriptions int

	mu    sync.Mutex
	woken map[types.NamespacedName]map[need]source.ChangeType
}

func (a *auditor) take(key types.NamespacedName) map[need]source.ChangeType {
	a.mu.Lock()
	defer a.mu.Unlock()
	defer delete(a.woken, key)
	return a.woken[key]
}

// forget drops the wake that an observer has had for a need.
func (a *auditor) forget(key types.NamespacedName, n need) {
	a.mu.Lock()
	defer a.mu.Unlock()
	delete(a.woken[key], n)
}

func (a *auditor) Subscribe(q source.Query, s source.Subscriber) source.Subscription {
	return auditedConnection{a.Source, a}.Subscribe(q, s)
}

func (a *auditor) Connection(t source.Target, tenant string) (source.Connection, error) {
	c, err := a.Source.Connection(t, tenant)
	return auditedConnection{c, a}, err
}

type auditedConnection struct {
	source.Connection
	auditor *auditor
}

func (c auditedConnection) Subscribe(q source.Query, s source.Subscriber) source.Subscription {
	n := need{kinds.Scope{Namespace: strings.TrimPrefix(q.Namespace, "*"), Name: q.Name, Selector: q.Selector}, q.Shape}
	c.auditor.subscriptions++
	return c.Connection.Subscribe(q, audited{s.(observerSubscriber), c.auditor, n}) // only a tracker subscribes
}

const caughtUp source.ChangeType = "CaughtUp"

type observerSubscriber = source.Observer

type audited struct {
	observerSubscriber
	*auditor
	need need
}

func (a audited) Wake(s source.Subscription, change source.Change) {
	if cause := change.New; cause != nil {
		if o, err := s.Get(cause.Namespace, cause.Name); err == nil && versionOf(o.ResourceVersion) < versionOf(cause.ResourceVersion) {
			a.t.Errorf("woken by version %s of %s, and read version %s", cause.ResourceVersion, cause.Name, o.ResourceVersion)
		}
	}
	a.mu.Lock()
	if a.woken[a.Observer()] == nil {
		a.woken[a.Observer()] = map[need]source.ChangeType{}
	}
	// The read above may itself have been held back, and so be owed this wake.
	if _, woken := a.woken[a.Observer()][a.need]; !change.CaughtUp {
		a.woken[a.Observer()][a.need] = change.Type
	} else if !woken {
		a.woken[a.Observer()][a.need] = caughtUp
	}
	a.mu.Unlock()
	a.observerSubscriber.Wake(s, change)
}
