package engine_test

import (
	"bufio"
	"context"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"go.uber.org/zap"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/internal/failure"
	"github.com/duckwatch/duckwatch/internal/kube/kinds"
	"github.com/duckwatch/duckwatch/internal/kube/shape"
	"github.com/duckwatch/duckwatch/pkg/duck"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

type interceptor = func(request, answerFunc) (*response, error)

func (s *server) behind(gateway interceptor) { s.with(func() { s.intercept = gateway }) }

// holdHeaders answers only once there is a body, or its end.
func holdHeaders(r request, answer answerFunc) (*response, error) {
	resp, err := answer()
	if err != nil {
		return nil, err
	}
	body := bufio.NewReader(resp.Body)
	if _, _ = body.Peek(1); r.ctx.Err() != nil {
		_ = resp.Body.Close()
		return nil, r.ctx.Err()
	}
	resp.Body = struct {
		io.Reader
		io.Closer
	}{body, resp.Body}
	return resp, nil
}

func hanging(picks func(request) bool) interceptor {
	return func(r request, answer answerFunc) (*response, error) {
		if !picks(r) {
			return answer()
		}
		<-r.ctx.Done()
		return nil, r.ctx.Err()
	}
}

func isWatch(r request) bool { return r.verb == "watch" }

func TestAQuietWatchBehindHeldHeadersIsNoFailure(t *testing.T) {
	for _, noStreaming := range []bool{false, true} {
		simulate(t, func(t *testing.T, r *rig) {
			r.server.fill(1, 24, 0)
			r.server.noStreaming, r.server.intercept = noStreaming, holdHeaders
			r.get(keyOf(1, 0))
			r.getAll(1, 24)
			elapse(500 * time.Millisecond)
			expect(t, "the first reads", r.getAll(1, 24), counts{"1": 24})
			expect(t, "the read under a narrow watch", r.get(keyOf(1, 0)), "NotFound")

			r.server.takeRequests()
			elapse(10 * time.Minute)
			for _, request := range r.server.takeRequests() {
				if request.verb == "list" || request.initial() {
					t.Fatalf("with nothing changing, there was the request %v", request)
				}
			}
			r.server.set(keyOf(0, 0), 2)
			elapse(time.Millisecond)
			expect(t, "the read after a change", r.get(keyOf(0, 0)), "2")

			r.server.allow(nothing)
			elapse(time.Minute)
			expect(t, "the reads after a revocation", r.getAll(1, 24), counts{"Forbidden": 24})
			r.server.allow(everything)
			elapse(15 * time.Second)
			expect(t, "the reads after a grant", r.getAll(1, 24), counts{"1": 23, "2": 1})
		})
	}
}

func TestAWatchThatSeemedQuietButHangsLosesNoChange(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		r.server.fill(1, 24, 0)
		r.server.intercept = hanging(isWatch)
		r.getAll(1, 24)
		elapse(time.Second)
		for _, value := range []int{2, 3, 4} {
			r.takeAllWakes()
			r.server.set(keyOf(0, 0), value)
			elapse(75 * time.Second)
			expect(t, "the wakes", r.takeAllWakes(), 1)
			expect(t, "the read", r.get(keyOf(0, 0)), strconv.Itoa(value))
		}
	})
}

func TestASlowRefusalNeverMakesAForbiddenWatchSeemOpen(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		r.server.fill(1, 24, 0)
		r.server.allow(func(verb string, _ kinds.Scope) bool { return verb != "watch" })
		r.getAll(1, 24)
		elapse(time.Minute)
		r.takeAllWakes()
		r.server.behind(func(r request, answer answerFunc) (*response, error) {
			if isWatch(r) {
				pause(r.ctx, 2*time.Second)
			}
			return answer()
		})
		elapse(5 * time.Minute)
		expect(t, "the wakes", r.takeAllWakes(), 0)
		expect(t, "the reads", r.getAll(1, 24), counts{"Forbidden": 24})
	})
}

func TestSlowRefusalsAreAnOutageAndNoQuietWatch(t *testing.T) {
	for _, queued := range []time.Duration{2 * time.Second, 15 * time.Second} {
		simulate(t, func(t *testing.T, r *rig) {
			r.server.fill(1, 1, 0)
			r.getAll(1, 1)
			elapse(time.Second)
			r.server.behind(func(r request, answer answerFunc) (*response, error) {
				if !isWatch(r) {
					return answer()
				}
				pause(r.ctx, queued)
				return fail(apierrors.NewTooManyRequests("busy", 1))
			})
			elapse(4 * time.Minute)
			expect(t, "the read", r.get(keyOf(0, 0)), "Unavailable")
			expect(t, "the recoveries that were logged", r.logs.FilterField(zap.String("state", "Live")).Len(), 0)
		})
	}
}

// waitingInCluster makes observers whose reads of another cluster wait. Those of n1 read gadgets.
func (r *rig) waitingInCluster() *tenants {
	r.tracker = tracker.New(r.ctx, r.wake, tracker.WithWait(time.Hour))
	return &tenants{r, func(ctx context.Context, key types.NamespacedName) error {
		kind := map[string]kinds.Resource{"n0": widgets, "n1": gadgets}[key.Namespace]
		return getSpec(duck.WithCluster(ctx, "edge", r.server.configWith("token")), kind, key)
	}, map[types.NamespacedName]string{}}
}

// passWithin makes a pass of each of some names, one after another.
func (ts *tenants) passWithin(limit time.Duration, namespace, from, to int, reason string) {
	ts.t.Helper()
	start := time.Now()
	for name := from; name < to; name++ {
		ts.pass(keyOf(namespace, name))
		expect(ts.t, "the read of "+keyOf(namespace, name).String(), ts.reasons[keyOf(namespace, name)], reason)
	}
	if took := time.Since(start); took > limit {
		ts.t.Fatalf("%d reads took %v, want at most %v", to-from, took, limit)
	}
}

func TestReadsOfAFailingClusterWaitOnceAndAreWokenWhenItRecovers(t *testing.T) {
	everyRequest := func(request) bool { return true }
	for name, c := range map[string]struct {
		served  int
		gateway interceptor
		wait    time.Duration
	}{
		"watches hang":                       {0, hanging(isWatch), 6 * time.Second},
		"discovery hangs":                    {0, hanging(everyRequest), 11 * time.Second},
		"everything hangs":                   {1, hanging(everyRequest), 6 * time.Second},
		"everything hangs with a wide watch": {20, hanging(everyRequest), 6 * time.Second},
		"connections are refused":            {1, func(request, answerFunc) (*response, error) { return nil, errRefused }, 12 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, r *rig) {
				r.server.fill(2, 60, 0)
				ts := r.waitingInCluster()
				ts.passWithin(time.Second, 0, 0, c.served, "")
				elapse(time.Second)
				r.server.behind(c.gateway)
				ts.passWithin(c.wait, 0, c.served, c.served+1, "Unavailable")
				ts.passWithin(200*time.Millisecond, 0, c.served+1, 50, "Unavailable")
				ts.passWithin(600*time.Millisecond, 1, 0, 5, "Unavailable")
				elapse(20 * time.Second)
				ts.passWithin(600*time.Millisecond, 0, 50, 60, "Unavailable")

				r.server.behind(nil)
				elapse(45 * time.Second) // the requests that hang have to be given up
				expect(t, "the reads after their wakes", ts.settle(), counts{"n0": 60, "n1": 5})
			})
		})
	}
}

func TestAKindThatHangsInAnotherClusterHarmsNoOther(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		r.server.fill(2, 30, 0)
		r.server.intercept = hanging(func(r request) bool { return r.resource == widgets.Resource })
		ts := r.waitingInCluster()
		ts.passWithin(6*time.Second, 0, 0, 5, "Unavailable")
		ts.passWithin(time.Second, 1, 0, 30, "")
	})
}

type deaf struct{}

func (deaf) Wake(source.Subscription, source.Change) {}

func TestManyHostReadsOfAbsentNamesShareOneConsistentRead(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		r.server.fill(1, 20, 0)
		r.getAll(1, 20)
		elapse(time.Second)
		r.server.takeRequests()
		r.server.behind(func(r request, answer answerFunc) (*response, error) {
			pause(r.ctx, 10*time.Millisecond)
			return answer()
		})
		var all []source.Subscription
		for name := 20; name < 520; name++ {
			q := source.Query{Kind: widgets.GroupVersionKind(), Shape: must(shape.Struct[spec]()), Namespace: "n0", Name: nameOf(name), OfHost: true}
			all = append(all, (*source.Handle)(r.factory).Source().Subscribe(q, deaf{}))
		}
		elapse(time.Second)
		for _, each := range all {
			_, err := each.Get("", "")
			expect(t, "the read", failure.ReasonOf(err), failure.NotFound)
		}
		requests := r.server.takeRequests()
		atMost(t, "the requests", len(requests), 100)
		if !slices.ContainsFunc(requests, func(r request) bool { return r.wide() && !r.query.Has("resourceVersion") && !r.query.Has("continue") }) {
			t.Errorf("none of %v is a consistent read of the namespace", requests)
		}
	})
}

func TestAGatewaysErrorSaysNothingAboutATrackedObjectOrItsKind(t *testing.T) {
	for code, reason := range map[int]string{
		http.StatusNotFound: "Unavailable", http.StatusGone: "Unavailable", http.StatusBadGateway: "Unavailable", http.StatusOK: "Unavailable",
		http.StatusForbidden: "Forbidden", // a gateway may be what grants access
	} {
		for _, body := range []string{"<html>", `{"apiVersion":"v1","kind":"Status","message":"no route"}`} {
			simulate(t, func(t *testing.T, r *rig) {
				r.server.fill(1, 24, 0)
				ts := &tenants{r, func(ctx context.Context, key types.NamespacedName) error {
					err := getSpec(ctx, widgets, key)
					if got := tracker.Reason(err); got == "NotFound" || got == "UnknownKind" {
						t.Fatalf("with the answer %d %s, a read gave %v", code, body, err)
					}
					return err
				}, map[types.NamespacedName]string{}}
				ts.add(0, 20)
				r.server.behind(func(request, answerFunc) (*response, error) { return respond(code, strings.NewReader(body)) })
				for name := 20; name < 24; name++ {
					ts.pass(keyOf(0, name))
				}
				follow := func(d time.Duration) {
					for range d / time.Second {
						elapse(time.Second)
						for key := range ts.reasons {
							if r.takeWakes(key) > 0 {
								ts.pass(key)
							}
						}
					}
				}
				follow(4 * time.Minute)
				expect(t, "the reads with "+strconv.Itoa(code), ts.settle(), counts{"n0 " + reason: 24})
				r.server.behind(nil)
				follow(time.Minute)
				expect(t, "the reads afterwards", ts.settle(), counts{"n0": 24})
			})
		}
	}
}
