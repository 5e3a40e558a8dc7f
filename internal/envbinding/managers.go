package envbinding

import (
	"bytes"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
)

// A patch of one item of an atomic list, such as envFrom, makes us the only manager of the whole
// list. The user's server-side applies would then conflict with us, and no longer remove what
// they drop. So after each patch the controller hands such lists back. It stays the manager of
// its own env entries and annotation, which makes applies leave them alone.

// sharesAtomicList reports whether a patch may take a list from somebody. A custom kind's
// containers are atomic too, unless its schema says otherwise.
func (w *workload) sharesAtomicList() bool {
	group := w.GroupVersionKind().Group
	return group != "apps" && group != "batch" || slices.ContainsFunc(w.containers(), container.hasUsersEnvFrom)
}

func (c container) hasUsersEnvFrom() bool {
	return slices.ContainsFunc(c.EnvFrom, func(source corev1.EnvFromSource) bool {
		return source.ConfigMapRef == nil || !anyBindings.MatchString(source.ConfigMapRef.Name)
	})
}

func fieldsOf(entry metav1.ManagedFieldsEntry) *fieldpath.Set {
	fields := fieldpath.NewSet()
	if entry.FieldsV1 != nil {
		_ = fields.FromJSON(bytes.NewReader(entry.FieldsV1.GetRawBytes())) // the server wrote it
	}
	return fields
}

func withFields(entry metav1.ManagedFieldsEntry, fields *fieldpath.Set) metav1.ManagedFieldsEntry {
	text, _ := fields.ToJSON() // it was read from JSON
	entry.FieldsV1 = metav1.NewFieldsV1(string(text))
	return entry
}

func lastName(path fieldpath.Path) string { return ptr.Deref(path[len(path)-1].FieldName, "") }

// atomicLists returns the lists that we manage as a whole.
func atomicLists(ours *fieldpath.Set) *fieldpath.Set {
	lists := fieldpath.NewSet()
	for path := range ours.Leaves().All() {
		if len(path) > 1 && slices.Contains([]string{"envFrom", "env", "containers", "initContainers"}, lastName(path)) {
			lists.Insert(path)
		}
	}
	return lists
}

// handBack returns the managers with those lists taken from us, and given to whoever had them
// before our patch. If that is not known, it guesses.
func handBack(w *workload, managers, before []metav1.ManagedFieldsEntry) (result []metav1.ManagedFieldsEntry, changed bool) {
	lists := fieldpath.NewSet()
	for _, entry := range managers {
		if fields := fieldsOf(entry); entry.Manager == fieldManager {
			taken := atomicLists(fields)
			if lists, fields = lists.Union(taken), fields.Difference(taken); fields.Empty() {
				continue
			}
			entry = withFields(entry, fields)
		}
		result = append(result, entry)
	}
	if lists.Empty() {
		return nil, false
	}

	give := func(heir metav1.ManagedFieldsEntry, fields *fieldpath.Set) {
		i := slices.IndexFunc(result, func(e metav1.ManagedFieldsEntry) bool {
			return e.Manager == heir.Manager && e.Operation == heir.Operation && e.APIVersion == heir.APIVersion && e.Subresource == heir.Subresource
		})
		if i >= 0 {
			result[i] = withFields(result[i], fieldsOf(result[i]).Union(fields))
		} else if !fields.Empty() { // we took all that it had
			result = append(result, withFields(heir, fields))
		}
	}
	unknown := lists
	if before != nil {
		unknown = fieldpath.NewSet()
	}
	for _, entry := range before {
		if had := fieldsOf(entry).Intersection(lists); entry.Manager == fieldManager {
			unknown = unknown.Union(had)
		} else {
			give(entry, had)
		}
	}
	for _, entry := range slices.Clone(result) {
		give(entry, likelyOwn(w, entry, unknown))
	}
	if len(result) == 0 {
		return []metav1.ManagedFieldsEntry{{}}, true // the server takes an empty list for no change
	}
	return result, true
}

// likelyOwn returns those of some lists that hold something of the user's, if the manager
// applies the container that they are in, or for a list of containers the spec.
func likelyOwn(w *workload, manager metav1.ManagedFieldsEntry, lists *fieldpath.Set) *fieldpath.Set {
	own := fieldpath.NewSet()
	if manager.Operation != metav1.ManagedFieldsOperationApply {
		return own
	}
	applied := fieldsOf(manager)
	for path := range lists.All() {
		parent := path[:len(path)-1]
		key := parent[len(parent)-1].Key
		switch {
		case key == nil:
			if !applied.WithPrefix(path[0]).Empty() {
				own.Insert(path)
			}
		case applied.Has(parent) && slices.ContainsFunc(w.containers(), func(c container) bool {
			return len(*key) > 0 && (*key)[0].Value.Unstructured() == c.Name && lastName(path) == "envFrom" && c.hasUsersEnvFrom()
		}):
			own.Insert(path)
		}
	}
	return own
}
