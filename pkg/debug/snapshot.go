package debug

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/internal/failure"
	"github.com/duckwatch/duckwatch/pkg/duck"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

// An overview is the answer when no observer is named.
type overview struct {
	// Totals ignores the search.
	Totals      totals                      `json:"totals"`
	Failing     page[duck.WatchStatus]      `json:"failing"`
	Watches     page[duck.WatchStatus]      `json:"watches"`
	Observers   page[observerName]          `json:"observers"`
	Connections page[duck.ConnectionStatus] `json:"connections"`
	// Kinds and Tenants have those first that hold most bytes.
	Kinds   page[duck.KindStatus]   `json:"kinds"`
	Tenants page[duck.TenantStatus] `json:"tenants"`
}

type totals struct {
	Watches    int `json:"watches"`
	Failing    int `json:"failing"`
	Objects    int `json:"objects"`
	References int `json:"references"`
	Observers  int `json:"observers"`
}

type observerName struct {
	Controller string `json:"controller"`
	Observer   string `json:"observer"`
}

// An explanation is the answer for one observer.
type explanation struct {
	observerName
	// Error says that there is no such observer.
	Error      string                        `json:"error,omitempty"`
	References page[tracker.ReferenceStatus] `json:"references"`
	// Wakes has the latest first.
	Wakes    []tracker.Cause `json:"wakes"`
	Sets     []set           `json:"sets"`
	Children page[child]     `json:"children"`

	Picture picture `json:"-"`
}

// A severity orders states, the worst first, and names their colour.
type severity int

const (
	forbidden severity = iota
	failed
	waiting
	healthy
)

func severityOf(state string) severity {
	switch state {
	case string(failure.Forbidden):
		return forbidden
	case string(failure.Pending), source.StateReconnecting, string(failure.NotFound), string(failure.FieldMissing), childNotReady:
		return waiting
	case source.StateLive, childReady, childRemoved:
		return healthy
	}
	return failed
}

func (h *handler) overview(q query) *overview {
	var o overview
	var failing, others []duck.WatchStatus
	for _, w := range h.watches() {
		o.Totals.Watches++
		o.Totals.Objects += w.Objects
		o.Totals.References += w.Dependents
		list := &others
		if severityOf(w.State) <= failed || w.State == source.StateReconnecting {
			o.Totals.Failing++
			list = &failing
		}
		if q.matches(w.Kind, w.Namespace+"/"+w.Name, w.Selector, w.Shape, w.State, w.Cluster, w.User) {
			clipAll(&w.Kind, &w.Version, &w.Namespace, &w.Name, &w.Selector, &w.Shape, &w.LastError, &w.Cluster, &w.User)
			*list = append(*list, w)
		}
	}
	slices.SortFunc(failing, compareWatches)
	slices.SortFunc(others, compareWatches)
	o.Failing, o.Watches = pageOf(q, listFailing, failing), pageOf(q, listWatches, others)

	var observers []observerName
	for _, controller := range slices.Sorted(maps.Keys(h.trackers)) {
		for _, key := range h.trackers[controller].Observers() {
			o.Totals.Observers++
			if name := cache.NamespacedNameAsObjectName(key).String(); q.matches(name, controller) {
				observers = append(observers, observerName{Controller: controller, Observer: clip(name, maxText)})
			}
		}
	}
	o.Observers = pageOf(q, listObservers, observers)

	connections := slices.DeleteFunc(h.connections(), func(c duck.ConnectionStatus) bool { return !q.matches(c.Cluster, c.User, c.State) })
	slices.SortStableFunc(connections, func(a, b duck.ConnectionStatus) int { return cmp.Compare(severityOf(a.State), severityOf(b.State)) })
	for i := range connections {
		clipAll(&connections[i].Cluster, &connections[i].User)
	}
	tenants := slices.DeleteFunc(h.tenants(), func(t duck.TenantStatus) bool { return !q.matches(t.Tenant) })
	slices.SortStableFunc(tenants, func(a, b duck.TenantStatus) int { return cmp.Compare(b.Bytes, a.Bytes) })
	o.Connections, o.Tenants = pageOf(q, listConnections, connections), pageOf(q, listTenants, tenants)

	kinds := slices.DeleteFunc(h.kinds(), func(k duck.KindStatus) bool { return !q.matches(k.Kind, k.Type) })
	slices.SortStableFunc(kinds, func(a, b duck.KindStatus) int { return cmp.Compare(b.Total().Bytes, a.Total().Bytes) })
	o.Kinds = pageOf(q, listKinds, kinds)
	return &o
}

func compareWatches(a, b duck.WatchStatus) int {
	return cmp.Or(
		cmp.Compare(severityOf(a.State), severityOf(b.State)),
		cmp.Compare(a.Kind, b.Kind),
		cmp.Compare(a.Namespace, b.Namespace),
		cmp.Compare(a.Name, b.Name),
		cmp.Compare(a.Selector, b.Selector),
		cmp.Compare(a.Shape, b.Shape),
		cmp.Compare(a.Version, b.Version),
	)
}

func (h *handler) explain(q query) *explanation {
	key := types.NamespacedName{Name: q.Observer}
	if namespace, name, ok := strings.Cut(q.Observer, "/"); ok {
		key = types.NamespacedName{Namespace: namespace, Name: name}
	}
	for _, controller := range slices.Sorted(maps.Keys(h.trackers)) {
		if q.Controller != "" && q.Controller != controller {
			continue
		}
		if found, ok := h.trackers[controller].Explain(key); ok {
			return newExplanation(q, observerName{Controller: controller, Observer: q.Observer}, found)
		}
	}
	e := newExplanation(q, observerName{Controller: q.Controller, Observer: q.Observer}, tracker.Explanation{})
	e.Error = "This replica holds no references for it: its last pass read nothing, it was deleted, or another replica leads it."
	if _, ok := h.trackers[q.Controller]; !ok && q.Controller != "" {
		e.Error = fmt.Sprintf("There is no such controller; there are %q.", slices.Sorted(maps.Keys(h.trackers)))
	}
	return e
}

func newExplanation(q query, name observerName, found tracker.Explanation) *explanation {
	wakes := append([]tracker.Cause{}, found.Wakes...)
	slices.Reverse(wakes)
	slices.SortStableFunc(wakes, func(a, b tracker.Cause) int { return b.Time.Compare(a.Time) })
	wakes = wakes[:min(len(wakes), pageSize)]
	for i := range wakes {
		clipDependency(&wakes[i].Reference)
		clipAll(&wakes[i].Namespace, &wakes[i].Name)
	}

	var references []tracker.ReferenceStatus
	for _, r := range found.References {
		if q.matches(r.Kind, r.Namespace+"/"+r.Name, r.Selector, r.Shape, r.State, r.Cluster, r.User) {
			clipDependency(&r.Dependency)
			clipAll(&r.Error)
			references = append(references, r)
		}
	}
	slices.SortStableFunc(references, func(a, b tracker.ReferenceStatus) int {
		return cmp.Compare(severityOf(a.State), severityOf(b.State))
	})
	sets, children := setsOf(q, found.Sets)
	return &explanation{
		observerName: name,
		References:   pageOf(q, listReferences, references),
		Wakes:        wakes,
		Sets:         sets,
		Children:     children,
		Picture:      draw(references, wakes),
	}
}

func clipDependency(d *tracker.Dependency) {
	clipAll(&d.Kind, &d.Namespace, &d.Name, &d.Selector, &d.Shape, &d.Cluster, &d.User)
}
