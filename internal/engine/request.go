package engine

import (
	"cmp"
	"context"
	"net/http"

	"github.com/duckwatch/duckwatch/internal/engine/pace"
	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/internal/kube/kinds"
	"github.com/duckwatch/duckwatch/internal/kube/kubeapi"
)

// Write makes a write of a set, in its turn.
func (e *Engine) Write(ctx context.Context, r source.Request) (answer []byte, err error) {
	resource, err := e.discovery.resolve(ctx, r.Kind)
	if err != nil {
		return nil, err
	}
	target := kubeapi.Target{Resource: resource, Scope: kinds.Scope{Namespace: r.Namespace, Name: r.Name}}
	var backoff pace.Backoff
	for throttled := 0; ; throttled++ {
		err = e.inTurn(ctx, target, func() (err error) {
			answer, err = e.server.Write(source.Bare(ctx), target, r.Change, answering{e})
			return err
		})
		if kubeapi.Code(err) != http.StatusTooManyRequests || throttled == maxThrottled || ctx.Err() != nil {
			return answer, err
		}
		backoff.Sleep(ctx, err)
	}
}

// inTurn makes a request that a caller waits for, under the configuration's rate limit.
func (e *Engine) inTurn(ctx context.Context, target kubeapi.Target, request func() error) error {
	if e.liveRate != nil {
		if err := e.liveRate.Wait(ctx); err != nil {
			return err
		}
	}
	claim := pace.Claim{Resource: target.Resource.GroupResource(), Tenant: cmp.Or(source.Tenant(ctx), target.Scope.Namespace)}
	turn, err := e.connection.Scheduler.Wait(ctx, claim)
	if err != nil {
		return err
	}
	err = request()
	turn.End(err)
	return err
}
