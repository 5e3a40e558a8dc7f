package apply

import (
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
	"sigs.k8s.io/structured-merge-diff/v6/value"
)

// This file finds drift. A field that somebody changes or removes leaves the applier's entry in
// managedFields. So no value is compared, and defaults and mutating webhooks look like no change.

// fieldsOf returns no fields for an entry that cannot be read.
func fieldsOf(entry metav1.ManagedFieldsEntry) *fieldpath.Set {
	fields := &fieldpath.Set{}
	if entry.FieldsV1 == nil || fields.FromJSON(entry.FieldsV1.GetRawReader()) != nil {
		return &fieldpath.Set{}
	}
	return fields
}

func (i *identity) isOwn(entry metav1.ManagedFieldsEntry) bool {
	return entry.Manager == i.manager && entry.Operation == metav1.ManagedFieldsOperationApply
}

// ownership holds the fields that a set manages in one object, and those that anybody else does.
type ownership struct{ ours, others *fieldpath.Set }

func (i *identity) ownershipOf(m *metav1.ObjectMeta) ownership {
	o := ownership{&fieldpath.Set{}, &fieldpath.Set{}}
	for _, entry := range m.ManagedFields {
		if i.isOwn(entry) {
			o.ours = fieldsOf(entry)
		} else {
			o.others = o.others.Union(fieldsOf(entry))
		}
	}
	return o
}

func (o ownership) under(element fieldpath.PathElement) ownership {
	return ownership{o.ours.WithPrefix(element), o.others.WithPrefix(element)}
}

func pathOf(names ...string) fieldpath.Path {
	path := make(fieldpath.Path, len(names))
	for i := range names {
		path[i].FieldName = &names[i]
	}
	return path
}

// touches reports whether the fields have a path, or anything below it.
func touches(fields *fieldpath.Set, path fieldpath.Path) bool {
	below := fields
	for _, element := range path {
		below = below.WithPrefix(element)
	}
	return fields.Has(path) || !below.Empty()
}

// unmanaged are the fields that the server puts in no entry.
var unmanaged = fieldpath.NewSet(pathOf("apiVersion"), pathOf("kind"), pathOf("metadata", "name"), pathOf("metadata", "namespace"))

// lost returns the fields of a configuration that the set no longer manages in an object.
func (o ownership) lost(configuration, current content) []fieldpath.Path {
	return slices.DeleteFunc(o.lostOfMap(nil, configuration, current), unmanaged.Has)
}

func (o ownership) lostOfMap(at fieldpath.Path, wanted, current content) (lost []fieldpath.Path) {
	for _, name := range slices.Sorted(maps.Keys(wanted)) {
		element := fieldpath.PathElement{FieldName: &name}
		lost = append(lost, o.lostOf(append(slices.Clip(at), element), wanted[name], current[name])...)
	}
	return lost
}

// lostOf takes the path of one field or item, whose last element is among those of o.
func (o ownership) lostOf(at fieldpath.Path, wanted, current any) []fieldpath.Path {
	last := at[len(at)-1]
	below, isMember := o.under(last), o.ours.Members.Has(last)
	if isEmpty(wanted) {
		// The server does not record all of these. One that is atomic, as a selector of every pod is,
		// has drifted once another manager has put something in its place.
		if !isMember && below.ours.Empty() && below.others.Empty() && o.others.Members.Has(last) && wanted != nil && !isEmpty(current) {
			return []fieldpath.Path{at}
		}
		return nil
	}
	// An entry spells an atomic map or list as it does one whose every part has been lost.
	intact := isMember && below.ours.Empty() && below.others.Empty()
	if intact && current == nil {
		return nil // a writer's removal would show in the entry, so this is a webhook's
	}
	switch wanted := wanted.(type) {
	case content:
		current, _ := current.(content)
		if intact && sharesAKey(wanted, current) {
			return nil
		}
		return below.lostOfMap(at, wanted, current)
	case []any:
		current, _ := current.([]any)
		if intact && len(current) > 0 {
			return nil
		}
		return below.lostOfList(at, wanted, current)
	}
	if isMember {
		return nil
	}
	return []fieldpath.Path{at}
}

func (o ownership) lostOfList(at fieldpath.Path, wanted, current []any) (lost []fieldpath.Path) {
	elements := slices.AppendSeq(slices.Collect(o.ours.Members.All()), o.ours.Children.All())
	slices.SortFunc(elements, fieldpath.PathElement.Compare)
	elements = slices.CompactFunc(elements, fieldpath.PathElement.Equals)
	// An item that leaves a part of its key to a default, as a port does its protocol, may match
	// several elements. So the items that spell theirs out choose first.
	for _, exact := range []bool{true, false} {
		wanted = slices.DeleteFunc(slices.Clone(wanted), func(item any) bool {
			n := slices.IndexFunc(elements, func(e fieldpath.PathElement) bool { return names(e, item, exact) })
			if n < 0 {
				return false
			}
			element := elements[n]
			elements = slices.Delete(elements, n, n+1)
			if element.Key != nil {
				var now any
				if m := slices.IndexFunc(current, func(item any) bool { return names(element, item, false) }); m >= 0 {
					now = current[m]
				}
				lost = append(lost, o.lostOf(append(slices.Clip(at), element), item, now)...)
			}
			return true
		})
	}
	if len(wanted) > 0 {
		lost = append(lost, at)
	}
	return lost
}

// names reports whether an element of a path can stand for an item of a list.
func names(element fieldpath.PathElement, item any, exact bool) bool {
	if element.Value != nil {
		return value.Equals(*element.Value, value.NewValueInterface(item))
	}
	fields, isMap := item.(content)
	return isMap && element.Key != nil && !slices.ContainsFunc(*element.Key, func(part value.Field) bool {
		given, present := fields[part.Name]
		return (present || exact) && !value.Equals(part.Value, value.NewValueInterface(given))
	})
}

// isEmpty reports whether a value is null, an empty list, or a map of nothing else.
func isEmpty(v any) bool {
	switch v := v.(type) {
	case content:
		for _, member := range v {
			if !isEmpty(member) {
				return false
			}
		}
		return true
	case []any:
		return len(v) == 0
	}
	return v == nil
}

func sharesAKey(wanted, current content) bool {
	for name := range wanted {
		if _, shared := current[name]; shared {
			return true
		}
	}
	return false
}

// managersOf returns the others that manage any of some fields. Nobody does one that was removed.
func (i *identity) managersOf(m *metav1.ObjectMeta, paths []fieldpath.Path) (managers []string) {
	for _, entry := range m.ManagedFields {
		if fields := fieldsOf(entry); !i.isOwn(entry) && slices.ContainsFunc(paths, func(p fieldpath.Path) bool { return touches(fields, p) }) {
			managers = append(managers, entry.Manager)
		}
	}
	slices.Sort(managers)
	return slices.Compact(managers)
}
