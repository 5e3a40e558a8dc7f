package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/duckwatch/duckwatch/internal/testenv"
)

// A size is the number of pods, and of custom objects.
type size int

// of scales a count that is given for the full size.
func (s size) of(count int) int { return max(1, count*int(s)/fullSize) }

// A work is one task that every contender does, with the same answer.
type work struct {
	name string
	// -only selects it by its name or its group.
	group string
	// plane names its control plane. Works that follow each other share one of the same name.
	plane      string
	seeds      []seed
	contenders []contender
	// want is the right answer.
	want func() string
	// drive, if set, makes the writes that the contenders follow. They then run
	// side by side, and it starts once all are ready.
	drive func(testenv.TB, *cluster)
	// reset, if set, undoes those writes before each run.
	reset func(testenv.TB, *cluster)
	// alone, if set, is the whole of one run of the only contender.
	alone func(testenv.TB) figures
}

// A contender does a work, in a process of its own.
type contender struct {
	name string
	run  func(*trial) (answer string)
}

const (
	ours         = "duckwatch"
	oursSmall    = "duckwatch, small struct"
	knative      = "Knative"
	dynamics     = "dynamic informer"
	metadatas    = "controller-runtime"
	bareWatch    = "bare watch"
	oursWhole    = "duckwatch, whole Pod"
	tuned        = "tuned controller-runtime"
	defaultCache = "default controller-runtime"
	stockManager = "ctrl.NewManager"
	perName      = "an informer for each name"
	oneInformer  = "one informer"
	scaleGroup   = "scale"
	// scaleFactor is how many times more pods the scale group has.
	scaleFactor = 10
)

// works lists the works in the order they run. Seeding only adds, so those that
// need less come first.
func works(s size) []work {
	n := int(s)
	all := append(slices.Concat([]work{bindingsWork(s.of(2000))}, secretWorks(s), operatorWorks(s), setWorks(s)),
		selectorWork(s.of(10_000)),
		exactWork(s.of(100_000)),
		unreadWork(s.of(10_000)),
		latencyWork(s.of(2000)),
		fillLatencyWork(s.of(2000)),
		bulkWork("bulk", 0),
		bulkWork("bulk-waiting", time.Minute),
		replicasWork(),
		pathsWork(),
		identitiesWork(s.of(1000), time.Duration(s.of(60))*time.Second),
		clustersWork("clusters", s.of(90), 0),
		clustersWork("clusters-hanging", s.of(90), s.of(10)),
		namesWork(n),
		trackWork("track", "track", n, false),
		trackWork("track-paged", "track", n, true),
	)
	for _, l := range layouts {
		for _, references := range curvePoints {
			if references <= n {
				all = append(all, costWork(n, references, l))
			}
		}
	}
	return append(all,
		blockingWork(n),
		listGrowthWork(n),
		referenceGrowthWork(max(s.of(1000), 50)),
		noisyWork(s.of(4000), s.of(9000)),
		restartWork(n, s.of(4000)),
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
