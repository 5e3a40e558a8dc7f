package reconciler

import (
	"errors"

	"knative.dev/pkg/controller"

	"github.com/duckwatch/duckwatch/internal/intercept"
)

// keepRetry returns what the Impl should see of a pass's error. The errors of
// tracked reads wrap a skip key, and the Impl drops any error that has one in
// its tree, even beside a failed write.
func keepRetry(err error) error {
	if !controller.IsSkipKey(err) {
		return err
	}
	failures := intercept.Failures(err)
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
