package shape

import (
	"cmp"
	"reflect"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// An Object is one cached object. It is immutable once decoded.
type Object struct {
	Namespace       string
	Name            string
	UID             string
	ResourceVersion string
	Labels          Labels

	// Value is nil for Metadata, a *T for Struct[T], and the match for Field.
	Value any
	// Err is set instead of Value when the object does not fit the struct
	// (failure.Misfit) or lacks the field (failure.FieldMissing).
	Err error

	// unversioned is Value as decoded with a fixed resourceVersion. It is set
	// only where reflection cannot find the version in Value. A pointer keeps
	// Object within the allocator's 112-byte class.
	unversioned *any
}

// Same reports whether a reader of the shape sees no change between two
// sightings of one UID. Outside Metadata, a new resourceVersion is no change,
// and an equal one proves nothing: the API version may differ.
func (s Shape) Same(old, current *Object) bool {
	switch {
	case s == Metadata:
		// A kind that has no resourceVersion can still be seen to change labels.
		return old.ResourceVersion == current.ResourceVersion && old.Labels == current.Labels
	case old.Err != nil || current.Err != nil:
		return old.Err != nil && current.Err != nil && old.Err.Error() == current.Err.Error()
	case old.unversioned != nil && current.unversioned != nil:
		return reflect.DeepEqual(*old.unversioned, *current.unversioned)
	case s.structType != nil && old.Value != nil && current.Value != nil && planOf(s.structType).keep.reaches(versionPath):
		return reflect.DeepEqual(withoutVersion(old.Value), withoutVersion(current.Value))
	}
	return reflect.DeepEqual(old.Value, current.Value)
}

// Identity returns a copy of the object in the Metadata shape.
func (o *Object) Identity() *Object {
	return &Object{Namespace: o.Namespace, Name: o.Name, UID: o.UID, ResourceVersion: o.ResourceVersion, Labels: o.Labels}
}

// IdentityOf returns a decoded object in the Metadata shape.
func IdentityOf(o metav1.Object) *Object {
	return &Object{Namespace: o.GetNamespace(), Name: o.GetName(), UID: string(o.GetUID()), ResourceVersion: o.GetResourceVersion(), Labels: NewLabels(o.GetLabels())}
}

// Sort puts objects in the order of their namespaces and names.
func Sort(objects []*Object) {
	slices.SortFunc(objects, func(a, b *Object) int {
		if a.Namespace != b.Namespace {
			return cmp.Compare(a.Namespace, b.Namespace)
		}
		return cmp.Compare(a.Name, b.Name)
	})
}

func (o *Object) key() string {
	if o.Namespace == "" {
		return o.Name
	}
	return o.Namespace + "/" + o.Name
}
