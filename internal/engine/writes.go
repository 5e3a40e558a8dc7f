package engine

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/duckwatch/duckwatch/internal/engine/cache"
	"github.com/duckwatch/duckwatch/internal/engine/pace"
	"github.com/duckwatch/duckwatch/internal/kube/kinds"
	"github.com/duckwatch/duckwatch/internal/kube/kubeapi"
	"github.com/duckwatch/duckwatch/internal/kube/shape"
	"github.com/duckwatch/duckwatch/internal/kube/writes"
)

// remotesOf returns the live caches that read a resource from the server.
func (e *Engine) remotesOf(resource schema.GroupResource) (found []*liveCache) {
	e.mu.RLock()
	defer e.mu.RUnlock()
	for _, k := range e.kinds {
		if k.Group != resource.Group {
			continue
		}
		for _, s := range k.readLiveCaches() {
			if _, ok := s.updater.(*remote); ok && s.route.resource.GroupResource() == resource {
				found = append(found, s)
			}
		}
	}
	return found
}

// readLiveCaches returns those whose caches may have readers.
func (k *kind) readLiveCaches() []*liveCache {
	all := slices.Collect(maps.Values(k.liveCaches))
	for _, s := range k.emptying {
		if k.liveCaches[s.route] != s {
			all = append(all, s)
		}
	}
	return all
}

// wrote gives each cache of the resource the write, or has it hold reads back.
func (e *Engine) wrote(w writes.Write) {
	for _, r := range e.registrationsOf(w.Resource.GroupResource()) {
		r.wrote(w)
	}
	e.tellRemotes(w)
}

func (e *Engine) tellRemotes(w writes.Write) {
	var unsure []*liveCache
	unseen := unseenOf(w)
	for _, s := range e.remotesOf(w.Resource.GroupResource()) {
		switch {
		case s.apply(w):
		case s.updater.(*remote).wideWatchers.Load() == 0 && s.postpone(unseen):
			// With no wide watch, a later reference begins with a consistent read.
		case !s.route.alone:
			s.cache.Expect(unseen)
			unsure = append(unsure, s)
		default:
			// Only a read that begins after the write is certain to have it.
			s.cache.Expect(unseen)
			s.replace(0, false)
		}
	}
	if len(unsure) > 0 {
		w.Settle(func() { e.confirm(unseen, unsure) })
	}
}

// postpone reports whether a write concerns no reference yet. It is settled if it comes to.
func (s *liveCache) postpone(unseen *cache.Unseen) bool {
	return s.cache.Postpone(unseen, func(expected *cache.Unseen) {
		if s.route.alone {
			go s.replace(0, false)
		} else {
			go s.kind.engine.confirm(expected, []*liveCache{s})
		}
	})
}

func unseenOf(w writes.Write) *cache.Unseen {
	unseen := &cache.Unseen{Key: w.Key(), AnyLabels: w.Outcome == writes.Unknown && !w.KeepsLabels}
	if w.Outcome == writes.Stored {
		unseen.Labels = new(w.Object.Labels)
	}
	return unseen
}

// apply puts a write into the cache, and reports whether that was possible.
func (s *liveCache) apply(w writes.Write) bool {
	if w.Outcome == writes.Deleted {
		return s.cache.Deleted(w.Key(), w.Object.UID)
	}
	if w.Outcome == writes.Unknown || s.route.alone {
		// A write that changed nothing must hold no read back, or a pass that makes it
		// every time would never get to read.
		return w.Left(s.cache.Identity(w.Key()))
	}
	if resource := s.route.resource; w.Body != nil && w.Resource == resource.GroupVersionResource {
		decoder := shape.NewDecoder(shape.Protobuf, resource.GroupVersionKind())
		if decoder.Single(bytes.NewReader(w.Body), w.ContentType, func(raw *shape.Raw) error { return s.cache.Wrote(raw) }) == nil {
			return true
		}
	}
	return s.cache.Wrote(cache.Announcement{Object: new(w.Object)}) == nil
}

// confirm asks the server what has become of the objects of an unseen write, and tells
// the live caches that expect it. One that cannot be told starts afresh.
func (e *Engine) confirm(unseen *cache.Unseen, liveCaches []*liveCache) {
	state, err := e.askUntilAnswered(liveCaches[0].route.resource, unseen.Key)
	for _, s := range liveCaches {
		switch {
		case err == nil && s.replaceIfInvalid(s.cache.Confirm(unseen.Key, state)) != nil:
		// Where listing is denied there is no wide watch, so a later reference begins
		// with a consistent read.
		case err != nil && (!kubeapi.Denied(err) || !s.postpone(unseen)):
			s.replace(0, false)
		default:
			s.cache.Seen(unseen)
		}
	}
}

var errUnanswered = errors.New("the server has not answered within the staleness bound")

func (e *Engine) askUntilAnswered(resource kinds.Resource, key types.NamespacedName) (writes.State, error) {
	var backoff pace.Backoff
	for start := time.Now(); time.Since(start) < e.factory.config.StalenessBound && e.ctx.Err() == nil; {
		state, err := e.ask(e.ctx, resource, key)
		if err == nil || kubeapi.Denied(err) {
			return state, err
		}
		backoff.Sleep(e.ctx, err)
	}
	return writes.State{}, errUnanswered
}

// ask makes a consistent read of the metadata of a name, or of a namespace.
func (e *Engine) ask(ctx context.Context, resource kinds.Resource, key types.NamespacedName) (state writes.State, err error) {
	turn, err := e.connection.Scheduler.Wait(ctx, pace.Claim{Resource: resource.GroupResource(), Tenant: key.Namespace})
	if err != nil {
		return state, err
	}
	target := kubeapi.Target{Resource: resource, Scope: kinds.Scope{Namespace: key.Namespace, Name: key.Name}, Format: shape.OnlyMetadata}
	state.Version, err = kubeapi.ListAll(ctx, e.connection.Server, target, "", func(raw *shape.Raw) error {
		state.Objects = append(state.Objects, raw.Identity())
		return nil
	})
	turn.End(err)
	return state, err
}
