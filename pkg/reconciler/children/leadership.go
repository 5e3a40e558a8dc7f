package children

import (
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"knative.dev/pkg/reconciler"

	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/internal/failure"
	"github.com/duckwatch/duckwatch/internal/kube/shape"
)

// Promoted starts the watches with the first bucket. For each new bucket it looks
// again at every child, and sweeps.
func (c *core) Promoted(bucket reconciler.Bucket, running bool) {
	c.leadership.Lock()
	defer c.leadership.Unlock()
	if c.ctx.Err() != nil {
		return
	}
	if running {
		c.startWorkers.Do(func() {
			for range c.workers {
				go c.work()
			}
		})
	}
	if c.buckets.Has(bucket.Name()) {
		return
	}
	c.buckets.Insert(bucket.Name())
	c.queue.Add(task{job: jobResolve})

	c.startWatches()

	c.mu.Lock()
	defer c.mu.Unlock()
	for key := range c.index.links {
		c.queue.Add(task{job: jobChild, key: key})
	}
}

// startWatches has those that are running sweep again. The caller holds leadership.
func (c *core) startWatches() {
	for _, namespace := range c.namespaces() {
		if w, started := c.watchOf(namespace); started {
			c.queue.Add(task{job: jobSweep, key: types.NamespacedName{Namespace: namespace}})
		} else {
			w.subscription = c.source.Subscribe(c.query(c.shapes.watched, namespace, "="), w)
			w.Wake(w.subscription, source.Change{})
		}
	}
}

func (c *core) watchOf(namespace string) (w *watch, started bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if w, started = c.watches[namespace]; !started {
		pending := failure.New(failure.Pending, "the watch of %s children has not synced yet", c.config.Child.Kind)
		w = &watch{core: c, namespace: namespace, err: pending}
		c.watches[namespace] = w
	}
	return w, started
}

// query selects the children whose label is, or is not, "active".
func (c *core) query(s shape.Shape, namespace, operator string) source.Query {
	return source.Query{
		Kind:           c.config.Child,
		Shape:          s,
		Namespace:      namespace,
		Selector:       c.config.Name + operator + labelActive,
		NamespacedOnly: c.restricted,
		OfHost:         true, // no tenant chose it, so the limit on tracked reads must not refuse it
	}
}

// Demoted ends the watches with the last bucket.
func (c *core) Demoted(bucket reconciler.Bucket) {
	c.leadership.Lock()
	defer c.leadership.Unlock()
	if c.buckets.Delete(bucket.Name()).Len() == 0 {
		c.reset()
	}
}

func (c *core) stop() {
	c.queue.ShutDown()
	c.leadership.Lock()
	defer c.leadership.Unlock()
	c.reset()
}

// reset ends the watches and drops what was learnt from them. The caller holds
// leadership.
func (c *core) reset() {
	c.mu.Lock()
	watches := c.watches
	c.watches = map[string]*watch{}
	c.index = newIndex()
	c.claims = map[types.NamespacedName]*claims{}
	c.requests = map[types.NamespacedName]request{}
	c.strays = map[types.NamespacedName]link{}
	c.written = map[types.NamespacedName]time.Time{}
	c.failing = sets.New[task]()
	c.malformed = map[types.NamespacedName]string{}
	c.changed = map[types.NamespacedName]bool{}
	c.mu.Unlock()
	for _, w := range watches {
		w.subscription.Cancel()
	}
}
