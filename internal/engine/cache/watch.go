package cache

import (
	"github.com/duckwatch/duckwatch/internal/kube/kinds"
)

// A Watch is the cache's record of a running watch: what it covers, and how far it
// has come. Its owner attaches and detaches watches one at a time, and never has
// two of one scope attached.
type Watch struct {
	ns    *namespace
	scope kinds.Scope
	wide  bool
	// reached is the version up to which it has delivered every event.
	reached version
	// attached says that Attach has found every gap before it, and stopped that it
	// delivers no more.
	attached, stopped bool
}

// wideWatch returns a watch that covers the whole namespace, or nil.
func (n *namespace) wideWatch() *Watch {
	if n.wide != nil {
		return n.wide
	}
	return n.cache.root.wide
}

// covered reports whether some watch covers one of the namespace's references.
func (n *namespace) covered(scope kinds.Scope) bool {
	return n.wideWatch() != nil || n.narrow[scope] != nil
}

// reached returns how far the watches over one of the namespace's references have
// come, leaving out any that is still being attached.
func (n *namespace) reached(scope kinds.Scope) (v version) {
	for _, w := range [...]*Watch{n.cache.root.wide, n.wide, n.narrow[scope]} {
		if w != nil && w.attached {
			v = max(v, w.reached)
		}
	}
	return v
}

// catchUp notes in a reference that it is current as far as its watches have come,
// so that this is not lost with them.
func (e *entry) catchUp() {
	if e.following() {
		e.version = max(e.version, e.ns.reached(e.scope()))
	}
}

func (s *selector) catchUp() {
	if s.phase == serving && s.fillTo == 0 {
		s.version = max(s.version, s.ns.reached(s.scope()))
	}
}

// Known returns the latest resourceVersion from which a wide watch of a namespace,
// or of the cluster for "", would leave no served reference with a gap. It is ""
// if any version will do.
func (c *Cache) Known(namespace string) string {
	u := c.begin()
	defer u.commit()
	var oldest version
	note := func(v version) {
		if oldest == 0 || v < oldest {
			oldest = v
		}
	}
	u.walk(kinds.Scope{Namespace: namespace}, true, func(e *entry) {
		if e.following() {
			note(max(e.version, e.ns.reached(e.scope())))
		}
	}, func(s *selector) {
		if s.phase == serving && s.fillTo == 0 {
			note(max(s.version, s.ns.reached(s.scope())))
		}
	})
	if oldest == 0 || c.config.Unordered {
		return ""
	}
	return oldest.String()
}

// Attach records a watch that delivers every event after a resourceVersion: of a
// name or a selector, or if wide is set of a namespace or the cluster. A wide one
// has a demand made for each reference that needs a fill.
func (c *Cache) Attach(scope kinds.Scope, wide bool, resourceVersion string) (*Watch, error) {
	u := c.begin()
	defer u.commit()
	var from version
	if !c.config.Unordered {
		var err error
		if from, err = c.noteVersion(resourceVersion, 0); err != nil {
			return nil, err
		}
	}
	w := &Watch{ns: c.ensureNamespace(scope.Namespace), scope: scope, wide: wide, reached: from}
	c.watches[w] = struct{}{}
	switch {
	case wide:
		w.ns.wide = w
	case w.ns.narrow == nil:
		w.ns.narrow = map[kinds.Scope]*Watch{scope: w}
	default:
		w.ns.narrow[scope] = w
	}

	u.walk(scope, wide, func(e *entry) {
		before := e.view()
		e.catchUp()
		if e.named() && e.version < from {
			l := e.ensureLack()
			l.fillTo = max(l.fillTo, from)
			if l.pending {
				l.minVersion = max(l.minVersion, from)
			}
		}
		u.settle(e, before, false)
		if wide && e.due() != NotDue {
			u.demandFill(e)
		}
	}, func(s *selector) {
		s.catchUp()
		if s.phase != unread && s.version < from {
			s.fillTo = max(s.fillTo, from)
		}
		u.settleSelector(s)
		if wide && s.due() != NotDue {
			u.demand(&s.reference, s.scope(), false)
		}
	})
	w.attached = true
	return w, nil
}

// Detach ends the record. The references that it covered go on being served.
func (w *Watch) Detach() {
	u := w.ns.cache.begin()
	defer u.commit()
	w.stopped = true
	for _, s := range u.spares {
		if s.under == w {
			u.dropSpares(s)
		}
	}
	u.walk(w.scope, w.wide, (*entry).catchUp, (*selector).catchUp)
	delete(u.watches, w)
	if w.wide {
		w.ns.wide = nil
	} else {
		delete(w.ns.narrow, w.scope)
	}
	w.ns.removeIfEmpty()
}

func (w *Watch) open() bool { return !w.stopped }

// Changed applies the event of an object that was added or modified, and reports
// whether any reference covers it.
func (w *Watch) Changed(raw Raw) (wanted bool, err error) {
	n := newsOf(raw)
	u := w.ns.cache.begin()
	defer u.commit()
	if n.version, err = w.noteEventVersion(n.identity.ResourceVersion); err != nil {
		return false, err
	}
	written := n.version // deliver raises it if the entry is known to be unchanged since
	if err := u.deliver(&n, raw, w.open); err != nil {
		return false, err
	}
	w.reach(written)
	return n.wanted, nil
}

// Deleted applies the event of an object that left the watch's scope, and reports
// whether any reference covered it.
func (w *Watch) Deleted(raw Raw) (wanted bool, err error) {
	n := newsOf(raw)
	u := w.ns.cache.begin()
	defer u.commit()
	if n.version, err = w.noteEventVersion(n.identity.ResourceVersion); err != nil || w.stopped {
		return false, err
	}
	defer w.reach(n.version)
	if w.scope.Selector == "" {
		n.identity = nil
		u.apply(&n)
		return n.wanted, nil
	}
	u.progressed = true
	for _, s := range u.selectorsOf(w.scope) {
		if e := u.entry(n.key); s.has(e) && e.version <= n.version {
			u.leave(s, e)
		}
		if s.phase >= complete {
			s.version = max(s.version, n.version)
		}
	}
	return true, nil
}

// Bookmarked notes that the watch has delivered every event up to a resourceVersion.
func (w *Watch) Bookmarked(resourceVersion string) error {
	c := w.ns.cache
	c.mu.Lock()
	defer c.mu.Unlock()
	v, err := c.noteVersion(resourceVersion, 0)
	w.reach(v)
	return err
}

// noteEventVersion notes the version of an event, which must not be behind the last.
func (w *Watch) noteEventVersion(resourceVersion string) (version, error) {
	v, err := w.ns.cache.noteVersion(resourceVersion, 0)
	if err == nil && v < w.reached {
		return 0, ErrUnordered
	}
	return v, err
}

func (w *Watch) reach(v version) {
	if !w.stopped {
		w.reached = max(w.reached, v)
	}
}
