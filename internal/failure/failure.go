// Package failure defines the errors of reads and waits, and says what a reconcile's error comes to.
package failure

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"knative.dev/pkg/controller"
)

// A Reason is the class of a failure, spelled as a condition's reason.
type Reason string

// The reasons for which a read fails.
const (
	Pending          Reason = "Pending"
	NotFound         Reason = "NotFound"
	UnknownKind      Reason = "UnknownKind"
	Forbidden        Reason = "Forbidden"
	Unavailable      Reason = "Unavailable"
	Misfit           Reason = "Misfit"
	FieldMissing     Reason = "FieldMissing"
	InvalidReference Reason = "InvalidReference"
	Refused          Reason = "Refused"
)

// The sentinels that the public packages re-export. NotFound has none: callers
// test for it with apierrors.IsNotFound.
var (
	ErrPending          = errors.New("watch has not synced yet")
	ErrUnknownKind      = errors.New("unknown kind")
	ErrForbidden        = errors.New("forbidden")
	ErrUnavailable      = errors.New("unavailable")
	ErrMisfit           = errors.New("object does not fit the shape")
	ErrFieldMissing     = errors.New("field is missing")
	ErrInvalidReference = errors.New("invalid reference")
	ErrRefused          = errors.New("reference refused")
	// ErrCannotImpersonate comes together with ErrForbidden.
	ErrCannotImpersonate = errors.New("impersonation is forbidden")
)

var sentinels = map[Reason]error{
	Pending:          ErrPending,
	UnknownKind:      ErrUnknownKind,
	Forbidden:        ErrForbidden,
	Unavailable:      ErrUnavailable,
	Misfit:           ErrMisfit,
	FieldMissing:     ErrFieldMissing,
	InvalidReference: ErrInvalidReference,
	Refused:          ErrRefused,
}

// errSkipKey keeps Knative's generated reconcilers from logging an error and
// emitting an event, which they do before any wrapper sees the error.
var errSkipKey = controller.NewSkipKey("tracked read")

// An Error is the failure of one read. It is immutable. A server's cause is
// quoted in the message and never wrapped, because callers act on
// apierrors.IsNotFound and a 404 often means something else.
type Error struct {
	reason  Reason
	message string
	class   error
	// foreign is what else it matches, such as what a host framework's predicates look for.
	foreign error
	tracked bool
}

// New returns an error. One of the reason NotFound needs a status error from Also, or see Missing.
func New(reason Reason, format string, args ...any) *Error {
	return &Error{reason: reason, message: Shorten(fmt.Sprintf(format, args...)), class: sentinels[reason]}
}

// maxMessage is in bytes, and lets a condition hold several.
const maxMessage = 2048

// Shorten makes a message fit a condition. It cuts out the middle, since a message begins with its subject and ends with the cure.
func Shorten(message string) string {
	const gap = " ... "
	if len(message) <= maxMessage {
		return message
	}
	end := (maxMessage - len(gap)) / 2
	return strings.ToValidUTF8(message[:end]+gap+message[len(message)-end:], "")
}

// Missing returns the error for an object that does not exist.
func Missing(resource schema.GroupResource, namespace, name string) *Error {
	status := apierrors.NewNotFound(resource, name)
	message := status.Error()
	if namespace != "" {
		message += " in namespace " + namespace
	}
	return &Error{reason: NotFound, message: Shorten(message), class: status}
}

// Superseded returns the error for an object whose name another one has taken.
func Superseded(kind schema.GroupKind, name, uid string) *Error {
	return &Error{
		reason:  NotFound,
		message: Shorten(fmt.Sprintf("%s %q with UID %.64q not found: the object of that name has another UID", kind, name, uid)),
		class:   apierrors.NewNotFound(schema.GroupResource{Group: kind.Group, Resource: kind.Kind}, name),
	}
}

// Reason returns the class of the error.
func (e *Error) Reason() Reason { return e.reason }

func (e *Error) Error() string { return e.message }

func (e *Error) Unwrap() []error {
	all := slices.DeleteFunc([]error{e.class, e.foreign}, func(err error) bool { return err == nil })
	if e.tracked {
		all = append(all, errSkipKey)
	}
	return all
}

// Also returns a copy of the error that matches foreign too.
func (e *Error) Also(foreign error) *Error {
	both := *e
	both.foreign = errors.Join(e.foreign, foreign)
	return &both
}

// Tracked marks err as the error of a tracked read, which a retry cannot cure:
// the observer is woken when the answer changes. Other errors pass unchanged.
func Tracked(err error) error {
	e, ok := err.(*Error) //nolint:errorlint // only a bare Error can be copied
	if !ok {
		return err
	}
	marked := *e
	marked.tracked = true
	return &marked
}

// ReasonOf returns the reason of the first Error in err's tree, or "".
func ReasonOf(err error) Reason {
	if e, ok := errors.AsType[*Error](err); ok {
		return e.reason
	}
	return ""
}
