// Package plan decides which watches should run, and how entries are filled. Its
// functions are pure: each takes its own last answer, so that demand near a
// threshold does not move the plan back and forth. docs/architecture.md prints
// the rules, and test/bench/README.md has the costs behind them.
package plan

// A Width is how much one watch covers.
type Width int8

// The widths, narrowest first. A selector's own watch counts as the narrowest.
const (
	Name Width = iota + 1
	Namespace
	Cluster
)

const (
	// One watch replaces the narrow ones of a namespace above so many, until few.
	namespaceAbove, namespaceUntil = 16, 4
	// A kind has too many watches above so many, until few would do.
	kindAbove, kindUntil = 32, 8
	// noisyAbove replaces both thresholds where the wide watch has proved noisy.
	noisyAbove = 80
	// maxFallback is the most watches that may stand in for a failing wide one. If
	// the kind itself is broken they will all fail too, and all keep retrying.
	maxFallback = 500
)

// A Demand is what one wide watch would replace.
type Demand struct {
	// Watches is how many it would replace: a namespace's names and selectors, or
	// the sum of Needed over a kind's namespaces.
	Watches int
	// Room is how many more watches the limit allows.
	Room int
	// Noisy says that the wide watch has lately been Noisy.
	Noisy bool
}

func (d Demand) exceeds(above, until int, previous bool) bool {
	switch {
	case previous && d.Watches > d.Room+1:
		return true // the narrower watches would be refused
	case d.Noisy:
		return d.Watches > noisyAbove
	}
	return d.Watches > above || previous && d.Watches > until
}

// ManyReferences reports whether a namespace has too many names and selectors to
// watch each. Cluster-scoped names and selectors over all namespaces count as one
// more namespace.
func ManyReferences(d Demand, previous bool) bool {
	return d.exceeds(namespaceAbove, namespaceUntil, previous)
}

// Needed is how many watches a namespace counts for in its kind's demand.
func Needed(references int, manyReferences bool) int {
	if manyReferences {
		return 1
	}
	return references
}

// ManyWatches reports whether a kind would have too many watches if each
// namespace went its own way.
func ManyWatches(d Demand, previous bool) bool { return d.exceeds(kindAbove, kindUntil, previous) }

// A Scope is the state of a namespace or the cluster.
type Scope struct {
	// Width is Namespace or Cluster, and Widest what the options allow.
	Width, Widest Width
	References    int
	// ManyReferences is the scope's own, and ManyWatches its kind's.
	ManyReferences, ManyWatches bool
	// Starting is set for a while after the function of that name has held.
	Starting bool
}

// Wide reports whether one watch should cover the scope. That of a namespace runs
// only while there is none for the cluster, or that one is forbidden or failing.
func Wide(s Scope, previous bool) bool {
	switch {
	case s.Width > s.Widest:
		return false
	case s.Width == Cluster:
		return s.ManyReferences || s.ManyWatches || s.Starting
	}
	return s.References > 0 && (s.ManyReferences || s.Starting || s.ManyWatches && (s.References > 1 || previous))
}

// FallsBack reports whether narrower watches should be tried in place of a wide
// one that the server keeps failing.
func FallsBack(d Demand) bool { return d.Watches <= min(maxFallback, d.Room) }
