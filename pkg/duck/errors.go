package duck

import "github.com/duckwatch/duckwatch/internal/failure"

// The errors of a read, to be matched with errors.Is. A tracked read's observer
// is woken when its error no longer holds.
var (
	// ErrPending is a read whose answer has not arrived from the server yet. It says
	// nothing about the object, so leave conditions as they are.
	ErrPending = failure.ErrPending
	// ErrUnknownKind is a kind, or a version of one, that the server does not
	// serve. The message suggests what was meant.
	ErrUnknownKind = failure.ErrUnknownKind
	// ErrForbidden is a missing right, or credentials that the server no longer
	// accepts. The message says what to grant.
	ErrForbidden = failure.ErrForbidden
	// ErrCannotImpersonate is an ErrForbidden in which it is not the tenant that lacks a
	// right, but the controller: that to impersonate the tenant.
	ErrCannotImpersonate = failure.ErrCannotImpersonate
	// ErrUnavailable is an outage past the staleness bound, a broken API group,
	// or a kind that cannot be watched. The message quotes the server's cause.
	ErrUnavailable = failure.ErrUnavailable
	// ErrMisfit is an object that does not decode into the reader's struct. The
	// message names the field.
	ErrMisfit = failure.ErrMisfit
	// ErrRefused is a reference that a policy or a limit turned down.
	ErrRefused = failure.ErrRefused
)
