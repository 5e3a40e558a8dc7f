package ctrlruntime

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"strings"
	"sync"

	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/duckwatch/duckwatch/pkg/debug"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

// DebugPath is where [AddDebugPage] serves the page.
const DebugPath = "/debug/duckwatch"

// AddDebugPage serves the page of package debug on the manager's metrics server, at
// [DebugPath], behind the same filter as the metrics. The page names the objects of every
// tenant. Call it before the manager, which must come from [NewManager], has started.
func AddDebugPage(mgr manager.Manager) error {
	m, ok := mgr.GetCache().(*managed)
	if !ok {
		return errors.New("the debug page needs a manager from ctrlruntime.NewManager; with another, use debug.NewHandler")
	}
	return mgr.AddMetricsServerExtraHandler(DebugPath, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		debug.NewHandler(m.factory, m.controllers.running()).ServeHTTP(w, r)
	}))
}

// controllers holds the trackers of a manager's running controllers, by name.
type controllers struct {
	mu       sync.Mutex
	trackers map[string]*tracker.Tracker
}

// add names a tracker after its kind, as the builder does a controller.
func (c *controllers) add(kind string, t *tracker.Tracker) (remove func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.trackers == nil {
		c.trackers = map[string]*tracker.Tracker{}
	}
	name := strings.ToLower(kind)
	for n := 2; c.trackers[name] != nil; n++ {
		name = fmt.Sprintf("%s-%d", strings.ToLower(kind), n)
	}
	c.trackers[name] = t
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.trackers, name)
	}
}

func (c *controllers) running() map[string]*tracker.Tracker {
	c.mu.Lock()
	defer c.mu.Unlock()
	return maps.Clone(c.trackers)
}
