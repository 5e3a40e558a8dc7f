package tracker

import (
	"context"
	"errors"

	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/internal/failure"
	"github.com/duckwatch/duckwatch/internal/kube/shape"
)

// A pass also takes the reads of a host framework's client, which do their own waiting.
var _ source.Pass = (*pass)(nil)

func (p *pass) HasPolicy() bool {
	t := p.observer.tracker
	return t.ownNamespaceOnly || len(t.policies) > 0 || t.grantee != nil
}

func (p *pass) Judge(ctx context.Context, q source.Query, prepare source.Prepare) error {
	t := p.observer.tracker
	if err := t.allow(p.Observer(), source.TargetOf(ctx), q); err != nil {
		return err
	}
	return t.checkGrants(ctx, p.Observer(), q, func(grants source.Query) ([]*shape.Object, error) {
		objects, err := listOf(p.prepareAndDepend(grants, prepare))
		// Nothing keeps them current after the pass, and a client has no way to say "pending".
		if errors.Is(err, source.ErrNoPass) || errors.Is(err, failure.ErrPending) && ctx.Err() == nil {
			return listLive(ctx, grants)
		}
		return objects, err
	})
}

func (p *pass) Depend(q source.Query, prepare source.Prepare) (source.Subscription, error) {
	// The kind may have been unknown when the read was judged.
	q.NamespacedOnly = p.observer.tracker.ownNamespaceOnly
	return p.prepareAndDepend(q, prepare)
}

func (p *pass) prepareAndDepend(q source.Query, prepare source.Prepare) (source.Subscription, error) {
	t := p.observer.tracker
	t.mu.Lock()
	over := p.over
	t.mu.Unlock()
	if over {
		return nil, source.ErrNoPass
	}
	if !p.observer.holds(q) {
		defer prepare(q)()
	}
	return p.depend(q, false)
}

func (p *pass) Doubt(err error) {
	p.observer.tracker.mu.Lock()
	defer p.observer.tracker.mu.Unlock()
	if p.doubt == nil {
		p.doubt = err
	}
}

func (p *pass) Doubted() error {
	p.observer.tracker.mu.Lock()
	defer p.observer.tracker.mu.Unlock()
	return p.doubt
}

func (p *pass) AtEnd(do func()) {
	p.observer.tracker.mu.Lock()
	defer p.observer.tracker.mu.Unlock()
	p.atEnd = append(p.atEnd, do)
}
