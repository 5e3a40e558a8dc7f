package engine

import (
	"context"
	"net/http"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/duckwatch/duckwatch/internal/engine/informer"
	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/internal/engine/telemetry"
	"github.com/duckwatch/duckwatch/internal/engine/watch"
	"github.com/duckwatch/duckwatch/internal/kube/writes"
)

// ownInformers holds those that NewInformer has made, until they stop.
type ownInformers struct {
	mu sync.Mutex
	// all is replaced, and never modified.
	all []*informer.Informer
}

// NewInformer returns an informer of the factory's own cluster, for the caller to run. It hears of
// the process's writes, and stops with the factory. Its requests go over a given client, unless that is nil.
func (f *Factory) NewInformer(config informer.Config, over *http.Client) *informer.Informer {
	shared := f.connection
	if over != nil {
		shared = &watch.Shared{
			Server: f.client.Over(over), Scheduler: shared.Scheduler, Logger: shared.Logger, Metrics: shared.Metrics,
			AccessRecheck: shared.AccessRecheck, StalenessBound: shared.StalenessBound, StallTimeout: shared.StallTimeout,
		}
	}
	i := informer.New(f.ctx, shared, config)
	f.own.edit(func(all []*informer.Informer) []*informer.Informer { return append(all, i) })
	context.AfterFunc(i.Lifetime(), func() {
		f.own.edit(func(all []*informer.Informer) []*informer.Informer {
			return slices.DeleteFunc(all, func(other *informer.Informer) bool { return other == i })
		})
	})
	return i
}

// Announce takes a change that an informer has heard of. No later read on demand gives anything older.
func (f *Factory) Announce(change writes.Write) {
	if change.Outcome != writes.Deleted || !f.placeDeletion(change) {
		f.tellRemotes(change)
	}
}

// placeDeletion reports whether every cache has taken it. Unlike the answer to a DELETE, the event
// has the version of the absence. So it needs no request, and a watch that lags cannot undo it.
func (f *Factory) placeDeletion(event writes.Write) bool {
	for _, s := range f.remotesOf(event.Resource.GroupResource()) {
		if s.route.alone || s.cache.Confirm(event.Key(), writes.State{Version: event.Object.ResourceVersion}) != nil {
			return false
		}
	}
	return true
}

func (o *ownInformers) edit(change func([]*informer.Informer) []*informer.Informer) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.all = change(slices.Clone(o.all))
}

func (o *ownInformers) list() []*informer.Informer {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.all
}

func (o *ownInformers) of(resource schema.GroupResource) (found []*informer.Informer) {
	for _, i := range o.list() {
		if i.Resource().GroupResource() == resource {
			found = append(found, i)
		}
	}
	return found
}

func (o *ownInformers) addGauges(g *telemetry.Gauges) {
	for _, i := range o.list() {
		status, watches := i.Status()
		g.Kinds, g.Watches = append(g.Kinds, status), append(g.Watches, watches...)
		g.Objects, g.Bytes = g.Objects+status.Total().Objects, g.Bytes+int64(status.Total().Bytes)
		for _, w := range watches {
			g.References += w.Dependents
			if w.State == source.StateReconnecting {
				g.Staleness = max(g.Staleness, time.Since(w.Since))
			}
		}
	}
}
