package ctrlcache

import (
	"maps"
	"slices"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/duckwatch/duckwatch/internal/engine/labelindex"
	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/internal/kube/shape"
)

// subscriptions wakes the observers that have read from an informer. It is that
// informer's handler, so no wake runs ahead of what reads get.
type subscriptions struct {
	informer *informer

	mu      sync.Mutex
	indexes map[string]client.IndexerFunc
	all     sets.Set[*subscription]
	// byAnchor leads from an object to the subscriptions that may concern it.
	byAnchor map[anchor]*anchored
}

// An anchor is a namespace, or source.AllNamespaces, with a name, or with a value of an
// indexed field, or with neither.
type anchor struct{ namespace, name, field, value string }

type anchored struct {
	byLabels labelindex.Index[*subscription]
	size     int
}

type subscription struct {
	of         *subscriptions
	query      source.Query
	subscriber source.Subscriber
	anchor     anchor
	labels     labels.Selector
	fields     fields.Requirements
}

func (ss *subscriptions) addIndex(field string, extract client.IndexerFunc) {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	// Events use the map without the mutex.
	indexes := map[string]client.IndexerFunc{field: extract}
	maps.Copy(indexes, ss.indexes)
	ss.indexes = indexes
}

func (ss *subscriptions) allIndexes() map[string]client.IndexerFunc {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	return ss.indexes
}

// Subscribe takes a query whose selectors are the text of valid ones.
func (ss *subscriptions) Subscribe(q source.Query, subscriber source.Subscriber) source.Subscription {
	s := &subscription{of: ss, query: q, subscriber: subscriber, anchor: anchor{namespace: q.Namespace, name: q.Name}}
	var err error
	if s.labels, err = labels.Parse(q.Selector); err != nil {
		s.labels = labels.Everything()
	}
	if byField, err := fields.ParseSelector(q.Fields); err == nil && !byField.Empty() {
		s.fields = byField.Requirements()
		s.anchor.field, s.anchor.value = s.fields[0].Field, s.fields[0].Value
	}

	ss.mu.Lock()
	defer ss.mu.Unlock()
	if ss.all == nil {
		ss.all, ss.byAnchor = sets.New[*subscription](), map[anchor]*anchored{}
	}
	if ss.byAnchor[s.anchor] == nil {
		ss.byAnchor[s.anchor] = &anchored{}
	}
	ss.all.Insert(s)
	ss.byAnchor[s.anchor].byLabels.Add(s.labels, s)
	ss.byAnchor[s.anchor].size++
	return s
}

func (s *subscription) Cancel() {
	ss := s.of
	ss.mu.Lock()
	defer ss.mu.Unlock()
	if !ss.all.Has(s) {
		return
	}
	ss.all.Delete(s)
	a := ss.byAnchor[s.anchor]
	a.byLabels.Remove(s)
	if a.size--; a.size == 0 {
		delete(ss.byAnchor, s.anchor)
	}
}

func (s *subscription) Query() source.Query           { return s.query }
func (s *subscription) Subscriber() source.Subscriber { return s.subscriber }

// Err is nil, since an informer does not tell of its health.
func (*subscription) Err() error { return nil }

func (s *subscription) Get(namespace, name string) (*shape.Object, error) {
	key := client.ObjectKey{Namespace: namespace, Name: name}
	if s.query.Name != "" {
		key = client.ObjectKey{Namespace: s.query.Namespace, Name: s.query.Name}
	}
	if found := s.covered(s.of.informer.cached(key)); len(found) > 0 {
		return found[0], nil
	}
	return nil, s.of.informer.kind.missing(key)
}

func (s *subscription) List() ([]*shape.Object, error) {
	found := s.covered(s.of.informer.selected("", s.labels))
	shape.Sort(found)
	return found, nil
}

func (s *subscription) covered(objects []metav1.Object) (found []*shape.Object) {
	for _, o := range objects {
		if s.of.covering(o).Has(s) {
			found = append(found, shape.IdentityOf(o))
		}
	}
	return found
}

// covering returns the subscriptions whose reads have an item, which may be nil.
func (ss *subscriptions) covering(item any) sets.Set[*subscription] {
	o, ok := item.(client.Object)
	ss.mu.Lock()
	indexes, none := ss.indexes, len(ss.all) == 0
	ss.mu.Unlock()
	if !ok || none {
		return nil
	}

	values := map[string][]string{}
	anchors := []anchor{{namespace: o.GetNamespace(), name: o.GetName()}, {namespace: o.GetNamespace()}, {namespace: source.AllNamespaces}}
	for field, extract := range indexes {
		values[field] = extract(o)
		for _, value := range values[field] {
			anchors = append(anchors, anchor{o.GetNamespace(), "", field, value}, anchor{source.AllNamespaces, "", field, value})
		}
	}

	var found []*subscription
	ss.mu.Lock()
	for _, each := range anchors {
		if a := ss.byAnchor[each]; a != nil {
			found = a.byLabels.AppendMatches(found, labels.Set(o.GetLabels()), maps.All(o.GetLabels()))
		}
	}
	ss.mu.Unlock()
	return sets.New(slices.DeleteFunc(found, func(s *subscription) bool {
		return slices.ContainsFunc(s.fields, func(r fields.Requirement) bool { return !slices.Contains(values[r.Field], r.Value) })
	})...)
}

// OnAdd ignores the initial list, since no read is answered before it is complete.
func (ss *subscriptions) OnAdd(item any, isInInitialList bool) {
	if !isInInitialList {
		ss.changed(nil, item)
	}
}

func (ss *subscriptions) OnUpdate(old, current any) { ss.changed(old, current) }

func (ss *subscriptions) OnDelete(item any) {
	if tombstone, ok := item.(toolscache.DeletedFinalStateUnknown); ok {
		item = tombstone.Obj
	}
	ss.changed(item, nil)
}

func (ss *subscriptions) changed(old, current any) {
	before, after := ss.covering(old), ss.covering(current)
	if len(before)+len(after) == 0 {
		return
	}
	as := func(item any, covered bool) *shape.Object {
		if !covered {
			return nil
		}
		return shape.IdentityOf(item.(metav1.Object))
	}
	for s := range before.Union(after) {
		if change, differs := source.Compare(shape.Metadata, as(old, before.Has(s)), as(current, after.Has(s))); differs {
			s.subscriber.Wake(s, change)
		}
	}
}

// wakeAll has every observer read again, once the informer has been removed.
func (ss *subscriptions) wakeAll() {
	ss.mu.Lock()
	all := ss.all.UnsortedList()
	ss.mu.Unlock()
	for _, s := range all {
		s.subscriber.Wake(s, source.Change{Type: source.Synced})
	}
}
