package cache

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/duckwatch/duckwatch/internal/engine/labelindex"
	"github.com/duckwatch/duckwatch/internal/kube/kinds"
	"github.com/duckwatch/duckwatch/internal/kube/pack"
	"github.com/duckwatch/duckwatch/internal/kube/shape"
)

const (
	// spareBudget bounds the spare entries of a cache, in bytes received.
	spareBudget = 32 << 20
	// spareWeight is about what a spare entry takes besides its packed bytes.
	spareWeight = 384
	// The first plainSpares bytes are not compressed, which would cost a start more CPU than
	// decoding them does.
	plainSpares = 4 << 20
)

// spares are all the objects of a namespace or the cluster, as a bulk read brought them. They
// stand in for the server in the fills of new references.
//
// They hear all the news that the cache does, so with one wide watch they know which objects
// the scope holds at every version that the watch reaches. They go with that watch.
type spares struct {
	namespace string
	under     *Watch
	// until is one idle grace after the read began. So they never fill a reference whose
	// predecessor, gone since, has shown something newer than the read.
	until time.Time
	// listed is the read's version, or zero until it is complete. changed is the version of the
	// latest change that they have heard of, which may be ahead of the watch.
	listed, changed version

	byKey    map[types.NamespacedName]*spare
	byLabels labelindex.Objects[*spare]
	packer   pack.Packer
	decoder  *shape.Decoder
	// received counts against spareBudget, and weight in the cache's own.
	received, weight int
}

// A spare is a spare entry. It is replaced when its labels change.
type spare struct {
	key types.NamespacedName
	// version is the object's own, or one at which it was absent.
	version version
	labels  shape.Labels
	// content is empty once the object has changed. Only the server can fill it then.
	content          pack.Bytes
	protobuf, absent bool
}

// current returns the version at which the spares are the state of their scope.
func (s *spares) current() version { return max(s.listed, s.under.reached) }

// sparesOver returns those that cover a namespace, or the cluster for "". Either may be nil.
func (c *Cache) sparesOver(namespace string) [2]*spares {
	if namespace == "" {
		return [2]*spares{c.spares[""]}
	}
	return [2]*spares{c.spares[namespace], c.spares[""]}
}

// SpareRoom returns how many bytes a bulk read of a namespace, or of the cluster for "", could
// leave as spare entries. There is no room where there are some already.
func (c *Cache) SpareRoom(namespace string) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.spareRoom(namespace)
}

func (c *Cache) spareRoom(namespace string) int {
	// A read may lack a write that the cache has yet to place.
	if c.config.IdleGrace == 0 || len(c.unseen) > 0 || c.sparesOver(namespace) != [2]*spares{} {
		return 0
	}
	return spareBudget - c.spareBytes
}

// newSpares returns nil if there can be none.
func (u *update) newSpares(b Bulk) *spares {
	if b.SparesUnder == nil || b.SparesUnder.stopped || u.spareRoom(b.Namespace) == 0 {
		return nil
	}
	s := &spares{
		namespace: b.Namespace, under: b.SparesUnder, until: time.Now().Add(u.config.IdleGrace),
		byKey: map[types.NamespacedName]*spare{}, decoder: shape.NewDecoder(b.Format, u.config.Resource.GroupVersionKind()),
	}
	u.spares[b.Namespace], u.notify = s, true
	return s
}

// has reports whether spares, which may be nil, have not been dropped.
func (c *Cache) has(s *spares) bool { return s != nil && c.spares[s.namespace] == s }

// dropSpares takes nil, and those that have been dropped.
func (c *Cache) dropSpares(s *spares) {
	if c.has(s) {
		delete(c.spares, s.namespace)
		c.spareBytes -= s.received
		c.addWeight(-s.weight)
	}
}

// Keep makes a spare entry of an object that has been added, if the read leaves any.
func (r *Read) Keep(raw *shape.Raw) {
	if r.spares == nil {
		return
	}
	data, protobuf := raw.Wire()
	store := pack.Plain
	if r.kept += len(data); r.kept > plainSpares {
		store = r.spares.packer.Pack
	}
	o, content := raw.Identity(), store(data)
	c := r.cache
	c.mu.Lock()
	defer c.mu.Unlock()
	written, _ := c.takeVersion(o.ResourceVersion) // Add has accepted it
	listed := &spare{key: types.NamespacedName{Namespace: o.Namespace, Name: o.Name}, version: written, labels: o.Labels, content: content, protobuf: protobuf}
	switch known := r.spares.byKey[listed.key]; {
	case !c.has(r.spares):
		r.spares = nil
	case known == nil, known.version < written, known.version == written && !known.absent:
		c.putSpare(r.spares, listed, raw.Size())
	default:
		r.spares.changed = max(r.spares.changed, known.version)
	}
}

// putSpare drops all the spares if it passes the budget, since only all can answer a selector.
func (c *Cache) putSpare(s *spares, added *spare, size int) {
	weight := spareWeight + added.content.Len()
	s.byKey[added.key], s.received, s.weight = added, s.received+size, s.weight+weight
	if !added.absent {
		s.byLabels.Add(added.key.Namespace, added.labels.All(), added)
	}
	c.addWeight(weight)
	if c.spareBytes += size; c.spareBytes > spareBudget {
		c.dropSpares(s)
	}
}

// tellSpares passes on news. They keep nothing of it but the version and the labels.
func (c *Cache) tellSpares(n *news) {
	heard := spare{key: n.key, version: n.version, absent: n.identity == nil}
	if !heard.absent {
		heard.version, _ = c.takeVersion(n.identity.ResourceVersion) // its sender has accepted it
		heard.labels = n.identity.Labels
	}
	for _, s := range c.sparesOver(n.key.Namespace) {
		if s == nil || n.read != nil && n.read.spares == s {
			continue
		}
		known := s.byKey[n.key]
		if known != nil && (heard.version < known.version || heard.version == known.version && !heard.absent) {
			continue
		}
		if !heard.absent || known != nil && !known.absent {
			s.changed = max(s.changed, heard.version)
		}
		c.dropContent(s, known)
		if known != nil && known.labels == heard.labels && known.absent == heard.absent {
			known.version = heard.version
		} else {
			c.putSpare(s, new(heard), spareWeight)
		}
	}
}

// dropContent takes a nil spare too.
func (c *Cache) dropContent(s *spares, changed *spare) {
	if changed != nil {
		s.weight -= changed.content.Len()
		c.addWeight(-changed.content.Len())
		changed.content = pack.Bytes{}
	}
}

// FillFromSpares fills a name or a selector with no request, and reports whether it could. It
// never takes a name to be absent, since callers act on that. It must not overlap with Attach
// or Detach.
func (c *Cache) FillFromSpares(ctx context.Context, scope kinds.Scope) bool {
	r := &Read{ctx: ctx, cache: c, scope: scope}
	from, found, complete := r.findSpares()
	if from == nil {
		return false
	}
	defer r.Close()
	add := func(raw *shape.Raw) error {
		_, err := r.Add(raw)
		return err
	}
	for _, each := range found {
		each.content.Use(func(data []byte) { complete = complete && from.decoder.FromWire(data, each.protobuf, add) == nil })
	}
	return complete && r.Finish(r.oldest.String()) == nil
}

// findSpares begins the read, unless it returns no spares. If they have all that its scope
// holds, it also returns copies of those entries.
func (r *Read) findSpares() (from *spares, found []spare, complete bool) {
	u := r.cache.begin()
	defer u.commit()
	if from = u.sparesFor(r.scope); from == nil {
		return nil, nil, false
	}
	current := from.current()
	u.beginRead(r)
	r.oldest = current
	if r.scope.Name != "" {
		e, only := u.entry(keyOf(r.scope)), from.byKey[keyOf(r.scope)]
		if e == nil || !u.fills(only, current) {
			return from, nil, false
		}
		if l := e.lack; l != nil {
			// The spares have heard all that the watches dropped before the name was referenced.
			l.minVersion = min(l.minVersion, current)
		}
		return from, []spare{*only}, true
	}

	selector, err := labels.Parse(r.scope.Selector)
	if err != nil {
		return from, nil, false
	}
	for each := range from.byLabels.Candidates(r.scope.Namespace, selector) {
		inScope := r.scope.Namespace == "" || r.scope.Namespace == each.key.Namespace
		if inScope && selector.Matches(each.labels) && from.byKey[each.key] == each {
			if !u.fills(each, current) {
				return from, nil, false
			}
			found = append(found, *each)
		}
		u.step()
	}
	// Were they ahead of their watch, its next events could take the selector back in time.
	return from, found, from.changed <= current
}

// sparesFor returns the spares that may fill a name or a selector, or nil.
func (c *Cache) sparesFor(scope kinds.Scope) *spares {
	ns := c.namespaces[scope.Namespace]
	if ns == nil {
		return nil
	}
	for _, s := range c.selectorsOf(scope) {
		if s.resets > 0 {
			return nil // it may have shown something newer before it failed
		}
	}
	for _, s := range c.sparesOver(scope.Namespace) {
		// A watch that is ahead of theirs may outlast it, and would never bring what lies between.
		if s != nil && s.listed != 0 && ns.reached(scope) <= s.current() {
			return s
		}
	}
	return nil
}

// fills reports whether a spare entry, which may be nil, has content that the cache would take
// as news at a version.
func (c *Cache) fills(s *spare, at version) bool {
	if s == nil || s.content.Len() == 0 {
		return false
	}
	if e := c.entry(s.key); e != nil {
		return e.object != nil || e.version <= at
	}
	return c.gone[s.key] <= at
}
