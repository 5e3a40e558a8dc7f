package tracker

import (
	"context"
	"errors"

	"github.com/duckwatch/duckwatch/internal/engine/source"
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
		subscription, err := p.prepareAndDepend(grants, prepare)
		if errors.Is(err, source.ErrNoPass) { // nothing would keep them current
			return listLive(ctx, grants)
		}
		return listOf(subscription, err)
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
