package engine

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/duckwatch/duckwatch/internal/engine/access"
	"github.com/duckwatch/duckwatch/internal/failure"
	"github.com/duckwatch/duckwatch/internal/kube/kinds"
	"github.com/duckwatch/duckwatch/internal/kube/kubeapi"
)

const (
	// Rounds that nobody is blocked on are spaced out, after a short burst.
	roundInterval = 2 * time.Second
	roundBurst    = 5
	// suspicionLasts allows for discovery lagging behind the closing of a watch.
	suspicionLasts = 5 * time.Second
)

// discovery keeps the catalog of kinds fresh. One round serves all kinds.
type discovery struct {
	cluster *cluster
	// wanted asks for a round soon, and needed for one now.
	wanted, needed chan struct{}

	mu      sync.Mutex
	catalog *kinds.Catalog
	// next has not started, so it will see all that is true now.
	next                 *round
	lastRound, suspected time.Time
	// hung is the error of the last round, if that was another cluster's and waited in vain until hungAt.
	hung   error
	hungAt time.Time
}

// A round is one discovery. Its outcome is set before done is closed.
type round struct {
	groups []string
	done   chan struct{}

	// started is the round's place in cluster.order.
	started    uint64
	catalog    *kinds.Catalog
	err        error
	failingFor time.Duration
}

func newDiscovery(c *cluster) *discovery {
	return &discovery{
		cluster: c,
		wanted:  make(chan struct{}, 1), needed: make(chan struct{}, 1),
		next: &round{done: make(chan struct{})},
	}
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

func drain(c <-chan struct{}) {
	select {
	case <-c:
	default:
	}
}

func (d *discovery) latest() *kinds.Catalog {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.catalog
}

func (d *discovery) request() { signal(d.wanted) }

// suspect says that some kind's definition may just have changed.
func (d *discovery) suspect() {
	d.mu.Lock()
	d.suspected = time.Now()
	d.mu.Unlock()
	d.request()
}

// due reports whether discovery should have this turn. It queues with the
// forbidden scopes, but behind no more than access.PromptScopes of them.
func (d *discovery) due(probesWaited time.Duration) bool {
	d.mu.Lock()
	age, suspect := time.Since(d.lastRound), d.lastRound.Sub(d.suspected) < suspicionLasts
	d.mu.Unlock()
	const turn = access.TurnInterval
	if age < min(max(probesWaited, access.MinGap+turn/2), access.PromptScopes*turn+turn/2) {
		return false
	}
	wanted := d.cluster.wantedKinds()
	return len(wanted) > 0 && (suspect || age >= d.cluster.factory.config.AccessRecheck || slices.ContainsFunc(wanted, (*kind).isUnresolved))
}

func (d *discovery) run(ctx context.Context) {
	limiter := rate.NewLimiter(rate.Every(roundInterval), roundBurst)
	var failingSince time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case <-d.needed:
		case <-d.wanted:
			if delay := limiter.Reserve().Delay(); delay > 0 {
				select {
				case <-ctx.Done():
					return
				case <-d.needed:
				case <-time.After(delay):
				}
			}
		}

		start := time.Now()
		r := d.begin()
		r.catalog, r.err = d.cluster.client.Discover(ctx, r.groups)
		if ctx.Err() != nil {
			return
		}
		if r.err == nil {
			failingSince = time.Time{}
			d.mu.Lock()
			d.catalog = r.catalog
			d.mu.Unlock()
		} else {
			if failingSince.IsZero() {
				failingSince = start
			}
			r.failingFor = time.Since(failingSince)
		}
		d.noteHang(r.err, time.Since(start))
		close(r.done)
		for _, k := range d.cluster.wantedKinds() {
			k.engine.update(k, func() { k.discovered(r) })
		}
	}
}

func (d *discovery) noteHang(err error, took time.Duration) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.hung = nil; d.cluster.key.name != "" && took >= d.cluster.factory.config.StallTimeout {
		d.hung, d.hungAt = err, time.Now()
	}
}

// hanging returns the error that a kind gets at once, because the last round has just waited in vain
// and the next will most likely too. It is nil otherwise.
func (d *discovery) hanging(kind schema.GroupVersionKind) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.hung == nil || time.Since(d.hungAt) > 2*d.cluster.factory.config.StallTimeout {
		return nil
	}
	return d.failed(kind, d.hung)
}

func (d *discovery) begin() *round {
	// Whoever asked until now is served by this round.
	drain(d.wanted)
	d.mu.Lock()
	drain(d.needed)
	r := d.next
	d.next, d.lastRound = &round{done: make(chan struct{})}, time.Now()
	d.mu.Unlock()
	r.started = d.cluster.order.Add(1)
	for _, k := range d.cluster.wantedKinds() {
		r.groups = append(r.groups, k.Group)
	}
	return r
}

// resolve finds a kind in the last catalog. It waits for a new one if that lacks
// the kind, or has not been checked within the re-check interval.
func (d *discovery) resolve(ctx context.Context, kind schema.GroupVersionKind) (kinds.Resource, error) {
	d.mu.Lock()
	catalog, age := d.catalog, time.Since(d.lastRound)
	d.mu.Unlock()
	if catalog == nil {
		return d.resolveAfresh(ctx, kind)
	}
	known, err := catalog.Resolve(kind)
	if err == nil && age <= d.cluster.factory.config.AccessRecheck+roundInterval {
		return known, nil
	}
	current, freshErr := d.resolveAfresh(ctx, kind)
	if err == nil && failure.ReasonOf(freshErr) == failure.Unavailable {
		return known, nil // failing discovery says nothing against it
	}
	return current, freshErr
}

func (d *discovery) resolveAfresh(ctx context.Context, kind schema.GroupVersionKind) (kinds.Resource, error) {
	catalog, err := d.afresh(ctx, kind)
	if err != nil {
		return kinds.Resource{}, err
	}
	return catalog.Resolve(kind)
}

// afresh waits for a round that has yet to begin, on behalf of a kind.
func (d *discovery) afresh(ctx context.Context, kind schema.GroupVersionKind) (*kinds.Catalog, error) {
	d.mu.Lock()
	r := d.next
	r.groups = append(r.groups, kind.Group)
	signal(d.needed)
	d.mu.Unlock()
	if err := d.hanging(kind); err != nil {
		return nil, err
	}
	select {
	case <-ctx.Done():
		return nil, d.failed(kind, context.Cause(ctx))
	case <-d.cluster.ctx.Done():
		return nil, d.failed(kind, errStopped)
	case <-r.done:
	}
	if r.err != nil {
		return nil, d.failed(kind, r.err)
	}
	return r.catalog, nil
}

func (d *discovery) failed(kind schema.GroupVersionKind, cause error) error {
	subject := fmt.Sprintf("kind %q", kind.GroupKind())
	if name := d.cluster.key.name; name != "" {
		subject += fmt.Sprintf(" in cluster %.64q", name)
	}
	switch {
	case kubeapi.Code(cause) == http.StatusUnauthorized:
		return failure.New(failure.Forbidden, "cannot look up %s: %s", subject, kinds.Denial{Cause: cause.Error(), Unauthenticated: true}.Advice())
	case kubeapi.Denied(cause):
		return failure.New(failure.Forbidden, "cannot look up %s: discovery is forbidden: %v", subject, cause)
	}
	return failure.New(failure.Unavailable, "cannot look up %s: discovery failed: %v", subject, cause)
}
