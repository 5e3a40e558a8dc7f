package cache

import (
	"context"

	"github.com/duckwatch/duckwatch/internal/kube/kinds"
	"github.com/duckwatch/duckwatch/internal/kube/shape"
)

// A Read takes the complete state of a scope at one version: a fill, or a narrow
// watch's initial state. Each object is applied as it arrives. The list's
// resourceVersion arrives last. Until then, each object counts as current at its own
// resourceVersion or at oldest, whichever is later.
//
// One goroutine uses a Read, and must Close it. It changes nothing once its
// context has ended.
type Read struct {
	ctx   context.Context // it is the request's
	cache *Cache
	scope kinds.Scope
	wide  bool
	// onlyMetadata says that the objects come without the content that is cached.
	onlyMetadata bool
	// mayLag says that the answer may lack an object that was created just before the read.
	mayLag bool
	// oldest is the cache's newest version as the read began, which its answer must
	// not be older than. In a fill from spare entries it is their version instead.
	// latest is the highest that its objects have had.
	oldest, latest version
	// selectors are those that the read is complete for, each with its resets.
	selectors map[*selector]int32
	marks     map[*entry]mark
	// found is the object that a read by name has had.
	found *shape.Object
	// spares are those that a bulk read leaves, if it leaves any, and kept is their bytes.
	spares *spares
	kept   int
}

// A mark tells Finish not to treat an entry as deleted. It treats every unmarked
// entry in the scope of a bulk read as absent.
type mark int8

const (
	unmarked mark = iota
	// arrived says that its object was among the read's.
	arrived
	// madeLater says that it did not exist as the read began, so its object may have
	// been among those that were dropped.
	madeLater
)

// ReadReference begins a read of one name or selector.
func (c *Cache) ReadReference(ctx context.Context, scope kinds.Scope) *Read {
	u := c.begin()
	defer u.commit()
	return u.beginRead(&Read{ctx: ctx, cache: c, scope: scope})
}

// A Bulk says how a namespace, or the cluster for "", is read.
type Bulk struct {
	Namespace string
	// OnlyMetadata says that the objects will lack the content that is cached. The
	// read then only shows which of them have changed.
	OnlyMetadata bool
	// SparesUnder, if set, is a watch that covers the read. The objects that are given to
	// Keep, which come in Format, then stay as spare entries.
	SparesUnder *Watch
	Format      shape.Format
}

// ReadAll begins a bulk read. A wide watch must cover it until it is closed.
func (c *Cache) ReadAll(ctx context.Context, b Bulk) *Read {
	u := c.begin()
	defer u.commit()
	r := u.beginRead(&Read{ctx: ctx, cache: c, scope: kinds.Scope{Namespace: b.Namespace}, wide: true, onlyMetadata: b.OnlyMetadata})
	r.spares = u.newSpares(b)
	return r
}

func (u *update) beginRead(r *Read) *Read {
	if r.scope.Name == "" {
		r.selectors, r.marks = map[*selector]int32{}, map[*entry]mark{}
		u.walk(r.scope, r.wide, nil, func(s *selector) {
			if r.ctx.Err() == nil && (!r.onlyMetadata || s.phase >= complete) {
				s.phase, r.selectors[s] = max(s.phase, reading), s.resets
			}
		})
		u.scans[r] = struct{}{}
	}
	r.oldest, u.reads[r] = u.newest, struct{}{}
	return r
}

// NotOlderThan returns the oldest resourceVersion that the answer may have, or ""
// if the read must be consistent. A read for which it is never called must be too.
func (r *Read) NotOlderThan() string {
	if r.oldest == 0 || r.cache.config.Unordered {
		return ""
	}
	r.mayLag = true
	return r.oldest.String()
}

// Unconfirmed reports whether a read of a name has found nothing, and may lag too much to serve that.
func (r *Read) Unconfirmed() bool {
	return r.mayLag && r.found == nil && r.cache.NeedsConfirmation(r.scope)
}

// Confirm says that a consistent read has borne out the answer, or has taken its place.
func (r *Read) Confirm() { r.mayLag = false }

// NeedsConfirmation reports whether a scope is a name whose absence only a consistent read may serve.
func (c *Cache) NeedsConfirmation(scope kinds.Scope) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	e := c.named(scope)
	return e != nil && e.lack != nil && e.lack.unconfirmed
}

func (r *Read) open() bool { return r.ctx.Err() == nil }

// Add applies one object, and reports whether any reference covers it.
func (r *Read) Add(raw Raw) (wanted bool, err error) {
	n := newsOf(raw)
	u := r.cache.begin()
	defer u.commit()
	written, err := u.takeVersion(n.identity.ResourceVersion)
	if err != nil {
		return false, err
	}
	n.version, n.read = max(written, r.oldest), r
	r.latest, u.newest = max(r.latest, written), max(u.newest, written)
	err = u.deliver(&n, raw, r.open)
	if r.scope.Name != "" {
		r.found = n.identity
	} else if e := u.entry(n.key); e != nil {
		r.marks[e] = arrived
	}
	return n.wanted, err
}

// Remove takes back an object that was added.
func (r *Read) Remove(raw Raw) {
	u := r.cache.begin()
	defer u.commit()
	r.found = nil
	delete(r.marks, u.entry(newsOf(raw).key))
}

// Finish says that every object of the scope has been added, and at which version.
// An answer that is older than the read allows is ErrWentBack.
func (r *Read) Finish(resourceVersion string) error {
	u := r.cache.begin()
	defer u.commit()
	v, err := u.noteVersion(resourceVersion, r.oldest)
	switch {
	case err != nil:
		return err
	case v < r.latest:
		return ErrUnordered
	}

	u.progressed = true
	absent := func(e *entry) {
		if !r.open() {
			return
		}
		if e.lack != nil && !r.mayLag {
			e.lack.unconfirmed = false
		}
		u.apply(&news{key: e.key(), version: v, read: r})
	}
	switch e := u.entry(keyOf(r.scope)); {
	case r.wide:
		u.walk(r.scope, true, func(e *entry) {
			if r.marks[e] == unmarked {
				absent(e)
			}
		}, func(*selector) {})
	case e == nil:
	case r.found == nil:
		absent(e)
	case e.holds(r.found) && r.open(), u.config.Unordered && e.object != nil:
		e.version = max(e.version, v)
		u.settle(e, e.view(), false)
	}
	for s, resets := range r.selectors {
		r.complete(&u, s, resets, v)
		u.step()
	}
	if r.spares != nil && r.open() {
		r.spares.listed = v
	}
	return nil
}

// complete removes the members that the read did not bring.
func (r *Read) complete(u *update, s *selector, resets int32, v version) {
	valid := func() bool { return r.open() && s.resets == resets }
	if !valid() {
		return
	}
	// From here on, a lagging watch adds no member that the walk below would miss.
	s.version = max(s.version, v)
	for e := range s.members {
		if r.marks[e] != arrived && e.version < v {
			u.leave(s, e)
		}
		u.step()
		if !valid() {
			return
		}
	}
	if !r.onlyMetadata {
		s.readAt = max(s.readAt, v)
	}
	if s.fillTo <= v {
		s.fillTo = 0
	}
	s.phase = max(s.phase, complete)
	u.settleSelector(s)
}

// Close ends the read, finished or not.
func (r *Read) Close() {
	r.cache.mu.Lock()
	defer r.cache.mu.Unlock()
	delete(r.cache.reads, r)
	delete(r.cache.scans, r)
	if r.spares != nil && r.spares.listed == 0 {
		r.cache.dropSpares(r.spares)
	}
}

// Check is called before the server is asked for its current version. The function
// that it returns takes the answer, and fails as Finish does.
func (c *Cache) Check() func(resourceVersion string) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	oldest := c.newest
	return func(resourceVersion string) error {
		c.mu.Lock()
		defer c.mu.Unlock()
		_, err := c.noteVersion(resourceVersion, oldest)
		return err
	}
}

// noteVersion notes the version of an answer, which must not be older than oldest.
func (c *Cache) noteVersion(resourceVersion string, oldest version) (version, error) {
	v, err := c.takeVersion(resourceVersion)
	if err == nil && v < oldest {
		return 0, ErrWentBack
	}
	c.newest = max(c.newest, v)
	return v, err
}
