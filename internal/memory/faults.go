package memory

import (
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/duckwatch/duckwatch/internal/failure"
	"github.com/duckwatch/duckwatch/internal/kinds"
	"github.com/duckwatch/duckwatch/internal/source"
)

// access says where one kind may be read. The zero value allows everywhere.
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

// SetAccess allows or forbids reads of a kind in one namespace, or, for "" and
// source.AllNamespaces, everywhere.
func (s *Source) SetAccess(gk schema.GroupKind, namespace string, allowed bool) {
	s.change(func() {
		if namespace == "" || namespace == source.AllNamespaces {
			s.access[gk] = &access{deniedByDefault: !allowed, allowed: map[string]bool{}}
			return
		}
		if s.access[gk] == nil {
			s.access[gk] = &access{allowed: map[string]bool{}}
		}
		s.access[gk].allowed[namespace] = allowed
	})
}

// SetFault makes reads of a kind failure.Pending or failure.Unavailable, or,
// for "", neither.
func (s *Source) SetFault(gk schema.GroupKind, reason failure.Reason) {
	s.change(func() { s.faults[gk] = reason })
}

// admit returns why q cannot be served, given that its kind is known.
func (s *Source) admit(q source.Query, v view, verb string) error {
	gk := q.Kind.GroupKind()
	if err := v.resource.Admit(q); err != nil {
		return err
	}
	switch {
	case s.faults[gk] == failure.Unavailable:
		return v.resource.Unavailable(v.scope, "the test has broken this kind")
	case !s.access[gk].allows(v.scope.Namespace):
		return v.resource.Forbidden(v.scope, kinds.Denial{Verb: verb})
	}
	return nil
}
