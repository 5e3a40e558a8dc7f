package reconciler

import (
	"errors"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"knative.dev/pkg/controller"
	pkgreconciler "knative.dev/pkg/reconciler"

	"github.com/duckwatch/duckwatch/internal/failure"
)

// keepRetry returns what the Impl should see of a pass's error. Waits and the errors of
// tracked reads wrap a skip key, and the Impl drops any error that has one in
// its tree, even beside a failed write.
func keepRetry(err error) error {
	if !controller.IsSkipKey(err) {
		return err
	}
	failures := failure.Failures(err)
	if len(failures) == 0 {
		return err
	}
	return &unskippedError{whole: err, failures: errors.Join(failures...)}
}

// retried reports whether the Impl will enqueue the key again for err.
func retried(err error) bool {
	return err != nil && !controller.IsSkipKey(err) && !controller.IsPermanentError(err)
}

// An unskippedError is all that its error is, except a skip key. It has no
// Unwrap method, through which errors.Is would find one.
type unskippedError struct {
	whole, failures error
}

func (e *unskippedError) Error() string { return e.whole.Error() }

func (e *unskippedError) Is(target error) bool {
	return !controller.IsSkipKey(target) && errors.Is(e.whole, target)
}

// As looks at the failures first, so that a conflict is not hidden by the
// status of a read that found nothing.
func (e *unskippedError) As(target any) bool {
	return errors.As(e.failures, target) || errors.As(e.whole, target)
}

// reportUnskipped emits the Warning event that a generated reconciler has left out,
// because it took the whole error for a skip key.
func (a *attachment) reportUnskipped(key types.NamespacedName, err error) {
	unskipped, ok := errors.AsType[*unskippedError](err)
	if !ok {
		return
	}
	var event *pkgreconciler.ReconcilerEvent
	requeue, _ := controller.IsRequeueKey(unskipped.failures)
	if requeue || apierrors.IsConflict(unskipped.failures) || pkgreconciler.EventAs(err, &event) {
		return // the first two get no event, and the last has had its own
	}
	if object, ok := a.wrapper.Cached(key).(runtime.Object); ok && a.wrapper.Recorder() != nil {
		a.wrapper.Recorder().Event(object, corev1.EventTypeWarning, "InternalError", err.Error())
	}
}
