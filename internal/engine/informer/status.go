package informer

import (
	"cmp"
	"maps"
	"slices"

	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/internal/engine/watch"
	"github.com/duckwatch/duckwatch/internal/failure"
	"github.com/duckwatch/duckwatch/internal/kube/shape"
)

var stateNames = map[watch.State]string{
	watch.Pending: string(failure.Pending), watch.Live: source.StateLive, watch.Reconnecting: source.StateReconnecting,
	// An informer is read however long its watch has been failing.
	watch.Unavailable: source.StateReconnecting, watch.Denied: string(failure.Forbidden),
}

// versionWeight is about what an object takes besides its content.
const versionWeight = 400

// decodedWeight estimates what the Go value of an object takes, from the size of its encoding.
func (c *codec) decodedWeight(size int) int {
	switch {
	case c.drops: // its data is as large in any form
	case c.structType == unstructuredType:
		size *= 5 // every member is an entry of a map
	case c.format == shape.Protobuf:
		size *= 2 // the fields that are not set take room too
	}
	return int(c.structType.Size()) + size
}

// Status says how the objects are held, and describes the watches. It goes through every object.
func (i *Informer) Status() (status source.KindStatus, watches []source.WatchStatus) {
	gvk := i.codec.gvk
	status = source.KindStatus{
		Kind: gvk.GroupKind().String(), Version: gvk.Version, Type: i.codec.shape.String(), Duck: i.config.Duck,
		Requests: i.requests.Load(), Inexact: i.inexact.Load(),
	}
	dependents := i.dependents()
	i.mu.RLock()
	defer i.mu.RUnlock()
	objects := map[*watcher]int{}
	for v := range i.shownIn("") {
		objects[i.watcherOf(v.Namespace)]++
		held, bytes := &status.Packed, v.content.packed.Len()
		if v.dropped {
			held = &status.Dropped
		} else if v.content.decoded != nil {
			held, bytes = &status.Decoded, i.codec.decodedWeight(int(v.size))
		}
		held.Objects, held.Bytes = held.Objects+1, held.Bytes+versionWeight+bytes
	}
	for _, w := range i.watchers {
		scope := w.target.Scope
		row := source.WatchStatus{
			Kind: status.Kind, Version: status.Version, Shape: source.ShapeOf(i.codec.format == shape.OnlyMetadata), Informer: true,
			Scope: scope.Width(), Namespace: scope.Namespace, Selector: scope.Selector,
			State: stateNames[w.status.State], Since: w.since, Objects: objects[w], Dependents: dependents[w],
		}
		if w.status.State == watch.Denied {
			row.LastError = w.target.Resource.Forbidden(scope, w.status.Denial).Error()
		} else if w.status.Err != nil {
			row.LastError = w.status.Err.Error()
		}
		watches = append(watches, row)
	}
	return status, watches
}

// dependents counts a reference to all namespaces for one watcher only.
func (i *Informer) dependents() map[*watcher]int {
	counts, first := map[*watcher]int{}, i.watchers[slices.Min(slices.Collect(maps.Keys(i.watchers)))]
	i.subscriptions.mu.Lock()
	defer i.subscriptions.mu.Unlock()
	for s := range i.subscriptions.all {
		counts[cmp.Or(i.watcherOf(s.selection.Namespace), first)]++
	}
	return counts
}
