package bridge

import (
	"errors"
	"fmt"
	"reflect"
	"runtime"
	"strings"
	"sync"
	"time"

	"k8s.io/client-go/tools/cache"

	"github.com/duckwatch/duckwatch/internal/kube/shape"
)

// A registration is a handler. The engine's informer and the forwarder may both call it, one at a time.
type registration struct {
	checker
	// withEngine is nil if only the forwarder calls it.
	withEngine cache.ResourceEventHandlerRegistration

	mu      sync.Mutex
	handler cache.ResourceEventHandler
}

type checker struct {
	of   *lazyInformer
	done <-chan struct{}
}

func (c checker) Name() string          { return "informer of " + c.of.resource.GroupResource().String() }
func (c checker) Done() <-chan struct{} { return c.done }

func (l *lazyInformer) AddEventHandler(handler cache.ResourceEventHandler) (cache.ResourceEventHandlerRegistration, error) {
	return l.AddEventHandlerWithOptions(handler, cache.HandlerOptions{})
}

func (l *lazyInformer) AddEventHandlerWithResyncPeriod(handler cache.ResourceEventHandler, period time.Duration) (cache.ResourceEventHandlerRegistration, error) {
	return l.AddEventHandlerWithOptions(handler, cache.HandlerOptions{ResyncPeriod: &period})
}

func (l *lazyInformer) AddEventHandlerWithOptions(handler cache.ResourceEventHandler, options cache.HandlerOptions) (_ cache.ResourceEventHandlerRegistration, err error) {
	if l.IsStopped() {
		return nil, errors.New("cannot add a handler to an informer that has stopped")
	}
	r := &registration{checker: checker{of: l}, handler: handler}
	if !tracksOnlyWhatIsRead(handler) {
		if i := l.need(); i != nil {
			if r.withEngine, err = i.AddEventHandlerWithOptions(r, options); err != nil {
				return nil, err
			}
			if i.HasSynced() {
				l.forwarder.add(r)
				r.done = r.withEngine.HasSyncedChecker().Done()
				return r, nil
			}
		}
	}
	r.done = l.forwarder.add(r)
	return r, nil
}

func (l *lazyInformer) RemoveEventHandler(handle cache.ResourceEventHandlerRegistration) error {
	r, ok := handle.(*registration)
	if !ok || r.of != l {
		return fmt.Errorf("cannot remove a %T, which is not a registration of this informer", handle)
	}
	if l.forwarder.remove(r); r.withEngine != nil {
		return l.started.Load().RemoveEventHandler(r.withEngine)
	}
	return nil
}

// tracksOnlyWhatIsRead reports whether a handler is a tracker's OnChanged that is being added for
// Knative's resolver or psbinding. Those two read all that they track, so such a handler ignores any
// other object, and must not cost a download of them all. Knative has no way to say so, which leaves
// the names of its functions. If they change, the handler gets an informer like any other.
func tracksOnlyWhatIsRead(handler cache.ResourceEventHandler) bool {
	funcs, _ := handler.(cache.ResourceEventHandlerFuncs)
	if runtime.FuncForPC(reflect.ValueOf(funcs.AddFunc).Pointer()).Name() != "knative.dev/pkg/tracker.Interface.OnChanged-fm" {
		return false
	}
	var callers [32]uintptr
	for frames := runtime.CallersFrames(callers[:runtime.Callers(0, callers[:])]); ; {
		frame, more := frames.Next()
		if strings.HasPrefix(frame.Function, "knative.dev/pkg/resolver.") || strings.HasPrefix(frame.Function, "knative.dev/pkg/webhook/psbinding.") {
			return true
		}
		if !more {
			return false
		}
	}
}

// lacks reports whether the handler hears of an object only if it is forwarded.
func (r *registration) lacks(o *shape.Object) bool { return r.withEngine == nil || r.of.misses(o) }

func (r *registration) HasSynced() bool                     { return cache.IsDone(r) }
func (r *registration) HasSyncedChecker() cache.DoneChecker { return r }

func (r *registration) OnAdd(item any, isInInitialList bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.handler.OnAdd(item, isInInitialList)
}

func (r *registration) OnUpdate(old, current any) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.handler.OnUpdate(old, current)
}

func (r *registration) OnDelete(item any) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.handler.OnDelete(item)
}
