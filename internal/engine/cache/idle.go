package cache

import (
	"math"
	"time"

	"k8s.io/apimachinery/pkg/types"
)

// An idler is a subscription with no subscriber, which holds a reference and a
// shape until its time is up.
type idler struct {
	*Subscription
	until time.Time
	// spareBytes is its share of the budget, if a bulk read left it.
	spareBytes int
}

// tidyInterval is how often remembered versions are gone through.
const tidyInterval = 5 * time.Second

// retire unlinks a subscription, and leaves an idle one in its place. It returns
// that one if there is no grace to wait for.
func (u *update) retire(s *Subscription) (expired *Subscription) {
	r := s.reference.Load()
	r.home.count(Counts{Subscriptions: -1})
	idle := &Subscription{common: s.common}
	// A neighbour of the same shape will leave one later, or be there anyway.
	for _, neighbour := range [...]*Subscription{s.previous, s.next} {
		if neighbour != nil && neighbour.subscriber != nil && neighbour.common == s.common {
			u.unlink(s)
			return nil
		}
	}
	u.link(r, idle)
	u.unlink(s)
	if u.config.IdleGrace == 0 {
		return idle
	}
	u.awaitGrace(idle, 0)
	return nil
}

func (u *update) awaitGrace(idle *Subscription, spareBytes int) {
	u.notify = u.notify || len(u.idle) == 0
	u.idle = append(u.idle, idler{idle, time.Now().Add(u.config.IdleGrace), spareBytes})
	u.spareBytes += spareBytes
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
		u.released(e.home, e.scope())
		if l := e.shortfall; l != nil {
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
func (c *Cache) Sweep() (next time.Time) {
	u := c.begin()
	defer u.commit()
	now := time.Now()
	// Pruning goes through an entry's subscriptions, so it is done once for each.
	var loosened map[*entry]struct{}
	for len(u.idle) > 0 && !u.idle[0].until.After(now) {
		first := u.idle[0]
		u.idle[0], u.idle = idler{}, u.idle[1:]
		u.spareBytes -= first.spareBytes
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
	if len(u.idle) == 0 {
		u.idle = nil
	} else if next.IsZero() || u.idle[0].until.Before(next) {
		next = u.idle[0].until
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

// tidy forgets the versions that every watch and read has passed, and the entries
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
