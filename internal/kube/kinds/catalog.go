// Package kinds turns the kind that a reference names into the resource that
// serves it, and words the errors about both. It does no I/O.
package kinds

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/duckwatch/duckwatch/internal/failure"
)

// An Entry is one kind at one version, with the other names that it goes by.
type Entry struct {
	Resource
	Aliases []string
}

// A Catalog is what discovery said at one moment. It is immutable.
type Catalog struct {
	entries []Entry
	broken  map[schema.GroupVersion]string
	// Cluster is the name of one that is not the factory's own. It is set before any use.
	Cluster string
}

// NewCatalog takes the entries with each group's preferred version first, and
// the server's cause for each group version whose discovery fails.
func NewCatalog(entries []Entry, broken map[schema.GroupVersion]string) *Catalog {
	return &Catalog{entries: entries, broken: broken}
}

// Resolve finds the resource of a kind, at its preferred version if it names
// none. Of several resources with that kind, it takes one that can be watched.
// The error is failure.UnknownKind, or failure.Unavailable when a broken group
// might hold the kind.
func (c *Catalog) Resolve(kind schema.GroupVersionKind) (Resource, error) {
	var served []string
	var unwatchable *Resource
	for i := range c.entries {
		switch e := &c.entries[i]; {
		case e.Kind != kind.Kind || e.Group != kind.Group:
		case kind.Version != "" && kind.Version != e.Version:
			served = append(served, e.Version)
		case e.Watchable:
			return e.Resource, nil
		case unwatchable == nil:
			unwatchable = &e.Resource
		}
	}
	if unwatchable != nil {
		return *unwatchable, nil
	}
	if err := c.outage(kind, len(served) > 0); err != nil {
		return Resource{}, err
	}
	if len(served) > 0 {
		return Resource{}, failure.New(failure.UnknownKind, "unknown kind %q in %s; the versions served are %s",
			kind.Kind, c.groupOf(kind), strings.Join(served, ", "))
	}
	return Resource{}, failure.New(failure.UnknownKind, "unknown kind %q in %s; %s", kind.Kind, c.groupOf(kind), c.advice(kind))
}

// outage returns an error if the kind may be hidden by failing discovery.
func (c *Catalog) outage(kind schema.GroupVersionKind, servedElsewhere bool) error {
	byVersion := func(a, b schema.GroupVersion) int { return cmp.Compare(a.Version, b.Version) }
	for _, gv := range slices.SortedFunc(maps.Keys(c.broken), byVersion) {
		if gv.Group == kind.Group && (gv.Version == kind.Version || !servedElsewhere) {
			return failure.New(failure.Unavailable, "cannot look up kind %q: discovery of %s is failing: %s",
				kind.Kind, gv, c.broken[gv])
		}
	}
	return nil
}

// advice names the likeliest intended kind: another spelling in the same
// group, then the same spelling in another group, then both mistakes at once.
func (c *Catalog) advice(kind schema.GroupVersionKind) string {
	var best *Entry
	bestScore := 0
	for i := range c.entries {
		e := &c.entries[i]
		if !e.goesBy(kind.Kind) {
			continue
		}
		score := 1
		if e.Kind == kind.Kind {
			score = 2
		}
		if e.Group == kind.Group {
			return fmt.Sprintf("did you mean %q?", e.Kind)
		}
		if score > bestScore {
			best, bestScore = e, score
		}
	}
	if best == nil {
		return "install its CustomResourceDefinition, or correct the reference"
	}
	return fmt.Sprintf("did you mean %q in %s?", best.Kind, best.GroupVersion())
}

func (e *Entry) goesBy(name string) bool {
	same := func(s string) bool { return strings.EqualFold(s, name) }
	return same(e.Kind) || same(e.Resource.Resource) || slices.ContainsFunc(e.Aliases, same)
}

func (c *Catalog) groupOf(kind schema.GroupVersionKind) string {
	text := "group " + kind.Group
	if kind.Version != "" {
		text = kind.GroupVersion().String()
	} else if kind.Group == "" {
		text = "the core group"
	}
	if c.Cluster != "" {
		text += fmt.Sprintf(" of cluster %.64q", c.Cluster)
	}
	return text
}

// KindFor returns the kind that a resource serves, or failure.UnknownKind.
func (c *Catalog) KindFor(resource schema.GroupVersionResource) (schema.GroupVersionKind, error) {
	for i := range c.entries {
		if e := &c.entries[i]; e.GroupVersionResource == resource {
			return e.GroupVersionKind(), nil
		}
	}
	kind := resource.GroupVersion().WithKind(resource.Resource)
	if err := c.outage(kind, true); err != nil {
		return schema.GroupVersionKind{}, err
	}
	return schema.GroupVersionKind{}, failure.New(failure.UnknownKind, "unknown resource %q in %s; %s", resource.Resource, c.groupOf(kind), c.advice(kind))
}
