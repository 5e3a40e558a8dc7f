package engine

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/duckwatch/duckwatch/internal/kubeapi"
)

const (
	// All that waits shares one request per turn: under one a second, and yet
	// promptScopes probes and a discovery fit into ten seconds.
	turnInterval = 1050 * time.Millisecond
	promptScopes = 8
	// minProbeGap keeps one or two forbidden scopes from taking every turn.
	minProbeGap = 2 * time.Second
	// maxEarlyProbes bounds those that one successful probe sets off.
	maxEarlyProbes = 100
)

// awaitAccess reports a 403, and returns when another attempt is worthwhile.
func (r *runner) awaitAccess(ctx context.Context, denial error) {
	w, verb, user := r.watch, r.verb, kubeapi.DeniedUser(denial)
	var allowed rules
	if !r.denied {
		// A limited user gets 403, not 404, for a kind that is gone.
		r.engine.discovery.request()
		allowed = r.reviewRules(ctx)
	}
	r.denied, r.version, r.objects, r.backoff = true, "", nil, 0
	for w.report(ctx, func() { w.forbid(verb, user, allowed) }) {
		r.spread = r.engine.prober.await(ctx, w, r.target)
		if !allowed.exhaustive {
			return
		}
		// One review answers for the namespace and for each name in it.
		names, exhaustive, err := r.namesAllowed(ctx)
		if err == nil && !exhaustive {
			return
		}
		if err == nil && !slices.Equal(names, allowed.names) {
			allowed.names = names
			if r.spread {
				r.engine.prober.granted(r.target)
			}
		}
	}
}

// reviewRules learns which names under a forbidden space are worth a request of
// their own. Without an exhaustive answer, each of them is tried.
func (r *runner) reviewRules(ctx context.Context) rules {
	if r.watch.leaf != nil || r.target.Resource.Namespaced && r.target.Scope.Namespace == "" {
		return rules{}
	}
	names, exhaustive, err := r.namesAllowed(ctx)
	return rules{names: names, exhaustive: exhaustive && err == nil}
}

func (r *runner) namesAllowed(ctx context.Context) ([]string, bool, error) {
	return r.engine.server.NamesAllowed(ctx, r.target.Resource.GroupResource(), r.target.Scope.Namespace)
}

// A prober lets forbidden watches try again, one at a time.
type prober struct {
	mu      sync.Mutex
	waiting map[*waiter]struct{}
	turns   int
}

// A grant is what one RoleBinding would typically open.
type grant struct {
	resource  schema.GroupResource
	namespace string
}

type waiter struct {
	grant
	watch *watch
	since time.Time
	// turn gets true for a regular turn, and false for an early one.
	turn chan bool
}

// urgent tells a watch whose denial readers see from a wide one that would only
// be cheaper than the narrow ones that serve them.
func (w *waiter) urgent() bool { return w.watch.leaves.Load() > 0 }

// await blocks until the watch's turn, and reports whether it is a regular one.
func (p *prober) await(ctx context.Context, w *watch, target kubeapi.Target) bool {
	me := &waiter{grant{target.Resource.GroupResource(), target.Scope.Namespace}, w, time.Now(), make(chan bool, 1)}
	p.mu.Lock()
	if p.waiting == nil {
		p.waiting = map[*waiter]struct{}{}
	}
	p.waiting[me] = struct{}{}
	p.mu.Unlock()

	select {
	case regular := <-me.turn:
		return regular
	case <-ctx.Done():
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.waiting, me)
		return false
	}
}

func (p *prober) release(w *waiter, regular bool) {
	delete(p.waiting, w)
	w.turn <- regular
}

// longestWait is that of an urgent waiter, or zero.
func (p *prober) longestWait() time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	var longest time.Duration
	for w := range p.waiting {
		if w.urgent() {
			longest = max(longest, time.Since(w.since))
		}
	}
	return longest
}

// giveTurn releases the urgent waiter that has waited longest. When they are
// too many for each to be prompt, namespaces take turns instead, since any
// probe in one notices a grant for all of it. When those are too many as well,
// the two orders alternate, or a grant for one name would wait for a whole round
// of namespaces for each of its neighbours. A spare turn goes to a waiter that
// is not urgent, once in the given interval.
func (p *prober) giveTurn(interval time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	var urgent, spare []*waiter
	lastProbe := map[grant]time.Time{}
	for w := range p.waiting {
		switch {
		case w.urgent():
			urgent = append(urgent, w)
			if w.since.After(lastProbe[w.grant]) {
				lastProbe[w.grant] = w.since
			}
		case time.Since(w.since) >= interval:
			spare = append(spare, w)
		}
	}
	if p.turns++; len(urgent) <= promptScopes || len(lastProbe) > promptScopes && p.turns%2 == 0 {
		clear(lastProbe)
	}
	if len(urgent) <= 2 {
		urgent = slices.DeleteFunc(urgent, func(w *waiter) bool { return time.Since(w.since) < minProbeGap })
	}
	if len(urgent) == 0 {
		urgent = spare
	}
	if len(urgent) > 0 {
		p.release(slices.MinFunc(urgent, func(a, b *waiter) int {
			return cmp.Or(lastProbe[a.grant].Compare(lastProbe[b.grant]), a.since.Compare(b.since))
		}), true)
	}
}

// granted is told of a probe that succeeded. The same grant may well cover the
// resource's other scopes, so the widest and nearest of them try at once.
func (p *prober) granted(target kubeapi.Target) {
	p.mu.Lock()
	defer p.mu.Unlock()
	others := slices.DeleteFunc(slices.Collect(maps.Keys(p.waiting)), func(w *waiter) bool {
		return w.resource != target.Resource.GroupResource()
	})
	distance := func(w *waiter) int {
		d := 0
		if w.namespace != "" && w.namespace != target.Scope.Namespace {
			d += 2
		}
		if w.watch.leaf != nil {
			d++
		}
		return d
	}
	slices.SortFunc(others, func(a, b *waiter) int { return distance(a) - distance(b) })
	for _, w := range others[:min(len(others), maxEarlyProbes)] {
		p.release(w, false)
	}
}
