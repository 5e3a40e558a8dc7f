package duck

import (
	"errors"
	"fmt"
	"math"
	"runtime/debug"
	"time"

	"github.com/KimMachineGun/automemlimit/memlimit"

	"github.com/duckwatch/duckwatch/internal/engine"
	"github.com/duckwatch/duckwatch/internal/engine/plan"
)

// An Option configures an [InformerFactory].
type Option func(*options)

type options struct{ engine.Config }

// WithIdleGrace sets how long a cached object, and the watch that keeps it
// current, outlive their last reference. The default is 30 seconds.
func WithIdleGrace(d time.Duration) Option {
	return func(o *options) { o.IdleGrace = d }
}

// WithAccessRecheck sets the time within which a revoked right is noticed. The
// server authorizes a watch only when it starts, so each is resumed that often,
// at the cost of one small request. The default is 60 seconds.
func WithAccessRecheck(d time.Duration) Option {
	return func(o *options) { o.AccessRecheck = d }
}

// WithStalenessBound sets how long reads get the last known value after a watch
// is found broken, and how long a watch may take to sync. Past it they get
// ErrUnavailable. The default is 2 minutes.
func WithStalenessBound(d time.Duration) Option {
	return func(o *options) { o.StalenessBound = d }
}

// WithStallTimeout sets how long the server may stay silent while it streams a
// watch's initial state. It may take three times as long to begin its answer to a
// request for objects, which it may have queued. The default is 10 seconds.
func WithStallTimeout(d time.Duration) Option {
	return func(o *options) { o.StallTimeout = d }
}

// A Scope is how much one watch covers.
type Scope int

// The scopes, narrowest first.
const (
	ScopeName      = Scope(plan.Name)
	ScopeNamespace = Scope(plan.Namespace)
	ScopeCluster   = Scope(plan.Cluster)
)

// WithWidestScope keeps demand from widening watches past a scope. A selector
// still gets the scope that it names. The default is ScopeCluster.
func WithWidestScope(s Scope) Option {
	return func(o *options) { o.Widest = plan.Width(s) }
}

// WithKindLimit sets how many kinds may be watched at once. A reference to one
// more gets ErrRefused until there is room. Unknown kinds do not count. The
// default is 500.
func WithKindLimit(n int) Option {
	return func(o *options) { o.Limits.Kinds = n }
}

// WithWatchLimit sets how many watches may be open at once. A reference that
// needs one more gets ErrRefused until there is room. Forbidden watches do not
// count. The default is 5,000.
func WithWatchLimit(n int) Option {
	return func(o *options) { o.Limits.Watches = n }
}

// WithConnectionLimit sets how many connections, besides the factory's own, may run at
// once. There is one for each identity of each cluster that is read. A reference that needs
// one more gets ErrRefused until there is room. The default is 5,000.
func WithConnectionLimit(n int) Option {
	return func(o *options) { o.Limits.Connections = n }
}

// WithByteLimit sets how many bytes the objects of tracked reads may take, as estimated from
// the size of what is kept. Past it, the heaviest references of the tenant that holds
// most get ErrRefused until there is room. The reads of a manager's client, of the bridge and
// of child controllers are neither counted nor refused. Zero sets no limit.
//
// The default is a quarter of the process's memory limit when the factory is made: GOMEMLIMIT,
// or else the cgroup's limit, or else the machine's memory.
func WithByteLimit(n int) Option {
	return func(o *options) { o.Limits.Bytes = n }
}

// TenantLimits bound what the observers of one namespace can make the factory hold. A
// field that is zero sets no limit. Unlike [WithByteLimit], Bytes counts every read.
type TenantLimits struct{ Kinds, Watches, Connections, Bytes int }

// WithTenantLimits sets limits that no tenant may pass, even while the process has room.
// With or without them, a tenant may take what is free of the limits for the process, and
// gives it back when a tenant that holds less needs it.
func WithTenantLimits(limits TenantLimits) Option {
	return func(o *options) { o.TenantLimits = engine.Limits(limits) }
}

// memoryPerCachedByte allows for an object that is twice as large decoded as encoded, and for
// a heap that the garbage collector lets grow to twice what is live.
const memoryPerCachedByte = 4

func defaultByteLimit() int {
	limit := uint64(debug.SetMemoryLimit(-1)) // a negative one only asks
	if limit == math.MaxInt64 {
		limit, _ = memlimit.ApplyFallback(memlimit.FromCgroup, memlimit.FromSystem)() // it is zero, for none, if both fail
	}
	return int(min(limit/memoryPerCachedByte, math.MaxInt))
}

func configOf(opts []Option) (engine.Config, error) {
	o := options{engine.Config{
		IdleGrace:      30 * time.Second,
		AccessRecheck:  time.Minute,
		StalenessBound: 2 * time.Minute,
		StallTimeout:   10 * time.Second,
		Widest:         plan.Cluster,
		Limits:         engine.Limits{Kinds: 500, Watches: 5000, Connections: 5000, Bytes: defaultByteLimit()},
	}}
	for _, opt := range opts {
		opt(&o)
	}
	errs := []error{
		positive("WithAccessRecheck", o.AccessRecheck),
		positive("WithStalenessBound", o.StalenessBound),
		positive("WithStallTimeout", o.StallTimeout),
		positive("WithKindLimit", o.Limits.Kinds),
		positive("WithWatchLimit", o.Limits.Watches),
		positive("WithConnectionLimit", o.Limits.Connections),
	}
	if o.Limits.Bytes < 0 {
		errs = append(errs, fmt.Errorf("duck.WithByteLimit: %d is negative", o.Limits.Bytes))
	}
	if each := o.TenantLimits; min(each.Kinds, each.Watches, each.Connections, each.Bytes) < 0 {
		errs = append(errs, fmt.Errorf("duck.WithTenantLimits: %+v has a negative limit", each))
	}
	if o.IdleGrace < 0 {
		errs = append(errs, fmt.Errorf("duck.WithIdleGrace: %v is negative", o.IdleGrace))
	}
	if o.Widest < plan.Name || o.Widest > plan.Cluster {
		errs = append(errs, fmt.Errorf("duck.WithWidestScope: %d is not a scope", o.Widest))
	}
	return o.Config, errors.Join(errs...)
}

func positive[N int | time.Duration](option string, n N) error {
	if n <= 0 {
		return fmt.Errorf("duck.%s: %v is not positive", option, n)
	}
	return nil
}
