package main

import (
	"fmt"

	"github.com/duckwatch/duckwatch/internal/testenv"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

// A size is the number of pods, and of custom objects.
type size int

// of scales a count that is given for the full size.
func (s size) of(count int) int { return max(1, count*int(s)/fullSize) }

// A work is one task that every contender does, with the same answer.
type work struct {
	name string
	// group is what -only selects it by.
	group string
	// pods and widgets are how many it needs seeded.
	pods, widgets int
	contenders    []contender
	// want is the right answer.
	want func() string
	// drive, if set, makes the writes that the contenders follow. They then run
	// side by side, and it starts once all are ready.
	drive func(testenv.TB, *cluster)
}

// A contender does a work, in a process of its own.
type contender struct {
	name string
	run  func(*trial) (answer string)
}

const (
	ours       = "duckwatch"
	oursSmall  = "duckwatch, small struct"
	knative    = "Knative"
	dynamics   = "dynamic informer"
	metadatas  = "controller-runtime"
	bareWatch  = "bare watch"
	byName     = "duckwatch, names only"
	byNS       = "duckwatch, up to namespaces"
	scaleGroup = "scale"
	// scaleFactor is how many times more pods the scale group has.
	scaleFactor = 10
)

// curvePoints are the counts of references on the cost curve, at full size.
var curvePoints = []int{1, 10, 100, 1000, 10_000}

// works lists the works in the order they run. Seeding only adds, so those that
// need less come first.
func works(s size) []work {
	n := int(s)
	all := []work{
		selectorWork(s.of(10_000)),
		exactWork(s.of(100_000)),
		unreadWork(s.of(10_000)),
		latencyWork(s.of(2000)),
		namesWork(n),
		trackWork("track", "track", n, false),
		trackWork("track-paged", "track", n, true),
	}
	for _, references := range curvePoints {
		if references <= n {
			all = append(all, costWork(n, references, packed))
		}
	}
	return append(all,
		costWork(n, 100, spread),
		rungWork("namespace", n, namespaceOf(0), namespaces),
		rungWork("cluster", n, tracker.AllNamespaces, 1),
		startWork(n),
		listWork(n),
		trackWork("scale", scaleGroup, scaleFactor*n, false),
		trackWork("scale-paged", scaleGroup, scaleFactor*n, true),
	)
}

func findContender(s size, workName, name string) (contender, error) {
	for _, w := range works(s) {
		for _, c := range w.contenders {
			if w.name == workName && c.name == name {
				return c, nil
			}
		}
	}
	return contender{}, fmt.Errorf("work %q has no contender %q", workName, name)
}
