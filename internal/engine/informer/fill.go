package informer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/duckwatch/duckwatch/internal/engine/pace"
	"github.com/duckwatch/duckwatch/internal/kube/kubeapi"
	"github.com/duckwatch/duckwatch/internal/kube/shape"
)

// This file gets from the server the dropped objects that readers need.

var errNotAsWatched = errors.New("its answer is not the version that the watch has delivered, nor a later one")

// fill returns nil once none of the versions is shown without its data. Unless the watch is
// failing too, it outwaits a short failure of the server.
func (i *Informer) fill(ctx context.Context, versions []*version) error {
	byWatcher := map[*watcher][]*version{}
	for _, v := range versions {
		w := i.watcherOf(v.Namespace)
		byWatcher[w] = append(byWatcher[w], v)
	}
	var backoff pace.Backoff
	start := time.Now()
	for w, versions := range byWatcher {
		for err := w.fill(ctx, versions); err != nil; err = w.fill(ctx, versions) {
			i.mu.RLock()
			failing := w.failing
			i.mu.RUnlock()
			if ctx.Err() != nil || failing || kubeapi.Denied(err) || i.IsStopped() || time.Since(start) >= i.shared.Patience() {
				return w.unavailable(ctx, versions[0].key, "its data is not kept in memory", err)
			}
			backoff.Sleep(ctx, err)
		}
	}
	return nil
}

// unavailable never wraps the server's error, since a 404 does not mean that the object is missing.
func (w *watcher) unavailable(ctx context.Context, k key, why string, cause error) error {
	what := w.target.Resource.Describe(w.targetFor(k).Scope)
	if ctx.Err() != nil {
		return fmt.Errorf("cannot read %s: %s: %w", what, why, context.Cause(ctx))
	}
	return apierrors.NewServiceUnavailable(fmt.Sprintf("cannot read %s: %s, and asking the API server failed: %v", what, why, cause))
}

func (w *watcher) fill(ctx context.Context, versions []*version) (err error) {
	i := w.informer
	stillDropped := func() []*version {
		return slices.DeleteFunc(slices.Clone(versions), func(v *version) bool { return !v.dropped || i.shown(v.key) != v || i.misfits[v.key] != nil })
	}
	target := w.target
	if namespace := versions[0].Namespace; !slices.ContainsFunc(versions, func(v *version) bool { return v.Namespace != namespace }) {
		target = w.targetFor(key{Namespace: namespace})
	}
	i.mu.Lock()
	defer i.unlock()
	if w.fillingInBulk && w.cheaperInBulk(target, stillDropped()) && !i.await(ctx, func() bool { return !w.fillingInBulk }) {
		return cmp.Or(ctx.Err(), i.ctx.Err())
	}
	if wanted := stillDropped(); w.cheaperInBulk(target, wanted) {
		if err = w.fillInBulk(ctx, target, wanted); err != nil {
			return err
		}
	}

	wanted := stillDropped()
	w.countFills(len(wanted))
	i.unlocked(func() {
		err = w.fetchByName(ctx, wanted, func(asked *version, raw *shape.Raw, goneAt string) {
			if raw != nil {
				w.fetched(raw, false)
				return
			}
			i.mu.Lock()
			defer i.unlock()
			w.learn(asked.key, nil, goneAt)
		})
	})
	if err == nil && len(stillDropped()) > 0 {
		return errNotAsWatched
	}
	return err
}

// fillInBulk needs the mutex, and lets go of it meanwhile.
func (w *watcher) fillInBulk(ctx context.Context, target kubeapi.Target, versions []*version) (err error) {
	w.fillingInBulk = true
	defer func() {
		w.fillingInBulk = false
		w.informer.progressed()
	}()
	w.informer.unlocked(func() {
		err = w.fetchInBulk(ctx, target, versions, func(raw *shape.Raw) error { w.fetched(raw, false); return nil })
	})
	return err
}

// fetched takes an object that the server has sent outside the watch. It is kept if a reader
// wants it, or else packed if anyway is set.
func (w *watcher) fetched(raw *shape.Raw, anyway bool) {
	i, identity := w.informer, raw.Identity()
	i.mu.RLock()
	shown := i.shown(keyOf(identity))
	dropped := shown != nil && shown.dropped
	i.mu.RUnlock()
	if !dropped {
		return
	}
	read := shown.readAt.Load() != 0
	if !read && (!anyway || !shown.is(identity)) {
		return
	}
	v, err := w.newVersion(raw, read)
	if err != nil {
		return
	}
	i.mu.Lock()
	defer i.unlock()
	if !shown.is(identity) {
		w.learn(v.key, v, v.resourceVersion)
	} else if shown.dropped {
		shown.restore(v.content)
		i.index(shown, v.content)
		i.charge(shown)
		i.trim()
	}
}

// readAheadSweeps is how long the objects that were read ahead stay.
const readAheadSweeps = 2

// countFills reads the whole scope once the fills have cost as much as that would, as they do in a start
// where every reconciled object reads its own Secret. It needs the mutex.
func (w *watcher) countFills(n int) {
	i, before := w.informer, w.fills
	// The objects are added up only now and then.
	if w.fills += n; w.fills/minBulk == before/minBulk || w.readingAhead {
		return
	}
	bytes := w.bytesIn(w.namespace)
	if w.fills*requestCost < bytes {
		return
	}
	w.fills, w.readingAhead = 0, true
	i.readAhead, i.readAheadUntil = i.readAhead+bytes, i.sweeps.Load()+readAheadSweeps
	from := kubeapi.ListOptions{NotOlderThan: w.resourceVersion}
	i.background(func() {
		i.requests.Add(1)
		// After a failure, readers go on asking by name.
		_, _ = i.list(i.ctx, w.target, from, func(raw *shape.Raw) error { w.fetched(raw, true); return nil })
		i.mu.Lock()
		defer i.unlock()
		w.readingAhead = false
	})
}
