package cache

import (
	"container/list"
	"math"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/duckwatch/duckwatch/internal/kube/kinds"
	"github.com/duckwatch/duckwatch/internal/kube/shape"
)

// An idler is a subscription with no subscriber, which holds a reference and a
// shape until its time is up. There is at most one for each such pair.
type idler struct {
	*Subscription
	until time.Time
}

type idlerKey struct {
	reference *reference
	shape     shape.Shape
}

func (s *Subscription) idlerKey() idlerKey { return idlerKey{s.reference.Load(), s.shape()} }

// tidyInterval is how often remembered versions are gone through.
const tidyInterval = 5 * time.Second

// retire unlinks a subscription, and leaves an idle one in its place. It returns
// that one if there is no grace to wait for.
func (u *update) retire(s *Subscription) (expired *Subscription) {
	defer u.unlink(s)
	key := s.idlerKey()
	key.reference.ns.count(Counts{Subscriptions: -1})
	// A neighbour of the same shape will leave one later, or be there anyway.
	for _, neighbour := range [...]*Subscription{s.previous, s.next} {
		if neighbour != nil && neighbour.subscriber != nil && neighbour.shape() == key.shape {
			return nil
		}
	}
	until := time.Now().Add(u.config.IdleGrace)
	if earlier := u.idlers[key]; earlier != nil {
		earlier.Value.(*idler).until = until
		u.idle.MoveToBack(earlier)
		return nil
	}
	idle := &Subscription{common: s.common}
	u.link(key.reference, idle)
	if u.config.IdleGrace == 0 {
		return idle
	}
	if u.idlers == nil {
		u.idlers, u.notify = map[idlerKey]*list.Element{}, true
	}
	u.idlers[key] = u.idle.PushBack(&idler{idle, until})
	return nil
}

// firstIdler returns the one whose grace ends first, or nil.
func (c *Cache) firstIdler() *idler {
	if first := c.idle.Front(); first != nil {
		return first.Value.(*idler)
	}
	return nil
}

func (u *update) expireIfNoGrace(idle *Subscription) {
	if idle != nil {
		if e := u.expire(idle); e != nil {
			u.prune(e)
		}
	}
}

// expire ends an idle subscription. It returns its entry, which must be pruned, or
// nil for a selector.
func (u *update) expire(idle *Subscription) *entry {
	e, s := idle.target()
	u.unlink(idle)
	switch {
	case s != nil && s.first == nil:
		u.removeSelector(s)
	case e != nil && !e.named():
		u.released(e.ns, e.scope())
		if l := e.lack; l != nil {
			l.pending, l.failure, l.minVersion, l.lacking = false, nil, 0, false
			if !l.announced {
				l.fillTo = 0
			}
		}
	}
	return e
}

// Sweep lets go of what has been idle for the grace. It returns when to call it
// next, or zero if only Notify will call for that.
func (c *Cache) Sweep() (next time.Time) { return c.sweep(time.Now()) }

// DropIdle ends the grace of all that is idle now.
func (c *Cache) DropIdle() {
	c.sweep(time.Now().Add(c.config.IdleGrace))
	if c.config.Notify != nil {
		c.config.Notify()
	}
}

func (c *Cache) sweep(now time.Time) (next time.Time) {
	u := c.begin()
	defer u.commit()
	for _, s := range u.spares {
		if !s.until.After(now) {
			u.dropSpares(s)
		}
	}
	// Pruning goes through an entry's subscriptions, so it is done once for each.
	var loosened map[*entry]struct{}
	for first := u.firstIdler(); first != nil && !first.until.After(now); first = u.firstIdler() {
		u.idle.Remove(u.idle.Front())
		delete(u.idlers, first.idlerKey())
		if e := u.expire(first.Subscription); e != nil && !e.named() {
			u.prune(e)
		} else if e != nil {
			if loosened == nil {
				loosened = map[*entry]struct{}{}
			}
			loosened[e] = struct{}{}
		}
		u.step()
	}
	for e := range loosened {
		u.prune(e)
		u.step()
	}
	if !u.nextTidy.IsZero() && !u.nextTidy.After(now) {
		u.tidy()
	}

	next = u.nextTidy
	by := func(due time.Time) {
		if next.IsZero() || due.Before(next) {
			next = due
		}
	}
	if first := u.firstIdler(); first != nil {
		by(first.until)
	} else {
		u.idlers = nil // a map does not shrink
	}
	for _, s := range u.spares {
		by(s.until)
	}
	return next
}

func (u *update) rememberGone(key types.NamespacedName, v version) {
	if u.config.Unordered || v == 0 {
		return // no news is older than what came before it
	}
	if u.gone == nil {
		u.gone = map[types.NamespacedName]version{}
	}
	u.gone[key] = max(u.gone[key], v)
	u.tidyLater()
}

func (u *update) tidyLater() {
	if u.nextTidy.IsZero() {
		u.nextTidy, u.notify = time.Now().Add(tidyInterval), true
	}
}

// tidy forgets the versions that every watch, read and selector has passed, and the entries
// that no selector awaits any more.
func (u *update) tidy() {
	u.nextTidy = time.Time{}
	entering := u.entering
	u.entering = map[*entry]struct{}{}
	for e := range entering {
		if !e.known() {
			u.prune(e) // this puts it back if it is still awaited
		}
		u.step()
	}

	passed := version(math.MaxUint64)
	for w := range u.watches {
		passed = min(passed, w.reached)
	}
	for r := range u.reads {
		passed = min(passed, r.oldest)
	}
	passed = min(passed, u.newest)
	// A selector with no watch, or with a gap, may yet get one that starts in the past.
	u.walk(kinds.Scope{}, true, nil, func(s *selector) {
		if s.phase == serving && (s.fillTo != 0 || !s.ns.covered(s.scope())) {
			passed = min(passed, s.version)
		}
	})
	for key, v := range u.gone {
		if v <= passed {
			delete(u.gone, key)
		}
		u.step()
	}
	if len(u.gone) == 0 {
		u.gone = nil // a map does not shrink
	} else {
		u.tidyLater()
	}
}
