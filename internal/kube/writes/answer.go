package writes

import (
	"bytes"
	"net/http"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/json"

	"github.com/duckwatch/duckwatch/internal/kube/shape"
)

// A document is a body in JSON, or the message inside a protobuf envelope.
type document struct {
	data     []byte
	protobuf bool
	// typeMeta is the envelope's.
	typeMeta runtime.TypeMeta
}

func open(body []byte) document {
	var envelope runtime.Unknown
	if rest, ok := bytes.CutPrefix(body, []byte("k8s\x00")); ok && envelope.Unmarshal(rest) == nil {
		return document{data: envelope.Raw, protobuf: true, typeMeta: envelope.TypeMeta}
	}
	return document{data: body}
}

func (d document) decode(into interface{ Unmarshal([]byte) error }) error {
	if d.protobuf {
		return into.Unmarshal(d.data)
	}
	return json.UnmarshalCaseSensitivePreserveInts(d.data, into)
}

// kind is empty if the document cannot be read.
func (d document) kind() schema.GroupVersionKind {
	if !d.protobuf {
		_ = d.decode(&d.typeMeta)
	}
	return schema.FromAPIVersionAndKind(d.typeMeta.APIVersion, d.typeMeta.Kind)
}

var statusKind = schema.GroupVersionKind{Version: "v1", Kind: "Status"}

// isServersStatus is false for a Status that stands in for an answer which was none.
func (d document) isServersStatus() bool {
	var status apierrors.StatusError
	return d.kind() == statusKind && d.decode(&status.ErrStatus) == nil && !apierrors.IsUnexpectedServerError(&status)
}

// maxAskedByName is how many objects of a deleted collection are asked about one by one.
const maxAskedByName = 8

// deletedAll takes the items that the deletion of a collection answers with, which are from before it.
func (r request) deletedAll(items []metav1.PartialObjectMetadata) (all []Write) {
	options, _ := r.deleteOptions()
	changed := 0
	for i := range items {
		m := &items[i].ObjectMeta
		w := r.left(m)
		if changes(options, m) {
			changed++
			w.Outcome, w.Object.ResourceVersion = Unknown, ""
		}
		all = append(all, w)
	}
	if changed > maxAskedByName {
		return r.lost()
	}
	return all
}

// changes reports whether a deletion does anything to an object. For one that is being deleted
// already it can shorten the grace period, and set the garbage collector's finalizers.
func changes(options metav1.DeleteOptions, m *metav1.ObjectMeta) bool {
	differs := func(policy metav1.DeletionPropagation, finalizer string) bool {
		return options.PropagationPolicy != nil && (*options.PropagationPolicy == policy) != slices.Contains(m.Finalizers, finalizer)
	}
	return m.DeletionTimestamp == nil || options.OrphanDependents != nil || //nolint:staticcheck // the server still honours it
		options.GracePeriodSeconds != nil && *options.GracePeriodSeconds < ptr.Deref(m.DeletionGracePeriodSeconds, 0) ||
		differs(metav1.DeletePropagationOrphan, metav1.FinalizerOrphanDependents) ||
		differs(metav1.DeletePropagationForeground, metav1.FinalizerDeleteDependents)
}

// answered returns what a request that succeeded has done.
func (r request) answered(body []byte, contentType string) []Write {
	answer, w := open(body), r.unknown()
	switch kind := answer.kind(); {
	case kind.Kind == "":
		return r.lost()
	case kind == statusKind:
		var status metav1.Status
		if r.Method != http.MethodDelete || r.Name == "" || answer.decode(&status) != nil || status.Details == nil || status.Details.UID == "" {
			return r.lost()
		}
		w.Outcome, w.Object.UID = Deleted, string(status.Details.UID)
	case r.deletesCollection():
		var list metav1.PartialObjectMetadataList
		if answer.decode(&list) != nil {
			return r.lost()
		}
		return r.deletedAll(list.Items)
	default:
		var object metav1.PartialObjectMetadata
		if answer.decode(&object) != nil || object.Name == "" {
			return r.lost()
		}
		if w = r.left(&object.ObjectMeta); w.Outcome == Stored && kind.GroupVersion() == r.Resource.GroupVersion() {
			w.Body, w.ContentType = body, contentType
		}
	}
	return []Write{w}
}

// left returns the write whose answer had this metadata.
func (r request) left(m *metav1.ObjectMeta) Write {
	w := r.unknown()
	if r.Name == "" {
		w.Object.Name = m.Name
	}
	w.Object.UID, w.Object.ResourceVersion, w.Object.Labels = string(m.UID), m.ResourceVersion, shape.NewLabels(m.Labels)

	// A Namespace also has finalizers in its spec.
	heldUp := len(m.Finalizers) > 0 || ptr.Deref(m.DeletionGracePeriodSeconds, 0) > 0 ||
		r.Resource.GroupResource() == schema.GroupResource{Resource: "namespaces"}
	switch {
	case r.Method == http.MethodDelete && m.DeletionTimestamp == nil:
		w.Object.ResourceVersion = "" // the answer is the object from before its deletion
	case !r.answersWithObject() || m.UID == "" || m.ResourceVersion == "":
	case m.DeletionTimestamp != nil && !heldUp:
		// The write that takes the last finalizer away deletes the object, and is
		// answered with the version before.
		w.Outcome, w.Object.ResourceVersion = Deleted, ""
	default:
		w.Outcome = Stored
	}
	return w
}
