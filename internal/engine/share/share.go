// Package share serves the selectors of many sets, which differ only in the value of one label,
// from one subscription to all that has the label. So a new set costs no request, and a start
// downloads each kind's children once.
package share

import (
	"maps"
	"slices"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/types"

	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/internal/failure"
	"github.com/duckwatch/duckwatch/internal/kube/shape"
)

// Watches holds the shared subscriptions of one connection. The zero value is ready, and it is
// safe for concurrent use.
type Watches struct {
	mu     sync.Mutex
	groups map[groupKey]*group
}

// Tenants share nothing, so that each is charged for what it holds.
type groupKey struct {
	query  source.Query
	tenant string
}

// A group is the subscriptions that share one.
type group struct {
	groupKey
	watches *Watches
	// all returns the shared subscription.
	all func() source.Subscription
	// users is guarded by the mutex of watches.
	users int

	// mu is never held while the shared subscription is called, since a read may deliver wakes.
	mu      sync.Mutex
	byValue map[string][]*subscription
	// names holds for each value at least the objects that have it, but for those whose wakes
	// have yet to come. Wakes come in no order, so each name has the clock's reading when it was
	// last added, and goes only on the word of a read that began after that.
	names map[string][]sighting
	clock uint64
	// The names are complete if the last listing began after the last change of state.
	listed, interrupted uint64
}

// A sighting is a name, with the clock's reading when it was last added. Few have any one value,
// and a map of them would take several times the room.
type sighting struct {
	name  types.NamespacedName
	added uint64
}

// Subscribe takes a query whose selector is one key=value, and the origin of the shared subscriptions.
func (w *Watches) Subscribe(from source.Origin, q source.Query, subscriber source.Subscriber) source.Subscription {
	label, value, _ := strings.Cut(q.Selector, "=")
	key := groupKey{q, source.TenantOf(subscriber)}
	key.query.Selector, key.query.Set = label, nil

	w.mu.Lock()
	g := w.groups[key]
	if g == nil {
		g = &group{groupKey: key, watches: w, byValue: map[string][]*subscription{}, names: map[string][]sighting{}}
		g.all = sync.OnceValue(func() source.Subscription { return from.Subscribe(key.query, g) })
		if w.groups == nil {
			w.groups = map[groupKey]*group{}
		}
		w.groups[key] = g
	}
	g.users++
	w.mu.Unlock()

	s := &subscription{group: g, selector: q.Selector, filter: q.Set, subscriber: subscriber}
	g.mu.Lock()
	g.byValue[value] = append(slices.Clip(g.byValue[value]), s)
	g.mu.Unlock()
	g.all()
	return s
}

func (g *group) remove(s *subscription) {
	g.mu.Lock()
	before := g.byValue[s.value()]
	after := slices.DeleteFunc(slices.Clone(before), func(other *subscription) bool { return other == s })
	if g.byValue[s.value()] = after; len(after) == 0 {
		delete(g.byValue, s.value())
	}
	g.mu.Unlock()
	if len(after) == len(before) {
		return
	}

	g.watches.mu.Lock()
	g.users--
	last := g.users == 0
	if last {
		delete(g.watches.groups, g.groupKey)
	}
	g.watches.mu.Unlock()
	if last {
		g.all().Cancel()
	}
}

// Observer names only the tenant.
func (g *group) Observer() types.NamespacedName { return types.NamespacedName{Namespace: g.tenant} }

func (g *group) valueOf(o *shape.Object) string { return o.Labels.Get(g.query.Selector) }

func nameOf(o *shape.Object) types.NamespacedName {
	return types.NamespacedName{Namespace: o.Namespace, Name: o.Name}
}

// Wake passes a change on to those that it concerns.
func (g *group) Wake(all source.Subscription, change source.Change) {
	old, current := change.Old, change.New
	switch {
	case old == nil && current == nil:
		g.changedState(change)
	case current == nil:
		_, _ = g.lookUp(all, g.valueOf(old), nameOf(old)) // it drops the name
		g.tell(g.valueOf(old), change)
	case old != nil && g.valueOf(old) != g.valueOf(current):
		g.Wake(all, source.Change{Type: source.Removed, Old: old})
		g.Wake(all, source.Change{Type: source.Added, New: current})
	default:
		g.mu.Lock()
		g.add(current)
		g.mu.Unlock()
		_, _ = g.lookUp(all, g.valueOf(current), nameOf(current)) // the wake for its removal may have come first
		g.tell(g.valueOf(current), change)
	}
}

func (g *group) tell(value string, change source.Change) {
	g.mu.Lock()
	concerned := g.byValue[value]
	g.mu.Unlock()
	for _, s := range concerned {
		if s.Query().Wakes(change) {
			s.subscriber.Wake(s, change)
		}
	}
}

func (g *group) changedState(change source.Change) {
	g.mu.Lock()
	if !change.CaughtUp {
		g.interrupted = g.tick()
	}
	everyone := slices.Concat(slices.Collect(maps.Values(g.byValue))...)
	g.mu.Unlock()
	for _, s := range everyone {
		if owed := s.owed.Swap(false); owed || !change.CaughtUp {
			s.subscriber.Wake(s, change)
		}
	}
}

// tick needs mu, as add and drop do.
func (g *group) tick() uint64 {
	g.clock++
	return g.clock
}

func (g *group) add(o *shape.Object) {
	value, seen := g.valueOf(o), sighting{nameOf(o), g.tick()}
	if i := slices.IndexFunc(g.names[value], func(s sighting) bool { return s.name == seen.name }); i >= 0 {
		g.names[value][i] = seen
	} else {
		g.names[value] = append(g.names[value], seen)
	}
}

func (g *group) drop(value string, gone func(sighting) bool) {
	if left := slices.DeleteFunc(g.names[value], gone); len(left) > 0 {
		g.names[value] = left
	} else {
		delete(g.names, value)
	}
}

// lookUp returns an object if it has the value, and otherwise nil.
func (g *group) lookUp(all source.Subscription, value string, name types.NamespacedName) (*shape.Object, error) {
	g.mu.Lock()
	began := g.tick()
	g.mu.Unlock()
	switch o, err := all.Get(name.Namespace, name.Name); {
	case err == nil && g.valueOf(o) == value:
		return o, nil
	case err != nil && failure.ReasonOf(err) != failure.NotFound:
		return nil, err
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.drop(value, func(s sighting) bool { return s.name == name && s.added < began })
	return nil, nil
}

// namesWith lists the objects first if the names may not be complete, since a subscription that
// begins to be served tells of none of the objects that it starts with.
func (g *group) namesWith(value string) ([]types.NamespacedName, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.listed <= g.interrupted {
		began := g.tick()
		g.mu.Unlock()
		objects, err := g.all().List()
		g.mu.Lock()
		if err != nil {
			return nil, err
		}
		for value := range g.names {
			g.drop(value, func(s sighting) bool { return s.added < began })
		}
		for _, o := range objects {
			g.add(o)
		}
		g.listed = max(g.listed, began)
	}
	names := make([]types.NamespacedName, len(g.names[value]))
	for i, s := range g.names[value] {
		names[i] = s.name
	}
	return names, nil
}
