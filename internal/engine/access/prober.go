package access

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

const (
	// TurnInterval is how often GiveTurn is to be called. All that waits then costs
	// under one request a second, and yet PromptScopes probes and a discovery fit
	// into ten seconds.
	TurnInterval = 1050 * time.Millisecond
	// PromptScopes is how many forbidden scopes can wait at once with a grant for
	// any of them still noticed within ten seconds.
	PromptScopes = 8
	// MinGap keeps one or two forbidden scopes from taking every turn.
	MinGap = 2 * time.Second
	// maxEarly bounds the probes that one successful probe sets off.
	maxEarly = 100
)

// A Grant is what one RoleBinding would typically open.
type Grant struct {
	Resource  schema.GroupResource
	Namespace string
	// Identity is empty for that of the cluster's own configuration.
	Identity string
}

// A Probe is a forbidden watch that waits to try again.
type Probe struct {
	Grant
	Tenant string
	// Wide is set for a watch of a whole namespace or the cluster.
	Wide bool
	// Urgent tells a watch whose denial readers see from a wide one that would only
	// be cheaper than the narrow ones that serve them. It must not block.
	Urgent func() bool
	// Try is called once, with no lock held. An early try was set off by Granted.
	Try func(early bool)

	since time.Time
}

// A Prober lets forbidden watches try again, one at a time. The zero value is
// ready, and it is safe for concurrent use.
type Prober struct {
	mu sync.Mutex
	// waiting holds, for each probe, what ends its wait for the end of its context.
	waiting map[*Probe]func() bool
	turns   int
}

// Add queues a probe until its turn, or until ctx ends.
func (p *Prober) Add(ctx context.Context, probe Probe) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.waiting == nil {
		p.waiting = map[*Probe]func() bool{}
	}
	probe.since = time.Now()
	p.waiting[&probe] = context.AfterFunc(ctx, func() { p.take(&probe) })
}

// take removes a probe, and reports whether it was still waiting.
func (p *Prober) take(probe *Probe) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	stop, waiting := p.waiting[probe]
	if waiting {
		stop()
		delete(p.waiting, probe)
	}
	return waiting
}

func (p *Prober) all() []*Probe {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Collect(maps.Keys(p.waiting))
}

// LongestWait is that of an urgent probe, or zero.
func (p *Prober) LongestWait() (longest time.Duration) {
	for _, probe := range p.all() {
		if probe.Urgent() {
			longest = max(longest, time.Since(probe.since))
		}
	}
	return longest
}

// GiveTurn lets one probe try. A turn that no urgent probe wants goes to one that
// has waited for spareInterval. Calls must not overlap.
func (p *Prober) GiveTurn(spareInterval time.Duration) {
	var urgent, spare []*Probe
	for _, probe := range p.all() {
		if probe.Urgent() {
			urgent = append(urgent, probe)
		} else if time.Since(probe.since) >= spareInterval {
			spare = append(spare, probe)
		}
	}
	if len(urgent) <= 2 {
		urgent = slices.DeleteFunc(urgent, func(probe *Probe) bool { return time.Since(probe.since) < MinGap })
	}
	if len(urgent) == 0 {
		urgent = spare
	}
	if p.turns++; len(urgent) > 0 {
		if next := choose(urgent, p.turns); p.take(next) {
			next.Try(false)
		}
	}
}

// choose picks the probe that has waited longest. When they are too many for each
// to be prompt, namespaces take turns instead, since any probe in one notices a
// grant for all of it. When those are too many as well, every other turn goes to
// the tenant that has waited longest, and the rest to the probe that has.
func choose(probes []*Probe, turn int) *Probe {
	byGrant := lastTried(probes, func(p *Probe) Grant { return p.Grant })
	byTenant := lastTried(probes, func(p *Probe) string { return p.Tenant })
	switch manyGrants := len(byGrant) > PromptScopes; {
	case len(probes) <= PromptScopes, manyGrants && turn%2 == 0:
		byGrant, byTenant = nil, nil
	case !manyGrants:
		byTenant = nil
	}
	return slices.MinFunc(probes, func(a, b *Probe) int {
		return cmp.Or(byTenant[a.Tenant].Compare(byTenant[b.Tenant]), byGrant[a.Grant].Compare(byGrant[b.Grant]), a.since.Compare(b.since))
	})
}

// lastTried returns when each group of probes last had one denied.
func lastTried[K comparable](probes []*Probe, group func(*Probe) K) map[K]time.Time {
	last := map[K]time.Time{}
	for _, p := range probes {
		if key := group(p); p.since.After(last[key]) {
			last[key] = p.since
		}
	}
	return last
}

// Granted is told of a probe that succeeded. The same grant may well cover the
// resource's other scopes, so the widest and nearest of them try at once.
func (p *Prober) Granted(grant Grant) {
	others := slices.DeleteFunc(p.all(), func(probe *Probe) bool { return probe.Resource != grant.Resource || probe.Identity != grant.Identity })
	distance := func(probe *Probe) (d int) {
		if probe.Namespace != "" && probe.Namespace != grant.Namespace {
			d += 2
		}
		if !probe.Wide {
			d++
		}
		return d
	}
	slices.SortFunc(others, func(a, b *Probe) int { return distance(a) - distance(b) })
	for _, probe := range others[:min(len(others), maxEarly)] {
		if p.take(probe) {
			probe.Try(true)
		}
	}
}
