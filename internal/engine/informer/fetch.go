package informer

import (
	"context"

	"golang.org/x/sync/errgroup"

	"github.com/duckwatch/duckwatch/internal/engine/pace"
	"github.com/duckwatch/duckwatch/internal/kube/kubeapi"
	"github.com/duckwatch/duckwatch/internal/kube/shape"
	"github.com/duckwatch/duckwatch/internal/kube/writes"
)

// Every request here is a LIST with the scope's selectors, so it needs no right that the watch does not.

const (
	// requestCost is how many bytes could be downloaded for what one more request costs.
	requestCost = 128 << 10
	// Fewer than minBulk objects are always asked for by name, at most maxByName at a time.
	minBulk, maxByName = 16, 8
)

// list reads every page, in its turn.
func (i *Informer) list(ctx context.Context, target kubeapi.Target, from kubeapi.ListOptions, each func(*shape.Raw) error) (resourceVersion string, err error) {
	turn, err := i.shared.Scheduler.Wait(ctx, pace.Claim{Resource: target.Resource.GroupResource(), Tenant: target.Scope.Namespace})
	if err != nil {
		return "", err
	}
	resourceVersion, err = kubeapi.ListFrom(ctx, i.shared.Server, target, from, each)
	turn.End(err)
	return resourceVersion, err
}

// targetFor narrows the scope down to a name, or to a namespace if the key has no name.
func (w *watcher) targetFor(k key) kubeapi.Target {
	target := w.target
	if target.Scope.Name = k.Name; k.Namespace != "" {
		target.Scope.Namespace = k.Namespace
	}
	return target
}

// cheaperInBulk reports whether to read all of a target for some of its objects. It needs the mutex.
func (w *watcher) cheaperInBulk(target kubeapi.Target, versions []*version) bool {
	cost := len(versions) * requestCost
	for _, v := range versions {
		cost += int(v.size)
	}
	return len(versions) >= minBulk && cost >= w.bytesIn(target.Scope.Namespace)
}

// bytesIn returns the size of the watcher's objects in a namespace, or in all. It needs the mutex.
func (w *watcher) bytesIn(namespace string) (bytes int) {
	for v := range w.informer.shownIn(namespace) {
		if w.covers(v.key) {
			bytes += int(v.size)
		}
	}
	return bytes
}

// fetchInBulk reads a target at a resourceVersion that is no older than any of the versions.
func (w *watcher) fetchInBulk(ctx context.Context, target kubeapi.Target, versions []*version, each func(*shape.Raw) error) error {
	var from kubeapi.ListOptions
	for _, v := range versions {
		if from.NotOlderThan == "" || writes.Later(v.resourceVersion, from.NotOlderThan) {
			from.NotOlderThan = v.resourceVersion
		}
	}
	w.informer.requests.Add(1)
	_, err := w.informer.list(ctx, target, from, each)
	return err
}

// fetchByName gives use each version or a later one, or else nil and a resourceVersion at which
// the object was gone. It calls use concurrently.
func (w *watcher) fetchByName(ctx context.Context, versions []*version, use func(asked *version, found *shape.Raw, goneAt string)) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(maxByName)
	for _, v := range versions {
		group.Go(func() error {
			if ctx.Err() != nil {
				return context.Cause(ctx)
			}
			found := false
			w.informer.requests.Add(1)
			at, err := w.informer.list(ctx, w.targetFor(v.key), kubeapi.ListOptions{NotOlderThan: v.resourceVersion}, func(raw *shape.Raw) error {
				found = true
				use(v, raw, "")
				return nil
			})
			if err == nil && !found {
				use(v, nil, at)
			}
			return err
		})
	}
	return group.Wait()
}
