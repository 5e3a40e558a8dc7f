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
//
// The limit for the process is on tracked reads alone, since it has a default and a host's own
// cache would refuse nothing. That for each tenant is on all of its reads.
type byteLimiter struct {
	limit quota.Limit
	bytes atomic.Int64
	// grown is signalled once bytes has passed next.
	grown chan struct{}
	next  atomic.Int64

	// These belong to the factory's goroutine. weighed is what bytes was at the last weighing.
	weighed int64
	// ofHosts is what only hosts' reads held when the limit for the process last seemed to be
	// passed. It spares a process that has much of that a weighing at every chore.
	ofHosts int64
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

// trackedBytes returns those that count against the limit for the process.
func (r sizedUse) trackedBytes() int {
	if r.OfHost {
		return 0
	}
	return r.bytes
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

// references returns those of every tenant, the heaviest first, and the bytes that tracked
// reads hold together.
func (f *Factory) references() (all []sizedUse, tracked int) {
	type key struct {
		kind *kind
		cache.Use
	}
	weights := map[key]int{}
	for _, e := range f.allEngines() {
		for _, s := range e.allLiveCaches() {
			uses, bytes := s.cache.Weights()
			tracked += bytes
			for use, bytes := range uses {
				weights[key{s.kind, use}] += bytes
			}
		}
	}
	for each, bytes := range weights {
		all = append(all, sizedUse{kind: each.kind, Use: each.Use, bytes: bytes})
	}
	slices.SortFunc(all, func(a, b sizedUse) int { return b.bytes - a.bytes })
	return all, tracked
}

func byTenant(references []sizedUse) map[string]int {
	held := map[string]int{}
	for _, r := range references {
		held[r.Tenant] += r.bytes
	}
	return held
}

// threshold returns the bytes up to which neither limit is taken to be passed.
func (s *byteLimiter) threshold() int64 {
	if s.limit.Process == 0 {
		return int64(s.limit.Tenant)
	}
	process := int64(s.limit.Process) + s.ofHosts
	return min(process, cmp.Or(int64(s.limit.Tenant), process))
}

// weigh goes through every reference, so it does that only while a limit may have been passed.
func (f *Factory) weigh() {
	s := &f.byteLimiter
	lowest, total := int64(s.lowest()), s.bytes.Load()
	s.ofHosts = min(s.ofHosts, total)
	due := func(r sizedUse) bool { return time.Since(r.refusedAt) >= retryRefusedAfter }
	if lowest > 0 && (total != s.weighed && (total > s.threshold() || len(s.refused) > 0) || slices.ContainsFunc(s.refused, due)) {
		full := s.limit.Process > 0 && total-s.ofHosts > int64(s.limit.Process)
		if full {
			f.dropIdle()
			total = s.bytes.Load()
		}
		references, tracked := f.references()
		if full {
			s.ofHosts = max(total-int64(tracked), 0)
		}
		if s.weighed = total; f.refuseHeaviest(references, tracked) {
			s.weighed = -1 // others may hold the same objects, so that nothing has been freed
		} else {
			f.admitAgain(byTenant(references), tracked, due)
		}
		total = s.bytes.Load()
	}
	// A large read is stopped on its way, not at the next chore.
	s.next.Store(max(s.threshold(), total+lowest/16))
}

func (f *Factory) dropIdle() {
	for _, e := range f.allEngines() {
		for _, s := range e.allLiveCaches() {
			s.cache.DropIdle()
		}
	}
}

// refuseHeaviest brings each tenant within its limit, and then takes from whichever holds
// most until the process is within its own. It reports whether it refused anything.
func (f *Factory) refuseHeaviest(references []sizedUse, tracked int) bool {
	s := &f.byteLimiter
	refusals := map[*kind]map[cache.Use]error{}
	refuse := func(r sizedUse, ofTenant bool) {
		tracked, r.refusedAt = tracked-r.trackedBytes(), time.Now()
		s.refused = append(s.refused, r)
		if refusals[r.kind] == nil {
			refusals[r.kind] = map[cache.Use]error{}
		}
		refusals[r.kind][r.Use] = s.limit.Refusal(fmt.Sprintf("what it reads of %s", r.kind.GroupKind), ofTenant)
	}

	held, heldTracked, remaining := byTenant(references), map[string]int{}, map[string][]sizedUse{}
	for _, r := range references {
		if s.limit.Tenant > 0 && held[r.Tenant] > s.limit.Tenant {
			held[r.Tenant] -= r.bytes
			refuse(r, true)
		} else if r.trackedBytes() > 0 {
			heldTracked[r.Tenant], remaining[r.Tenant] = heldTracked[r.Tenant]+r.bytes, append(remaining[r.Tenant], r)
		}
	}
	for s.limit.Process > 0 && tracked > s.limit.Process {
		var tenant string
		most := 0
		for each, bytes := range heldTracked {
			if bytes > most {
				tenant, most = each, bytes
			}
		}
		if most == 0 {
			break
		}
		r := remaining[tenant][0]
		remaining[tenant], heldTracked[tenant] = remaining[tenant][1:], most-r.bytes
		refuse(r, false)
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
func (f *Factory) admitAgain(held map[string]int, tracked int, due func(sizedUse) bool) {
	s := &f.byteLimiter
	admitted := map[*kind][]cache.Use{}
	fits := func(bytes, limit int) bool { return limit == 0 || bytes <= limit }
	s.refused = slices.DeleteFunc(s.refused, func(r sizedUse) bool {
		if !due(r) && (!fits(tracked+r.trackedBytes(), s.limit.Process) || !fits(held[r.Tenant]+r.bytes, s.limit.Tenant)) {
			return false
		}
		tracked, held[r.Tenant], admitted[r.kind] = tracked+r.trackedBytes(), held[r.Tenant]+r.bytes, append(admitted[r.kind], r.Use)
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
