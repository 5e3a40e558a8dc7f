package tracker

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	duckv1 "knative.dev/pkg/apis/duck/v1"
	knativetracker "knative.dev/pkg/tracker"

	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/internal/failure"
	"github.com/duckwatch/duckwatch/internal/kube/shape"
)

// A Reference names one object, or selects several by label.
type Reference = knativetracker.Reference

// AllNamespaces is the namespace that makes a Reference with a selector reach
// every namespace.
const AllNamespaces = source.AllNamespaces

// Ref is the types of reference that reads accept. A nil pointer is invalid. One that
// names no version gets the preferred one of its group, which is the core group if it is
// empty or "core". Only a Reference and an OwnerReference must have an apiVersion.
// If a reference has a UID, an object of that name with another UID is not found.
type Ref interface {
	corev1.ObjectReference | *corev1.ObjectReference |
		corev1.TypedLocalObjectReference | *corev1.TypedLocalObjectReference |
		corev1.TypedObjectReference | *corev1.TypedObjectReference |
		metav1.OwnerReference | *metav1.OwnerReference |
		duckv1.KReference | *duckv1.KReference |
		Reference | *Reference
}

// A reference is any Ref, not yet validated.
type reference struct {
	Reference
	// group may stand in for the apiVersion. If byGroup is set it does so even when it
	// is empty, and is then the core group.
	group   string
	byGroup bool
	uid     types.UID
	isNil   bool
}

func referenceOf[R Ref](ref R) reference {
	switch r := any(ref).(type) {
	case Reference:
		return reference{Reference: r}
	case corev1.ObjectReference:
		return reference{Reference: Reference{APIVersion: r.APIVersion, Kind: r.Kind, Namespace: r.Namespace, Name: r.Name}, uid: r.UID, byGroup: true}
	case corev1.TypedLocalObjectReference:
		return referenceOf(corev1.TypedObjectReference{APIGroup: r.APIGroup, Kind: r.Kind, Name: r.Name})
	case corev1.TypedObjectReference:
		return reference{Reference: Reference{Kind: r.Kind, Namespace: ptr.Deref(r.Namespace, ""), Name: r.Name}, group: ptr.Deref(r.APIGroup, ""), byGroup: true}
	case metav1.OwnerReference:
		return reference{Reference: Reference{APIVersion: r.APIVersion, Kind: r.Kind, Name: r.Name}, uid: r.UID}
	case duckv1.KReference:
		return reference{Reference: Reference{APIVersion: r.APIVersion, Kind: r.Kind, Namespace: r.Namespace, Name: r.Name}, group: r.Group, byGroup: true}
	case *Reference:
		return dereference(r)
	case *corev1.ObjectReference:
		return dereference(r)
	case *corev1.TypedLocalObjectReference:
		return dereference(r)
	case *corev1.TypedObjectReference:
		return dereference(r)
	case *metav1.OwnerReference:
		return dereference(r)
	case *duckv1.KReference:
		return dereference(r)
	}
	return reference{isNil: true}
}

func dereference[R Ref](ref *R) reference {
	if ref == nil {
		return reference{isNil: true}
	}
	return referenceOf(*ref)
}

// checkUID fails if the object that has the reference's name is not the one that it means.
func (r reference) checkUID(found *shape.Object) error {
	if r.uid == "" || string(r.uid) == found.UID {
		return nil
	}
	kind, _ := r.kind() // it has been validated
	return failure.Superseded(kind.GroupKind(), r.Name, string(r.uid))
}

// An arity says how many objects a call is about.
type arity int

const (
	oneOrMany arity = iota
	one
	many
)

func invalid(field, format string, args ...any) error {
	return failure.New(failure.InvalidReference, "invalid reference: %s: %s", field, fmt.Sprintf(format, args...))
}

// query validates the reference. An empty namespace becomes home, which may be
// empty too: whether that is wrong depends on the kind.
func (r reference) query(want arity, home string) (source.Query, error) {
	if r.isNil {
		return source.Query{}, failure.New(failure.InvalidReference, "invalid reference: it is nil")
	}
	q := source.Query{Namespace: r.Namespace, Name: r.Name}
	err := r.checkSize()
	if err != nil {
		return q, err
	}
	if q.Kind, err = r.kind(); err != nil {
		return q, err
	}
	switch {
	case r.Namespace == "":
		q.Namespace = home
	case r.Namespace == AllNamespaces && r.Selector == nil:
		return q, invalid("namespace", "only a selector can reach all namespaces")
	case r.Namespace != AllNamespaces && !source.IsDNSLabel(r.Namespace):
		return q, invalid("namespace", "%q is not a namespace name", r.Namespace)
	}
	q.Selector, err = r.selection(want)
	return q, err
}

// checkSize comes before any work that grows with the reference.
func (r reference) checkSize() error {
	for _, part := range [...]struct {
		field       string
		size, limit int
	}{
		{"apiVersion", len(r.APIVersion), 2 * source.MaxKind}, {"group", len(r.group), source.MaxKind}, {"kind", len(r.Kind), source.MaxKind},
		{"namespace", len(r.Namespace), source.MaxKind}, {"name", len(r.Name), source.MaxName}, {"selector", sizeOf(r.Selector), source.MaxSelector},
	} {
		if part.size > part.limit {
			return invalid(part.field, "it is %d bytes long, and the limit is %d", part.size, part.limit)
		}
	}
	return nil
}

// sizeOf counts each key and value with one more byte, for its separator.
func sizeOf(selector *metav1.LabelSelector) (size int) {
	if selector == nil {
		return 0
	}
	for key, value := range selector.MatchLabels {
		size += len(key) + len(value) + 2
	}
	for _, expression := range selector.MatchExpressions {
		size += len(expression.Key) + 1
		for _, value := range expression.Values {
			size += len(value) + 1
		}
	}
	return size
}

// coreGroup is what people call the group whose name is empty.
const coreGroup = "core"

func (r reference) kind() (schema.GroupVersionKind, error) {
	kind := schema.GroupVersionKind{Group: r.group, Kind: r.Kind}
	if kind.Group == coreGroup {
		kind.Group = ""
	}
	switch {
	case r.Kind == "":
		return kind, invalid("kind", "it is required")
	case r.APIVersion == "" && r.group == "" && !r.byGroup:
		return kind, invalid("apiVersion", "it is required")
	case r.group != "" && !source.IsDNSName(r.group):
		return kind, invalid("group", "%q is not an API group", r.group)
	case r.APIVersion == "":
		return kind, nil
	}
	group, version, grouped := strings.Cut(r.APIVersion, "/")
	if !grouped {
		group, version = "", r.APIVersion
	}
	if group == coreGroup {
		group, grouped = "", false
	}
	switch {
	case grouped && !source.IsDNSName(group) || !source.IsDNSLabel(version):
		return kind, invalid("apiVersion", "%q is not like \"apps/v1\" or \"v1\"", r.APIVersion)
	case r.group != "" && kind.Group != group:
		return kind, invalid("group", "%q contradicts apiVersion %q", r.group, r.APIVersion)
	}
	kind.Group, kind.Version = group, version
	return kind, nil
}

// selection checks the name or the selector, and returns the latter's text.
func (r reference) selection(want arity) (string, error) {
	switch {
	case r.Name != "" && r.Selector != nil:
		return "", invalid("name and selector", "give only one of them")
	case want == one && r.Selector != nil:
		return "", invalid("selector", "this call reads one object by name; List reads by selector")
	case want == many && r.Selector == nil:
		return "", invalid("selector", "it is required; an empty one selects everything, and Get reads by name")
	case r.Selector != nil:
		// apimachinery would describe every bad value, in time that grows with their square.
		for _, expression := range r.Selector.MatchExpressions {
			for _, value := range expression.Values {
				if problems := content.IsLabelValue(value); len(problems) > 0 {
					return "", invalid("selector", "the value %q: %s", value, strings.Join(problems, "; "))
				}
			}
		}
		selector, err := metav1.LabelSelectorAsSelector(r.Selector)
		if err != nil {
			return "", invalid("selector", "%v", err)
		}
		return selector.String(), nil
	case r.Name == "":
		return "", invalid("name", "it is required")
	}
	// Some kinds, such as ClusterRole, accept any name that is a path segment.
	if problems := content.IsPathSegmentName(r.Name); len(problems) > 0 {
		return "", invalid("name", "%q %s", r.Name, strings.Join(problems, " and "))
	}
	return "", nil
}
