package apply

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/types"
	utiljson "k8s.io/apimachinery/pkg/util/json"

	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/internal/failure"
	"github.com/duckwatch/duckwatch/internal/kube/kinds"
)

// This file applies the children of one call, in their order.

// An entry is a declared child in one pass.
type entry struct {
	*declared
	// remembered begins as the last pass left it.
	remembered
	// object is the caller's.
	object Object
	// resource is zero while the kind is not served. definition is the child that defines it, if any is.
	resource     kinds.Resource
	definition   *entry
	subscription source.Subscription
	// current is the latest that is known of the child, or nil if it is absent or not the set's.
	current *child
	// askedServer says that current has not come from the cache.
	askedServer bool
	status      source.ChildStatus
	// err is why the child has failed or been postponed. One that is only not ready has none.
	err error
}

// concurrency is how many of a call's requests are under way at once.
const concurrency = 16

func concurrently[T any](items []T, do func(T)) {
	if len(items) == 1 {
		do(items[0])
		return
	}
	var group errgroup.Group
	group.SetLimit(concurrency)
	for _, item := range items {
		group.Go(func() error {
			do(item)
			return nil
		})
	}
	_ = group.Wait() // none fails
}

func (c *call) applyAll(entries []*entry) {
	c.subscribe(entries)
	// A place that cannot be read is not recorded, since nothing is created there, and it could never be confirmed empty.
	readable := slices.DeleteFunc(slices.Clone(entries), func(e *entry) bool { return e.subscription == nil || e.err != nil })
	addPlaces := func(r *record) {
		for _, e := range readable {
			r.places.Insert(e.place)
			r.finalizer = r.finalizer || !c.reaches(e.place) && !isKept(e.kind, e.meta.Annotations[PruneKey])
		}
	}
	err := c.record(addPlaces)
	c.confirmRecord = sync.OnceValue(func() error {
		if err := c.confirmParent(false); err != nil {
			return err
		}
		return c.record(addPlaces)
	})
	// Nothing waits for a role binding to be applied. It only has to outlast what uses it.
	const last = ranks - 2
	for rank := range last + 1 {
		ranked := slices.DeleteFunc(slices.Clone(entries), func(e *entry) bool { return min(rankOf(e.kind), last) != rank })
		var due []*entry
		for _, e := range ranked {
			if e.err = cmp.Or(c.unmetNeedOf(e), e.err, err); e.err != nil {
				e.settled = false
			} else if !c.isSettled(e) {
				due = append(due, e)
			}
		}
		concurrently(due, func(e *entry) { e.err = c.carryOut(e) })
		for _, e := range ranked {
			c.conclude(e)
		}
	}
}

// unmetNeedOf returns an error if a child needs another that is not there yet.
func (c *call) unmetNeedOf(e *entry) error {
	needs := func(other *entry) error {
		return failure.Wait(notReadyReason, "%s is not applied until %s is ready", e.key, other.key)
	}
	if namespace := c.byKey[key{place{kind: namespaceKind}, e.namespace}]; namespace != nil && namespace.current == nil && !namespace.foreign {
		return needs(namespace)
	}
	switch definition := e.definition; {
	case definition == nil:
	case definition.current != nil && definition.current.readiness == ready:
		if e.resource.Kind == "" { // discovery follows within moments
			return c.later(failure.New(failure.Pending, "waiting for discovery to list %s", e.kind))
		}
	case e.resource.Kind == "" || !definition.foreign:
		return needs(definition)
	}
	return nil
}

// isSettled reports whether a child is known to need nothing: neither it nor its declaration has
// changed since the last pass found that.
func (c *call) isSettled(e *entry) bool {
	e.settled = e.settled && e.current != nil && e.current.fingerprint == e.seen.fingerprint && e.matched == e.mark
	if e.settled {
		e.err = c.claim(e, e.current.uid)
	}
	return e.settled
}

// claim returns an error if another declared child is the same object.
func (c *call) claim(e *entry, uid types.UID) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if other, claimed := c.byUID[uid]; claimed && other != e.key && uid != "" {
		return failure.New(invalidChild, "cannot apply %s of group %q: the set has it twice, since group %q serves the same object", e.key, e.kind.Group, other.kind.Group)
	}
	c.byUID[uid] = e.key
	return nil
}

// conclude judges a child, and leaves its live state in the caller's object.
func (c *call) conclude(e *entry) {
	e.seen = sighting{}
	if e.fight.isOver(time.Now()) {
		e.fight = nil
	}
	if e.current != nil {
		verdict, err := e.current.readinessBy(c.options.Rules[e.kind])
		e.seen = sighting{e.current.fingerprint, verdict}
		if e.err == nil || isHeld(e.err) {
			err = cmp.Or(err, replace(e.object, e.current.document()))
		}
		if err != nil && e.err == nil {
			e.err = failure.Tracked(failure.New(failure.Misfit, "%s does not fit its Go type: %v", e.key, err))
		}
	}
	switch {
	case e.err == nil:
		e.status.Ready = e.current != nil && e.seen.readiness == ready
		if !e.status.Ready {
			e.status.Message = c.whyNotReady(e)
		}
		return
	case isHeld(e.err):
		// It has been applied before, so it does not keep the others from being pruned.
		e.status.Action = source.Postponed
	case isWait(e.err):
		e.status.Action = source.Postponed
		c.pass.Doubt(e.err)
	default:
		e.status.Action = source.Failed
		c.pass.Doubt(e.err)
	}
	e.status.Message = failure.Shorten(e.err.Error())
}

func (c *call) whyNotReady(e *entry) string {
	if e.current == nil || e.current.terminating {
		return "it is being deleted, and is created again once it has gone"
	}
	if c.options.Rules[e.kind] != nil {
		return "the set's rule says so"
	}
	var h head
	_ = utiljson.Unmarshal(e.current.document(), &h) // it has been decoded before
	_, why := explain(&h)
	return failure.Shorten(why)
}
