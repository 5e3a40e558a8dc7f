package tracker

import (
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/duckwatch/duckwatch/internal/failure"
)

const defaultReferenceLimit = 10_000

// An Option configures a [Tracker].
type Option func(*options)

type options struct {
	namespaces       []string
	policies         []func(Request) error
	ownNamespaceOnly bool
	// grantee is the observers' kind, if references need grants.
	grantee        *schema.GroupKind
	referenceLimit int
	wait           time.Duration
}

// WithReferenceLimit sets how many distinct references one pass may follow, and
// how many one observer may lease. Those past it fail with duck.ErrRefused. The
// default is 10,000. The reads of the manager's client are neither counted nor refused.
func WithReferenceLimit(n int) Option {
	return func(o *options) { o.referenceLimit = n }
}

// WithWait has [Get], [List] and [Field] wait up to d for an answer that they would
// otherwise report as duck.ErrPending, so that an object takes one pass after a
// start however long its chain of references is. A read never waits on any other
// error, nor past the end of its context, nor twice in a pass for one reference.
// It holds its worker meanwhile. By default reads do not wait.
func WithWait(d time.Duration) Option {
	return func(o *options) { o.wait = d }
}

func (o *options) overLimit(observer types.NamespacedName) error {
	return failure.New(failure.Refused,
		"reference refused: %s would pass the limit of %d references; raise it with tracker.WithReferenceLimit",
		observer, o.referenceLimit)
}
