package cache

import (
	"github.com/duckwatch/duckwatch/internal/failure"
	"github.com/duckwatch/duckwatch/internal/kube/kinds"
)

// A Failure is why some references are not served. Its error is worded for each
// one's own scope, so it does not depend on how wide the watch was that failed.
// The nil Failure makes them pending.
type Failure struct {
	Reason failure.Reason
	Err    func(kinds.Scope) error
	// Impersonation says that what is forbidden is to impersonate the reader.
	Impersonation bool
}

// blamesAnother reports whether the right that is missing has become somebody else's, which
// is a change of state although the reason is the same.
func (f *Failure) blamesAnother(before *Failure) bool {
	return f != nil && before != nil && f.Impersonation != before.Impersonation
}

func (f *Failure) reason() failure.Reason {
	if f == nil {
		return failure.Pending
	}
	return f.Reason
}

func (f *Failure) errorFor(s *Subscription, scope kinds.Scope) error {
	if f == nil {
		return s.Query().Pending()
	}
	return f.Err(scope)
}

// Which says which references a failure is for.
type Which int

const (
	// All makes the references that are served lose their content too.
	All Which = iota
	// OnlyUnserved lets those keep their last known values.
	OnlyUnserved
	// OnlyServed leaves the rest with the answers that they have.
	OnlyServed
)

func (w Which) includes(isServed bool) bool { return w == All || isServed == (w == OnlyServed) }

// Fail fails the references that no watch covers: of a name or a selector, or if
// wide is set of a namespace or the cluster. Each is served again once a watch
// covers it and it has been read.
func (c *Cache) Fail(scope kinds.Scope, wide bool, f *Failure, which Which) {
	u := c.begin()
	defer u.commit()
	u.walk(scope, wide, func(e *entry) {
		if !e.ns.covered(e.scope()) {
			u.failName(e, f, which)
		}
	}, func(s *selector) {
		if !s.ns.covered(s.scope()) {
			u.failSelector(s, f, which)
		}
	})
}

// FailFill fails the references that wait for the fill of a name or a selector,
// although a watch covers them. The next fill that works serves them again.
func (c *Cache) FailFill(scope kinds.Scope, f *Failure, which Which) {
	u := c.begin()
	defer u.commit()
	u.visit(c.selectorsOf(scope), func(s *selector) { u.failSelector(s, f, which) })
	e := c.entry(keyOf(scope))
	if e == nil {
		return
	}
	var waiting []*selector
	if which == All && e.lack != nil && e.lack.announced {
		waiting = append(c.awaiting(e), c.holders(e)...)
	}
	u.failName(e, f, which)
	u.visit(waiting, func(s *selector) {
		u.failSelector(s, f, which)
		u.demand(&s.reference, s.scope(), false)
	})
	u.prune(e)
}

func (u *update) failName(e *entry, f *Failure, which Which) {
	if !e.named() {
		return
	}
	if !which.includes(!e.pending()) {
		if which == OnlyUnserved && e.lack != nil && e.lack.lacking {
			before := e.view()
			e.lack.failure = f
			u.settle(e, before, false)
		}
		return
	}
	before, l := e.view(), e.ensureLack()
	anotherCure := f.blamesAnother(l.failure)
	l.pending, l.failure = true, f
	// Nothing that the entry has now may be passed off as an answer later.
	l.minVersion = max(u.newest, e.version)
	u.prune(e)
	for s := range e.subscribers {
		_, was := before.answer(s.shape())
		if anotherCure {
			was = failure.Pending
		}
		u.wakeForState(s, was, f.reason())
	}
}

func (u *update) failSelector(s *selector, f *Failure, which Which) {
	before := s.state()
	if !which.includes(before == served) {
		return
	}
	if f.blamesAnother(s.failure) {
		before = failure.Pending
	}
	s.failure = f
	for sub := range s.subscribers {
		u.wakeForState(sub, before, f.reason())
	}
	u.reset(s)
}
