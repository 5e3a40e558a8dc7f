package tracker

import (
	"context"

	"go.uber.org/zap"
	"k8s.io/apimachinery/pkg/types"

	"github.com/duckwatch/duckwatch/internal/engine/source"
)

// A pass is the context of one reconcile.
type pass struct {
	context.Context // it is a context itself
	observer        *observer
	// causes is fixed when the pass begins.
	causes []record

	// The tracker's mutex guards these.
	reads int
	over  bool
	doubt error
	atEnd []func()
}

func (p *pass) Value(key any) any {
	if key == (source.PassKey{}) {
		return p
	}
	if value := p.observer.tracker.values.Value(key); value != nil {
		return value
	}
	return p.Context.Value(key)
}

func passOf(ctx context.Context) *pass {
	p, _ := ctx.Value(source.PassKey{}).(*pass)
	return p
}

// Observe runs reconcile as one pass of the observer key, and returns its error
// unchanged. The reads made with the context that it is given become the
// observer's dependencies. That context also holds the informer factory.
func (t *Tracker) Observe(ctx context.Context, key types.NamespacedName, reconcile func(context.Context) error) error {
	p := t.begin(ctx, key)
	complete := false // stays so if reconcile panics
	defer func() { p.end(complete) }()
	if len(p.causes) > 0 && t.logger.Level().Enabled(zap.DebugLevel) {
		t.logger.Debugw("Woken", "observer", key.String(), "causes", causesOf(p.causes))
	}
	err := reconcile(p)
	complete = isComplete(err)
	if checker, ok := t.source.(source.Checker); ok {
		checker.Check()
	}
	return err
}

func (t *Tracker) begin(ctx context.Context, key types.NamespacedName) *pass {
	t.mu.Lock()
	defer t.mu.Unlock()
	o := t.ensureObserver(key)
	o.passes++
	p := &pass{Context: ctx, observer: o, causes: o.wakes.records(key)}
	o.wakes = nil
	t.history.add(p.causes)
	return p
}

func (p *pass) end(complete bool) {
	o := p.observer
	o.tracker.mu.Lock()
	defer o.tracker.unlockAndCancel()
	for len(p.atEnd) > 0 {
		next := p.atEnd[0]
		p.atEnd = p.atEnd[1:]
		o.tracker.unlockAndCancel()
		next()
		o.tracker.mu.Lock()
	}
	p.over = true
	o.incomplete = o.incomplete || !complete
	if o.passes--; o.passes > 0 {
		return
	}
	if o.forgotten {
		o.forget()
		return
	}
	o.prune(func(d *dependency) {
		if !o.incomplete {
			d.kept = d.reading
		}
		d.retained, d.reading = d.reading, false
	})
	o.incomplete = false
}

func (p *pass) Observer() types.NamespacedName { return p.observer.Observer() }

// connect returns what serves the reads that an observer makes with a context.
func connect(ctx context.Context, observer types.NamespacedName) (source.Connection, error) {
	handle, err := source.From(ctx)
	if err != nil {
		return nil, err
	}
	return source.Connect(handle.Source(), source.TargetOf(ctx), observer.Namespace)
}

// depend subscribes, so that whatever is read afterwards cannot change unseen.
func (p *pass) depend(q source.Query, willWait bool) (source.Subscription, error) {
	o, t := p.observer, p.observer.tracker
	t.mu.Lock()
	defer t.unlockAndCancel()
	if p.over {
		return nil, source.ErrNoPass
	}
	d := o.find(q)
	if d != nil && d.reading {
		return d.subscription, nil
	}
	counted := 1
	if q.OfHost { // the host's own cache has no such limit
		counted = 0
	} else if p.reads >= t.referenceLimit {
		return nil, t.overLimit(o.Observer())
	}
	p.reads += counted
	if d == nil {
		subscription := o.subscribe(q)
		if p.over {
			o.release(subscription)
			return nil, source.ErrNoPass
		}
		if d = o.add(q, subscription); d.reading {
			p.reads -= counted
			return d.subscription, nil
		}
	}
	d.reading = true
	if willWait {
		t.beginWait(d.subscription)
	}
	return d.subscription, nil
}
