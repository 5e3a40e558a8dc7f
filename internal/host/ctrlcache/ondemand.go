package ctrlcache

import (
	"context"
	"errors"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/duckwatch/duckwatch/internal/failure"
	"github.com/duckwatch/duckwatch/internal/kube/kinds"
	"github.com/duckwatch/duckwatch/internal/kube/shape"
)

// This file reads the kinds that have no informer.

func (l *onDemand) get(ctx context.Context, key client.ObjectKey, out client.Object, opts []client.GetOption) error {
	if !l.namespaced {
		key.Namespace = ""
	}
	p, cached := in(l.parts, key.Namespace)
	if !cached {
		return l.kind.outsideCache(key.Namespace)
	}
	found, err := p.reader.Get(ctx, key.Namespace, key.Name)
	if cannotWatch(err) {
		found, err = readLive(ctx, err, func() (*shape.Object, error) { return p.reader.FetchOne(ctx, key.Namespace, key.Name) })
	}
	if err == nil && selectsByField(p.Config) {
		found, err = p.selectedByField(ctx, found)
	}
	switch {
	case err != nil:
		return err
	case !p.selects(found):
		return l.kind.missing(key)
	case found.Err != nil:
		return found.Err
	}
	return assign(out, p.handOut(found, wantsNoCopy(opts)))
}

// cannotWatch reports whether a read has failed for something that a live read may not need.
func cannotWatch(err error) bool {
	return err != nil && (errors.Is(err, kinds.ErrUnwatchable) || failure.ReasonOf(err) == failure.Forbidden && !errors.Is(err, failure.ErrCannotImpersonate))
}

// readLive stands in for a read that cannot be watched. If it is forbidden too, the first error
// stands: that one says all there is to grant, and the grant wakes the observer.
func readLive[T any](ctx context.Context, unwatchable error, read func() (T, error)) (T, error) {
	found, err := read()
	if failure.ReasonOf(err) == failure.Forbidden && failure.ReasonOf(unwatchable) == failure.Forbidden {
		return found, unwatchable
	}
	noteUnwatched(ctx)
	return found, err
}

// selectedByField asks the server whether the part's field selector matches an object.
func (p *part) selectedByField(ctx context.Context, o *shape.Object) (*shape.Object, error) {
	found, err := p.reader.Fetch(ctx, o.Namespace, nil, fields.AndSelectors(p.FieldSelector, fields.OneTermEqualSelector(metav1.ObjectNameField, o.Name)).String())
	if len(found) == 0 {
		return nil, err
	}
	return found[0], nil
}

// selects takes nil for an object that is absent.
func (p *part) selects(o *shape.Object) bool {
	return o != nil && (p.LabelSelector == nil || p.LabelSelector.Matches(o.Labels))
}

// handOut returns a copy of the value, unless the cache or the caller asks for none.
func (p *part) handOut(o *shape.Object, noCopy bool) runtime.Object {
	value := o.Value.(runtime.Object) // the shape was made from one
	if noCopy || ptr.Deref(p.UnsafeDisableDeepCopy, false) {
		return value
	}
	return value.DeepCopyObject()
}

func (l *onDemand) list(ctx context.Context, out client.ObjectList, options *client.ListOptions) error {
	namespaces := []string{options.Namespace}
	switch {
	case options.Namespace == "":
		namespaces = slices.Sorted(maps.Keys(l.parts))
	case !l.namespaced:
		namespaces = nil
	}
	var items []runtime.Object
	var misfit error
	for _, namespace := range namespaces {
		p, cached := in(l.parts, namespace)
		if !cached {
			return l.kind.outsideCache(namespace)
		}
		found, err := l.listPart(ctx, p, namespace, options)
		if err != nil {
			return err
		}
		for _, o := range found {
			switch own, _ := in(l.parts, o.Namespace); {
			case own != p, options.Limit > 0 && int64(len(items)) == options.Limit:
			case o.Err != nil:
				misfit = o.Err
			default:
				items = append(items, p.handOut(o, ptr.Deref(options.UnsafeDisableDeepCopy, false)))
			}
		}
	}
	if err := setItems(out, items); err != nil {
		return err
	}
	return misfit
}

func (l *onDemand) listPart(ctx context.Context, p *part, namespace string, options *client.ListOptions) (found []*shape.Object, err error) {
	selector := both(options.LabelSelector, p.LabelSelector)
	byServer, byIndex := l.kind.splitFields(options.FieldSelector)
	if selectsByField(p.Config) {
		byServer = append(byServer, p.FieldSelector)
	}
	if len(byServer) > 0 {
		found, err = l.kind.listByField(ctx, p, &client.ListOptions{Namespace: namespace, LabelSelector: selector, FieldSelector: fields.AndSelectors(byServer...)})
	} else if found, err = p.reader.List(ctx, namespace, selector); cannotWatch(err) {
		found, err = readLive(ctx, err, func() ([]*shape.Object, error) { return p.reader.Fetch(ctx, namespace, selector, "") })
	}
	return slices.DeleteFunc(found, func(o *shape.Object) bool { return o.Err == nil && !byIndex(o.Value.(client.Object)) }), err
}

// splitFields takes a selector that may be nil. A read as another identity cannot use the
// kind's informer, but its indexes still say what their fields mean.
func (k *kind) splitFields(selector fields.Selector) (byServer []fields.Selector, byIndex func(client.Object) bool) {
	k.mu.Lock()
	indexes := k.indexes
	k.mu.Unlock()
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
