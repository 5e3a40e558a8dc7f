// Package writes finds out what the process's own requests have changed, so that
// no later read gives anything older. It reads requests and their answers as they
// pass, and waits for informers to catch up with them.
package writes

import (
	"sync"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/duckwatch/duckwatch/internal/kube/shape"
)

// A Sink is told of writes before their callers hear the answer.
type Sink interface {
	// Follows reports whether a write to the resource could outdate anything.
	Follows(schema.GroupResource) bool
	// Wrote does not wait for the server.
	Wrote(Write)
}

// An Outcome is what a write is known to have done.
type Outcome int

const (
	// Unknown may have changed the object, and only the server can say how.
	Unknown Outcome = iota
	// Stored left the object at a known resourceVersion, with known labels.
	Stored
	// Deleted removed the object with a known UID for good.
	Deleted
)

// A Write is what one request did to one object.
type Write struct {
	// Peer is the server that the request went to.
	Peer Peer
	// User is the one that the request impersonated, if any.
	User     string
	Resource schema.GroupVersionResource
	Outcome  Outcome
	// Uncertain goes with Unknown, and says that the write may not have happened on the sink's server at all.
	Uncertain bool
	// Object is in the Metadata shape. After an Unknown outcome only its namespace is
	// certain to be set, and with no name any object there may have changed.
	Object shape.Object
	// KeepsLabels says that the write cannot have brought the object into a selector.
	KeepsLabels bool
	// Body is the whole object as the server sent it, or nil.
	Body        []byte
	ContentType string

	// settling counts the work that the writer is to wait for, unless it is nil.
	settling *sync.WaitGroup
}

// Settle runs in the background what will end the doubt about the write.
func (w Write) Settle(work func()) {
	if w.settling != nil {
		w.settling.Go(work)
	} else {
		go work()
	}
}

// Key returns the object's namespace and name.
func (w Write) Key() types.NamespacedName {
	return types.NamespacedName{Namespace: w.Object.Namespace, Name: w.Object.Name}
}

// Unproven returns what a reader learns from the write if it is not known to have gone to the reader's server.
func (w Write) Unproven() Write {
	w.Outcome, w.Uncertain, w.Body = Unknown, true, nil
	return w
}

// Left reports whether the answer named this very version of an object, which may be nil.
func (w Write) Left(o *shape.Object) bool {
	return o != nil && w.Object.ResourceVersion != "" && o.UID == w.Object.UID && o.ResourceVersion == w.Object.ResourceVersion
}
