package apply

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/csaupgrade"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
)

// A step is what a declared child needs next.
type step int

const (
	nothing step = iota
	// refuse is for an object that is not the set's.
	refuse
	// await is for one that is being deleted, and can be created again only afterwards.
	await
	create
	// takeOver moves the fields of the child's earlier manager to the set, so that an apply can drop them.
	takeOver
	// update is for a new declaration, and repair for drift.
	update
	repair
	// disown removes the owner reference of a child that is to be kept, if an apply has not.
	disown
)

// A decision is a step with what it needs.
type decision struct {
	step step
	// owned says that the child is to have an owner reference, and kept that it is never to be deleted.
	owned, kept bool
	// lost holds the fields that a repair restores.
	lost []fieldpath.Path
	// managedFields is what takeOver stores.
	managedFields []metav1.ManagedFieldsEntry
}

// holds reports whether an object is one of the set's. A label proves nothing, since other controllers
// copy labels. The annotation names the object that it was made for, and survives a restore from
// backup. The entry in managedFields survives a writer that replaces the labels and the annotations.
func (i *identity) holds(k key, m *metav1.ObjectMeta) bool {
	if strings.HasPrefix(m.Annotations[markKey], i.markPrefix(k)) {
		return true
	}
	n := slices.IndexFunc(m.ManagedFields, i.isOwn)
	// A child's entry has the label just as long as the child does. Whoever creates a copy takes every
	// field that it has out of the entry, and leaves the others in.
	return n >= 0 && (m.Labels[i.label] == i.id) == fieldsOf(m.ManagedFields[n]).Has(pathOf("metadata", "labels", i.label))
}

// mayApply reports whether an object is one of the set's, or has the parent as its controller. reachable
// says that it is where an owner reference to the parent means anything.
func (i *identity) mayApply(k key, m *metav1.ObjectMeta, reachable bool) bool {
	controller := metav1.GetControllerOfNoCopy(m)
	return i.holds(k, m) || reachable && controller != nil && i.isParent(*controller)
}

func (i *identity) owns(m *metav1.ObjectMeta) bool {
	return slices.ContainsFunc(m.OwnerReferences, i.isParent)
}

// decide takes nil for a child that is absent. reachable says that it can have an owner reference.
func (i *identity) decide(d *declared, l *live, reachable bool) decision {
	policy := d.meta.Annotations[PruneKey]
	if l == nil {
		return decision{step: create, kept: isKept(d.kind, policy), owned: reachable && !isKept(d.kind, policy)}
	}
	fields := i.ownershipOf(&l.ObjectMeta)
	// Anybody may protect a child by annotating it.
	if theirs, given := l.Annotations[PruneKey]; given && policy == "" && fields.others.Has(pathOf("metadata", "annotations", PruneKey)) {
		policy = theirs
	}
	next := decision{kept: isKept(d.kind, policy)}
	next.owned = reachable && !next.kept
	switch {
	case !i.mayApply(d.key, &l.ObjectMeta, reachable):
		next.step = refuse
		return next
	case l.DeletionTimestamp != nil:
		next.step = await
		return next
	}
	if next.managedFields = i.takenOver(&l.ObjectMeta); next.managedFields != nil {
		next.step = takeOver
		return next
	}
	next.lost = fields.lost(d.configuration(i, next.owned), l.content)
	switch {
	case l.Annotations[markKey] != d.mark && !slices.ContainsFunc(next.lost, pathOf("metadata", "annotations", markKey).Equals):
		next.step = update
	case len(next.lost) > 0, l.Labels[i.label] != i.id, l.Annotations[markKey] != d.mark:
		next.step = repair
	case next.kept && i.owns(&l.ObjectMeta):
		next.step = disown
	}
	return next
}

// takenOver returns an object's managedFields with those of its earlier managers moved to the set, or nil
// if there are none or the set has an entry. They are the ones that gave it the parent's reference or
// the set's label: an earlier release of the controller, another of the parent's sets, or a restore.
func (i *identity) takenOver(m *metav1.ObjectMeta) []metav1.ManagedFieldsEntry {
	if slices.ContainsFunc(m.ManagedFields, i.isOwn) {
		return nil
	}
	owner := fieldpath.MakePathOrDie("metadata", "ownerReferences", fieldpath.KeyByFields("uid", string(i.parentUID)))
	upgraded, earlier := &metav1.PartialObjectMetadata{}, sets.New[string]()
	for _, entry := range m.ManagedFields {
		if fields := fieldsOf(entry); touches(fields, owner) || fields.Has(pathOf("metadata", "labels", i.label)) {
			earlier.Insert(entry.Manager)
		}
	}
	for _, entry := range m.ManagedFields {
		if earlier.Has(entry.Manager) && entry.Subresource == "" && entry.Operation == metav1.ManagedFieldsOperationApply {
			// csaupgrade moves only what was updated, and only one entry of each manager.
			entry.Manager, entry.Operation = entry.Manager+" applied", metav1.ManagedFieldsOperationUpdate
			earlier.Insert(entry.Manager)
		}
		upgraded.ManagedFields = append(upgraded.ManagedFields, *entry.DeepCopy())
	}
	if csaupgrade.UpgradeManagedFields(upgraded, earlier, i.manager) != nil || !slices.ContainsFunc(upgraded.ManagedFields, i.isOwn) {
		return nil
	}
	return upgraded.ManagedFields
}

// body returns that of an apply. l is nil for a create.
func (i *identity) body(d *declared, l *live, owned, withVersion bool) []byte {
	c := d.configuration(i, owned)
	if len(d.atCreation) > 0 {
		c = runtime.DeepCopyJSON(c)
	}
	for _, f := range d.atCreation {
		value, present := f.value, true
		if l != nil {
			// A field that only the set manages would be reset if it were left out, so it is given as it is.
			fields, path := i.ownershipOf(&l.ObjectMeta), pathOf(f.path...)
			value, present, _ = unstructured.NestedFieldNoCopy(l.content, f.path...)
			present = present && (touches(fields.ours, path) || !touches(fields.others, path))
		}
		if present {
			_ = unstructured.SetNestedField(c, value, f.path...) // the path was found in it
		}
	}
	meta := c["metadata"].(content)
	switch {
	case l == nil:
		meta["resourceVersion"] = "1" // the server ignores it if it creates, and otherwise it is a conflict
	case withVersion || len(d.atCreation) > 0:
		meta["uid"], meta["resourceVersion"] = l.UID, l.ResourceVersion
	default:
		meta["uid"] = l.UID
	}
	return encodeForApply(c)
}

// metadataPatch returns a merge patch that holds only for that version of an object.
func metadataPatch(m *metav1.ObjectMeta, changes content) []byte {
	if m.UID != "" {
		changes["uid"] = m.UID
	}
	if m.ResourceVersion != "" {
		changes["resourceVersion"] = m.ResourceVersion
	}
	patch, _ := json.Marshal(content{"metadata": changes}) // the types are plain
	return patch
}

// otherOwners returns an object's owner references less the parent's.
func (i *identity) otherOwners(m *metav1.ObjectMeta) []metav1.OwnerReference {
	return slices.DeleteFunc(slices.Clone(m.OwnerReferences), i.isParent)
}

// The server has no code for a field that cannot be changed, only these words. The first come
// right after the type of the cause, and the others after the value. What is in quotes or brackets is the user's text.
var (
	cannotChange = regexp.MustCompile(`^Forbidden: (updates to statefulset spec for fields other than|pod updates may not change fields|[^\n"'\[]*\b(is|are) immutable\b)`)
	isImmutable  = regexp.MustCompile(`: [^:"'\[]*(\b(is|are) immutable\b|may not change once set|cannot change roleRef)[^:"'\]]*$`)
)

// onlyImmutable reports whether the server has refused a write for nothing but immutable fields.
func onlyImmutable(err error) bool {
	causes := causesOf(err)
	return apierrors.IsInvalid(err) && len(causes) > 0 && !slices.ContainsFunc(causes, func(cause metav1.StatusCause) bool {
		return cause.Field == "" || cause.Field == "metadata.uid" || !cannotChange.MatchString(cause.Message) && !isImmutable.MatchString(cause.Message)
	})
}
