package informer

import (
	"container/heap"
	"time"
)

// How many packed bytes of unread Secrets or ConfigMaps an Informer keeps.
const (
	// An object of up to smallObject bytes is cheap to keep, compared with a request for it.
	smallObject = 16 << 10
	smallBudget = 4 << 20
	largeBudget = 1 << 20
	// recentBudget is for objects that have just changed. They may well change again, and
	// handlers then need them as the old object.
	recentBudget = 4 << 20
)

const (
	// sweepInterval is also the least time for which an object counts as recent.
	sweepInterval = time.Minute
	// An object is packed again once nobody has read it for so many sweeps.
	sweepsUntilUnread = 10
)

// A budget decides which objects are dropped.
type budget struct {
	small, large, recent pool
	// readAhead is what the pools may hold beyond their budgets, until the sweep of that number.
	readAhead      int
	readAheadUntil uint32
}

// A pool is a heap, on top of which is the object that is to leave first.
type pool struct {
	holdings []*holding
	bytes    int
}

type holding struct {
	*version
	pool     *pool
	rank     int64
	at, cost int
}

func (p *pool) Len() int           { return len(p.holdings) }
func (p *pool) Less(a, b int) bool { return p.holdings[a].rank > p.holdings[b].rank }

func (p *pool) Swap(a, b int) {
	p.holdings[a], p.holdings[b] = p.holdings[b], p.holdings[a]
	p.holdings[a].at, p.holdings[b].at = a, b
}

func (p *pool) Push(item any) {
	h := item.(*holding)
	h.at, p.holdings, p.bytes = len(p.holdings), append(p.holdings, h), p.bytes+h.cost
}

func (p *pool) Pop() any {
	end := len(p.holdings) - 1
	h := p.holdings[end]
	p.holdings[end], p.holdings, p.bytes = nil, p.holdings[:end], p.bytes-h.cost
	return h
}

func (p *pool) add(v *version, rank int64) {
	v.held = &holding{version: v, pool: p, rank: rank, cost: v.content.packed.Len()}
	heap.Push(p, v.held)
}

func (v *version) leaveBudget() {
	if v.held != nil {
		heap.Remove(v.held.pool, v.held.at)
		v.held = nil
	}
}

// The Informer's methods in this file need the mutex, except for sweep.

// droppable takes a version that may be nil, or no longer shown. One that is ahead of the watch
// stays whole, since the backfill of an index would not fetch it.
func (i *Informer) droppable(v *version) bool {
	return i.codec.drops && v != nil && !v.dropped && v.content.decoded == nil && i.shown(v.key) == v && i.ahead[v.key] == nil
}

// charge counts an object against the budget for its size.
func (i *Informer) charge(v *version) {
	if !i.droppable(v) {
		return
	}
	v.leaveBudget()
	p, rank := &i.small, int64(v.content.packed.Len())
	if rank > smallObject {
		p = &i.large
	}
	if !v.controlled {
		rank += 1 << 32 // more than any size
	}
	p.add(v, rank)
}

func (i *Informer) chargeAsRecent(v *version) {
	if i.droppable(v) {
		v.leaveBudget()
		i.recent.add(v, -time.Now().UnixNano())
	}
}

// overBudget returns a pool from which something must be dropped, or nil.
func (i *Informer) overBudget() *pool {
	switch {
	case i.large.bytes > largeBudget+i.readAhead:
		return &i.large
	case i.small.bytes > smallBudget+i.readAhead:
		return &i.small
	}
	return nil
}

// trim drops objects until the rest fit.
func (i *Informer) trim() {
	for i.recent.bytes > recentBudget {
		i.charge(i.recent.holdings[0].version)
	}
	for p := i.overBudget(); p != nil; p = i.overBudget() {
		v := p.holdings[0].version
		v.leaveBudget()
		if value, err := i.codec.valueOf(v, v.content); err == nil {
			if rest := i.codec.packWithoutData(value); rest != nil {
				v.content, v.dropped = rest, true
			}
		}
	}
}

// restore gives a version its whole content back, or another form of it.
func (v *version) restore(whole *content) {
	v.leaveBudget()
	v.content, v.dropped = whole, false
}

// sweep packs the objects that are no longer read, and ends what has lasted long enough.
func (i *Informer) sweep() {
	for _, v := range i.unread() {
		i.repack(v)
	}
	i.mu.Lock()
	defer i.unlock()
	now := i.sweeps.Add(1)
	for _, w := range i.watchers {
		w.fills = 0
		w.catchUp()
	}
	if i.failing() {
		return
	}
	if now >= i.readAheadUntil {
		i.readAhead = 0
	}
	for since := time.Now().Add(-sweepInterval).UnixNano(); i.recent.Len() > 0 && -i.recent.holdings[0].rank <= since; {
		i.charge(i.recent.holdings[0].version)
	}
	i.trim()
}

// failing reports whether the server may be unable to give back what is dropped now.
func (i *Informer) failing() bool {
	for _, w := range i.watchers {
		if w.failing {
			return true
		}
	}
	return false
}

func (i *Informer) isUnread(v *version) bool {
	readAt := v.readAt.Load()
	return readAt != 0 && i.sweeps.Load()-readAt >= sweepsUntilUnread
}

// unread takes the mutex.
func (i *Informer) unread() (found []*version) {
	i.mu.RLock()
	defer i.mu.RUnlock()
	if i.failing() {
		return nil
	}
	for v := range i.shownIn("") {
		if i.isUnread(v) {
			found = append(found, v)
		}
	}
	return found
}

// repack takes the mutex, though not for the work.
func (i *Informer) repack(v *version) {
	i.mu.RLock()
	held := v.content
	i.mu.RUnlock()
	repacked := held
	if held.decoded != nil {
		repacked = i.codec.packValue(held.decoded)
	}
	i.mu.Lock()
	defer i.unlock()
	if v.content == held && i.isUnread(v) {
		v.content = repacked
		v.readAt.Store(0)
		i.charge(v)
	}
}
