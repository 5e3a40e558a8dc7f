package kubeapi

import (
	"errors"
	"net/http"
	"regexp"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/duckwatch/duckwatch/internal/kube/kinds"
	"github.com/duckwatch/duckwatch/internal/kube/shape"
)

// Code returns the server's code for an error, or 0 if it gave none.
func Code(err error) int {
	if status, ok := errors.AsType[*apierrors.StatusError](err); ok {
		return int(status.ErrStatus.Code)
	}
	return 0
}

// Denied reports whether the server refused a request for who made it.
func Denied(err error) bool {
	return Code(err) == http.StatusForbidden || Code(err) == http.StatusUnauthorized
}

// Unreachable reports whether a request failed with no word from the API server
// itself, as it does while the server or the load balancer before it is down.
func Unreachable(err error) bool {
	if code := Code(err); code != 0 {
		return isBadGateway(code)
	}
	return err != nil && !errors.Is(err, shape.ErrGarbled)
}

func isBadGateway(code int) bool {
	return code == http.StatusBadGateway || code == http.StatusServiceUnavailable || code == http.StatusGatewayTimeout
}

// maxRetryAfter keeps one bad header from parking a request for good.
const maxRetryAfter = time.Minute

// RetryAfter returns how long the server asked to be left alone, or zero.
func RetryAfter(err error) time.Duration {
	seconds, _ := apierrors.SuggestsClientDelay(err)
	return min(time.Duration(seconds)*time.Second, maxRetryAfter)
}

var missingRight = regexp.MustCompile(`(?s)User "([^"]+)" cannot (\S+) resource "([^"]+)" in API group "[^"]*"` +
	`(?: in the namespace "[^"]*"| at the cluster scope)?(?:: (.*))?$`)

// DenialOf reads an error for which Denied holds. The request needed verb on resource.
func DenialOf(err error, verb string, resource kinds.Resource) kinds.Denial {
	if match := missingRight.FindStringSubmatch(err.Error()); match != nil && match[2] == verb && match[3] == resource.Resource {
		return kinds.Denial{Verb: verb, User: match[1], Remark: match[4]}
	}
	if as, ok := errors.AsType[*impersonationError](err); ok {
		return kinds.Denial{Verb: verb, User: as.caller, Impersonate: as.identity}
	}
	return kinds.Denial{Verb: verb, Cause: err.Error(), Unauthenticated: Code(err) == http.StatusUnauthorized}
}
