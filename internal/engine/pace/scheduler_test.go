package pace_test

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/duckwatch/duckwatch/internal/engine/pace"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A desk holds the turns that it is given, until the test ends them.
type desk struct {
	ctx       context.Context
	scheduler *pace.Scheduler

	mu    sync.Mutex
	turns []*pace.Turn
	names []string
}

func withDesk(t *testing.T, test func(*testing.T, *desk)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(t, &desk{ctx: t.Context(), scheduler: pace.NewScheduler()}) })
}

func claim(resource, tenant string) pace.Claim {
	return pace.Claim{Resource: schema.GroupResource{Resource: resource}, Tenant: tenant}
}

func (d *desk) ask(count int, name string, c pace.Claim) (last *pace.Ticket) {
	for range count {
		last = d.scheduler.Go(d.ctx, c, func(turn *pace.Turn) {
			d.mu.Lock()
			defer d.mu.Unlock()
			d.turns, d.names = append(d.turns, turn), append(d.names, name)
		})
	}
	return last
}

// started returns whose turns have come since the last call.
func (d *desk) started() (names []string) {
	synctest.Wait()
	d.mu.Lock()
	defer d.mu.Unlock()
	names, d.names = d.names, nil
	return names
}

// end ends the oldest turns, one at a time, and returns whose came next.
func (d *desk) end(count int, err error) (names []string) {
	for range count {
		d.mu.Lock()
		turn := d.turns[0]
		d.turns = d.turns[1:]
		d.mu.Unlock()
		turn.End(err)
		names = append(names, d.started()...)
	}
	return names
}

// occupy takes every turn, for resources and tenants that ask for no more.
func (d *desk) occupy() {
	for i := range pace.MaxInFlight {
		d.ask(1, "other", claim(strconv.Itoa(i), strconv.Itoa(i)))
	}
	d.started()
}

func TestNeitherOneTenantNorOneResourceTakesEveryTurn(t *testing.T) {
	for name, greedy := range map[string]func(i string) pace.Claim{
		"tenant":   func(i string) pace.Claim { return claim(i, "greedy") },
		"resource": func(i string) pace.Claim { return claim("greedy", i) },
		"reconnects": func(i string) pace.Claim {
			return pace.Claim{Resource: schema.GroupResource{Resource: i}, Reconnect: true}
		},
	} {
		withDesk(t, func(t *testing.T, d *desk) {
			for i := range 1000 {
				d.ask(1, "greedy", greedy(strconv.Itoa(i)))
			}
			taken := len(d.started())
			d.ask(1, "modest", claim("pods", "modest"))
			if next := d.started(); taken != pace.MaxInFlight*3/4 || !slices.Equal(next, []string{"modest"}) {
				t.Errorf("a greedy %s took %d turns, and then came %v", name, taken, next)
			}
		})
	}
}

func TestReconnectsGoFirstAndThenTenantsTakeTurns(t *testing.T) {
	withDesk(t, func(t *testing.T, d *desk) {
		d.occupy()
		d.ask(100, "a", claim("pods", "a"))
		d.ask(2, "b", claim("pods", "b"))
		d.ask(1, "cancelled", claim("pods", "c")).Cancel()
		d.ask(1, "reconnect", pace.Claim{Reconnect: true})
		if got, want := d.end(7, nil), []string{"reconnect", "a", "b", "a", "b", "a", "a"}; !slices.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
	})
}

func TestA429LowersTheBoundAndSuccessesRaiseItAgain(t *testing.T) {
	withDesk(t, func(t *testing.T, d *desk) {
		d.ask(1000, "a", claim("pods", "a"))
		d.end(len(d.started()), apierrors.NewTooManyRequests("busy", 1))
		throttled := len(d.turns)
		d.end(40, nil)
		if throttled != 3 || len(d.turns) != pace.MaxInFlight*3/4 {
			t.Errorf("%d requests were in flight after 429s, and %d after successes", throttled, len(d.turns))
		}
	})
}

func TestASlowRequestStopsCountingAndAnUnreachableServerSlowsThePace(t *testing.T) {
	withDesk(t, func(t *testing.T, d *desk) {
		d.occupy()
		d.ask(100, "a", claim("pods", "a"))
		var started []int
		started = append(started, len(d.end(1, errors.New("connection refused"))))
		for _, pause := range []time.Duration{150 * time.Millisecond, 900 * time.Millisecond} {
			time.Sleep(pause)
			started = append(started, len(d.started()))
		}
		if want := []int{0, 1, pace.MaxInFlight*3/4 - 1}; !slices.Equal(started, want) {
			t.Errorf("started %v, want %v", started, want)
		}
	})
}

func TestAWaitEndsWithItsContextAndTakesNoTurn(t *testing.T) {
	withDesk(t, func(t *testing.T, d *desk) {
		d.occupy()
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		_, err := d.scheduler.Wait(ctx, claim("pods", "a"))
		d.ask(1, "next", claim("pods", "a"))
		if got := d.end(1, nil); !errors.Is(err, context.DeadlineExceeded) || !slices.Equal(got, []string{"next"}) {
			t.Errorf("the wait gave %v, and the turn went to %v", err, got)
		}
	})
}

func TestBackoffGrowsToItsBoundAndObeysRetryAfter(t *testing.T) {
	var b pace.Backoff
	first := b.Next(errors.New("failed"))
	asked := b.Next(apierrors.NewTooManyRequests("busy", 20))
	absurd := b.Next(apierrors.NewTooManyRequests("busy", 86400))
	var last time.Duration
	for range 20 {
		last = b.Next(errors.New("failed"))
	}
	if first > 100*time.Millisecond || asked < 20*time.Second || absurd > 2*time.Minute || last < 4*time.Second || last > 8*time.Second {
		t.Errorf("waited %v at first, %v and %v when asked to, and %v in the end", first, asked, absurd, last)
	}
}
