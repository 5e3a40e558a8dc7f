package ctrlruntime

import (
	"context"
	"fmt"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	"knative.dev/pkg/controller"
	"knative.dev/pkg/injection/clients/dynamicclient"

	"github.com/duckwatch/duckwatch/internal/host/intercept"
	"github.com/duckwatch/duckwatch/pkg/reconciler/children"
)

// Children is children.New for the controller of an Adapter. Call it before the manager
// starts, and use the result in Reconcile. If config or opts are wrong, the manager's
// Start fails and says why. If the Adapter has started already, every method of the result
// returns an error that says so.
//
// With a manager from [NewManager], children are looked for in the namespaces that its
// cache options give their kind, unless children.WithNamespaces names others.
func Children[T any, P interface {
	*T
	metav1.Object
}](a *Adapter, config children.Config, opts ...children.Option) *children.Controller[T] {
	result := new(children.Controller[T])
	a.children.add(func(ctx context.Context) error {
		made, err := children.New[T, P](ctx, nil, nil, config, opts...)
		if err == nil {
			*result = *made
		}
		return err
	})
	return result
}

// childStarters start the child controllers, with a context that holds their host.
type childStarters struct {
	mu  sync.Mutex
	all []func(context.Context) error
}

func (s *childStarters) add(start func(context.Context) error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.all = append(s.all, start)
}

func (s *childStarters) list() []func(context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.all
}

// startChildren makes the child controllers. They begin their work with the first pass,
// or when the manager leads: a controller may start its sources before that, to warm up.
func (h *host) startChildren(a *Adapter) error {
	h.promote = h.promoteOnce()
	starters := a.children.list()
	if len(starters) == 0 {
		return nil
	}
	writer, err := dynamic.NewForConfigAndClient(a.mgr.GetConfig(), a.mgr.GetHTTPClient())
	if err != nil {
		return fmt.Errorf("making the client for children: %w", err)
	}
	ctx := context.WithValue(intercept.WithHost(h.ctx, h), dynamicclient.Key{}, dynamic.Interface(writer))
	ctx = controller.WithEventRecorder(ctx, h.recorder)
	for _, start := range starters {
		if err := start(ctx); err != nil {
			return err
		}
	}
	go func() {
		select {
		case <-a.mgr.Elected():
			h.promote()
		case <-h.ctx.Done():
		}
	}()
	return nil
}
