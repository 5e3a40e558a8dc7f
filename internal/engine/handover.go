package engine

import "k8s.io/apimachinery/pkg/util/resourceversion"

// A progress says how far a watch has come. While the ladder moves, two watches
// cover the same objects and either may be ahead. A leaf must never move to the
// one that is behind, or a read would go back in time.
type progress struct {
	// version is that of the last event, bookmark or sync.
	version string
	// floor is the last change within this watch's scope that another watch has
	// applied. Its event is bound to arrive here too.
	floor string
	// entryFloor is the floor for a leaf that is pending. It rises only when some
	// leaf is released, so a watch that always lags a little still gets there.
	entryFloor string
	// awaited says that a leaf would move here if the watch had caught up.
	awaited bool

	// The last sync was a consistent read, at snapshot, that was asked for and
	// completed at these places in Engine.order.
	snapshot         string
	asked, completed uint64
}

// reached reports whether version is not before target. Where a server's
// versions have no order, the consistent read that each watch starts from is
// all there is to go by.
func reached(version, target string) bool {
	if target == "" {
		return true
	}
	order, err := resourceversion.CompareResourceVersion(version, target)
	return err != nil || order >= 0
}

// mustReach notes that another watch has just applied an event in the scope of
// w, which may be nil.
func (w *watch) mustReach(other *watch) {
	if w != nil && w != other {
		w.raiseFloor(other.version)
	}
}

func (w *watch) raiseFloor(version string) {
	// A registered informer is the only watch that its leaves ever have.
	if w.informer() == nil && (w.floor == "" || !reached(w.floor, version)) {
		w.floor = version
	}
}

// follows reports whether w has seen all that other's last sync did. A sync's
// version is no floor, since no event need ever carry it.
func (w *watch) follows(other *watch) bool {
	return w.asked > other.completed || reached(w.version, other.snapshot)
}

// canTakeOver reports whether a leaf that current serves may move to w. Either
// may be nil. If w is only behind, it settles its leaves when it has advanced.
func (w *watch) canTakeOver(l *leaf, current *watch) bool {
	switch {
	case !w.live():
		return false
	case w == current, l.answer == nil && reached(w.version, w.entryFloor):
		return true
	case reached(w.version, w.floor) && (!current.live() || w.follows(current)):
		return true
	}
	w.awaited = true
	return false
}

// advance records a new version, and offers the watch to leaves that wait.
func (w *watch) advance() {
	entered := w.entryFloor != "" && reached(w.version, w.entryFloor)
	if entered {
		w.entryFloor = ""
	}
	if w.awaited && (entered || reached(w.version, w.floor)) {
		w.awaited = false
		w.settle()
	}
}

// bequeath is called as w stops serving. Whichever overlapping watch cannot be
// shown to have seen what w's readers saw must read its state again.
func (w *watch) bequeath() {
	if !w.live() {
		return
	}
	heir := func(other *watch) {
		if other != nil && other != w && other.running() && other.failure == nil && !other.follows(w) &&
			(other.data != nil || other.asking < w.completed) {
			other.raiseFloor(w.snapshot)
			other.entryFloor = other.floor
			other.resync()
		}
	}
	f := w.family
	heir(f.root.watch)
	heir(w.space.watch)
	if w.leaf != nil {
		return
	}
	for _, s := range f.spaces {
		if w.space == f.root || w.space == s {
			heir(s.watch)
			for _, other := range s.narrow {
				heir(other)
			}
		}
	}
}
