package engine

import (
	"time"

	"github.com/duckwatch/duckwatch/internal/failure"
	"github.com/duckwatch/duckwatch/internal/kinds"
	"github.com/duckwatch/duckwatch/internal/shape"
	"github.com/duckwatch/duckwatch/internal/source"
)

// An answer is what the readers of a leaf get: objects, or the reason why not.
// Leaves share it.
type answer struct {
	// from is nil when the answer is for the whole family.
	from    *watch
	objects store

	reason failure.Reason
	// An error is either the same for all (err), or is worded for each leaf from
	// the rest, so that it does not depend on the rung that it came from.
	err               error
	verb, user, cause string
}

func (a *answer) served() bool { return a != nil && a.reason == "" }

func (a *answer) errorFor(resource kinds.Resource, scope kinds.Scope) error {
	switch {
	case a.reason == "" || a.err != nil:
		return a.err
	case a.reason == failure.Forbidden:
		return resource.Forbidden(scope, a.verb, a.user)
	}
	return resource.Unavailable(scope, a.cause)
}

// answerFor chooses a leaf's answer. While the watch that should serve it has
// nothing to say, the leaf keeps what it has: that is what makes a move on the
// ladder, even one forced by a 403, invisible to readers.
func (f *family) answerFor(l *leaf) *answer {
	if !f.usable {
		return f.blocked
	}
	var current *watch
	if l.answer.served() {
		current = l.answer.from
	}
	wanted := f.watchAt(l, f.rungOf(l))
	if wanted.canTakeOver(l, current) {
		return wanted.data
	}
	if current.live() {
		return current.data
	}
	for rung := RungName; rung <= RungCluster; rung++ {
		if w := f.watchAt(l, rung); w.canTakeOver(l, nil) {
			return w.data
		}
	}
	switch {
	case wanted != nil && wanted.failure != nil:
		return wanted.failure
	case current != nil && current.failure != nil && !current.denied():
		return current.failure
	}
	return l.answer
}

// hold gives a leaf an answer, and wakes nobody.
func (f *family) hold(l *leaf, next *answer) {
	if next != nil && next.from != nil {
		next.from.leaves.Add(1)
	}
	if l.answer != nil && l.answer.from != nil && l.answer.from.leaves.Add(-1) == 0 {
		f.replan() // the watch may have been kept only for its leaves
	}
	l.answer = next
}

// release makes a leaf pending. What its readers saw becomes a floor for
// whichever watch serves them next.
func (f *family) release(l *leaf) {
	if l.answer == nil {
		return
	}
	f.hold(l, nil)
	for rung := RungName; rung <= RungCluster; rung++ {
		if w := f.watchAt(l, rung); w != nil {
			w.entryFloor = w.floor
		}
	}
}

// withdraw bounds how long a revoked cache serves the leaves whose narrower
// watch has yet to be tried, to what is left of the access re-check interval.
func (f *family) withdraw(revoked *answer) {
	f.after(max(f.engine.config.AccessRecheck*14/100, minStepDown), func() {
		for _, s := range f.spaces {
			for l := range s.leaves() {
				if l.answer == revoked {
					f.release(l)
				}
			}
		}
	})
}

// minStepDown keeps a short re-check interval from making every step down the
// ladder visible.
const minStepDown = 2 * time.Second

// settle brings the answers of all leaves under a space up to date.
func (f *family) settle(top *space) {
	if top != f.root {
		f.settleSpace(top)
		return
	}
	for _, s := range f.spaces {
		f.settleSpace(s)
	}
}

// A handover is a move from one cache to another. Many selectors make the same
// one, and it is compared once for them all.
type handover struct{ from, to *answer }

func (f *family) settleSpace(s *space) {
	compared := map[handover][]pair{}
	for l := range s.leaves() {
		f.settleLeaf(l, compared)
	}
}

func (f *family) settleLeaf(l *leaf, compared map[handover][]pair) {
	old, next := l.answer, f.answerFor(l)
	if next == old {
		return
	}
	f.hold(l, next)
	namespace := l.space.namespace
	switch {
	case next == nil || l.first == nil:
	case !next.served():
		if old == nil || old.reason != next.reason {
			f.wake(l, source.Change{Type: source.ChangeType(next.reason)})
		}
	case !old.served():
		f.wake(l, source.Change{Type: source.Synced})
	case l.selector == nil:
		f.notify(l, old.objects.get(namespace, l.name), next.objects.get(namespace, l.name))
	default:
		move := handover{old, next}
		if _, done := compared[move]; !done {
			compared[move] = differences(old.objects, next.objects, namespace)
		}
		for _, p := range compared[move] {
			f.notify(l, p.old, p.current)
		}
	}
}

// notify wakes a leaf if two versions of an object look different to it.
func (f *family) notify(l *leaf, old, current *shape.Object) {
	change, differs := source.Compare(f.shape, l.sees(old), l.sees(current))
	switch {
	case differs:
		f.wake(l, change)
	case change.Type == source.Updated && old.ResourceVersion != current.ResourceVersion:
		f.engine.metrics.SuppressedWakes.Add(int64(l.subscriberCount()))
	}
}

// dispatch tells those concerned that w has applied an event.
func (f *family) dispatch(w *watch, old, current, subject *shape.Object) {
	deliver := func(l *leaf) {
		if l.answer == w.data {
			f.notify(l, old, current)
		}
		l.space.narrow[l].mustReach(w)
	}
	for _, s := range f.spacesOver(subject.Namespace) {
		if s == nil {
			continue
		}
		s.watch.mustReach(w)
		if w.leaf != nil {
			continue
		}
		if l := s.names[subject.Name]; l != nil {
			deliver(l)
		}
		for _, l := range s.matching(old, current) {
			deliver(l)
		}
	}
	if w.leaf != nil {
		deliver(w.leaf)
	}
}

// matching returns, once each, the selector leaves that see either version.
func (s *space) matching(old, current *shape.Object) []*leaf {
	if len(s.selectors) == 0 {
		return nil
	}
	var found []*leaf
	if current != nil {
		found = s.index.AppendMatches(nil, current.Labels, current.Labels.All())
	}
	if old != nil && (current == nil || old.Labels != current.Labels) {
		for _, l := range s.index.AppendMatches(nil, old.Labels, old.Labels.All()) {
			if l.sees(current) == nil {
				found = append(found, l)
			}
		}
	}
	return found
}
