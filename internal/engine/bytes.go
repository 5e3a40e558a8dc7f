package engine

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/duckwatch/duckwatch/internal/engine/cache"
	"github.com/duckwatch/duckwatch/internal/engine/quota"
)

// A byteLimiter keeps the cached bytes within their limits. An object's size is known only once
// it has arrived, so the heaviest references are refused after the fact.
type byteLimiter struct {
	limit quota.Limit
	bytes atomic.Int64
	// grown is signalled once bytes has passed next.
	grown chan struct{}
	next  atomic.Int64

	// These belong to the factory's goroutine. weighed is what bytes was at the last weighing.
	weighed int64
	refused []sizedUse
}

// A sizedUse is one tenant's reference, with its bytes.
type sizedUse struct {
	kind *kind
	cache.Use
	bytes int
	// refusedAt is set once it has been refused.
	refusedAt time.Time
}

// retryRefusedAfter is how long it takes before a reference that would still not fit is read
// again, to see whether it has shrunk.
const retryRefusedAfter = 5 * time.Minute

// lowest returns the lower of the limits, or zero if there is none.
func (s *byteLimiter) lowest() int {
	return min(cmp.Or(s.limit.Process, s.limit.Tenant), cmp.Or(s.limit.Tenant, s.limit.Process))
}

func (s *byteLimiter) add(bytes int) {
	if total := s.bytes.Add(int64(bytes)); bytes > 0 && s.lowest() > 0 && total > s.next.Load() {
		signal(s.grown)
	}
}

// references returns those of every tenant, the heaviest first.
func (f *Factory) references() (all []sizedUse) {
	type key struct {
		kind *kind
		cache.Use
	}
	weights := map[key]int{}
	for _, e := range f.allEngines() {
		for _, s := range e.allSupplies() {
			for use, bytes := range s.cache.Weights() {
				weights[key{s.kind, use}] += bytes
			}
		}
	}
	for each, bytes := range weights {
		all = append(all, sizedUse{kind: each.kind, Use: each.Use, bytes: bytes})
	}
	slices.SortFunc(all, func(a, b sizedUse) int { return b.bytes - a.bytes })
	return all
}

func byTenant(references []sizedUse) map[string]int {
	held := map[string]int{}
	for _, r := range references {
		held[r.Tenant] += r.bytes
	}
	return held
}

// weigh goes through every reference, so it does that only while a limit may have been passed.
func (f *Factory) weigh() {
	s := &f.byteLimiter
	lowest, total := int64(s.lowest()), s.bytes.Load()
	due := func(r sizedUse) bool { return time.Since(r.refusedAt) >= retryRefusedAfter }
	if lowest > 0 && (total != s.weighed && (total > lowest || len(s.refused) > 0) || slices.ContainsFunc(s.refused, due)) {
		if s.limit.Process > 0 && total > int64(s.limit.Process) {
			f.dropIdle()
		}
		references := f.references()
		held := byTenant(references)
		if s.weighed = total; f.refuseHeaviest(references, held) {
			s.weighed = -1 // others may hold the same objects, so that nothing has been freed
		} else {
			f.admitAgain(held, due)
		}
		total = s.bytes.Load()
	}
	// A large read is stopped on its way, not at the next chore.
	s.next.Store(max(lowest, total+lowest/16))
}

func (f *Factory) dropIdle() {
	for _, e := range f.allEngines() {
		for _, s := range e.allSupplies() {
			s.cache.DropIdle()
		}
	}
}

// refuseHeaviest brings each tenant within its limit, and then takes from whichever holds
// most until the process is within its own. It reports whether it refused anything.
func (f *Factory) refuseHeaviest(references []sizedUse, held map[string]int) bool {
	s := &f.byteLimiter
	remaining := map[string][]sizedUse{}
	for _, r := range references {
		remaining[r.Tenant] = append(remaining[r.Tenant], r)
	}
	total, refusals := int(s.bytes.Load()), map[*kind]map[cache.Use]error{}
	for {
		var tenant string
		most := 0
		for each, bytes := range held {
			if bytes > most {
				tenant, most = each, bytes
			}
		}
		ofTenant := s.limit.Tenant > 0 && most > s.limit.Tenant
		if most == 0 || !ofTenant && (s.limit.Process == 0 || total <= s.limit.Process) {
			break
		}
		r := remaining[tenant][0]
		remaining[tenant], held[tenant], total = remaining[tenant][1:], most-r.bytes, total-r.bytes
		r.refusedAt = time.Now()
		s.refused = append(s.refused, r)
		if refusals[r.kind] == nil {
			refusals[r.kind] = map[cache.Use]error{}
		}
		refusals[r.kind][r.Use] = s.limit.Refusal(fmt.Sprintf("what it reads of %s", r.kind.GroupKind), ofTenant)
	}

	for k, added := range refusals {
		k.engine.update(k, func() {
			maps.Copy(added, k.overLimit)
			k.overLimit, k.rerouted = added, true
		})
	}
	if len(refusals) > 0 {
		f.dropIdle()
	}
	return len(refusals) > 0
}

// admitAgain lets in the refused references that would now fit, and those that are due.
func (f *Factory) admitAgain(held map[string]int, due func(sizedUse) bool) {
	s := &f.byteLimiter
	total, admitted := int(s.bytes.Load()), map[*kind][]cache.Use{}
	fits := func(bytes, limit int) bool { return limit == 0 || bytes <= limit }
	s.refused = slices.DeleteFunc(s.refused, func(r sizedUse) bool {
		if !due(r) && (!fits(total+r.bytes, s.limit.Process) || !fits(held[r.Tenant]+r.bytes, s.limit.Tenant)) {
			return false
		}
		total, held[r.Tenant], admitted[r.kind] = total+r.bytes, held[r.Tenant]+r.bytes, append(admitted[r.kind], r.Use)
		return true
	})
	for k, uses := range admitted {
		k.engine.update(k, func() {
			for _, use := range uses {
				delete(k.overLimit, use)
			}
			k.rerouted = true
		})
	}
}
