package engine_test

import (
	"context"
	"errors"
	"io"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/duckwatch/duckwatch/internal/kinds"
	"github.com/duckwatch/duckwatch/internal/kubeapi"
	"github.com/duckwatch/duckwatch/internal/shape"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

type opener = func() (kubeapi.Stream, error)

type scripted struct {
	next func() (shape.Event, error)
	io.Closer
}

func (s scripted) Next() (shape.Event, error) { return s.next() }

// delayed delivers each event of a stream a constant time late.
func delayed(ctx context.Context, stream kubeapi.Stream, by time.Duration) kubeapi.Stream {
	type delivery struct {
		event shape.Event
		err   error
		due   time.Time
	}
	queue := make(chan delivery, 10_000)
	go func() {
		for err := error(nil); err == nil; {
			var event shape.Event
			event, err = stream.Next()
			queue <- delivery{event, err, time.Now().Add(by)}
		}
	}()
	return scripted{func() (shape.Event, error) {
		d := <-queue
		pause(ctx, time.Until(d.due))
		return d.event, d.err
	}, stream}
}

func TestASlowSyncAfterOneFailureStaysPending(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, defaults())
		var greeted atomic.Bool
		r.server.intercept = func(ctx context.Context, _ kinds.Scope, open opener) (kubeapi.Stream, error) {
			if !greeted.Swap(true) {
				return nil, apierrors.NewTooManyRequests("storage is (re)initializing", 1)
			}
			stream, err := open()
			return delayed(ctx, stream, 8*time.Second), err
		}
		r.get(keyOf(0, 0))
		elapse(time.Minute)
		expect(t, "wakes", r.takeAllWakes(), 1)
		expect(t, "read", r.get(keyOf(0, 0)), "NotFound")
	})
}

func TestResumesThatOpenAndThenFailCountAsAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, defaults())
		var broken atomic.Bool
		r.server.intercept = func(ctx context.Context, _ kinds.Scope, open opener) (kubeapi.Stream, error) {
			if !broken.Load() {
				return open()
			}
			return scripted{func() (shape.Event, error) {
				pause(ctx, 3*time.Second)
				return shape.Event{}, apierrors.NewInternalError(errors.New("conversion webhook failed"))
			}, io.NopCloser(nil)}, nil
		}
		r.get(keyOf(0, 0))
		elapse(time.Second)
		broken.Store(true)
		r.server.cut(1, io.EOF)
		r.takeAllWakes()
		elapse(10 * time.Minute)
		expect(t, "wakes", r.takeAllWakes(), 1)
		expect(t, "read", r.get(keyOf(0, 0)), "Unavailable")
	})
}

func TestAWideWatchThatAlwaysLagsStillServesNewReferences(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, defaults())
		r.server.intercept = func(ctx context.Context, scope kinds.Scope, open opener) (kubeapi.Stream, error) {
			stream, err := open()
			if scope.Name == "" {
				stream = delayed(ctx, stream, 150*time.Millisecond)
			}
			return stream, err
		}
		r.getAll(1, 16)
		elapse(time.Second)
		r.getAll(1, 17)
		for i := range 10 {
			r.server.edit(keyOf(0, i), func(w *widget) { w.noise++ })
			elapse(100 * time.Millisecond)
		}
		expect(t, "read", r.get(keyOf(0, 16)), "NotFound")
		elapse(time.Second)
		expect(t, "rungs once the writes pause", r.rungs(), counts{"namespace": 1})
	})
}

// The wide watch is stuck behind a write that the narrow one starts after, so
// only the narrow one's sync says how far the reader has got.
func TestAReaderNeverReturnsToAWideWatchThatIsBehindItsSync(t *testing.T) {
	for _, letGo := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			config := defaults()
			config.IdleGrace = time.Millisecond
			r, key, straggler := newRig(t, config), keyOf(0, 0), keyOf(0, 1)
			r.server.intercept = func(ctx context.Context, scope kinds.Scope, open opener) (kubeapi.Stream, error) {
				stream, err := open()
				if scope.Name != key.Name {
					stream = delayed(ctx, stream, 8*time.Second)
				}
				return stream, err
			}
			r.server.edit(key, func(w *widget) { w.value = 1 })
			r.getAll(1, 17)
			elapse(9 * time.Second)
			r.server.edit(key, func(w *widget) { w.value = 2 })
			for i := 2; i < 17; i++ {
				r.tracker.Forget(keyOf(0, i))
			}
			elapse(time.Second)
			expect(t, "on the narrow watch", []string{r.get(key), r.get(straggler)}, []string{"2", "NotFound"})

			if letGo {
				r.tracker.Forget(key)
				elapse(time.Second)
			}
			r.getAll(1, 17)
			for range 20 {
				elapse(time.Second)
				if r.get(key) == "1" {
					t.Fatalf("the read went back in time (forgotten in between: %v)", letGo)
				}
			}
			expect(t, "in the end", r.get(key), "2")
		})
	}
}

func TestARevokedCacheIsGoneWithinTheIntervalHoweverLongTheStepDown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, defaults())
		r.getAll(1200, 1)
		elapse(time.Second)
		r.server.with(func() { r.server.allows = func(kinds.Scope) bool { return false } })
		elapse(time.Minute)
		expect(t, "reads from the revoked cache", r.getAll(1200, 1)["NotFound"], 0)
	})
}

func TestManyForbiddenScopesDoNotHoldUpAnotherKind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, gadgets := newRig(t, defaults()), widgets
		gadgets.Kind, gadgets.Resource = "Gadget", "gadgets"
		r.server.entries = append(r.server.entries, kinds.Entry{Resource: gadgets})
		r.server.allows = func(s kinds.Scope) bool { return s.Namespace == "good" }
		r.getAll(1000, 1)
		elapse(time.Second)
		ref := tracker.Reference{APIVersion: "example.com/v1", Kind: "Gadget", Namespace: "good", Name: "x"}
		r.getRef(keyOf(-1, 0), ref)
		elapse(time.Second)
		expect(t, "read", r.getRef(keyOf(-1, 0), ref), "NotFound")
	})
}

func TestAFailedProbeOfTheClusterLeavesTheNamespacesServing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, defaults())
		r.server.allows = func(s kinds.Scope) bool { return s.Namespace != "" }
		var throttled atomic.Bool
		r.server.intercept = func(_ context.Context, scope kinds.Scope, open opener) (kubeapi.Stream, error) {
			if scope.Namespace == "" && throttled.Load() {
				return nil, apierrors.NewTooManyRequests("slow down", 5)
			}
			return open()
		}
		r.getAll(70, 1)
		elapse(5 * time.Second)
		throttled.Store(true)
		elapse(5 * time.Minute)
		r.get(keyOf(0, 1))
		elapse(time.Second)
		expect(t, "a new reference", r.get(keyOf(0, 1)), "NotFound")
	})
}
