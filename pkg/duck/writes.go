package duck

import (
	"context"
	"net/http"

	"github.com/duckwatch/duckwatch/internal/engine"
	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/internal/kube/writes"
)

// ObserveWrites lets reads see the process's own writes. Add it to a configuration
// before clients are made from it:
//
//	config.Wrap(duck.ObserveWrites)
//
// Once a create, update, patch, apply or delete has been made with the context of a
// pass, or with one from [WithInformerFactory], no tracked read of that context's
// factory returns anything older. The read has the write, or returns [ErrPending] and
// wakes its observer when it has.
//
// The answer to a write is believed only by the connections to the server that gave it, as
// proved by TLS. If it is lost, or comes from no server that the factory knows, the
// context's cluster is asked what became of the object. That takes a LIST of the name, or of the
// namespace if the name is unknown, and the write's error is returned up to a second later, so that a
// retry finds it done. If the server applies the write only after that, reads see it when the watch
// delivers it. Reads that a registered informer serves wait for it, for at most 5 minutes. A dry run
// changes nothing.
func ObserveWrites(next http.RoundTripper) http.RoundTripper {
	return writes.Observe(next, func(ctx context.Context) writes.Sink {
		if factory, ok := source.In(ctx).(*engine.Factory); ok {
			return factory.Overhearing(source.TargetOf(ctx).Cluster)
		}
		return nil
	})
}
