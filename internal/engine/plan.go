package engine

import (
	"slices"
	"time"
)

// A Rung is a width of watch.
type Rung int

// The rungs of the ladder. A selector's own watch is on the lowest.
const (
	RungName Rung = iota + 1
	RungNamespace
	RungCluster
)

// The ladder's thresholds; docs/performance.md has the costs behind them. Each
// pair is far apart so that demand near a threshold does not move the ladder.
const (
	// A space is watched whole above so many leaves, until it is down to few.
	busyAbove, busyUntil = 16, 4
	// Above so many watches a family is crowded, until few would do: each
	// namespace is then watched whole. If that is still too many, the cluster is.
	crowdedAbove, crowdedUntil = 64, 16
	// maxHeld also counts the watches that are waiting to hand over.
	maxHeld = 96
)

const (
	// The planner waits until no new leaf has come for planDelay, but no longer
	// than maxPlanDelay, so that a burst goes wide at once.
	planDelay    = 3 * time.Millisecond
	maxPlanDelay = 100 * time.Millisecond
	// maxUntried bounds a family's first attempts under way. All families share
	// one pace, and a thousand forbidden scopes must not hold up the others.
	maxUntried = 32
)

type planner struct {
	timer *time.Timer
	// first and last are when the pending plan was asked for, and last delayed.
	first, last time.Time
	// crowded is judged on the watches by name, and sprawling on those that are
	// left when each namespace has one.
	crowded, sprawling bool
	// untried counts, during a plan, the watches on their first attempt.
	untried int
}

// replan has the planner run soon.
func (f *family) replan() {
	if p := &f.planner; p.timer == nil && f.usable {
		p.first = time.Now()
		p.timer = f.after(planDelay, f.planWhenQuiet)
	}
}

func (f *family) demandGrew() {
	f.planner.last = time.Now()
	f.replan()
}

func (f *family) planWhenQuiet() {
	p := &f.planner
	if time.Since(p.last) < planDelay && time.Since(p.first) < maxPlanDelay {
		p.timer.Reset(planDelay)
		return
	}
	p.timer = nil
	if f.usable {
		f.plan()
	}
}

// plan starts the watches that demand calls for, and stops those that are not
// called for as soon as they serve nobody.
func (f *family) plan() {
	f.measure()
	f.planner.untried = 0
	for w := range f.watches() {
		if w.running() && !w.tried {
			f.planner.untried++
		}
	}
	f.planSpace(f.root)
	for _, s := range f.spaces {
		if s != f.root {
			f.planSpace(s)
		}
	}
}

// measure updates the judgements that have hysteresis.
func (f *family) measure() {
	p := &f.planner
	needed := 0
	for _, s := range f.spaces {
		s.busy = s.size() > busyAbove || s.busy && s.size() > busyUntil
		needed += s.watchesNeeded(false)
	}
	p.crowded = needed > crowdedAbove || p.crowded && needed > crowdedUntil

	needed = 0
	handingOver := 0
	for _, s := range f.spaces {
		needed += s.watchesNeeded(p.crowded && s != f.root)
		switch {
		case s.watch.denied(): // then the cluster would be too
		case s.callsForOne(p.crowded && s != f.root):
			handingOver += len(s.narrow)
		case s.watch != nil:
			handingOver++
		}
	}
	p.sprawling = needed > crowdedAbove || needed+handingOver > maxHeld || p.sprawling && needed > crowdedUntil
}

// callsForOne reports whether demand is best met by one watch on the whole
// space. When watches are crowded, any saving counts.
func (s *space) callsForOne(crowded bool) bool {
	return s.busy || s.selectors[""] != nil || crowded && (s.size() > 1 || s.wide)
}

func (s *space) watchesNeeded(crowded bool) int {
	switch {
	case s.informer != nil:
		return 0
	case s.callsForOne(crowded):
		return 1
	}
	return s.size()
}

// wantsWide reports whether a space should be watched whole.
func (f *family) wantsWide(s *space) bool {
	widest := f.engine.config.WidestRung
	switch {
	case s.informer != nil:
		return s.size() > 0 || s == f.root
	case s != f.root && f.root.covers():
		return false
	case s.selectors[""] != nil:
		return true
	case s == f.root:
		return widest >= RungCluster && (s.busy || f.planner.sprawling)
	}
	return widest >= RungNamespace && s.callsForOne(f.planner.crowded)
}

// covers reports whether the space's own watch is to serve all under it.
func (s *space) covers() bool { return s.wide && !s.watch.denied() }

func (f *family) planSpace(s *space) {
	was := s.wide
	if s.wide = f.wantsWide(s); s.wide {
		f.ensure(s, nil)
	} else {
		s.watch.retire()
	}
	if s.wide != was {
		f.settle(s)
	}

	for l, w := range s.narrow {
		if f.rungOf(l) != RungName {
			w.retire()
		}
	}
	if s.covers() || f.root.covers() {
		return
	}
	for l := range s.leaves() {
		if f.rungOf(l) == RungName {
			f.ensure(s, l)
		}
	}
}

// ensure gives a leaf, or the space if l is nil, a watch, unless that must wait
// for a later plan. The end of each first attempt asks for one.
func (f *family) ensure(s *space, l *leaf) {
	w := s.watch
	if l != nil {
		w = s.narrow[l]
	}
	if w != nil && w.running() || f.planner.untried >= maxUntried && !s.proven() && (s != f.root || l != nil) {
		return
	}
	if w == nil {
		w = newWatch(f, s, l)
	}
	if w.start() {
		f.planner.untried++
	}
}

// proven reports whether a small space has a working watch, and so need not
// queue behind those that may all be forbidden.
func (s *space) proven() bool {
	if len(s.narrow) <= busyAbove {
		for _, w := range s.narrow {
			if w.live() {
				return true
			}
		}
	}
	return false
}

// retire stops a watch that is no longer wanted, which may be nil, unless
// leaves still read from it.
func (w *watch) retire() {
	if w != nil && (!w.live() || w.leaves.Load() == 0) {
		w.stop()
		w.family.replan() // it may have been holding up a first attempt
	}
}

// rungOf says whose watch should answer for a leaf.
func (f *family) rungOf(l *leaf) Rung {
	s := l.space
	switch {
	case s.informer != nil:
		return RungNamespace
	case f.root.covers():
		return RungCluster
	case s.covers(), l.whole(), s.wide && s.watch.rulesOut(l):
		return RungNamespace
	}
	return RungName
}

// watchAt returns the watch on one rung above a leaf, or nil.
func (f *family) watchAt(l *leaf, rung Rung) *watch {
	switch rung {
	case RungName:
		return l.space.narrow[l]
	case RungNamespace:
		return l.space.watch
	default:
		return f.root.watch
	}
}

// rulesOut reports whether the server's own list of rules says that the leaf's
// watch would be denied as w was.
func (w *watch) rulesOut(l *leaf) bool {
	if !w.denied() || !w.rules.exhaustive {
		return false
	}
	_, allowed := slices.BinarySearch(w.rules.names, l.name)
	return l.selector != nil || !allowed
}
