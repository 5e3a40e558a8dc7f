package failure

import "fmt"

// A waitError says that something is not ready. Like the error of a tracked read, it
// needs no retry, since a wake will come.
type waitError struct {
	reason  Reason
	message string
}

// Wait returns the error of conditions.Wait.
func Wait(reason Reason, format string, args ...any) error {
	return &waitError{reason: reason, message: Shorten(fmt.Sprintf(format, args...))}
}

func (e *waitError) Error() string { return e.message }

func (*waitError) Unwrap() error { return errSkipKey }
