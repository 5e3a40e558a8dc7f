package apply

import (
	"k8s.io/apimachinery/pkg/runtime/schema"
	utiljson "k8s.io/apimachinery/pkg/util/json"

	"github.com/duckwatch/duckwatch/internal/apply"
)

// An Option configures [NewSet].
type Option func(*apply.Options)

// Anywhere lets the set of a namespaced parent have children in other namespaces, and of
// cluster-scoped kinds, with the controller's own rights. Do not use it where whoever writes
// the parent chooses the children.
func Anywhere() Option { return func(o *apply.Options) { o.Anywhere = true } }

// ReadyWhen replaces the rule for when the children of a kind are ready. T is any struct that their
// JSON decodes into, or unstructured.Unstructured. The rule is also called between passes, so
// that the parent is woken only when its answer changes. It must therefore be quick, and write
// nothing.
func ReadyWhen[T any](kind schema.GroupKind, ready func(*T) bool) Option {
	return func(o *apply.Options) {
		if o.Rules == nil {
			o.Rules = map[schema.GroupKind]apply.Rule{}
		}
		o.Rules[kind] = func(document []byte) (bool, error) {
			var child T
			if err := utiljson.Unmarshal(document, &child); err != nil {
				return false, err
			}
			return ready(&child), nil
		}
	}
}
