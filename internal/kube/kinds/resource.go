package kinds

import (
	"cmp"
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/duckwatch/duckwatch/internal/failure"
)

// A Resource is where the server serves one kind at one version.
type Resource struct {
	schema.GroupVersionResource
	Kind       string
	Namespaced bool
	Watchable  bool
	// Cluster is the name of its cluster, unless that is the factory's own.
	Cluster string
}

// A Scope is what one request covers. The zero Scope is the whole cluster.
type Scope struct {
	Namespace, Name, Selector string
}

// Width is "name", "namespace" or "cluster", as statuses and metrics spell it.
func (s Scope) Width() string {
	switch {
	case s.Name != "":
		return "name"
	case s.Namespace != "":
		return "namespace"
	}
	return "cluster"
}

// GroupVersionKind returns the kind, at the resource's version.
func (r Resource) GroupVersionKind() schema.GroupVersionKind {
	return r.GroupVersion().WithKind(r.Kind)
}

// RESTMapping returns the resource in apimachinery's terms.
func (r Resource) RESTMapping() *meta.RESTMapping {
	mapping := &meta.RESTMapping{Resource: r.GroupVersionResource, GroupVersionKind: r.GroupVersionKind(), Scope: meta.RESTScopeRoot}
	if r.Namespaced {
		mapping.Scope = meta.RESTScopeNamespace
	}
	return mapping
}

// Describe names the objects in a scope, as RBAC rules would.
func (r Resource) Describe(s Scope) string {
	if r.Cluster != "" {
		return fmt.Sprintf("%s of cluster %.64q", r.describe(s), r.Cluster)
	}
	return r.describe(s)
}

func (r Resource) describe(s Scope) string {
	text := r.GroupResource().String()
	switch {
	case s.Name != "":
		text += fmt.Sprintf(" %.300q", s.Name)
	case s.Selector != "":
		text += fmt.Sprintf(" matching %.300q", s.Selector)
	}
	switch {
	case s.Namespace != "":
		return text + " in namespace " + s.Namespace
	case r.Namespaced:
		return text + " in all namespaces"
	}
	return text + " at cluster scope"
}

// A Denial is the server's refusal of a request.
type Denial struct {
	// Verb is the one that the request needed, and User who lacks it, if known.
	Verb, User string
	// Remark is what the authorizer added, such as a role that does not exist.
	Remark string
	// Cause is set if granting the verb would be no cure. It is the server's text.
	Cause string
	// Unauthenticated says that the server rejected the credentials themselves.
	Unauthenticated bool
	// Impersonate is set if User lacks the right to impersonate it, and says what that is.
	Impersonate string
}

// Advice says what is wrong, and how to cure it.
func (d Denial) Advice() string {
	switch {
	case d.Unauthenticated:
		return "the API server rejects the controller's credentials (" + d.Cause + "); renew them"
	case d.Impersonate != "":
		return "impersonation is forbidden; grant impersonate on " + d.Impersonate + " to " + d.User
	case d.Cause != "":
		return "forbidden: " + d.Cause
	}
	verbs := "get, list and watch"
	if d.Verb == "create" || d.Verb == "patch" || d.Verb == "delete" {
		verbs = d.Verb
	}
	advice := "forbidden; grant " + verbs + " on it to " + cmp.Or(d.User, "the controller's identity")
	if d.Remark != "" {
		advice += " (" + d.Remark + ")"
	}
	return advice
}

// Forbidden is the error for a denial.
func (r Resource) Forbidden(s Scope, d Denial) error {
	err := failure.New(failure.Forbidden, "cannot %s %s: %s", d.Verb, r.Describe(s), d.Advice())
	if d.Impersonate != "" {
		return err.Also(failure.ErrCannotImpersonate)
	}
	return err
}

// Unavailable is the error for a scope that the server does not serve.
func (r Resource) Unavailable(s Scope, cause string) error {
	return failure.New(failure.Unavailable, "cannot read %s: %s", r.Describe(s), cause)
}

// ErrUnwatchable is matched by the error for a kind that has no watch verb.
var ErrUnwatchable = errors.New("the server has no watch verb for it")

// Unwatchable is that error.
func (r Resource) Unwatchable() error {
	return failure.New(failure.Unavailable,
		"cannot watch %s: %v; read it with tracker.GetLive", r.GroupResource(), ErrUnwatchable).Also(ErrUnwatchable)
}

// Missing is the error for an object that does not exist.
func (r Resource) Missing(namespace, name string) error {
	return failure.Missing(r.GroupResource(), namespace, name)
}
