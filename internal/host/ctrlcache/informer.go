package ctrlcache

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/internal/host/ondemand"
	"github.com/duckwatch/duckwatch/internal/kube/shape"
	"github.com/duckwatch/duckwatch/internal/kube/writes"
)

// An informer is one of controller-runtime's, whose reads are made to subscribe and to
// wait for the process's own writes.
type informer struct {
	kind       *kind
	informer   cache.Informer
	example    client.Object
	resource   schema.GroupResource
	namespaced bool
	configs    configs

	ctx           context.Context // it ends when the informer is removed
	stop          context.CancelFunc
	progress      writes.Informer
	subscriptions subscriptions

	mu sync.Mutex
	// unseen holds the key of each write that the informer has yet to show. Its channel
	// is closed when it does.
	unseen map[chan struct{}]client.ObjectKey
}

func newInformer(ctx context.Context, k *kind) (*informer, error) {
	c := k.cache
	i := &informer{kind: k, unseen: map[chan struct{}]client.ObjectKey{}}
	var err error
	if i.example, err = k.newObject(c.options.Scheme); err != nil {
		return nil, err
	}
	if i.informer, err = c.Cache.GetInformer(ctx, i.newObject(), cache.BlockUntilSynced(false)); err != nil {
		return nil, err
	}
	mapping, err := c.options.Mapper.RESTMapping(k.gvk.GroupKind(), k.gvk.Version)
	if err != nil {
		return nil, err
	}
	i.resource, i.namespaced = mapping.Resource.GroupResource(), mapping.Scope.Name() == meta.RESTScopeNameNamespace
	i.configs = c.options.configsOf(k.gvk, i.namespaced)
	i.progress.Cached, i.progress.Ask, i.progress.Deletions = i.cached, i.ask, &c.deletions
	i.subscriptions.informer = i
	_, progressErr := i.informer.AddEventHandler(i.progress.Handler())
	_, subscriptionsErr := i.informer.AddEventHandler(&i.subscriptions)
	if err := errors.Join(progressErr, subscriptionsErr); err != nil {
		return nil, fmt.Errorf("following the informer of %s: %w", k.gvk.Kind, err)
	}
	i.ctx, i.stop = context.WithCancel(c.ctx)
	return i, nil
}

func (i *informer) newObject() client.Object { return i.example.DeepCopyObject().(client.Object) }

func (i *informer) get(ctx context.Context, key client.ObjectKey, out client.Object, opts []client.GetOption) error {
	if !i.namespaced {
		key.Namespace = ""
	}
	if err := i.prepare(ctx, key, source.Query{Namespace: key.Namespace, Name: key.Name}); err != nil {
		return err
	}
	found := out
	if i.progress.HidesAny() {
		found = i.newObject() // out must stay as it is if the object has gone
	}
	if err := i.kind.cache.Cache.Get(ctx, key, found, opts...); apierrors.IsNotFound(err) || err == nil && found != out && i.progress.Hides(found) {
		return i.kind.missing(key)
	} else if err != nil {
		return err
	}
	return assign(out, found)
}

func (i *informer) list(ctx context.Context, out client.ObjectList, options *client.ListOptions) error {
	if scope, possible := ondemand.ScopeOf(options.Namespace, options.LabelSelector); possible {
		q := source.Query{Namespace: scope.Namespace, Selector: scope.Selector}
		if !i.namespaced {
			q.Namespace = ""
		}
		if options.FieldSelector != nil {
			q.Fields = options.FieldSelector.String()
		}
		if err := i.prepare(ctx, client.ObjectKey{Namespace: options.Namespace}, q); err != nil {
			return err
		}
	}
	if err := i.kind.cache.Cache.List(ctx, out, options); err != nil || !i.progress.HidesAny() {
		return err
	}
	items, err := meta.ExtractList(out)
	if err != nil {
		return err
	}
	return meta.SetList(out, slices.DeleteFunc(items, func(item runtime.Object) bool { return i.progress.Hides(item.(metav1.Object)) }))
}

// maxWait is how long a read waits for an informer to show a write.
const maxWait = 30 * time.Second

// prepare subscribes, in a pass, and then waits for the writes that have been made so far
// to a name, or if the key has none to its namespace.
func (i *informer) prepare(ctx context.Context, key client.ObjectKey, q source.Query) error {
	if pass := source.PassOf(ctx); pass != nil {
		q.From, q.Kind, q.OfHost = &i.subscriptions, i.kind.gvk, true
		if _, err := pass.Depend(q, ondemand.Prepare(ctx, i.ctx.Done())); err != nil && !errors.Is(err, source.ErrNoPass) {
			return err
		}
	}
	overlap := func(a, b string) bool { return a == b || a == "" || b == "" }
	var awaited []chan struct{}
	i.mu.Lock()
	for seen, written := range i.unseen {
		if overlap(written.Namespace, key.Namespace) && overlap(written.Name, key.Name) {
			awaited = append(awaited, seen)
		}
	}
	i.mu.Unlock()
	if len(awaited) == 0 {
		return nil
	}

	ctx, cancel := context.WithTimeout(ctx, maxWait)
	defer cancel()
	for _, seen := range awaited {
		select {
		case <-seen:
		case <-ctx.Done():
			return fmt.Errorf("the informer of %s has yet to show a write of this process: %w", i.resource, context.Cause(ctx))
		}
	}
	return nil
}

// opaqueWait is how long a write is waited for in a cache that may never get it.
const opaqueWait = 2 * time.Second

func (i *informer) wrote(w writes.Write) {
	key := w.Key()
	config, cached := in(i.configs, key.Namespace)
	if !cached {
		return
	}
	expected := i.progress.Expected(w)
	if w.Outcome == writes.Stored && config.LabelSelector != nil && !config.LabelSelector.Matches(w.Object.Labels) {
		expected = i.progress.Absent(key, w.Object.ResourceVersion)
	}
	if i.progress.Has(key, expected) {
		return
	}
	if selectsByField(config) {
		expected = nil
	}

	seen := make(chan struct{})
	i.mu.Lock()
	i.unseen[seen] = key
	i.mu.Unlock()
	go func() {
		ctx, cancel := i.ctx, func() {}
		if i.kind.cache.options.opaque {
			ctx, cancel = context.WithTimeout(ctx, opaqueWait)
		}
		defer cancel()
		i.progress.Await(ctx, key, expected)
		i.mu.Lock()
		defer i.mu.Unlock()
		delete(i.unseen, seen)
		close(seen)
	}()
}

// cached returns what the informer holds of a name, or of a namespace if the key has no
// name. The objects are shared.
func (i *informer) cached(key client.ObjectKey) []metav1.Object {
	if key.Name == "" {
		return i.selected(key.Namespace, nil)
	}
	found := i.newObject()
	if !i.readable() || i.kind.cache.Cache.Get(i.ctx, key, found, client.UnsafeDisableDeepCopy) != nil {
		return nil
	}
	return []metav1.Object{found}
}

func (i *informer) selected(namespace string, selector labels.Selector) (found []metav1.Object) {
	c := i.kind.cache
	list, err := i.kind.newList(c.options.Scheme)
	if err != nil || !i.readable() || c.Cache.List(i.ctx, list, &client.ListOptions{Namespace: namespace, LabelSelector: selector}, client.UnsafeDisableDeepCopy) != nil {
		return nil
	}
	_ = meta.EachListItem(list, func(item runtime.Object) error { // it is a list
		found = append(found, item.(metav1.Object))
		return nil
	})
	return found
}

// readable reports whether a read would neither wait for the informer nor start it again.
func (i *informer) readable() bool { return i.ctx.Err() == nil && i.informer.HasSynced() }

// ask reads from the server with the informer's own selectors.
func (i *informer) ask(ctx context.Context, key client.ObjectKey) (writes.State, error) {
	c := i.kind.cache
	config, _ := in(i.configs, key.Namespace)
	var byField []fields.Selector
	if key.Name != "" {
		byField = append(byField, fields.OneTermEqualSelector(metav1.ObjectNameField, key.Name))
	}
	if selectsByField(config) {
		byField = append(byField, config.FieldSelector)
	}
	list := &metav1.PartialObjectMetadataList{}
	list.SetGroupVersionKind(i.kind.gvk)
	err := c.live.List(ctx, list, &client.ListOptions{Namespace: key.Namespace, LabelSelector: config.LabelSelector, FieldSelector: fields.AndSelectors(byField...)})
	state := writes.State{Version: list.ResourceVersion}
	for n := range list.Items {
		state.Objects = append(state.Objects, shape.IdentityOf(&list.Items[n]))
	}
	return state, err
}
