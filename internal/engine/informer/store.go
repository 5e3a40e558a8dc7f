package informer

import (
	"iter"
	"maps"

	"github.com/duckwatch/duckwatch/internal/kube/shape"
)

// A store holds what readers get. The methods in this file need the mutex.
type store struct {
	// objects are keyed by namespace, and then by name.
	objects map[string]map[string]*version
	// indexes only grows.
	indexes []*index
	misfits map[key]*misfit
}

// A misfit is an object whose latest version cannot be decoded or transformed. It fails the reads
// that would have it. Handlers hear nothing of it.
type misfit struct {
	err     error
	labels  shape.Labels
	listing uint32
}

// shown returns the version that readers get, or nil.
func (i *Informer) shown(k key) *version { return i.objects[k.Namespace][k.Name] }

// seen returns the version that the watch has last delivered, or nil.
func (i *Informer) seen(k key) *version {
	if a := i.ahead[k]; a != nil {
		return a.seen
	}
	return i.shown(k)
}

// shownIn yields the objects of a namespace, or of all for "".
func (i *Informer) shownIn(namespace string) iter.Seq[*version] {
	if namespace != "" {
		return maps.Values(i.objects[namespace])
	}
	return func(yield func(*version) bool) {
		for _, byName := range i.objects {
			for _, v := range byName {
				if !yield(v) {
					return
				}
			}
		}
	}
}

// allSeen returns the versions that the watcher has last delivered.
func (w *watcher) allSeen() (all []*version) {
	i := w.informer
	for v := range i.shownIn(w.namespace) {
		if i.ahead[v.key] == nil && w.covers(v.key) {
			all = append(all, v)
		}
	}
	for k, a := range i.ahead {
		if a.seen != nil && w.covers(k) {
			all = append(all, a.seen)
		}
	}
	return all
}

// show has readers get v, or nothing if it is nil, and wakes those for whom that is a change.
func (i *Informer) show(k key, v *version) {
	old := i.shown(k)
	if old == v {
		return
	}
	if old != nil {
		old.leaveIndexes()
		old.leaveBudget()
	}
	switch byName := i.objects[k.Namespace]; {
	case v == nil:
		if delete(byName, k.Name); len(byName) == 0 {
			delete(i.objects, k.Namespace)
		}
	case byName == nil:
		i.objects[k.Namespace] = map[string]*version{v.Name: v}
	default:
		byName[v.Name] = v
	}
	if v != nil {
		if old != nil && old.uid == v.uid {
			v.readAt.Store(old.readAt.Load())
		}
		v.enterIndexes()
		i.index(v, v.whole())
	}
	i.wakes = i.subscriptions.appendWakes(i.wakes, old, v)
}

// noteMisfit takes nil for an object that fits, or has gone. Nobody knows which index keys a
// misfit has, so every subscriber is woken when one comes or goes.
func (i *Informer) noteMisfit(k key, m *misfit) {
	was := i.misfits[k]
	if delete(i.misfits, k); m != nil {
		i.misfits[k] = m
	}
	if (was == nil) != (m == nil) || m != nil && m.labels != was.labels {
		i.wakes = i.subscriptions.appendAll(i.wakes)
	}
}
