package kubeapi

import (
	"encoding/json"
	"fmt"
	"io"
	"math"
	"net/http"
	"strconv"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	cbor "k8s.io/apimachinery/pkg/runtime/serializer/cbor/direct"
)

const (
	// The refusal of a write may quote a whole pod template, twice.
	maxErrorBody  = 1 << 20
	maxErrorText  = 200
	protobufMagic = "k8s\x00"
	cborMagic     = "\xd9\xd9\xf7"
)

// statusOf reads a failed response. If that is no Status, apierrors.IsUnexpectedServerError holds, as it
// does for client-go's errors.
func (c *Client) statusOf(resp *http.Response) *apierrors.StatusError {
	body, _ := io.ReadAll(io.LimitReader(resp.Body, maxErrorBody)) // the code is enough to go on
	status, ok := decodeStatus(body)
	if !ok {
		status = metav1.Status{Status: metav1.StatusFailure, Message: c.describeOther(resp.StatusCode, body)}
		status.Details = &metav1.StatusDetails{Causes: []metav1.StatusCause{{Type: metav1.CauseTypeUnexpectedServerResponse}}}
	}
	status.Message = c.redactor.Replace(status.Message)
	status.Code = int32(resp.StatusCode) // three digits
	if seconds, err := strconv.ParseInt(resp.Header.Get("Retry-After"), 10, 64); err == nil && seconds > 0 {
		if status.Details == nil {
			status.Details = &metav1.StatusDetails{}
		}
		status.Details.RetryAfterSeconds = int32(min(seconds, math.MaxInt32)) // clamped
	}
	return &apierrors.StatusError{ErrStatus: status}
}

// describeOther words a failed response that is no Status. Another cluster's address may be
// any that a tenant chose, and the tenant reads the error, so nothing from there is quoted.
func (c *Client) describeOther(code int, body []byte) string {
	answered := strings.TrimSpace(fmt.Sprintf("the server answered %d %s", code, http.StatusText(code)))
	if c.Cluster != "" {
		return answered + ", and not with a Status"
	}
	text := c.redactor.Replace(string(body)) // before it is cut short
	return fmt.Sprintf("%s: %q", answered, strings.TrimSpace(strings.ToValidUTF8(text[:min(len(text), maxErrorText)], "")))
}

func decodeStatus(body []byte) (metav1.Status, bool) {
	var status metav1.Status
	if envelope, ok := strings.CutPrefix(string(body), protobufMagic); ok {
		var unknown runtime.Unknown
		ok = unknown.Unmarshal([]byte(envelope)) == nil && unknown.Kind == "Status" && status.Unmarshal(unknown.Raw) == nil
		return status, ok
	}
	unmarshal := json.Unmarshal
	if strings.HasPrefix(string(body), cborMagic) {
		unmarshal = cbor.Unmarshal
	}
	ok := unmarshal(body, &status) == nil && status.Kind == "Status" && status.Message != ""
	return status, ok
}
