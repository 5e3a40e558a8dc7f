package apply

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
	"sigs.k8s.io/structured-merge-diff/v6/value"
)

// A parent that is deleted with --cascade=orphan gets the finalizer "orphan", which the garbage
// collector removes as soon as it has done its part. A controller that was down or busy for that
// moment would find nothing on the parent to tell it so, and delete the children.
//
// The witness keeps the evidence. It is an entry in the parent's managedFields that claims that
// finalizer in advance. A deletion leaves the entry alone, but the garbage collector's patch takes the
// field out of it, as any removal does. A second claim, to a finalizer that no object ever has, keeps
// the entry from going too.

func finalizerPath(name string) fieldpath.Path {
	return fieldpath.MakePathOrDie("metadata", "finalizers", value.NewValueInterface(name))
}

func (i *identity) isWitness(entry metav1.ManagedFieldsEntry) bool {
	return entry.Manager == i.manager+"/orphan"
}

// witnessOf reports whether a parent has the witness, and whether that still claims the finalizer.
func (i *identity) witnessOf(parent *metav1.ObjectMeta) (present, intact bool) {
	n := slices.IndexFunc(parent.ManagedFields, i.isWitness)
	return n >= 0, n >= 0 && fieldsOf(parent.ManagedFields[n]).Has(finalizerPath(metav1.FinalizerOrphanDependents))
}

// withWitness returns a parent's managedFields with an intact witness, or with none.
func (i *identity) withWitness(parent *metav1.ObjectMeta, wanted bool) []metav1.ManagedFieldsEntry {
	entries := slices.DeleteFunc(slices.Clone(parent.ManagedFields), i.isWitness)
	if !wanted {
		return entries
	}
	claims, _ := fieldpath.NewSet(finalizerPath(metav1.FinalizerOrphanDependents), finalizerPath(labelPrefix)).ToJSON() // it holds only strings
	// The server merges old entries of updates, and never those of applies.
	witness := metav1.ManagedFieldsEntry{
		Manager: i.manager + "/orphan", Operation: metav1.ManagedFieldsOperationApply,
		APIVersion: i.parentKind.GroupVersion().String(), FieldsType: "FieldsV1", FieldsV1: &metav1.FieldsV1{},
	}
	witness.FieldsV1.SetRawBytes(claims)
	return append(entries, witness)
}

// orphans reports whether a parent that is being deleted is known to leave its children behind.
func (i *identity) orphans(parent *metav1.ObjectMeta) bool {
	present, intact := i.witnessOf(parent)
	return slices.Contains(parent.Finalizers, metav1.FinalizerOrphanDependents) || present && !intact
}
