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

// Reason returns a CamelCase word for the error of a read, for use in a
// condition: Pending, NotFound, UnknownKind, Forbidden, Unavailable, Misfit,
// FieldMissing, InvalidReference or Refused. It is empty for nil, and "Error"
// for an error that came from no read.
func Reason(err error) string {
	if err == nil {
		return ""
	}
	if reason := failure.ReasonOf(err); reason != "" {
		return string(reason)
	}
	return "Error"
}

// isComplete reports whether a pass that ended on err read all that it meant to.
func isComplete(err error) bool {
	return failure.Completed(err) && !errors.Is(err, failure.ErrPending)
}
