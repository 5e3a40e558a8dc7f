package ctrlruntime

import (
	"errors"
	"testing"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/duckwatch/duckwatch/internal/failure"
)

func TestAPassIsRetriedOrPolledOnlyIfNoWakeWillCome(t *testing.T) {
	tracked := func(reason failure.Reason) error { return failure.Tracked(failure.New(reason, "no answer")) }
	for name, c := range map[string]struct {
		after               time.Duration
		err                 error
		released, unwatched bool
		wantAfter           time.Duration
		wantRetry           bool
	}{
		"success":                    {},
		"a failure":                  {err: errors.New("failed"), wantRetry: true},
		"a failure beside a read":    {err: errors.Join(tracked(failure.Pending), errors.New("failed")), wantRetry: true},
		"a read":                     {after: time.Hour, err: tracked(failure.Forbidden), wantAfter: time.Hour},
		"a wait":                     {err: failure.Wait("NotReady", "not yet")},
		"gone, and a read forbidden": {err: tracked(failure.Forbidden), released: true, wantRetry: true},
		"gone, and an outage":        {err: tracked(failure.Unavailable), released: true, wantRetry: true},
		"gone, as is its referent":   {err: tracked(failure.NotFound), released: true},
		"unwatched":                  {err: tracked(failure.NotFound), unwatched: true, wantAfter: pollInterval},
		"unwatched, and due later":   {after: time.Hour, unwatched: true, wantAfter: pollInterval},
		"unwatched, and due sooner":  {after: time.Second, unwatched: true, wantAfter: time.Second},
		"unwatched, and gone":        {unwatched: true, released: true},
	} {
		result, err := conclude(t.Context(), reconcile.Result{RequeueAfter: c.after}, c.err, c.released, c.unwatched)
		if result.RequeueAfter != c.wantAfter || (err != nil) != c.wantRetry {
			t.Errorf("%s: got %+v and %v", name, result, err)
		}
	}
}
