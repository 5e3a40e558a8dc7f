package ctrlcache

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"

	"github.com/duckwatch/duckwatch/internal/engine/informer"
	"github.com/duckwatch/duckwatch/internal/engine/plan"
)

type options struct {
	cache.Options
	byKind map[schema.GroupVersionKind]cache.ByObject
}

func newOptions(opts cache.Options) (options, error) {
	o := options{Options: opts, byKind: map[schema.GroupVersionKind]cache.ByObject{}}
	for object, by := range opts.ByObject {
		gvk, err := apiutil.GVKForObject(object, opts.Scheme)
		if err != nil {
			return o, fmt.Errorf("looking up the kind of %T in Cache.ByObject: %w", object, err)
		}
		switch namespaced, err := apiutil.IsGVKNamespaced(gvk, opts.Mapper); {
		case err != nil:
			return o, fmt.Errorf("finding out whether %T in Cache.ByObject has namespaces: %w", object, err)
		case !namespaced && by.Namespaces != nil:
			return o, fmt.Errorf("%T in Cache.ByObject is not namespaced, but has Namespaces", object)
		}
		o.byKind[gvk] = by
	}
	return o, nil
}

// configs say how a kind is cached in each namespace. That of cache.AllNamespaces is for
// every namespace that has none of its own. Without it, those are not cached.
type configs map[string]cache.Config

// configsOf applies the defaults, in the order that cache.Options documents.
func (o options) configsOf(gvk schema.GroupVersionKind, namespaced bool) configs {
	by := o.byKind[gvk]
	ofKind := cache.Config{
		LabelSelector: by.Label, FieldSelector: by.Field, Transform: by.Transform, UnsafeDisableDeepCopy: by.UnsafeDisableDeepCopy,
		SyncPeriod: by.SyncPeriod, EnableWatchBookmarks: by.EnableWatchBookmarks,
	}
	ofAll := cache.Config{
		LabelSelector: o.DefaultLabelSelector, FieldSelector: o.DefaultFieldSelector,
		Transform: o.DefaultTransform, UnsafeDisableDeepCopy: o.DefaultUnsafeDisableDeepCopy,
		SyncPeriod: o.SyncPeriod, EnableWatchBookmarks: o.DefaultEnableWatchBookmarks,
	}
	namespaces := by.Namespaces
	if namespaces == nil {
		namespaces = o.DefaultNamespaces
	}
	if !namespaced || len(namespaces) == 0 {
		return configs{cache.AllNamespaces: firstSet(ofKind, ofAll)}
	}
	all := configs{}
	for namespace, own := range namespaces {
		all[namespace] = firstSet(own, ofKind, o.DefaultNamespaces[namespace], ofAll)
	}
	return all
}

// defaultSyncPeriod is controller-runtime's, which also spreads each period by a tenth either way.
const defaultSyncPeriod = 10 * time.Hour

// scopes returns those of the kind's informer.
func (all configs) scopes() map[string]informer.Scope {
	scopes := map[string]informer.Scope{}
	for namespace, c := range all {
		var byField []fields.Selector
		for _, other := range slices.Sorted(maps.Keys(all)) {
			if namespace == cache.AllNamespaces && other != namespace {
				byField = append(byField, fields.OneTermNotEqualSelector("metadata.namespace", other))
			}
		}
		if selectsByField(c) {
			byField = append(byField, c.FieldSelector)
		}
		period := ptr.Deref(c.SyncPeriod, defaultSyncPeriod)
		scopes[namespace] = informer.Scope{
			Labels: c.LabelSelector, Fields: fields.AndSelectors(byField...), Transform: c.Transform,
			Resync: wait.Jitter(period-period/10, 2.0/9), NoBookmarks: !ptr.Deref(c.EnableWatchBookmarks, true),
		}
	}
	return scopes
}

// downloads returns the widest scope whose every object the config of a namespace caches, or
// zero if it has a selector.
func (all configs) downloads(namespace string) plan.Width {
	switch c := all[namespace]; {
	case selectsByField(c) || c.LabelSelector != nil && !c.LabelSelector.Empty():
		return 0
	case namespace == cache.AllNamespaces && len(all) == 1:
		return plan.Cluster
	}
	return plan.Namespace
}

// firstSet takes each field from the first config that sets it.
func firstSet(all ...cache.Config) (merged cache.Config) {
	for _, c := range all {
		if merged.LabelSelector == nil {
			merged.LabelSelector = c.LabelSelector
		}
		if merged.FieldSelector == nil {
			merged.FieldSelector = c.FieldSelector
		}
		if merged.Transform == nil {
			merged.Transform = c.Transform
		}
		merged.UnsafeDisableDeepCopy = cmp.Or(merged.UnsafeDisableDeepCopy, c.UnsafeDisableDeepCopy)
		merged.SyncPeriod, merged.EnableWatchBookmarks = cmp.Or(merged.SyncPeriod, c.SyncPeriod), cmp.Or(merged.EnableWatchBookmarks, c.EnableWatchBookmarks)
	}
	return merged
}

// in returns the value for a namespace, from a map that is keyed as configs are.
func in[T any](byNamespace map[string]T, namespace string) (T, bool) {
	if value, ok := byNamespace[namespace]; ok {
		return value, true
	}
	value, ok := byNamespace[cache.AllNamespaces]
	return value, ok
}

func selectsByField(c cache.Config) bool { return c.FieldSelector != nil && !c.FieldSelector.Empty() }

// both returns the selector that matches what a and b do. Either may be nil.
func both(a, b labels.Selector) labels.Selector {
	if a == nil {
		a = labels.Everything()
	}
	if b == nil {
		return a
	}
	requirements, possible := b.Requirements()
	if !possible {
		return b
	}
	return a.DeepCopySelector().Add(requirements...)
}
