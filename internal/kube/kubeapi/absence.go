package kubeapi

import (
	"errors"
	"net/http"
	"path"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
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
