package tracker

import (
	"errors"

	"github.com/duckwatch/duckwatch/internal/failure"
)

var (
	// ErrInvalidReference is a reference or field path that can never be read.
	// The message names the field at fault. No watch is started for it.
	ErrInvalidReference = failure.ErrInvalidReference
	// ErrFieldMissing is a field path that matches nothing, or only null.
	ErrFieldMissing = failure.ErrFieldMissing
)

// Reason returns a CamelCase word for an error, for use in a condition. That of a read is
// Pending, NotFound, UnknownKind, Forbidden, Unavailable, Misfit, FieldMissing,
// InvalidReference or Refused. A request that the API server rejected has the server's
// reason, such as Forbidden, Invalid or Conflict, and a conditions.Wait has its own. Any other
// error is "Error", and nil has none.
//
// Among joined errors a failure beats a wait, and a wait beats a pending read.
func Reason(err error) string {
	if err == nil {
		return ""
	}
	return string(failure.Judge(err).Reason)
}

// isComplete reports whether a pass that ended on err read all that it meant to.
func isComplete(err error) bool {
	return failure.Completed(err) && !errors.Is(err, failure.ErrPending)
}
