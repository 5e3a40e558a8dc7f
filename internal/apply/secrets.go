package apply

import (
	"encoding/base64"
	"fmt"
	"maps"
	"net/http"
	"strings"
	"unicode"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/duckwatch/duckwatch/internal/failure"
)

// This file keeps a Secret's values out of errors.

// secretValues returns nil for any other kind. For a Secret it returns the declared values and those of l, which may be nil.
func (d *declared) secretValues(l *live) []string {
	if d.kind != secretKind {
		return nil
	}
	values := []string{}
	var collect func(any)
	collect = func(v any) {
		switch v := v.(type) {
		case content:
			for member := range maps.Values(v) {
				collect(member)
			}
		case nil:
		default:
			text := fmt.Sprint(v)
			decoded, _ := base64.StdEncoding.DecodeString(text) // what is not base64 is taken as it is
			values = append(values, text, string(decoded))
		}
	}
	collect(d.content["data"])
	for _, f := range d.atCreation {
		collect(f.value)
	}
	if l != nil {
		collect(l.content["data"])
	}
	return values
}

// withoutValues returns the refusal of a write to a Secret, less all that may quote one of its values.
func withoutValues(err *apierrors.StatusError, values []string) *apierrors.StatusError {
	status := metav1.Status{Status: metav1.StatusFailure, Code: err.ErrStatus.Code, Reason: metav1.StatusReason(failure.Judge(err).Reason), Message: err.ErrStatus.Message}
	if causes := causesOf(err); apierrors.IsInvalid(err) && len(causes) > 0 {
		var parts []string
		for _, cause := range causes {
			if cause.Type != metav1.CauseTypeForbidden && cause.Type != metav1.CauseTypeFieldValueRequired {
				cause.Message = "its value is not valid"
			}
			parts = append(parts, cause.Field+": "+cause.Message)
		}
		status.Message = strings.Join(parts, "; ")
		if quotesAny(status.Message, values) { // a webhook may write anything
			status.Message = "a field is not valid"
		}
	} else if quotesAny(status.Message, values) {
		status.Message = fmt.Sprintf("the server answered %d %s, and its message is withheld because it may quote a value", status.Code, http.StatusText(int(status.Code)))
	}
	return &apierrors.StatusError{ErrStatus: status}
}

// minWord is the length from which a part of a value counts, since quoting may have escaped the rest.
const minWord = 4

func quotesAny(message string, values []string) bool {
	for _, value := range values {
		if value != "" && strings.Contains(message, value) {
			return true
		}
		for word := range strings.FieldsFuncSeq(value, func(r rune) bool { return r > unicode.MaxASCII || !unicode.IsLetter(r) && !unicode.IsDigit(r) }) {
			if len(word) >= minWord && strings.Contains(message, word) {
				return true
			}
		}
	}
	return false
}
