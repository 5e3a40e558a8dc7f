package informer

import (
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/duckwatch/duckwatch/internal/engine/labelindex"
	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/internal/failure"
	"github.com/duckwatch/duckwatch/internal/kube/shape"
)

// Subscriptions is the source.Origin of the reads from one informer, which need not be one of
// this package. It is safe for concurrent use.
type Subscriptions struct {
	// Find returns what the informer holds of a selection, in the Metadata shape.
	Find func(Selection) []*shape.Object

	mu  sync.Mutex
	all sets.Set[*subscription]
	// byFirst leads from an object to the subscriptions that may concern it.
	byFirst map[requirement]*group
}

// A requirement is the first that a subscription has: an index key, or else a namespace with or
// without a name, or else nothing.
type requirement struct {
	key
	IndexKey
}

type group struct {
	byLabels labelindex.Index[*subscription]
	size     int
}

type subscription struct {
	of         *Subscriptions
	query      source.Query
	subscriber source.Subscriber
	selection  Selection
}

type wake struct {
	*subscription
	change source.Change
}

func (w wake) send() { w.subscriber.Wake(w.subscription, w.change) }

// Subscriptions returns those of the Informer's readers.
func (i *Informer) Subscriptions() *Subscriptions { return &i.subscriptions }

// Subscribe takes a query whose selectors are the text of valid ones. Its fields are those of FieldIndex.
func (ss *Subscriptions) Subscribe(q source.Query, subscriber source.Subscriber) source.Subscription {
	s := &subscription{of: ss, query: q, subscriber: subscriber, selection: Selection{Name: q.Name, Labels: labels.Everything()}}
	if q.Namespace != source.AllNamespaces {
		s.selection.Namespace = q.Namespace
	}
	if byLabel, err := labels.Parse(q.Selector); err == nil {
		s.selection.Labels = byLabel
	}
	if byField, err := fields.ParseSelector(q.Fields); err == nil {
		s.selection.Keys = FieldKeys(s.selection.Namespace, byField.Requirements())
	}

	ss.mu.Lock()
	defer ss.mu.Unlock()
	if ss.all == nil {
		ss.all, ss.byFirst = sets.New[*subscription](), map[requirement]*group{}
	}
	g := ss.byFirst[s.first()]
	if g == nil {
		g = &group{}
		ss.byFirst[s.first()] = g
	}
	ss.all.Insert(s)
	g.byLabels.Add(s.selection.Labels, s)
	g.size++
	return s
}

func (s *subscription) first() requirement {
	if len(s.selection.Keys) > 0 {
		return requirement{IndexKey: s.selection.Keys[0]}
	}
	return requirement{key: key{Namespace: s.selection.Namespace, Name: s.selection.Name}}
}

func (s *subscription) Cancel() {
	ss := s.of
	ss.mu.Lock()
	defer ss.mu.Unlock()
	if !ss.all.Has(s) {
		return
	}
	ss.all.Delete(s)
	g := ss.byFirst[s.first()]
	g.byLabels.Remove(s)
	if g.size--; g.size == 0 {
		delete(ss.byFirst, s.first())
	}
}

func (s *subscription) Query() source.Query           { return s.query }
func (s *subscription) Subscriber() source.Subscriber { return s.subscriber }

// Err is nil, since an informer is read whatever the state of its watch.
func (*subscription) Err() error { return nil }

func (s *subscription) Get(namespace, name string) (*shape.Object, error) {
	one := s.selection
	if one.Name == "" && one.mayHave(key{Namespace: namespace, Name: name}) {
		one.Namespace, one.Name = namespace, name
	}
	if one.Name != "" {
		if found := s.of.Find(one); len(found) > 0 {
			return found[0], nil
		}
	}
	return nil, failure.Missing(schema.GroupResource{Group: s.query.Kind.Group, Resource: s.query.Kind.Kind}, one.Namespace, one.Name)
}

func (s *subscription) List() ([]*shape.Object, error) {
	found := s.of.Find(s.selection)
	shape.Sort(found)
	return found, nil
}

// Changed wakes those whose reads had an object before or have it now. Either may be nil.
// It knows no index keys, and so is only for subscriptions that have none.
func (ss *Subscriptions) Changed(old, current *shape.Object) {
	var versions [2]*version
	for n, o := range [...]*shape.Object{old, current} {
		if o != nil {
			versions[n] = &version{key: keyOf(o), uid: o.UID, resourceVersion: o.ResourceVersion, labels: o.Labels}
		}
	}
	for _, each := range ss.appendWakes(nil, versions[0], versions[1]) {
		each.send()
	}
}

// WakeAll has every subscriber read again.
func (ss *Subscriptions) WakeAll() {
	for _, each := range ss.appendAll(nil) {
		each.send()
	}
}

func (ss *Subscriptions) appendAll(wakes []wake) []wake {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	for s := range ss.all {
		wakes = append(wakes, wake{s, source.Change{Type: source.Synced}})
	}
	return wakes
}

func (ss *Subscriptions) appendWakes(wakes []wake, old, current *version) []wake {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	if len(ss.all) == 0 {
		return wakes
	}
	var sightings map[*subscription][2]*shape.Object
	for n, v := range [...]*version{old, current} {
		covering := ss.covering(v)
		if len(covering) == 0 {
			continue
		}
		if sightings == nil {
			sightings = map[*subscription][2]*shape.Object{}
		}
		identity := v.identity()
		for _, s := range covering {
			pair := sightings[s]
			pair[n] = identity
			sightings[s] = pair
		}
	}
	for s, pair := range sightings {
		if change, differs := source.Compare(shape.Metadata, pair[0], pair[1]); differs {
			wakes = append(wakes, wake{s, change})
		}
	}
	return wakes
}

// covering returns the subscriptions whose reads have v, which may be nil. It may list one twice.
func (ss *Subscriptions) covering(v *version) (found []*subscription) {
	if v == nil {
		return nil
	}
	look := func(first requirement) {
		if g := ss.byFirst[first]; g != nil {
			found = g.byLabels.AppendMatches(found, v.labels, v.labels.All())
		}
	}
	look(requirement{})
	look(requirement{key: key{Namespace: v.Namespace}})
	look(requirement{key: v.key})
	for _, m := range v.postings {
		look(requirement{IndexKey: IndexKey{m.index.name, m.value}})
	}
	return slices.DeleteFunc(found, func(s *subscription) bool { return !v.hasKeys(s.selection.Keys) })
}
