package informer

import (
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

// Status says how the objects are held, and describes the watches. It goes through every object.
func (i *Informer) Status() (status source.InformerStatus, watches []source.WatchStatus) {
	gvk := i.codec.gvk
	status = source.InformerStatus{
		Kind: gvk.GroupKind().String(), Version: gvk.Version, Type: i.codec.shape.String(),
		Requests: i.requests.Load(), Inexact: i.inexact.Load(), Dependents: i.subscriptions.Len(),
	}
	i.mu.RLock()
	defer i.mu.RUnlock()
	objects := map[*watcher]int{}
	for v := range i.shownIn("") {
		objects[i.watcherOf(v.Namespace)]++
		held, bytes := &status.Packed, v.content.packed.Len()
		if v.dropped {
			held = &status.Dropped
		} else if v.content.decoded != nil {
			held, bytes = &status.Decoded, int(v.size)
		}
		held.Objects, held.Bytes = held.Objects+1, held.Bytes+bytes
	}
	for _, w := range i.watchers {
		scope := w.target.Scope
		row := source.WatchStatus{
			Kind: status.Kind, Version: status.Version, Shape: source.ShapeOf(i.codec.format == shape.OnlyMetadata), Informer: true,
			Scope: scope.Width(), Namespace: scope.Namespace, Selector: scope.Selector,
			State: stateNames[w.status.State], Since: w.since, Objects: objects[w],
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
