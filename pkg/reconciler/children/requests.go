package children

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/retry"

	"github.com/duckwatch/duckwatch/internal/failure"
)

// ErrGone says that [Controller.Keep] came too late: the child no longer
// exists, or is terminating and no longer has the finalizer.
var ErrGone = errors.New("the child is gone")

// Release asks for the child's finalizer to be removed.
//
// Like the other requests, it does no I/O and fails only outside a pass of the
// child's parent, or with a context from duck.WithCluster or duck.WithImpersonation.
// The requests of a pass add up. They take effect after it, if
// it returns nil, a requeue key, or only waits and errors of tracked reads; any other error
// may be that of the status write, and discards them.
func (c *Controller[T]) Release(ctx context.Context, child metav1.Object) error {
	return c.core.ask(ctx, child, request{release: true})
}

// MarkDone asks for the child to be released and labelled done in one patch,
// which takes it out of the watch and out of [Controller.List]. While a deletion
// is pending, the child is only released.
func (c *Controller[T]) MarkDone(ctx context.Context, child metav1.Object) error {
	return c.core.ask(ctx, child, request{release: true, done: true})
}

// Delete asks for the child to be released and deleted now, even if a later
// deletion is pending.
func (c *Controller[T]) Delete(ctx context.Context, child metav1.Object) error {
	return c.DeleteAfter(ctx, child, 0)
}

// DeleteAfter asks for the child to be released and deleted after a delay. The
// delay counts from the first request: repeating it does not move the deadline,
// and another delay is measured from the same start. If something else deletes
// the child sooner, it is released at once.
func (c *Controller[T]) DeleteAfter(ctx context.Context, child metav1.Object, delay time.Duration) error {
	return c.core.ask(ctx, child, request{delete: true, delay: delay})
}

// Keep cancels every request for the child, and gives it back the label and the
// finalizer. Unlike a request it acts at once, so after it returns nil the child
// is safe to use. It asks the server only if the child may need changing, and
// returns [ErrGone] if it is too late.
func (c *Controller[T]) Keep(ctx context.Context, child metav1.Object) error {
	return c.core.keep(ctx, child)
}

// A request is what a parent wants done to one child.
type request struct {
	parent              types.NamespacedName
	parentUID, childUID types.UID

	release, done, delete bool
	delay                 time.Duration
	// at is when the first pass that asked for the deletion completed.
	at time.Time
}

func (r request) isFor(child metav1.Object, owner *metav1.OwnerReference) bool {
	return owner != nil && owner.Name == r.parent.Name && owner.UID == r.parentUID && child.GetUID() == r.childUID
}

// after returns r on top of an earlier request for the same name.
func (r request) after(earlier request) request {
	if earlier.childUID != r.childUID || earlier.parentUID != r.parentUID {
		return r
	}
	r.release = r.release || earlier.release
	r.done = r.done || earlier.done
	if earlier.delete {
		r.at = earlier.at
		if !r.delete {
			r.delete, r.delay = true, earlier.delay
		}
	}
	return r
}

// A pass collects the requests of one reconcile of a parent.
type pass struct {
	parent types.NamespacedName

	mu       sync.Mutex
	requests map[types.NamespacedName]request // nil once the pass has ended
}

type passKey struct{ core *core }

var errNoPass = errors.New("the context is not that of a running reconcile of the controller given to children.New")

// Around settles the parent's claims before a pass, and hands the pass's requests to the
// workers once its writes have succeeded.
func (c *core) Around(ctx context.Context, parent types.NamespacedName, next func(context.Context) error) error {
	if c.parent.Cached(parent) != nil {
		c.widenFor(parent.Namespace)
	}
	c.checkClaims(ctx, parent)
	p := &pass{parent: parent, requests: map[types.NamespacedName]request{}}
	// A replica that does not lead writes no status, and reports no error for it.
	led := c.parent.IsLeaderFor(parent)
	err := next(context.WithValue(ctx, passKey{c}, p))

	p.mu.Lock()
	requests := p.requests
	p.requests = nil
	p.mu.Unlock()
	if len(requests) == 0 || !led || !c.parent.IsLeaderFor(parent) || !failure.Completed(err) {
		return err
	}

	now := time.Now()
	c.mu.Lock()
	defer c.mu.Unlock()
	for key, req := range requests {
		req.at = now
		c.requests[key] = req.after(c.requests[key])
		c.queue.Add(task{job: jobChild, key: key})
	}
	return err
}

// inPass calls change on the requests of ctx's pass, which must be one of the
// child's parent. It returns, and passes on, an empty request for the child.
func (c *core) inPass(ctx context.Context, child metav1.Object, change func(*pass, request)) (request, error) {
	p, ok := ctx.Value(passKey{c}).(*pass)
	if !ok {
		return request{}, errNoPass
	}
	if err := refuseTarget(ctx); err != nil {
		return request{}, err
	}
	owner := c.config.parentOf(child)
	if owner == nil || owner.Name != p.parent.Name || p.parent.Namespace != "" && p.parent.Namespace != child.GetNamespace() {
		return request{}, fmt.Errorf("it is not controlled by the %s being reconciled, %s", c.config.Parent.Kind, p.parent)
	}
	if err := c.covers(child.GetNamespace()); err != nil {
		return request{}, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.requests == nil {
		return request{}, errNoPass
	}
	empty := request{parent: p.parent, parentUID: owner.UID, childUID: child.GetUID()}
	change(p, empty)
	return empty, nil
}

func (c *core) ask(ctx context.Context, child metav1.Object, req request) error {
	if c == nil {
		return errNotStarted
	}
	key := keyOf(child)
	if req.delay < 0 {
		return fmt.Errorf("cannot delete %s after %v: the delay is negative", c.describe(key), req.delay)
	}
	_, err := c.inPass(ctx, child, func(p *pass, empty request) {
		req.parent, req.parentUID, req.childUID = empty.parent, empty.parentUID, empty.childUID
		p.requests[key] = req.after(p.requests[key])
	})
	if err != nil {
		return fmt.Errorf("cannot clean up %s: %w", c.describe(key), err)
	}
	return nil
}

func (c *core) keep(ctx context.Context, child metav1.Object) error {
	if c == nil {
		return errNotStarted
	}
	key := keyOf(child)
	req, err := c.inPass(ctx, child, func(p *pass, _ request) { delete(p.requests, key) })
	if err == nil {
		err = c.cancel(ctx, key, req)
	}
	if err != nil {
		return fmt.Errorf("cannot keep %s: %w", c.describe(key), err)
	}
	return nil
}

// cancel holds the child's lock, so no worker is between its read and its write.
func (c *core) cancel(ctx context.Context, key types.NamespacedName, req request) error {
	defer c.lock(key)()

	c.mu.Lock()
	delete(c.requests, key)
	object, _ := c.cached(key) // without it, the server is asked
	cached := metadataOf(object)
	_, written := c.written[key]
	c.mu.Unlock()
	if cached != nil && !written && req.isFor(cached, c.config.parentOf(cached)) {
		if e, _ := c.config.restore(cached); e == (edit{}) {
			return nil
		}
	}

	err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
		live, err := c.fetchChild(ctx, key)
		if err != nil {
			return err
		}
		if live == nil || !req.isFor(live, c.config.parentOf(live)) {
			return ErrGone
		}
		e, inTime := c.config.restore(live)
		if !inTime {
			return ErrGone
		}
		_, err = c.patch(ctx, req.parent, live, e)
		return err
	})
	if err == nil {
		c.mu.Lock()
		delete(c.written, key)
		c.mu.Unlock()
	}
	return err
}
