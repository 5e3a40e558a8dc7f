package ctrlcache

import (
	"context"
	"errors"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/selection"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/duckwatch/duckwatch/internal/kube/shape"
)

func (k *kind) list(ctx context.Context, l *layout, out client.ObjectList, options *client.ListOptions) error {
	if options.Continue != "" {
		return errors.New("a cache cannot continue a list; page through GetAPIReader instead")
	}
	namespaces := []string{options.Namespace}
	if !l.namespaced || options.Namespace == "" {
		namespaces = slices.Sorted(maps.Keys(l.parts))
	}
	var items []runtime.Object
	var misfit error
	for _, namespace := range namespaces {
		p, cached := in(l.parts, namespace)
		if !cached {
			return k.outsideCache(namespace)
		}
		found, err := k.listPart(ctx, l, p, namespace, options)
		if err != nil {
			return err
		}
		for _, o := range found {
			switch home, _ := in(l.parts, o.Namespace); {
			case home != p, options.Limit > 0 && int64(len(items)) == options.Limit:
			case o.Err != nil:
				misfit = o.Err
			default:
				items = append(items, p.handOut(o, options.UnsafeDisableDeepCopy))
			}
		}
	}
	// This is what controller-runtime's cache sets, so that a loop over pages fails.
	out.SetContinue("continue-not-supported")
	if err := meta.SetList(out, items); err != nil {
		return err
	}
	return misfit
}

func (k *kind) listPart(ctx context.Context, l *layout, p *part, namespace string, options *client.ListOptions) (found []*shape.Object, err error) {
	selector := both(options.LabelSelector, p.LabelSelector)
	byServer, byIndex := k.splitFields(options.FieldSelector)
	if selectsByField(p.Config) {
		byServer = append(byServer, p.FieldSelector)
	}
	if len(byServer) > 0 {
		found, err = k.listByField(ctx, p, &client.ListOptions{Namespace: namespace, LabelSelector: selector, FieldSelector: fields.AndSelectors(byServer...)})
	} else if found, err = p.reader.List(ctx, namespace, selector); k.hasSibling.Load() && !k.cache.targeted(ctx) && err == nil && k.catchUpBySelector(l, namespace, selector, found) {
		found, err = p.reader.List(ctx, namespace, selector)
	}
	return slices.DeleteFunc(found, func(o *shape.Object) bool { return o.Err == nil && !byIndex(o.Value.(client.Object)) }), err
}

// splitFields takes a selector that may be nil. A read as another identity cannot use the
// kind's informer, but its indexes still say what their fields mean.
func (k *kind) splitFields(selector fields.Selector) (byServer []fields.Selector, byIndex func(client.Object) bool) {
	var indexes map[string]client.IndexerFunc
	if i := k.informer.Load(); i != nil {
		indexes = i.subscriptions.allIndexes()
	}
	var indexed fields.Requirements
	if selector != nil {
		for _, r := range selector.Requirements() {
			switch {
			case r.Operator == selection.NotEquals:
				byServer = append(byServer, fields.OneTermNotEqualSelector(r.Field, r.Value))
			case indexes[r.Field] == nil:
				byServer = append(byServer, fields.OneTermEqualSelector(r.Field, r.Value))
			default:
				indexed = append(indexed, r)
			}
		}
	}
	return byServer, func(o client.Object) bool {
		return !slices.ContainsFunc(indexed, func(r fields.Requirement) bool { return !slices.Contains(indexes[r.Field](o), r.Value) })
	}
}
