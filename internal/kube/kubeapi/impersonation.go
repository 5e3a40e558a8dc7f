package kubeapi

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/transport"
)

// As returns a client that shares this one's sockets, and impersonates a user. Only the
// original may Discover.
func (c *Client) As(user rest.ImpersonationConfig) *Client {
	as := c.Over(new(*c.http))
	as.user = user
	as.http.Transport = transport.NewImpersonatingRoundTripper(transport.ImpersonationConfig(user), cmp.Or(c.http.Transport, http.DefaultTransport))
	return as
}

// An impersonationError is the server's refusal to let caller act as identity.
type impersonationError struct {
	*apierrors.StatusError
	caller, identity string
}

func (e *impersonationError) Unwrap() error { return e.StatusError }

var missingImpersonation = regexp.MustCompile(`is forbidden: User "([^"]+)" cannot impersonate`)

// explainImpersonation names all that the caller needs the right to impersonate. The server
// names one part at most, and with constrained impersonation it names the object that was
// asked for instead.
func (c *Client) explainImpersonation(status *apierrors.StatusError) error {
	match := missingImpersonation.FindStringSubmatch(status.ErrStatus.Message)
	if match == nil || c.user.UserName == "" {
		return status
	}
	parts := []string{fmt.Sprintf("users %.128q", c.user.UserName)}
	if account, ok := strings.CutPrefix(c.user.UserName, "system:serviceaccount:"); ok {
		namespace, name, _ := strings.Cut(account, ":")
		parts[0] = fmt.Sprintf("serviceaccounts %.128q in namespace %.63s", name, namespace)
	}
	for _, group := range c.user.Groups {
		parts = append(parts, fmt.Sprintf("groups %.128q", group))
	}
	if c.user.UID != "" {
		parts = append(parts, fmt.Sprintf("uids %.128q", c.user.UID))
	}
	for _, key := range slices.Sorted(maps.Keys(c.user.Extra)) {
		parts = append(parts, "userextras/"+key)
	}
	return &impersonationError{status, match[1], fmt.Sprintf("%.500s", strings.Join(parts, " and "))}
}
