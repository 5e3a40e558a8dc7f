package children

import (
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/types"
	strictjson "sigs.k8s.io/json"
)

const recordVersion = 1

// A record is a deletion as it is stored in a child's annotation. Other
// releases read what this one writes, so any change of form needs a new version.
type record struct {
	Version int `json:"v"`
	// UID keeps a copy of the child, such as a restored backup, from inheriting
	// the deadline.
	UID         types.UID `json:"uid"`
	RequestedAt time.Time `json:"requestedAt"`
	DeleteAt    time.Time `json:"deleteAt"`
}

func newRecord(uid types.UID, requestedAt time.Time, delay time.Duration) *record {
	requestedAt = requestedAt.UTC()
	return &record{Version: recordVersion, UID: uid, RequestedAt: requestedAt, DeleteAt: requestedAt.Add(delay)}
}

func (r *record) encode() (string, error) {
	text, err := json.Marshal(r)
	if err != nil {
		return "", fmt.Errorf("encoding the deletion: %w", err)
	}
	return string(text), nil
}

// parseRecord reads the annotation of the child with that UID. It accepts
// nothing that it does not fully understand, since the result deletes an object.
func parseRecord(text string, uid types.UID) (*record, error) {
	var r record
	strict, err := strictjson.UnmarshalStrict([]byte(text), &r)
	switch {
	case err != nil:
		return nil, fmt.Errorf("it cannot be read: %w", err)
	case r.Version != recordVersion:
		return nil, fmt.Errorf("its version is %d, and only %d is known", r.Version, recordVersion)
	case len(strict) > 0:
		return nil, fmt.Errorf("it cannot be read: %w", strict[0])
	case r.UID != uid:
		return nil, errors.New("it was recorded for an object with another UID")
	// The bounds leave room to add any time.Duration to requestedAt and still
	// have a year of four digits.
	case !between(r.RequestedAt, 1970, 9000):
		return nil, errors.New("requestedAt is missing or out of range")
	case !between(r.DeleteAt, 1970, 9999):
		return nil, errors.New("deleteAt is missing or out of range")
	case r.DeleteAt.Before(r.RequestedAt):
		return nil, errors.New("deleteAt is before requestedAt")
	}
	r.RequestedAt, r.DeleteAt = r.RequestedAt.UTC(), r.DeleteAt.UTC()
	return &r, nil
}

func between(t time.Time, firstYear, lastYear int) bool {
	year := t.UTC().Year()
	return firstYear <= year && year <= lastYear
}
