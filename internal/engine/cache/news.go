package cache

import (
	"errors"
	"slices"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/duckwatch/duckwatch/internal/kube/shape"
)

// A Raw is an object that has been decoded only as far as its identity and labels,
// as a *shape.Raw has.
type Raw interface {
	Identity() *shape.Object
	// As returns shape.ErrOnlyMetadata if it lacks the content for the shape.
	As(shape.Shape) (*shape.Object, error)
}

// Rewritten marks an object that has changed although its resourceVersion may not
// have, as in a fake client.
type Rewritten struct{ Raw }

// news is the state of one object at one version.
type news struct {
	key     types.NamespacedName
	version version
	// identity is nil if the object is absent.
	identity *shape.Object
	// decoded holds the shapes that have been decoded so far.
	decoded values
	// kept is their size, if the Raw tells.
	kept int
	// announcement says that there is no content to decode.
	announcement, rewritten bool
	// read is what brought the news, unless a watch did or it is written, as the answer
	// to a write of this process is.
	read    *Read
	written bool
	// wanted is set if some reference covers the object.
	wanted bool
}

func newsOf(raw Raw) news {
	o := raw.Identity()
	_, rewritten := raw.(Rewritten)
	return news{key: types.NamespacedName{Namespace: o.Namespace, Name: o.Name}, identity: o, rewritten: rewritten}
}

// deliver applies news. It lets go of the mutex to decode the shapes that are
// wanted, and more may be wanted by then, so it goes round until none is missing.
// It gives up if its sender is no longer open.
func (u *update) deliver(n *news, raw Raw, open func() bool) error {
	for open() {
		missing := u.apply(n)
		if len(missing) == 0 {
			return nil
		}
		u.commit()
		err := n.decode(raw, missing)
		u.mu.Lock()
		if err != nil {
			return err
		}
	}
	return nil
}

func (n *news) decode(raw Raw, shapes []shape.Shape) error {
	for _, s := range shapes {
		if n.decoded.get(s) != nil {
			continue
		}
		o, err := raw.As(s)
		if n.announcement = errors.Is(err, shape.ErrOnlyMetadata) || n.written && err != nil; n.announcement {
			return nil
		} else if err != nil {
			return err
		}
		n.decoded.add(s, o)
	}
	if sized, ok := raw.(interface{ Kept() int }); ok {
		n.kept = sized.Kept()
	}
	return nil
}

// apply changes nothing if it returns shapes, which must be decoded first.
func (u *update) apply(n *news) (missing []shape.Shape) {
	u.progressed = true
	if n.identity != nil && u.config.Deletions.Has(n.identity.UID) {
		n.identity = nil
	}
	if len(u.spares) > 0 {
		u.tellSpares(n)
	}
	e := u.entry(n.key)
	same := n.identity != nil && !n.rewritten && e.holds(n.identity)
	switch {
	case same:
		n.version = max(n.version, e.version)
	case e == nil && n.version < u.gone[n.key]:
		return nil
	case e != nil && n.version < e.version:
		n.wanted = true
		return nil
	}

	// An object enters a selector only on news that is as new as the selector is.
	var selectors []*selector
	var stillAwaited bool
	if n.identity != nil {
		selectors = slices.DeleteFunc(u.matching(n.key.Namespace, n.identity.Labels), func(s *selector) bool {
			current := s.version
			if n.written {
				// No watch or read keeps the versions of deleted objects remembered while
				// the answer to a write is on its way.
				current = max(current, s.ns.reached(s.scope()))
			}
			if n.version < current && !s.has(e) {
				if e != nil && slices.Contains(u.awaiting(e), s) {
					stillAwaited = true
					if n.read != nil {
						delete(n.read.selectors, s) // it has not brought all that the selector lacks
					}
				}
				return true
			}
			return s.phase == unread
		})
	}
	if e == nil && len(selectors) == 0 {
		// A scan, or the watch of a selector, may yet bring an earlier version.
		if n.read == nil && len(u.scans) > 0 || n.written && u.hasSelectorOver(n.key.Namespace) {
			u.rememberGone(n.key, n.version)
		}
		return nil
	}
	n.wanted = true

	var next values
	size := n.kept
	if n.identity != nil {
		for s := range wantedShapes(e, selectors) {
			o := n.decoded.get(s)
			if o == nil && same {
				o, size = e.view().in(s), n.kept+e.shapes.size
			}
			if o == nil {
				missing = append(missing, s)
			} else if next.get(s) == nil {
				next.add(s, o)
			}
		}
	}
	if len(missing) > 0 && !n.announcement {
		return missing
	}
	if e == nil {
		e = u.newEntry(n.key)
	}
	next.size = size
	if len(missing) > 0 {
		u.announce(e, n, selectors)
	} else {
		u.advance(e, n, same, next, selectors, stillAwaited)
	}
	return nil
}

// announce makes a fill due. Its readers get what the entry has until then.
func (u *update) announce(e *entry, n *news, selectors []*selector) {
	l := e.ensureLack()
	if _, subscribed := e.demand(e.scope()); !subscribed && len(selectors) == 0 && len(u.holders(e)) == 0 && e.named() {
		// A fill for nobody would be wasted. Whoever returns will have to wait for one.
		l.pending, l.minVersion = true, max(l.minVersion, n.version)
		u.prune(e)
		e.version = n.version
		return
	}
	if n.version >= l.fillTo || !l.announced {
		l.fillTo, l.announced, l.labels = max(l.fillTo, n.version), true, n.identity.Labels
	}
	if !e.named() && !e.known() {
		u.entering[e] = struct{}{}
		u.tidyLater()
	}
	u.demandFill(e)
}

// advance gives an entry its new content, and makes it a member of those selectors
// and no others. stillAwaited says that the news is too old for a selector that awaits the object.
func (u *update) advance(e *entry, n *news, same bool, next values, selectors []*selector, stillAwaited bool) {
	before := e.view()
	var leaving []*selector
	if e.object != nil && (n.identity == nil || e.object.Labels != n.identity.Labels) {
		staying := sets.New(selectors...)
		leaving = slices.DeleteFunc(u.holders(e), staying.Has)
	}
	identity := n.identity
	if same {
		identity = e.object
	}
	e.version = n.version
	e.setContent(identity, next)
	if l := e.lack; l != nil {
		l.unknown, l.lacking = false, false
		switch {
		case !l.announced || n.version < l.fillTo:
		case stillAwaited:
			// This is the fill that the selector was waiting for, but the selector has
			// moved past it. Only a newer one can tell whether the object still matches.
			l.fillTo, l.labels = n.version, n.identity.Labels
			u.demandFill(e)
		default:
			l.announced, l.labels = false, shape.Labels{}
		}
		if n.read != nil && n.read.marks[e] == madeLater && l.fillTo == 0 {
			// This entry was made after the read began. Any event dropped since then left
			// its version in gone, so news that got this far has missed none.
			l.minVersion = 0
		}
	}
	u.settle(e, before, n.rewritten)

	after := e.view()
	for _, s := range selectors {
		var old *shape.Object
		if s.has(e) {
			old = before.in(s.shape)
		} else {
			u.expectPostponed(n.key)
		}
		s.add(e)
		u.wakeSelector(s, old, after.in(s.shape), n.rewritten)
	}
	for _, s := range leaving {
		delete(s.members, e)
		u.wakeSelector(s, before.in(s.shape), nil, false)
	}
	if len(selectors) == 0 && !e.named() {
		u.prune(e)
	}
}
