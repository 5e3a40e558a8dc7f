package cache

import (
	"slices"

	"k8s.io/apimachinery/pkg/types"
	utilcache "k8s.io/apimachinery/pkg/util/cache"

	"github.com/duckwatch/duckwatch/internal/kube/kinds"
	"github.com/duckwatch/duckwatch/internal/kube/shape"
	"github.com/duckwatch/duckwatch/internal/kube/writes"
)

// Announcement is a Raw that has only the object's identity and labels.
type Announcement struct{ *shape.Object }

func (a Announcement) Identity() *shape.Object { return a.Object }

func (Announcement) As(shape.Shape) (*shape.Object, error) { return nil, shape.ErrOnlyMetadata }

// Wrote applies the object that a write of this process has stored. If raw lacks the
// content, the reads that would show anything older are pending until it arrives. It
// is only for an ordered cache.
func (c *Cache) Wrote(raw Raw) error {
	u := c.begin()
	defer u.commit()
	return u.wrote(raw)
}

func (u *update) wrote(raw Raw) (err error) {
	n := newsOf(raw)
	n.written = true
	if n.version, err = u.noteVersion(n.identity.ResourceVersion, 0); err != nil {
		return err
	}
	written := n.version
	if err := u.deliver(&n, raw, func() bool { return true }); err != nil {
		return err
	}
	if e := u.entry(n.key); e != nil && e.lack != nil && e.lack.announced {
		if u.behind == nil {
			u.behind = map[*entry]version{}
		}
		u.behind[e] = max(u.behind[e], written)
	}
	return nil
}

// Deleted drops an object that Config.Deletions now has. It reports false if the cache
// has not had that object, and so may yet get an earlier one of its name.
func (c *Cache) Deleted(key types.NamespacedName, uid string) (certain bool) {
	u := c.begin()
	defer u.commit()
	if e := u.entry(key); e != nil && e.object != nil && e.object.UID == uid {
		u.apply(&news{key: key, version: e.version})
		return true
	}
	return slices.Contains(u.dropped, uid)
}

// maxDropped is enough for the objects whose watch event overtakes the answer to
// their deletion. Missing one costs a request.
const maxDropped = 16

func (c *Cache) noteDropped(uid string) {
	c.dropped = append(c.dropped[max(len(c.dropped)+1-maxDropped, 0):], uid)
}

// Confirm applies a consistent read of a name, or of a namespace if the key has none,
// as if this process had written all that it found. It is only for an ordered cache.
func (c *Cache) Confirm(key types.NamespacedName, state writes.State) error {
	u := c.begin()
	defer u.commit()
	v, err := u.noteVersion(state.Version, 0)
	if err != nil {
		return err
	}
	found := make(map[string]bool, len(state.Objects))
	for _, o := range state.Objects {
		found[o.Name] = true
		if err := u.wrote(Announcement{o}); err != nil {
			return err
		}
		u.step()
	}
	absent := func(key types.NamespacedName) {
		if !found[key.Name] {
			u.apply(&news{key: key, version: v, written: true})
		}
	}
	if key.Name != "" {
		absent(key)
	} else if ns := u.namespaces[key.Namespace]; ns != nil {
		u.walkIn(ns, func(e *entry) { absent(e.key()) }, func(*selector) {})
	}
	return nil
}

// An Unseen is a write that the cache cannot place among its versions. The reads that
// it may have changed are pending from Expect until Seen.
type Unseen struct {
	// Key has no name if any object of the namespace may have changed.
	Key types.NamespacedName
	// The object may have entered any selector if AnyLabels is set, and otherwise
	// those that match Labels, unless that is nil.
	Labels    *shape.Labels
	AnyLabels bool
}

// Expect holds back the reads that w may have changed. It wakes nobody.
func (c *Cache) Expect(w *Unseen) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.expect(w)
}

func (c *Cache) expect(w *Unseen) {
	if c.postponed != nil {
		c.postponed.Delete(w.Key) // whatever settles this write settles an earlier one too
	}
	for _, s := range c.sparesOver(w.Key.Namespace) {
		c.dropSpares(s) // they cannot tell what it has changed
	}
	if c.unseen == nil {
		c.unseen = map[types.NamespacedName]map[*Unseen]struct{}{}
	}
	if c.unseen[w.Key] == nil {
		c.unseen[w.Key] = map[*Unseen]struct{}{}
	}
	c.unseen[w.Key][w] = struct{}{}
}

// Seen undoes Expect, and wakes those whose reads were held back.
func (c *Cache) Seen(w *Unseen) {
	u := c.begin()
	defer u.commit()
	u.progressed = true
	if delete(u.unseen[w.Key], w); len(u.unseen[w.Key]) == 0 {
		delete(u.unseen, w.Key)
	}
}

// A postponement is an unseen write that concerned no reference, and what will settle it.
type postponement struct {
	write  Unseen
	settle func(*Unseen)
}

// Postpone reports whether w concerns no reference, so that it need not be expected now. A
// lagging watch may yet bring an earlier version of its object into a selector. If the object
// enters one within writes.MaxLag, the cache expects the write and calls settle, which must not block.
func (c *Cache) Postpone(w *Unseen, settle func(*Unseen)) bool {
	// This comes first, since the object may enter while concerns has let go of the mutex.
	c.mu.Lock()
	if c.hasSelectorOver(w.Key.Namespace) {
		if c.postponed == nil {
			c.postponed = utilcache.NewExpiring()
		}
		c.postponed.Set(w.Key, &postponement{*w, settle}, writes.MaxLag)
	}
	c.mu.Unlock()
	return !c.concerns(w)
}

// expectPostponed takes the key of an object that is entering a selector.
func (u *update) expectPostponed(key types.NamespacedName) {
	if u.postponed == nil {
		return
	}
	found, _ := u.postponed.Get(key)
	if p, ok := found.(*postponement); ok {
		u.expect(&p.write)
		u.unsettled = append(u.unsettled, p)
	}
}

// concerns reports whether w may have changed the answer to any reference, leaving out
// those that have failed and whose next read has yet to begin.
func (c *Cache) concerns(w *Unseen) (concerned bool) {
	u := c.begin()
	defer u.commit()
	for r := range u.reads {
		inNamespace := r.scope.Namespace == "" || r.scope.Namespace == w.Key.Namespace
		if inNamespace && (r.scope.Name == "" || w.Key.Name == "" || r.scope.Name == w.Key.Name) {
			return true
		}
	}
	visitEntry := func(e *entry) {
		concerned = concerned || e.named() && (!e.pending() || e.lack.failure == nil)
	}
	if e := u.entry(w.Key); e != nil {
		visitEntry(e)
	} else if w.Key.Name == "" {
		u.walk(kinds.Scope{Namespace: w.Key.Namespace}, true, visitEntry, func(*selector) {})
	}
	for _, ns := range u.over(w.Key.Namespace) {
		if ns != nil {
			u.walkIn(ns, nil, func(s *selector) {
				concerned = concerned || s.phase == complete || s.failure == nil && (s.phase != serving || u.mayChange(w, s))
			})
		}
	}
	return concerned
}
