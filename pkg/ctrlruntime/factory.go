package ctrlruntime

import (
	"context"
	"sync"

	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/pkg/duck"
)

// A sharedFactory lasts as long as any controller that uses it. An unmanaged
// controller has a context of its own, and may stop before the rest.
type sharedFactory struct {
	factory *duck.InformerFactory
	stop    context.CancelFunc
	users   int
}

// factories holds the factory of each running manager, because a manager has
// no place for values that its controllers share.
var factories = struct {
	sync.Mutex
	byManager map[manager.Manager]*sharedFactory
}{byManager: map[manager.Manager]*sharedFactory{}}

// withFactory gives a controller's context the factory of mgr, unless the program has
// given it one.
func withFactory(ctx context.Context, mgr manager.Manager) (context.Context, error) {
	if source.Given(ctx) {
		return ctx, nil
	}
	factories.Lock()
	defer factories.Unlock()
	shared := factories.byManager[mgr]
	if shared == nil {
		lifetime, stop := context.WithCancel(context.WithoutCancel(ctx))
		factory, err := duck.NewInformerFactory(lifetime, mgr.GetConfig())
		if err != nil {
			stop()
			return nil, err
		}
		shared = &sharedFactory{factory: factory, stop: stop}
		factories.byManager[mgr] = shared
	}
	shared.users++
	context.AfterFunc(ctx, func() {
		factories.Lock()
		defer factories.Unlock()
		if shared.users--; shared.users == 0 {
			shared.stop()
			delete(factories.byManager, mgr)
		}
	})
	return duck.WithInformerFactory(ctx, shared.factory), nil
}
