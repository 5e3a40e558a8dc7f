package source

import (
	"context"
	"errors"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/duckwatch/duckwatch/internal/failure"

	"k8s.io/apimachinery/pkg/types"
)

// A Pass is one reconcile, as the packages that fit a host framework see it.
type Pass interface {
	Observer() types.NamespacedName
	// HasPolicy reports whether Judge can refuse anything.
	HasPolicy() bool
	// Judge puts a host's read to the tracker's policies and to the ReferenceGrants, even once
	// the pass has ended. Only the query's kind, namespace and name count, and its namespace
	// is empty for a cluster-scoped kind. ctx is that of the read.
	Judge(ctx context.Context, q Query, prepare Prepare) error
	// Depend makes a query that has been judged a dependency.
	Depend(q Query, prepare Prepare) (Subscription, error)
	// Doubt says that the pass may not know all that it should, because of an error. No set is
	// pruned after that. Doubted returns the first such error, or nil.
	Doubt(error)
	Doubted() error
	// AtEnd has a function called when the pass has ended, before its dependencies are replaced.
	AtEnd(func())
}

// NoteRead tells the pass of ctx, if there is one, how a read has ended, and returns err. That
// an object, a kind or a field is missing is an answer, and any other error leaves a doubt.
func NoteRead(ctx context.Context, err error) error {
	if err != nil && !isAnswer(err) && PassOf(ctx) != nil {
		PassOf(ctx).Doubt(err)
	}
	return err
}

func isAnswer(err error) bool {
	reason := failure.Judge(err).Reason
	if status, ok := errors.AsType[*apierrors.StatusError](err); ok && reason == failure.NotFound && failure.ReasonOf(err) == "" {
		// A gateway's 404 names no object, unless client-go has made the Status up.
		return status.ErrStatus.Details != nil && status.ErrStatus.Details.Name != "" && !apierrors.IsUnexpectedServerError(status)
	}
	return reason == failure.NotFound || reason == failure.UnknownKind || reason == failure.FieldMissing
}

// A Prepare is called before an observer subscribes to a query that it does not have yet,
// and the function that it returns is called after.
type Prepare func(Query) (done func())

// ErrNoPass is the error of a tracked read outside a pass, or after its end.
var ErrNoPass = errors.New("tracked read outside a pass: call reconciler.Attach or ctrlruntime.Attach on the controller, " +
	"and read with the context of a reconcile that is still running")

// PassKey is the context key of a Pass.
type PassKey struct{}

// PassOf returns the pass of ctx, which may have ended, or nil.
func PassOf(ctx context.Context) Pass {
	p, _ := ctx.Value(PassKey{}).(Pass)
	return p
}

// A Checker is a Source that looks for a test's mistakes at the end of each pass.
type Checker interface{ Check() }

// A Waker is told why an observer is to be woken.
type Waker func(observer types.NamespacedName, change Change)

type wakerKey struct{}

// WithWaker returns a context whose tracker calls w in place of its wake function.
func WithWaker(ctx context.Context, w Waker) context.Context {
	return context.WithValue(ctx, wakerKey{}, w)
}

// WakerOf returns the Waker of ctx, or nil.
func WakerOf(ctx context.Context) Waker {
	w, _ := ctx.Value(wakerKey{}).(Waker)
	return w
}
