package informer

import (
	"context"
	"errors"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/cache"

	"github.com/duckwatch/duckwatch/internal/engine/pace"
	"github.com/duckwatch/duckwatch/internal/failure"
	"github.com/duckwatch/duckwatch/internal/kube/writes"
)

// This file has the rest of cache.SharedIndexInformer, which programs assert an informer to.

func (i *Informer) Run(stop <-chan struct{})            { i.RunWithContext(wait.ContextForChannel(stop)) }
func (i *Informer) IsStopped() bool                     { return i.ctx.Err() != nil }
func (i *Informer) HasSynced() bool                     { return cache.IsDone(i) }
func (i *Informer) HasSyncedChecker() cache.DoneChecker { return i }
func (i *Informer) Done() <-chan struct{}               { return i.announced }
func (i *Informer) GetController() cache.Controller     { return i }
func (i *Informer) GetStore() cache.Store               { return indexer{i} }
func (i *Informer) GetIndexer() cache.Indexer           { return indexer{i} }

func (i *Informer) Name() string { return "informer of " + i.config.Resource.GroupResource().String() }

// LastSyncResourceVersion returns the one that every watch has reached.
func (i *Informer) LastSyncResourceVersion() (oldest string) {
	i.mu.RLock()
	defer i.mu.RUnlock()
	for _, w := range i.watchers {
		if i.synced && (oldest == "" || writes.Later(oldest, w.resourceVersion)) {
			oldest = w.resourceVersion
		}
	}
	return oldest
}

func (i *Informer) SetWatchErrorHandler(handler cache.WatchErrorHandler) error {
	return i.SetWatchErrorHandlerWithContext(func(_ context.Context, r *cache.Reflector, err error) { handler(r, err) })
}

func (i *Informer) SetWatchErrorHandlerWithContext(handler cache.WatchErrorHandlerWithContext) error {
	return i.beforeStart(func() { i.config.OnError = handler })
}

func (i *Informer) SetTransform(transform cache.TransformFunc) error {
	return i.beforeStart(func() {
		for _, w := range i.watchers {
			w.Transform = transform
		}
	})
}

func (i *Informer) beforeStart(edit func()) error {
	i.mu.Lock()
	defer i.unlock()
	if i.started {
		return errors.New("informer has already started")
	}
	edit()
	return nil
}

// An indexer reads an Informer. Like client-go's, it is empty until HasSynced is true.
type indexer struct{ *Informer }

var errReadOnly = errors.New("only its watch may change an informer's store")

func (indexer) Add(any) error               { return errReadOnly }
func (indexer) Update(any) error            { return errReadOnly }
func (indexer) Delete(any) error            { return errReadOnly }
func (indexer) Replace([]any, string) error { return errReadOnly }
func (indexer) Resync() error               { return nil }
func (indexer) Bookmark(string)             {}

func (x indexer) LastStoreSyncResourceVersion() string { return x.LastSyncResourceVersion() }

// read leaves misfits out, as the handlers' events do.
func (x indexer) read(s Selection) ([]any, error) {
	if !x.HasSynced() {
		return nil, nil
	}
	found, err := x.Informer.List(context.Background(), s)
	if failure.ReasonOf(err) == failure.Misfit && s.Name == "" {
		err = nil
	}
	return found, err
}

// List has no way to fail, and leaving objects out would be a wrong answer. So it tries until it has them.
func (x indexer) List() []any {
	for backoff := (pace.Backoff{}); ; {
		found, err := x.read(Selection{})
		if err == nil || x.IsStopped() {
			return found
		}
		backoff.Sleep(x.ctx, err)
	}
}

func (x indexer) ListKeys() []string {
	keys, _ := x.keys(Selection{}) // it fails only once the informer has stopped
	return keys
}

func (x indexer) keys(s Selection) (keys []string, err error) {
	if !x.HasSynced() {
		return nil, nil
	}
	err = x.prepare(context.Background(), s)
	for _, o := range x.Identities(s) {
		keys = append(keys, storeKey(keyOf(o)))
	}
	return keys, err
}

func (x indexer) Get(item any) (found any, exists bool, err error) {
	name, err := cache.DeletionHandlingMetaNamespaceKeyFunc(item)
	if err != nil {
		return nil, false, cache.KeyError{Obj: item, Err: err}
	}
	return x.GetByKey(name)
}

func (x indexer) GetByKey(text string) (found any, exists bool, err error) {
	if name, invalid := cache.ParseObjectName(text); invalid == nil && x.HasSynced() {
		found, err = x.Informer.Get(context.Background(), name.AsNamespacedName())
	}
	return found, found != nil, err
}

// byIndex reports whether anything can match.
func (x indexer) byIndex(index, value string) (s Selection, possible bool) {
	if index == cache.NamespaceIndex {
		return Selection{Namespace: value}, value != "" || !x.config.Resource.Namespaced
	}
	return Selection{Keys: []IndexKey{{index, value}}}, true
}

func (x indexer) ByIndex(index, value string) ([]any, error) {
	if s, possible := x.byIndex(index, value); possible {
		return x.read(s)
	}
	return nil, nil
}

func (x indexer) IndexKeys(index, value string) ([]string, error) {
	if s, possible := x.byIndex(index, value); possible {
		return x.keys(s)
	}
	return nil, nil
}

func (x indexer) Index(index string, item any) (found []any, err error) {
	valuesOf := x.GetIndexers()[index]
	if valuesOf == nil {
		return nil, &missingIndexError{name: index}
	}
	values, err := valuesOf(item)
	if err != nil {
		return nil, err
	}
	byKey := map[string]any{}
	for _, value := range values {
		some, err := x.ByIndex(index, value)
		if err != nil {
			return nil, err
		}
		for _, each := range some {
			name, _ := cache.MetaNamespaceKeyFunc(each) // client-go's store would have refused it
			byKey[name] = each
		}
	}
	return slices.Collect(maps.Values(byKey)), nil
}

func (x indexer) ListIndexFuncValues(index string) []string {
	s, _ := x.byIndex(index, "")
	if !x.HasSynced() || x.prepare(context.Background(), s) != nil {
		return nil
	}
	x.mu.RLock()
	defer x.mu.RUnlock()
	if index == cache.NamespaceIndex {
		return slices.Collect(maps.Keys(x.objects))
	}
	return slices.Collect(maps.Keys(x.indexNamed(index).byValue))
}

func (x indexer) GetIndexers() cache.Indexers {
	x.mu.RLock()
	defer x.mu.RUnlock()
	all := cache.Indexers{cache.NamespaceIndex: cache.MetaNamespaceIndexFunc}
	for _, each := range x.indexes {
		all[each.name] = each.valuesOf
	}
	return all
}
