package children

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.uber.org/zap"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/duckwatch/duckwatch/internal/kube/shape"
	"github.com/duckwatch/duckwatch/internal/kube/writes"
)

// A task is one item of the queue.
type task struct {
	job job
	key types.NamespacedName // a child, the parent that has claims, or only the namespace of a sweep
}

type job int

const (
	// jobResolve does only what every job does first: find the parent's scope.
	jobResolve job = iota
	jobChild
	jobSweep
	jobClaims
)

// Step does one piece of queued work and returns its error, or returns false if
// none is ready. Work that fails is queued again after a backoff. Step is for
// tests, and for one caller at a time while no worker runs: see [WithWorkers].
func (c *Controller[T]) Step(ctx context.Context) (worked bool, err error) {
	if c.core == nil {
		return false, errNotStarted
	}
	if c.core.queue.Len() == 0 {
		return false, nil
	}
	return c.core.next(ctx)
}

// Drain calls [Controller.Step] until no work is ready, or until some fails.
func (c *Controller[T]) Drain(ctx context.Context) error {
	for {
		if worked, err := c.Step(ctx); err != nil || !worked {
			return err
		}
	}
}

func (c *core) work() {
	// next has reported each error and queued its retry.
	for more := true; more; {
		more, _ = c.next(c.ctx)
	}
}

func (c *core) next(ctx context.Context) (bool, error) {
	t, shutDown := c.queue.Get()
	if shutDown {
		return false, nil
	}
	defer c.queue.Done(t)
	if err := ctx.Err(); err != nil {
		c.queue.Add(t)
		return false, err
	}

	err := c.do(ctx, t)
	if err == nil {
		c.queue.Forget(t)
	} else {
		c.queue.AddRateLimited(t)
	}
	if ctx.Err() == nil {
		c.report(t, err)
	}
	return true, err
}

func (c *core) do(ctx context.Context, t task) error {
	if err := c.resolve(ctx); err != nil {
		return err
	}
	switch t.job {
	case jobChild:
		return c.cleanUp(ctx, t.key)
	case jobSweep:
		return c.sweep(ctx, t.key.Namespace)
	case jobClaims:
		c.wakeClaimant(t.key)
	}
	return nil
}

// report logs when a task starts and stops failing, and nothing for a retry or
// a lost race.
func (c *core) report(t task, err error) {
	if apierrors.IsConflict(err) || errors.Is(err, errNotLeader) || errors.Is(err, ErrGone) {
		return
	}
	c.mu.Lock()
	was := c.failing.Has(t)
	if err != nil {
		c.failing.Insert(t)
	} else {
		c.failing.Delete(t)
	}
	child := c.index.links[t.key]
	c.mu.Unlock()

	switch {
	case err != nil && !was:
		c.logger.Warnw("Clean-up failed and will be retried", zap.Stringer("key", t.key), zap.Error(err))
		if child.known {
			c.warn(t.key, child.uid, reasonFailed, "Clean-up failed and will be retried: %v", err)
		}
	case err == nil && was:
		c.logger.Infow("Clean-up recovered", zap.Stringer("key", t.key))
	}
}

// lock keeps Keep and the workers from changing one child at the same time.
func (c *core) lock(key types.NamespacedName) (unlock func()) {
	mine := make(chan struct{})
	for {
		c.mu.Lock()
		other, taken := c.locked[key]
		if !taken {
			c.locked[key] = mine
		}
		c.mu.Unlock()
		if !taken {
			break
		}
		<-other
	}
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.locked, key)
		close(mine)
	}
}

// A sighting is what is known of a child before the server is asked.
type sighting struct {
	// watched says that the child is in the index. object is nil if it is not, and also
	// while the cache has no answer for it.
	watched   bool
	object    *shape.Object
	request   request
	requested bool
	stray     bool
	// lastSeen is the child's link in the index, or as it left it.
	lastSeen link
}

// cleanUp brings one child to the state that decide wants for it.
func (c *core) cleanUp(ctx context.Context, key types.NamespacedName) error {
	defer c.lock(key)()

	// The stray mark is taken, so that one set during the work is not cleared
	// with it. The request is left, for a later pass to add to.
	c.mu.Lock()
	var s sighting
	s.object, _ = c.cached(key) // without it, the server is asked
	s.request, s.requested = c.requests[key]
	s.lastSeen, s.stray = c.strays[key]
	delete(c.strays, key)
	if s.watched = c.index.has(key); c.index.links[key].known {
		s.lastSeen = c.index.links[key]
	}
	c.mu.Unlock()

	err := c.converge(ctx, key, s)

	c.mu.Lock()
	defer c.mu.Unlock()
	if err != nil {
		if _, again := c.strays[key]; s.stray && !again {
			c.strays[key] = s.lastSeen
		}
		return err
	}
	if c.requests[key] == s.request {
		delete(c.requests, key)
	}
	if !c.index.has(key) {
		delete(c.malformed, key)
		// The child may still arrive as it was before the write, and Keep must not
		// take that for the present.
		if left := time.Until(c.written[key].Add(writes.MaxLag)); left > 0 {
			c.queue.AddAfter(task{job: jobChild, key: key}, left)
		} else {
			delete(c.written, key)
		}
	}
	return nil
}

// converge uses the cache only to see that there is nothing to do. Whatever it
// writes is decided on a live read.
func (c *core) converge(ctx context.Context, key types.NamespacedName, s sighting) error {
	if !s.watched && !s.requested && !s.stray {
		return nil
	}
	leader, known := s.request.parent, s.requested
	if !known && s.lastSeen.known {
		leader, known = c.leaderKey(key, s.lastSeen), true
	}
	if known && !c.parent.IsLeaderFor(leader) {
		return nil
	}
	cached := metadataOf(s.object)
	if cached != nil && !s.stray && (!s.requested || s.request.isFor(cached, c.config.parentOf(cached))) {
		if p := c.config.decide(cached, s.request, c.cachedParent(cached), time.Now()); !p.writes() {
			return c.carryOut(ctx, leader, cached, p)
		}
	}

	child, err := c.fetchChild(ctx, key)
	if child == nil {
		return err
	}
	if s.object != nil && cached == nil {
		c.adoptMisfit(key, s.object, child)
	}
	if !known {
		if leader = c.leaderKey(key, c.config.linkOf(child)); !c.parent.IsLeaderFor(leader) {
			return nil
		}
	}
	// A parent that cannot be read counts as present, and holds up nothing else.
	parent, parentErr := c.confirmedParent(ctx, child)
	p := c.config.decide(child, s.request, parent, time.Now())
	if p.release && (parent == parentGone || parent == parentWaiting) && !s.requested && c.cleanUpOrphan != nil {
		if err := c.cleanUpOrphan(ctx, child); err != nil {
			return fmt.Errorf("cleaning up after the parent of %s: %w", c.describe(key), err)
		}
	}
	if err := c.carryOut(ctx, leader, child, p); err != nil {
		return err
	}
	return parentErr
}

// adoptMisfit indexes a child that does not fit T by its live metadata. The
// watch shows no change to that metadata, so the child is polled.
func (c *core) adoptMisfit(key types.NamespacedName, was *shape.Object, live metav1.Object) {
	defer c.wakeParents()
	c.mu.Lock()
	defer c.mu.Unlock()
	if current, _ := c.cached(key); current == was && c.index.has(key) {
		known := c.index.links[key].known
		if c.index.put(key, c.config.linkOf(live)); !known {
			c.announce(key, c.index.links[key], true)
			c.settleClaim(key, live)
		}
	}
	c.queue.AddAfter(task{job: jobChild, key: key}, recheck)
}

func (c *core) carryOut(ctx context.Context, leader types.NamespacedName, child metav1.Object, p plan) error {
	key := keyOf(child)
	c.noteMalformed(child, p.malformed)
	if !p.deadline.IsZero() {
		c.queue.AddAfter(task{job: jobChild, key: key}, time.Until(p.deadline))
	}
	if !p.writes() {
		return nil
	}

	// A write that fails may still have been applied.
	c.mu.Lock()
	c.written[key] = time.Now()
	c.mu.Unlock()
	child, err := c.patch(ctx, leader, child, p.edit)
	if err == nil && p.deleteNow {
		err = c.delete(ctx, leader, child)
		// Only the watch confirms the deletion.
		c.queue.AddAfter(task{job: jobChild, key: key}, recheck)
	}
	if err != nil {
		return fmt.Errorf("cleaning up %s: %w", c.describe(key), err)
	}
	return nil
}
