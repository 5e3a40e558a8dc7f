package kubeapi

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"path"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/duckwatch/duckwatch/internal/kube/apipath"
)

// Absent reports whether the error of a request, be it a Client's or client-go's, is the API
// server's own word that the named object of a resource does not exist. apierrors.IsNotFound
// also holds for a gateway's 404, for a kind that is not served, and for a missing namespace.
func Absent(err error, resource schema.GroupResource, name string) bool {
	status, ok := errors.AsType[*apierrors.StatusError](err)
	// For a body that is no Status, client-go makes one up that names the object.
	if !ok || Code(status) != http.StatusNotFound || status.ErrStatus.Details == nil || apierrors.IsUnexpectedServerError(status) {
		return false
	}
	about := status.ErrStatus.Details
	plural, _, _ := strings.Cut(about.Kind, "/") // a subresource may follow
	switch {
	case path.Base(about.Name) != name: // the metrics API puts the namespace first
		return false
	case resource.Group == "":
		return about.Group == "" && plural == resource.Resource
	case about.Group == "":
		// An aggregated API that presents core objects, as metrics or as projects, passes on their errors.
		return plural == resource.Resource || plural == "namespaces"
	}
	return about.Group == resource.Group
}

// GuardAbsence returns a transport for somebody else's client, whose callers take any 404 to mean
// that their object is absent. A 404 becomes a 503 unless the server has said that, or unserved
// confirms that the whole resource has gone.
func (c *Client) GuardAbsence(next http.RoundTripper, unserved func(context.Context, schema.GroupVersionResource) bool) http.RoundTripper {
	return &absenceGuard{next, c, unserved}
}

type absenceGuard struct {
	next     http.RoundTripper
	client   *Client
	unserved func(context.Context, schema.GroupVersionResource) bool
}

// WrappedRoundTripper lets client-go reach the connections underneath.
func (g *absenceGuard) WrappedRoundTripper() http.RoundTripper { return g.next }

func (g *absenceGuard) RoundTrip(r *http.Request) (*http.Response, error) {
	resp, err := g.next.RoundTrip(r)
	if err != nil || resp.StatusCode != http.StatusNotFound {
		return resp, err
	}
	// Programs find out by a 404 whether the server has any other subresource.
	named := slices.DeleteFunc(slices.Collect(apipath.Readings(r.URL.Path)), func(p apipath.Path) bool {
		return p.Name == "" || !slices.Contains([]string{"", "status", "scale", "eviction"}, p.Subresource)
	})
	if len(named) == 0 {
		return resp, nil
	}
	var read bytes.Buffer
	body := resp.Body
	defer body.Close()
	resp.Body = io.NopCloser(io.TeeReader(body, &read))
	status := g.client.statusOf(resp)
	resp.Body = io.NopCloser(&read)
	absent := func(p apipath.Path) bool {
		return Absent(status, p.Resource.GroupResource(), p.Name) || p.Namespace != "" && Absent(status, namespaces, p.Namespace)
	}
	served := func(p apipath.Path) bool { return !g.unserved(r.Context(), p.Resource) }
	if slices.ContainsFunc(named, absent) || !slices.ContainsFunc(named, served) {
		return resp, nil
	}
	message := fmt.Sprintf("the request for %s %.300q got a 404 that is not the API server's word about it, and may be a gateway's: %v",
		named[0].Resource.GroupResource(), named[0].Name, status)
	return withStatus(resp, apierrors.NewServiceUnavailable(message).ErrStatus), nil
}

var namespaces = schema.GroupResource{Resource: "namespaces"}
