package cache

import (
	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/internal/failure"
	"github.com/duckwatch/duckwatch/internal/kube/shape"
)

// An update is one use of a cache's mutex. It collects the wakes that its changes
// call for, and commit sends them once the mutex is free.
type update struct {
	*Cache
	wakes []wake
	// unsettled are the postponed writes that it has begun to expect.
	unsettled []*postponement
	// notify says that the cache's owner has new work.
	notify bool
	// progressed says that the cache may have caught up with a write.
	progressed bool
	steps      int
}

// A wake with no Type in its change is sent only if the subscriber's shape differs.
type wake struct {
	to     *Subscription
	change source.Change
}

// stepsPerLock bounds how much of a walk is done while readers wait.
const stepsPerLock = 256

func (c *Cache) begin() update {
	c.mu.Lock()
	return update{Cache: c}
}

// commit unlocks the cache, and then tells its subscribers and its owner.
func (u *update) commit() {
	if u.progressed {
		u.releaseReads()
	}
	u.mu.Unlock()
	u.send()
}

// step counts one step of a walk, and now and then lets others have the cache.
// Anything may have changed when it returns.
func (u *update) step() {
	if u.steps++; u.steps%stepsPerLock == 0 {
		u.commit()
		u.mu.Lock()
	}
}

func (u *update) send() {
	if u.notify && u.config.Notify != nil {
		u.config.Notify()
	}
	for _, p := range u.unsettled {
		p.settle(&p.write)
	}
	type pair struct{ old, current *shape.Object }
	// Subscribers of one shape share their objects, so each pair is compared once.
	var compared map[pair]source.ChangeType
	if len(u.wakes) > 1 {
		compared = map[pair]source.ChangeType{}
	}
	for _, w := range u.wakes {
		old, current := w.change.Old, w.change.New
		if w.change.Type == "" {
			var known bool
			if w.change.Type, known = compared[pair{old, current}]; !known {
				if change, differs := source.Compare(w.to.shape(), old, current); differs {
					w.change.Type = change.Type
				}
				if compared != nil {
					compared[pair{old, current}] = w.change.Type
				}
			}
		}
		if w.change.Type != "" {
			u.config.Wakes.Add(1)
			w.to.subscriber.Wake(w.to, w.change)
		} else if old.ResourceVersion != current.ResourceVersion {
			u.config.SuppressedWakes.Add(1)
		}
	}
	u.wakes, u.unsettled, u.notify = u.wakes[:0], nil, false
}

// wakeForObject takes two versions of an object in the subscriber's shape, either
// of which may be nil. rewritten is that of the news.
func (u *update) wakeForObject(s *Subscription, old, current *shape.Object, rewritten bool) {
	change := source.Change{Old: old, New: current}
	if rewritten && old != nil && current != nil && old.UID == current.UID && s.shape() == shape.Metadata {
		change.Type = source.Updated
	}
	if old != current {
		u.wakes = append(u.wakes, wake{s, change})
	}
}

// wakeForState takes the reasons why a subscription was and is not served. Turning
// pending wakes nobody, since whatever follows will.
func (u *update) wakeForState(s *Subscription, before, after failure.Reason) {
	if after != before && after != failure.Pending {
		u.wakes = append(u.wakes, wake{s, changeTo(after)})
	}
}

func changeTo(state failure.Reason) source.Change {
	if state == served {
		return source.Change{Type: source.Synced}
	}
	return source.Change{Type: source.ChangeType(state)}
}

// served is the state of a subscription that has no reason to fail.
const served failure.Reason = ""
