package informer

import (
	"context"
	"errors"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"github.com/duckwatch/duckwatch/internal/engine/watch"
	"github.com/duckwatch/duckwatch/internal/kube/kinds"
	"github.com/duckwatch/duckwatch/internal/kube/writes"
)

// A Config says what an Informer holds.
type Config struct {
	Resource kinds.Resource
	// Type is the struct that objects are decoded into. It may be unstructured.Unstructured
	// or metav1.PartialObjectMetadata.
	Type reflect.Type
	// Duck says that Type is one of Knative's duck types, and is to be decoded as Knative does.
	Duck bool
	// Scopes are keyed by namespace. That of "" is for every namespace that has none of its own.
	Scopes map[string]Scope

	// The functions may be nil, and must not call the Informer.

	// Reconciled reports whether the process may reconcile a kind. The objects that such a
	// kind controls are the last to be dropped.
	Reconciled func(schema.GroupKind) bool
	// Changed hears of each change before any handler does.
	Changed func(writes.Write)
	// OnError hears of each failure of a watch, which is otherwise logged.
	OnError cache.WatchErrorHandlerWithContext
}

// A Scope is what one of an Informer's watches covers. Every field may be zero.
type Scope struct {
	Labels    labels.Selector
	Fields    fields.Selector
	Transform cache.TransformFunc
	// Resync is the period for the handlers that name none.
	Resync      time.Duration
	NoBookmarks bool
}

type key = types.NamespacedName

// An Informer is a cache.SharedIndexInformer.
type Informer struct {
	config Config
	shared *watch.Shared
	codec  *codec
	// watchers is keyed as Config.Scopes is.
	watchers      map[string]*watcher
	subscriptions Subscriptions

	// ctx ends when the Informer stops.
	ctx  context.Context
	stop context.CancelFunc
	// running counts the goroutines that RunWithContext waits for.
	running sync.WaitGroup
	// announced is closed once HasSynced is true.
	announced chan struct{}
	// sweeps counts them, from 1. It is the clock by which reads are dated.
	sweeps atomic.Uint32
	// requests counts those made for dropped objects, and inexact the versions that handlers
	// got without their data.
	requests, inexact atomic.Int64

	mu sync.RWMutex
	// progress is closed when something has happened that a call of await may wait for.
	progress chan struct{}
	// wakes are sent when the mutex is let go of.
	wakes []wake

	started, synced, removed bool
	// wantedAt is when the latest handler came, or the first reader. gathered says that the
	// first sync waits for no more of them.
	wantedAt time.Time
	gathered bool

	store
	budget
	ownWrites
	listeners []*listener
	// supplying says that a goroutine is fetching what the listeners' events lack.
	supplying bool
}

var _ cache.SharedIndexInformer = (*Informer)(nil)

// New returns an Informer that has yet to run. It stops with ctx, if not before.
func New(ctx context.Context, shared *watch.Shared, config Config) *Informer {
	i := &Informer{config: config, shared: shared, codec: newCodec(config), watchers: map[string]*watcher{}, announced: make(chan struct{})}
	i.ctx, i.stop = context.WithCancel(ctx)
	i.sweeps.Store(1)
	i.subscriptions.Find = i.Identities
	i.objects, i.misfits = map[string]map[string]*version{}, map[key]*misfit{}
	i.ahead, i.doubts, i.listed = map[key]*ahead{}, map[key]*doubt{}, map[string]listedNames{}
	for namespace, scope := range config.Scopes {
		i.watchers[namespace] = newWatcher(i, namespace, scope)
	}
	return i
}

// Resource returns what the Informer watches.
func (i *Informer) Resource() kinds.Resource { return i.config.Resource }

// RunWithContext returns once ctx has ended or the Informer has been removed, and its handlers
// have returned. Only the first call does anything.
func (i *Informer) RunWithContext(ctx context.Context) {
	i.mu.Lock()
	again := i.started
	i.started = true
	i.mu.Unlock()
	if again {
		return
	}
	defer context.AfterFunc(ctx, i.stop)()
	for _, w := range i.watchers {
		i.running.Go(w.run)
		i.running.Go(w.resyncPeriodically)
	}
	i.every(sweepInterval, i.sweep)

	i.mu.Lock()
	i.listeners = nil
	i.mu.Unlock()
	i.running.Wait()
}

// every calls do periodically, until the Informer stops.
func (i *Informer) every(period time.Duration, do func()) {
	ticker := time.NewTicker(period)
	defer ticker.Stop()
	for {
		select {
		case <-i.ctx.Done():
			return
		case <-ticker.C:
			do()
		}
	}
}

// background starts a goroutine, unless the Informer has stopped. It needs the mutex.
func (i *Informer) background(work func()) {
	if i.ctx.Err() == nil {
		i.running.Go(work)
	}
}

// ErrRemoved is the error of a read after Remove.
var ErrRemoved = errors.New("the informer has been removed")

// Remove stops the Informer and its reads, and wakes every subscriber. Since a reader subscribes
// before it reads, it is either woken or told.
func (i *Informer) Remove() {
	i.mu.Lock()
	i.removed = true
	i.mu.Unlock()
	i.stop()
	i.subscriptions.WakeAll()
}

// Lifetime ends when the Informer stops.
func (i *Informer) Lifetime() context.Context { return i.ctx }

// unlock lets go of the mutex, and then sends the wakes that were collected under it.
func (i *Informer) unlock() {
	wakes := i.wakes
	i.wakes = nil
	i.mu.Unlock()
	for _, each := range wakes {
		each.send()
	}
}

// unlocked needs the mutex, and lets go of it for some work. It takes it again even if that panics,
// since its caller has deferred an unlock.
func (i *Informer) unlocked(work func()) {
	defer i.mu.Lock()
	i.unlock()
	work()
}

// await waits for a condition, and reports whether it came true before ctx ended or the Informer
// stopped. It needs the mutex, and lets go of it meanwhile.
func (i *Informer) await(ctx context.Context, condition func() bool) bool {
	for !condition() {
		if ctx.Err() != nil || i.ctx.Err() != nil {
			return false
		}
		if i.progress == nil {
			i.progress = make(chan struct{})
		}
		progress := i.progress
		i.unlocked(func() {
			select {
			case <-progress:
			case <-ctx.Done():
			case <-i.ctx.Done():
			}
		})
	}
	return true
}

// awaitFor is await with a time limit.
func (i *Informer) awaitFor(ctx context.Context, limit time.Duration, condition func() bool) bool {
	if condition() {
		return true
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	return i.await(ctx, condition)
}

// progressed has the conditions of await looked at again. It needs the mutex.
func (i *Informer) progressed() {
	if i.progress != nil {
		close(i.progress)
		i.progress = nil
	}
}

// watcherOf returns nil for a namespace that is in no scope.
func (i *Informer) watcherOf(namespace string) *watcher {
	if w := i.watchers[namespace]; w != nil {
		return w
	}
	return i.watchers[""]
}
