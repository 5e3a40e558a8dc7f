package engine_test

import (
	"cmp"
	"context"
	"errors"
	"io"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/duckwatch/duckwatch/internal/kube/kinds"
	"github.com/duckwatch/duckwatch/pkg/duck"
)

var errOnFire = apierrors.NewInternalError(errors.New("on fire"))

// A delayedBody delivers what a body holds a constant time late.
type delayedBody struct {
	io.Closer
	ctx    context.Context
	queue  chan delivery
	unread string
}

type delivery struct {
	text string
	err  error
	due  time.Time
}

func delayed(r request, answer answerFunc, by time.Duration) (*response, error) {
	resp, err := answer()
	if err != nil {
		return nil, err
	}
	body, late := resp.Body, &delayedBody{Closer: resp.Body, ctx: r.ctx, queue: make(chan delivery, 10_000)}
	go func() {
		for buffer, err := make([]byte, 4096), error(nil); err == nil; {
			var n int
			n, err = body.Read(buffer)
			late.queue <- delivery{string(buffer[:n]), err, time.Now().Add(by)}
		}
		close(late.queue)
	}()
	resp.Body = late
	return resp, nil
}

func (b *delayedBody) Read(p []byte) (int, error) {
	for b.unread == "" {
		d, open := <-b.queue
		pause(b.ctx, time.Until(d.due))
		if !open {
			return 0, io.EOF
		}
		if err := cmp.Or(b.ctx.Err(), d.err); err != nil {
			return 0, err
		}
		b.unread = d.text
	}
	n := copy(p, b.unread)
	b.unread = b.unread[n:]
	return n, nil
}

// failWhile answers the requests that match with err, until the result is cleared.
func (r *rig) failWhile(err error, match func(request) bool) *atomic.Bool {
	failing := new(atomic.Bool)
	failing.Store(true)
	r.server.with(func() {
		r.server.intercept = func(r request, answer answerFunc) (*response, error) {
			if failing.Load() && match(r) {
				return fail(err)
			}
			return answer()
		}
	})
	return failing
}

func TestASlowSyncAfterOneFailureStaysPending(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		var greeted atomic.Bool
		r.server.intercept = func(r request, answer answerFunc) (*response, error) {
			switch {
			case r.verb != "watch":
				return answer()
			case !greeted.Swap(true):
				return fail(apierrors.NewTooManyRequests("storage is (re)initializing", 1))
			}
			return delayed(r, answer, 8*time.Second)
		}
		r.get(keyOf(0, 0))
		elapse(time.Minute)
		expect(t, "wakes", r.takeAllWakes(), 1)
		expect(t, "read", r.get(keyOf(0, 0)), "NotFound")
	})
}

func TestResumesThatOpenAndThenFailCountAsAnOutage(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		r.get(keyOf(0, 0))
		elapse(time.Second)
		r.server.with(func() {
			r.server.intercept = func(r request, answer answerFunc) (*response, error) {
				if r.verb != "watch" {
					return answer()
				}
				return delayed(r, func() (*response, error) { return respond(200, strings.NewReader(errorEvent(errOnFire))) }, 3*time.Second)
			}
		})
		r.server.cut(1, io.EOF)
		r.takeAllWakes()
		elapse(10 * time.Minute)
		expect(t, "wakes", r.takeAllWakes(), 1)
		expect(t, "read", r.get(keyOf(0, 0)), "Unavailable")
	})
}

func TestAWideWatchThatAlwaysLagsStillServesNewReferences(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		r.server.intercept = func(r request, answer answerFunc) (*response, error) {
			if r.wide() {
				return delayed(r, answer, 150*time.Millisecond)
			}
			return answer()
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
		expect(t, "watches once the writes pause", r.scopes(), counts{"namespace": 1})
	})
}

// The wide watch is stuck behind two writes that the narrow one starts after.
func TestAReaderNeverGoesBackToWhatALaggingWideWatchSays(t *testing.T) {
	for _, letGo := range []bool{false, true} {
		simulate(t, func(t *testing.T, r *rig) {
			key := keyOf(0, 0)
			r.server.intercept = func(r request, answer answerFunc) (*response, error) {
				if r.verb == "watch" && r.scope.Name != key.Name {
					return delayed(r, answer, 8*time.Second)
				}
				return answer()
			}
			r.server.set(key, 0)
			r.getAll(1, 17)
			elapse(9 * time.Second)
			r.server.set(key, 1)
			r.server.set(key, 2)
			for i := 2; i < 17; i++ {
				r.tracker.Forget(keyOf(0, i))
			}
			elapse(time.Second)
			expect(t, "on the narrow watch", []string{r.get(key), r.get(keyOf(0, 1))}, []string{"2", "NotFound"})

			if letGo {
				r.tracker.Forget(key)
				elapse(time.Second)
			}
			r.getAll(1, 17)
			for range 200 {
				elapse(100 * time.Millisecond)
				if got := r.get(key); got != "2" && got != "Pending" {
					t.Fatalf("the read went back to %s (forgotten in between: %v)", got, letGo)
				}
			}
			expect(t, "in the end", r.get(key), "2")
		}, duck.WithIdleGrace(time.Millisecond))
	}
}

func TestARevokedCacheIsGoneWithinTheIntervalHoweverLongTheStepDown(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		r.server.fill(1200, 1, 0)
		r.getAll(1200, 1)
		elapse(time.Second)
		expect(t, "reads before the revocation", r.getAll(1200, 1), counts{"1": 1200})
		r.server.with(func() {
			r.server.allows = nothing
			r.server.intercept = func(r request, answer answerFunc) (*response, error) {
				if r.scope.Namespace != "" {
					pause(r.ctx, 9*time.Second) // so that the move to narrower watches outlasts the interval
				}
				return answer()
			}
		})
		elapse(time.Minute)
		reads := r.getAll(1200, 1)
		if reads["1"] != 0 || reads["Pending"] == 0 || r.cached() != 0 {
			t.Errorf("reads are %v with %d objects cached, want no value and some still pending", reads, r.cached())
		}
	})
}

func TestManyForbiddenScopesDoNotHoldUpAnotherKind(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		good := keyOf(-1, 0)
		r.server.allows = func(_ string, s kinds.Scope) bool { return s.Namespace == good.Namespace }
		r.getAll(1000, 1)
		elapse(time.Second)
		r.getRef(good, refTo(gadgets, good))
		elapse(time.Second)
		expect(t, "read", r.getRef(good, refTo(gadgets, good)), "NotFound")
	})
}

func TestAFailedProbeOfTheClusterLeavesTheNamespacesServing(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		r.server.allows = inNamespaces
		r.getAll(70, 1)
		elapse(5 * time.Second)
		r.failWhile(apierrors.NewTooManyRequests("slow down", 5), func(r request) bool { return r.wide() && r.scope.Namespace == "" })
		elapse(5 * time.Minute)
		r.get(keyOf(0, 1))
		elapse(time.Second)
		expect(t, "a new reference", r.get(keyOf(0, 1)), "NotFound")
	})
}
