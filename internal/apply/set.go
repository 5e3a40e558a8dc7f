package apply

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/internal/failure"
)

// Options are those of NewSet.
type Options struct {
	Anywhere bool
	Rules    map[schema.GroupKind]Rule
}

// A Set is one set in one pass.
type Set struct {
	*identity
	pass     source.Pass
	source   source.Source
	scheme   *runtime.Scheme
	memory   *memory
	past     recollection
	reporter reporter

	// calls is held throughout a call of a method, and guards the fields down to mu.
	calls   sync.Mutex
	options Options
	// target is that of NewSet's context.
	target source.Target
	// entries are the declared children, in the order that they came in.
	entries []*entry
	byKey   map[key]*entry
	removed []source.ChildStatus
	// used is the target of the last call, and rejection the first error of a whole one.
	used      source.Target
	rejection error
	// closedBy names the method after which nothing more may be declared.
	closedBy string
	unserved []place

	// parentMu guards these while a call has several goroutines. At other times calls is enough.
	parentMu       sync.Mutex
	parentCopy     parentCopy
	parentVersion  string
	witnessWritten bool

	// mu guards the rest in the same way.
	mu sync.Mutex
	// byUID finds a child that two groups serve.
	byUID map[types.UID]key
	// retry asks for another pass after a backoff, and due for one at that time, unless it is zero.
	retry bool
	due   time.Time
}

// Open returns the set of a parent in the pass of ctx. A second call returns the same one, or else each would
// prune what the other has applied.
func Open(ctx context.Context, name string, parent Object, options Options) (*Set, error) {
	s := &Set{pass: source.PassOf(ctx), scheme: source.Scheme(ctx), target: source.TargetOf(ctx), byKey: map[key]*entry{}, byUID: map[types.UID]key{}}
	if s.pass == nil {
		return nil, source.ErrNoPass
	}
	if isNil(parent) || parent.GetName() == "" {
		return nil, fmt.Errorf("set %.100q needs a parent that has a name", name)
	}
	kind, err := kindOf(parent, s.scheme)
	if err != nil {
		return nil, fmt.Errorf("the parent of set %.100q: %w", name, err)
	}
	if s.identity, err = newIdentity(name, kind, parent); err != nil {
		return nil, err
	}
	handle, err := source.From(ctx)
	if err != nil {
		return nil, err
	}
	m, err := memoryOf(s.pass, s.identity)
	if err != nil {
		return nil, err
	}
	s.source, s.parentCopy.given, s.reporter = handle.Source(), parent, newReporter(ctx, s.identity)
	s.parentCopy.takeGiven()
	s.options.Rules = map[schema.GroupKind]Rule{}
	joined := m.join(s)
	if joined == s {
		s.pass.AtEnd(s.end)
	}
	joined.calls.Lock()
	defer joined.calls.Unlock()
	joined.target = overlay(s.target, joined.target)
	joined.options.Anywhere = joined.options.Anywhere || options.Anywhere
	maps.Copy(joined.options.Rules, options.Rules)
	return joined, nil
}

// overlay takes from an earlier target what a later one does not name. A context that names nothing must
// not fall back to the controller's own cluster and rights.
func overlay(later, earlier source.Target) source.Target {
	return source.Target{Cluster: cmp.Or(later.Cluster, earlier.Cluster), Identity: cmp.Or(later.Identity, earlier.Identity)}
}

// A call is one of Apply, Sync or Finalize.
type call struct {
	*Set
	ctx        context.Context // the caller's
	connection source.Connection
	// confirmRecord makes sure that the server's parent records the children of the call. The caller's
	// may be from before their place was forgotten.
	confirmRecord func() error
}

// begin needs calls.
func (s *Set) begin(ctx context.Context) (*call, error) {
	if _, err := memoryOf(s.pass, s.identity); err != nil {
		return nil, err
	}
	s.used = overlay(source.TargetOf(ctx), s.target)
	c := &call{Set: s, ctx: source.WithTarget(ctx, s.used)}
	s.parentCopy.takeGiven()
	c.refreshFakeParent()
	var err error
	c.connection, err = source.Connect(s.source, s.used, s.pass.Observer().Namespace)
	return c, err
}

func (c *call) cluster() string {
	name, _ := c.used.Names()
	return name
}

// reaches reports whether the garbage collector would follow an owner reference from a place to the parent.
func (c *call) reaches(p place) bool {
	return c.used.Cluster == nil && (c.parent.namespace == "" || p.namespace == c.parent.namespace)
}

// Apply is that of package pkg/apply.
func (s *Set) Apply(ctx context.Context, children []Object) error {
	s.calls.Lock()
	defer s.calls.Unlock()
	before := len(s.entries)
	if _, err := s.apply(ctx, children); err != nil {
		return err
	}
	return outcomeOf(s.entries[before:])
}

// apply returns an error only if it has written no child. The others are left in the entries.
func (s *Set) apply(ctx context.Context, children []Object) (*call, error) {
	c, err := s.begin(ctx)
	var entries []*entry
	if err == nil {
		entries, err = c.admit(children)
	}
	if err != nil {
		s.rejection = cmp.Or(s.rejection, err)
		s.pass.Doubt(err)
		return nil, err
	}
	c.applyAll(entries)
	return c, nil
}

// Sync is that of package pkg/apply.
func (s *Set) Sync(ctx context.Context, children []Object) error {
	s.calls.Lock()
	defer s.calls.Unlock()
	c, err := s.apply(ctx, children)
	s.closedBy = "Sync"
	if err != nil {
		return err
	}
	outcome := errors.Join(s.rejection, outcomeOf(s.entries))
	switch doubt := s.pass.Doubted(); {
	case doubt != nil && errors.Is(outcome, doubt):
		return outcome
	case doubt != nil:
		return errors.Join(outcome, fmt.Errorf("nothing is pruned: %w", doubt))
	}
	return errors.Join(outcome, c.prune())
}

// Children is that of package pkg/apply.
func (s *Set) Children() []source.ChildStatus {
	s.calls.Lock()
	defer s.calls.Unlock()
	all := make([]source.ChildStatus, 0, len(s.entries)+len(s.removed))
	for _, e := range s.entries {
		all = append(all, e.status)
	}
	return append(all, s.removed...)
}

// later asks for another pass after a backoff, and marks an error, which may be nil, as one that a wake will follow.
func (s *Set) later(err error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.retry = true
	return failure.Tracked(err)
}

// wakeAt asks for another pass at a time.
func (s *Set) wakeAt(due time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.due.IsZero() || due.Before(s.due) {
		s.due = due
	}
}

// end hands over to the memory, and asks for another pass if the cache no longer shows what this one saw.
func (s *Set) end() {
	status := source.SetStatus{Name: s.name, Children: s.Children()}
	s.calls.Lock()
	defer s.calls.Unlock()
	status.Cluster, status.User = s.used.Names()
	left := recollection{
		children: make(map[key]remembered, len(s.entries)), status: status, gauge: s.reporter.gaugeOf(s.entries),
		parentVersion: s.parentVersion, witnessWritten: s.witnessWritten, unserved: s.unserved,
	}
	if len(s.options.Rules) > 0 {
		left.rules = s.options.Rules
	}
	for _, e := range s.entries {
		left.children[e.key] = e.remembered
	}
	touched, changed := s.memory.leave(s, left), false
	for k, differs := range touched {
		changed = changed || differs && s.byKey[k] == nil
	}
	for _, e := range s.entries {
		_, isTouched := touched[e.key]
		if e.subscription == nil || !isTouched && (e.foreign || !e.askedServer) {
			continue
		}
		// Any other error is followed by a wake of its own.
		cached, err := e.subscription.Get(e.namespace, e.name)
		if (err == nil || failure.ReasonOf(err) == failure.NotFound) && sightCached(cached, s.options.Rules[e.kind]) != e.seen {
			// A cache that has not moved may only be behind the server.
			changed, s.retry = changed || isTouched, s.retry || !isTouched
		}
	}
	s.reporter.report(status.Children, s.past.status.Children)
	for _, e := range s.entries {
		if isHeld(e.err) && !slices.Contains(s.past.status.Children, e.status) {
			s.reporter.event(corev1.EventTypeWarning, string(contested), e.status.Message)
		}
	}
	if s.memory.schedule(s.retry, s.due); changed {
		s.memory.wake(source.Updated)
	}
}
