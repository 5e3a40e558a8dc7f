package ctrlruntime

import (
	"context"
	"sync"

	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/duckwatch/duckwatch/internal/source"
	"github.com/duckwatch/duckwatch/pkg/duck"
)

// factories holds the factory of each running manager, because a manager has
// no place for values that its controllers share.
var factories = struct {
	sync.Mutex
	byManager map[manager.Manager]*duck.InformerFactory
}{byManager: map[manager.Manager]*duck.InformerFactory{}}

// withFactory gives ctx the factory of mgr, unless it holds one. ctx is a
// controller's, which ends when the manager stops its controllers.
func withFactory(ctx context.Context, mgr manager.Manager) (context.Context, error) {
	if source.Has(ctx) {
		return ctx, nil
	}
	factories.Lock()
	defer factories.Unlock()
	factory, ok := factories.byManager[mgr]
	if !ok {
		var err error
		if factory, err = duck.NewInformerFactory(ctx, mgr.GetConfig()); err != nil {
			return nil, err
		}
		factories.byManager[mgr] = factory
		context.AfterFunc(ctx, func() {
			factories.Lock()
			defer factories.Unlock()
			delete(factories.byManager, mgr)
		})
	}
	return duck.WithInformerFactory(ctx, factory), nil
}
