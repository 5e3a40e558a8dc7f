package informer

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/tools/cache"
)

type index struct {
	name     string
	valuesOf cache.IndexFunc
	byValue  map[string]*posting
	// backfill is given the objects that were there before the index. It is nil if there were none.
	backfill *listener
}

// A posting holds the objects that have one value of an index.
type posting struct {
	index   *index
	value   string
	members []*version
}

// A membership says where a posting has a version, while that is shown.
type membership struct {
	*posting
	at int
}

// An IndexKey is a value of a named index.
type IndexKey struct{ Index, Value string }

// AddIndexers works at any time. Reads by a new index wait until it has every object.
func (i *Informer) AddIndexers(indexers cache.Indexers) error {
	i.mu.Lock()
	defer i.unlock()
	if i.IsStopped() {
		return errors.New("cannot add an index to an informer that has stopped")
	}
	for name := range indexers {
		if name == cache.NamespaceIndex || i.indexNamed(name) != nil {
			return fmt.Errorf("indexer conflict: the informer has an index %q already", name)
		}
	}
	var backfill *listener
	if len(i.objects)+len(i.ahead) > 0 {
		backfill = i.listen(&listener{})
	}
	for _, name := range slices.Sorted(maps.Keys(indexers)) {
		i.indexes = append(i.indexes, &index{name: name, valuesOf: indexers[name], byValue: map[string]*posting{}, backfill: backfill})
	}
	for k := range i.ahead {
		if v := i.shown(k); v != nil {
			i.index(v, v.whole())
		}
	}
	return nil
}

// The rest of the Informer's methods in this file need the mutex.

func (i *Informer) indexNamed(name string) *index {
	if n := slices.IndexFunc(i.indexes, func(x *index) bool { return x.name == name }); n >= 0 {
		return i.indexes[n]
	}
	return nil
}

// index gives a version to the indexes that have yet to see it. It does nothing without its content.
func (i *Informer) index(v *version, whole *content) {
	if int(v.indexed) == len(i.indexes) || whole == nil {
		return
	}
	value, err := i.codec.valueOf(v, whole)
	if err != nil {
		return // its readers get the error
	}
	var added []membership
	for _, x := range i.indexes[v.indexed:] {
		values, err := x.valuesOf(value)
		if err != nil {
			i.shared.Logger.Errorw("Leaving an object out of an index", "index", x.name, "object", storeKey(v.key), "error", err.Error())
			continue
		}
		for _, each := range slices.Compact(slices.Sorted(slices.Values(values))) {
			added = append(added, membership{posting: &posting{index: x, value: each}})
		}
	}
	if i.shown(v.key) == v {
		for n := range added {
			added[n].enter(v)
		}
	}
	v.postings, v.indexed = slices.Concat(v.postings, added), uint16(len(i.indexes))
}

func (m *membership) enter(v *version) {
	if current := m.index.byValue[m.value]; current != nil {
		m.posting = current
	} else {
		m.index.byValue[m.value] = m.posting
	}
	m.at, m.members = len(m.members), append(m.members, v)
}

func (v *version) enterIndexes() {
	for n := range v.postings {
		v.postings[n].enter(v)
	}
}

func (v *version) leaveIndexes() {
	for _, m := range v.postings {
		end := len(m.members) - 1
		last := m.members[end]
		last.postings[slices.IndexFunc(last.postings, func(other membership) bool { return other.posting == m.posting })].at = m.at
		m.members[m.at] = last
		if m.members = slices.Delete(m.members, end, end+1); end == 0 {
			delete(m.index.byValue, m.value)
		}
	}
}

func (v *version) hasKeys(keys []IndexKey) bool {
	return !slices.ContainsFunc(keys, func(k IndexKey) bool {
		return !slices.ContainsFunc(v.postings, func(m membership) bool { return m.value == k.Value && m.index.name == k.Index })
	})
}

// fieldKey spells a field's value as controller-runtime does, since programs add indexes of
// their own in that spelling.
func fieldKey(namespace, field, value string) IndexKey {
	return IndexKey{Index: "field:" + field, Value: cmp.Or(namespace, "__all_namespaces") + "/" + value}
}

// FieldIndex returns the index that answers FieldKeys for one field.
func FieldIndex[T metav1.Object](field string, valuesOf func(T) []string) cache.Indexers {
	return cache.Indexers{fieldKey("", field, "").Index: func(item any) (keys []string, err error) {
		o, ok := item.(T)
		if !ok {
			return nil, fmt.Errorf("the transform has left a %T, which is not an object", item)
		}
		for _, value := range valuesOf(o) {
			keys = append(keys, fieldKey(o.GetNamespace(), field, value).Value, fieldKey("", field, value).Value)
		}
		return keys, nil
	}}
}

// FieldKeys returns the keys of the objects whose fields have the given values, in a namespace or in all for "".
func FieldKeys(namespace string, equal fields.Requirements) (keys []IndexKey) {
	for _, r := range equal {
		keys = append(keys, fieldKey(namespace, r.Field, r.Value))
	}
	return keys
}
