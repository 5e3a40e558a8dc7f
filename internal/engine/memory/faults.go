package memory

import (
	"cmp"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/internal/failure"
	"github.com/duckwatch/duckwatch/internal/kube/kinds"
)

// A grantee is a user, who is empty for the cluster's own identity, and a kind.
type grantee struct {
	user string
	kind schema.GroupKind
}

// access says where one kind may be read and written. The zero value allows everywhere.
type access struct {
	deniedByDefault bool
	allowed         map[string]bool // the namespaces that were set one by one
}

// allows takes "" for the whole cluster, which needs every namespace.
func (a *access) allows(namespace string) bool {
	if a == nil {
		return true
	}
	if allowed, ok := a.allowed[namespace]; ok {
		return allowed
	}
	if namespace == "" {
		for _, allowed := range a.allowed {
			if !allowed {
				return false
			}
		}
	}
	return !a.deniedByDefault
}

// SetAccess allows or forbids a user the use of a kind in one namespace, or, for "" and
// source.AllNamespaces, everywhere.
func (s *Source) SetAccess(user string, kind schema.GroupKind, namespace string, allowed bool) {
	key := grantee{user, kind}
	s.change(func() {
		if namespace == "" || namespace == source.AllNamespaces {
			s.access[key] = &access{deniedByDefault: !allowed, allowed: map[string]bool{}}
			return
		}
		if s.access[key] == nil {
			s.access[key] = &access{allowed: map[string]bool{}}
		}
		s.access[key].allowed[namespace] = allowed
	})
}

// SetImpersonable says whether the factory's identity may act as a user.
func (s *Source) SetImpersonable(user string, allowed bool) {
	s.change(func() {
		if s.unimpersonable.Delete(user); !allowed {
			s.unimpersonable.Insert(user)
		}
	})
}

// SetFault makes reads of a kind failure.Pending or failure.Unavailable, or,
// for "", neither.
func (s *Source) SetFault(gk schema.GroupKind, reason failure.Reason) {
	s.change(func() { s.faults[gk] = reason })
}

// Authorize returns the error that a server would give a client's call, or nil. The namespace
// is empty for a cluster-scoped kind, and for a call about all namespaces.
func (s *Source) Authorize(user, verb string, kind schema.GroupKind, namespace string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	resource := schema.GroupResource{Group: kind.Group, Resource: guessResource(kind.WithVersion(""))}
	if k := s.kinds[kind]; k != nil {
		resource.Resource = k.resource
	}
	switch {
	case s.unreachable:
		return apierrors.NewServiceUnavailable(s.unreachableErr().Error())
	case s.unimpersonable.Has(user):
		return apierrors.NewForbidden(schema.GroupResource{Resource: "users"}, user, errors.New("the test has revoked the right to impersonate it"))
	case !s.access[grantee{user, kind}].allows(namespace):
		where := "at the cluster scope"
		if namespace != "" {
			where = fmt.Sprintf("in the namespace %q", namespace)
		}
		// These are the words of RBAC, from which the advice in an error is made.
		return apierrors.NewForbidden(resource, "", fmt.Errorf("User %q cannot %s resource %q in API group %q %s: the test has revoked that", //nolint:staticcheck // as above
			cmp.Or(user, "the controller's identity"), verb, resource.Resource, resource.Group, where))
	}
	return nil
}

func (s *Source) unreachableErr() error {
	return failure.New(failure.Unavailable, "cannot reach cluster %q: the test has not connected it", s.name)
}

// admit returns why q cannot be served, given that its kind is known.
func (s *Source) admit(q source.Query, v view, verb string) error {
	gk, user := q.Kind.GroupKind(), userOf(q)
	if err := q.Admit(v.resource); err != nil {
		return err
	}
	switch {
	case s.faults[gk] == failure.Unavailable:
		return v.resource.Unavailable(v.scope, "the test has broken this kind")
	case s.unimpersonable.Has(user):
		return v.resource.Forbidden(v.scope, kinds.Denial{Verb: verb, User: "the controller's identity", Impersonate: fmt.Sprintf("users %q", user)})
	case !s.access[grantee{user, gk}].allows(v.scope.Namespace):
		return v.resource.Forbidden(v.scope, kinds.Denial{Verb: verb, User: user})
	}
	return nil
}
