package engine

import (
	"time"

	"github.com/duckwatch/duckwatch/internal/engine/access"
	"github.com/duckwatch/duckwatch/internal/engine/cache"
	"github.com/duckwatch/duckwatch/internal/engine/pace"
	"github.com/duckwatch/duckwatch/internal/failure"
	"github.com/duckwatch/duckwatch/internal/kube/kinds"
)

// minHandOver is the least time that narrower watches get to start, after a wide one
// is denied, before its readers see ErrPending.
const minHandOver = 2 * time.Second

// denied takes the server's refusal of the watch, or of a fill under it.
func (w *watcher) denied(denial kinds.Denial) {
	r, previous := w.remote, w.denial
	w.halt()
	w.denial = &denial
	if previous == nil {
		// A limited user gets 403, not 404, for a kind that is gone.
		r.engine.discovery.request()
	}
	changed := previous == nil || *previous != denial || w.failure.Reason != failure.Forbidden
	if changed {
		// Readers need to watch, whichever request it was that a wide watch began with.
		told := denial
		if w.spec.Wide {
			told.Verb = "watch"
		}
		w.failure = &cache.Failure{
			Reason: failure.Forbidden, Impersonation: denial.Impersonate != "",
			Err: func(scope kinds.Scope) error { return r.route.resource.Forbidden(scope, told) },
		}
		w.show(string(failure.Forbidden), r.route.resource.Forbidden(w.spec.Scope, denial))
	}

	// No narrower watch has better credentials.
	if !w.spec.Wide || denial.Unauthenticated || denial.Impersonate != "" {
		if changed {
			w.takeBack()
		}
		// Each probe of a selector begins a read, and so would have it gather members.
		if changed || !w.spec.Wide {
			w.fail(cache.All)
		}
		w.awaitProbe()
		return
	}
	if previous == nil && w.attachment != nil { // or else it never served anything
		w.withdrawSoon()
	}
	// A review is of one namespace, and says nothing of the others.
	if canReview := w.home != r.root || !r.route.resource.Namespaced; canReview && (changed || w.rules.Exhaustive) {
		w.review(func(rules access.Rules) {
			w.follow(rules)
			w.awaitProbe()
		})
		return
	}
	w.follow(access.Rules{})
	w.awaitProbe()
}

// withdrawSoon drops the entries of a revoked wide watch that no narrower one covers by
// the end of the re-check interval. Until then they are still served.
func (w *watcher) withdrawSoon() {
	r := w.remote
	r.later(max(r.engine.connection.AfterRecheck(), minHandOver), func() {
		r.cache.Fail(w.spec.Scope, true, nil, cache.OnlyServed)
	})
}

// follow has narrower watches answer for a denied wide one, as far as rules allow.
func (w *watcher) follow(rules access.Rules) {
	if !w.handedOver || !rules.Equal(w.rules) {
		w.rules = rules
		w.handOver()
	}
}

// review asks which names under a forbidden wide watch are worth a request of their
// own, and calls then under the mutex. A review that fails says nothing.
func (w *watcher) review(then func(access.Rules)) {
	r := w.remote
	connection := r.engine.connection
	connection.Scheduler.Go(w.ctx, w.spec.Claim(), func(turn *pace.Turn) {
		names, exhaustive, err := connection.Server.NamesAllowed(w.ctx, r.route.resource.GroupResource(), w.home.name)
		turn.End(err)
		r.locked(func() {
			if w.ctx.Err() == nil {
				then(access.Rules{Names: names, Exhaustive: exhaustive && err == nil})
			}
		})
	})
}

func (w *watcher) grant() access.Grant {
	return access.Grant{Resource: w.spec.Resource.GroupResource(), Namespace: w.home.name, Identity: keyOf(w.remote.engine.identity)}
}

func (w *watcher) awaitProbe() {
	answers := !w.handedOver
	w.remote.engine.prober.Add(w.ctx, access.Probe{
		Grant: w.grant(), Tenant: w.spec.Tenant, Wide: w.spec.Wide,
		Urgent: func() bool { return answers || w.excludes.Load() },
		Try: func(early bool) {
			w.remote.locked(func() {
				if w.ctx.Err() == nil {
					w.probe(early)
				}
			})
		},
	})
}

// probe finds out whether a denial still holds. If the rules were exhaustive, one
// review answers for the namespace and for each name in it.
func (w *watcher) probe(early bool) {
	if !w.rules.Exhaustive {
		w.launch().early = early
		return
	}
	w.review(func(rules access.Rules) {
		if !rules.Exhaustive {
			w.launch().early = early
			return
		}
		if !early && !rules.Equal(w.rules) {
			go w.remote.engine.prober.Granted(w.grant())
		}
		w.follow(rules)
		w.awaitProbe()
	})
}
