package apply

import (
	"strings"

	"github.com/duckwatch/duckwatch/internal/apply"
)

// Keep marks a child to be let go instead of deleted, when it is pruned and when its parent goes. It
// gets no owner reference. Namespaces, CustomResourceDefinitions and PersistentVolumeClaims are kept
// unless they are marked with [Delete].
//
// Like the other marks it sets an annotation, here duckwatch.dev/prune: keep, and returns the child.
func Keep[T Object](child T) T { return annotate(child, apply.PruneKey, apply.Keep) }

// Delete marks a child of a kind that is otherwise kept to be deleted like any other, with
// duckwatch.dev/prune: delete. A Namespace takes all that is in it along.
func Delete[T Object](child T) T { return annotate(child, apply.PruneKey, apply.Delete) }

// Recreate marks a child that may be deleted and created again, with duckwatch.dev/recreate: "true".
// That happens only if the server refuses a change for nothing but immutable fields.
func Recreate[T Object](child T) T { return annotate(child, apply.RecreateKey, "true") }

// OnlyAtCreation marks declared fields that the set gives their first value and then leaves to others,
// such as "spec.replicas" under an autoscaler, or "stringData.password". A path goes through maps,
// and not through lists. The annotation is duckwatch.dev/only-at-creation, with commas between the paths.
func OnlyAtCreation[T Object](child T, paths ...string) T {
	apply.Annotate(child, apply.AtCreationKey, func(earlier string) string {
		return strings.Trim(earlier+","+strings.Join(paths, ","), ",")
	})
	return child
}

func annotate[T Object](child T, key, value string) T {
	apply.Annotate(child, key, func(string) string { return value })
	return child
}
