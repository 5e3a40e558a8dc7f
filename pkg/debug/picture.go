package debug

import (
	"cmp"
	"slices"

	"github.com/duckwatch/duckwatch/pkg/tracker"
)

const (
	maxNodes  = 8
	rowHeight = 62
)

// A picture lays out an observer on the left and a row for each reference on the
// right. The template holds the horizontal measures.
type picture struct {
	Height, Middle int
	Nodes          []node
	// Omitted counts the references that have no row.
	Omitted int
}

type node struct {
	tracker.ReferenceStatus
	// Y is the middle of the row.
	Y int
	// Wake is the latest wake through this reference, or nil.
	Wake *tracker.Cause
}

// draw gives the rows to the references that fail, and then to those that woke
// the observer last. The wakes have the latest first.
func draw(references []tracker.ReferenceStatus, wakes []tracker.Cause) picture {
	latest := map[tracker.Dependency]int{}
	for i, wake := range slices.Backward(wakes) {
		latest[wake.Reference] = i
	}
	rank := func(r tracker.ReferenceStatus) int {
		if i, ok := latest[r.Dependency]; ok {
			return i
		}
		return len(wakes)
	}
	chosen := slices.Clone(references)
	slices.SortStableFunc(chosen, func(a, b tracker.ReferenceStatus) int {
		return cmp.Or(
			cmp.Compare(min(severityOf(a.State), waiting), min(severityOf(b.State), waiting)),
			cmp.Compare(rank(a), rank(b)),
		)
	})
	chosen = chosen[:min(len(chosen), maxNodes)]

	p := picture{Height: len(chosen) * rowHeight, Omitted: len(references) - len(chosen)}
	p.Middle = p.Height / 2
	for row, r := range chosen {
		n := node{ReferenceStatus: r, Y: row*rowHeight + rowHeight/2}
		if i, ok := latest[r.Dependency]; ok {
			n.Wake = &wakes[i]
		}
		p.Nodes = append(p.Nodes, n)
	}
	return p
}
