package children

import (
	"slices"

	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/internal/failure"
)

// A scope is the namespaces in which children are looked for.
type scope struct {
	namespaces []string
	// firm is false for the namespace of injection.WithNamespaceScope.
	firm bool
}

var everywhere = &scope{[]string{source.AllNamespaces}, true}

func (c *core) namespaces() []string { return c.scope.Load().namespaces }

// widenFor takes the namespace of a parent. Injection's scope says nothing of the children
// of a parent outside it, such as a cluster-scoped one, so they are looked for everywhere.
func (c *core) widenFor(namespace string) {
	current := c.scope.Load()
	if current.firm || slices.Contains(current.namespaces, namespace) {
		return
	}
	c.leadership.Lock()
	defer c.leadership.Unlock()
	if c.scope.CompareAndSwap(current, everywhere) && c.buckets.Len() > 0 && c.ctx.Err() == nil {
		c.reset()
		c.startWatches()
	}
}

// inScope takes "" for an object that has no namespace, which every watch of its kind has.
func inScope(watched, namespace string) bool {
	return watched == source.AllNamespaces || watched == namespace || namespace == ""
}

// covers fails for a namespace that is not watched.
func (c *core) covers(namespace string) error {
	if slices.ContainsFunc(c.namespaces(), func(watched string) bool { return inScope(watched, namespace) }) && (namespace != "" || !c.restricted) {
		return nil
	}
	return failure.New(failure.Refused, "%s children in namespace %q are not watched; add it to children.WithNamespaces",
		c.config.Child.Kind, namespace)
}
