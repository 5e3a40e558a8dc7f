package ctrlcache

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/duckwatch/duckwatch/internal/engine/informer"
	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/internal/failure"
	"github.com/duckwatch/duckwatch/internal/host/ondemand"
)

// informed reads a kind from its informer.
type informed struct {
	*informer.Informer
	kind    *kind
	configs configs
}

func (i *informed) get(ctx context.Context, key client.ObjectKey, out client.Object, opts []client.GetOption) error {
	if !i.Resource().Namespaced {
		key.Namespace = ""
	}
	config, cached := in(i.configs, key.Namespace)
	if !cached {
		return i.kind.outsideCache(key.Namespace)
	}
	if err := i.kind.subscribe(ctx, i.Subscriptions(), source.Query{Namespace: key.Namespace, Name: key.Name}); err != nil {
		return err
	}
	found, err := i.Get(ctx, key)
	switch {
	case err != nil:
		return err
	case found == nil:
		return i.kind.missing(key)
	}
	value, err := i.handOut(found, ptr.Deref(config.UnsafeDisableDeepCopy, false) || wantsNoCopy(opts))
	if err != nil {
		return err
	}
	return assign(out, value)
}

func (i *informed) list(ctx context.Context, out client.ObjectList, options *client.ListOptions) error {
	if _, cached := in(i.configs, options.Namespace); !cached && options.Namespace != "" {
		return i.kind.outsideCache(options.Namespace)
	}
	wanted := informer.Selection{Namespace: options.Namespace, Labels: options.LabelSelector, Limit: int(options.Limit)}
	q, possible := queryOf(options)
	if options.FieldSelector != nil {
		equal := options.FieldSelector.Requirements()
		if len(equal) == 0 || slices.ContainsFunc(equal, func(r fields.Requirement) bool { return r.Operator == selection.NotEquals }) {
			return errors.New("non-exact field matches are not supported by the cache")
		}
		wanted.Keys, q.Fields = informer.FieldKeys(options.Namespace, equal), options.FieldSelector.String()
	}
	if possible {
		if err := i.kind.subscribe(ctx, i.Subscriptions(), q); err != nil {
			return err
		}
	}
	found, misfit := i.List(ctx, wanted)
	if misfit != nil && failure.ReasonOf(misfit) != failure.Misfit {
		return misfit
	}
	items := make([]runtime.Object, len(found))
	for n, each := range found {
		var namespace string
		if o, ok := each.(client.Object); ok {
			namespace = o.GetNamespace()
		}
		config, _ := in(i.configs, namespace)
		var err error
		if items[n], err = i.handOut(each, ptr.Deref(config.UnsafeDisableDeepCopy, false) || ptr.Deref(options.UnsafeDisableDeepCopy, false)); err != nil {
			return err
		}
	}
	if err := setItems(out, items); err != nil {
		return err
	}
	return misfit
}

// handOut gives a copy the kind, which typed objects lack in the informer.
func (i *informed) handOut(found any, noCopy bool) (runtime.Object, error) {
	value, ok := found.(runtime.Object)
	if !ok {
		return nil, fmt.Errorf("the transform of %s has left a %T, which is not an object", i.kind.gvk.Kind, found)
	}
	if !noCopy {
		value = value.DeepCopyObject()
		value.GetObjectKind().SetGroupVersionKind(i.kind.gvk)
	}
	return value, nil
}

// queryOf leaves out the field selector, and reports whether anything can match.
func queryOf(options *client.ListOptions) (q source.Query, possible bool) {
	scope, possible := ondemand.ScopeOf(options.Namespace, options.LabelSelector)
	return source.Query{Namespace: scope.Namespace, Selector: scope.Selector}, possible
}

// subscribe has the observer of a pass woken when the answer to a read from an informer changes.
func (k *kind) subscribe(ctx context.Context, to *informer.Subscriptions, q source.Query) error {
	pass := source.PassOf(ctx)
	if pass == nil {
		return nil
	}
	q.From, q.Kind, q.OfHost = to, k.gvk, true
	// Such a subscription is never pending, so there is nothing to prepare.
	if _, err := pass.Depend(q, func(source.Query) func() { return func() {} }); !errors.Is(err, source.ErrNoPass) {
		return err
	}
	return nil
}

func setItems(out client.ObjectList, items []runtime.Object) error {
	// This is what controller-runtime's cache sets, so that a loop over pages fails.
	out.SetContinue("continue-not-supported")
	return meta.SetList(out, items)
}
