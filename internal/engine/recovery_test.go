package engine_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/duckwatch/duckwatch/internal/kube/kinds"
	"github.com/duckwatch/duckwatch/pkg/duck"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

// Each width of watch is in use at one of these numbers of namespaces and names.
var widths = map[string][2]int{"name": {1, 2}, "namespace": {1, 20}, "cluster": {70, 1}}

func TestARestoredServerShowsItsStateAndLaterWritesWithinSeconds(t *testing.T) {
	for width, size := range widths {
		for _, c := range []struct {
			name string
			// The connection may break with no request failing, and the server's
			// version may have passed the lost ones before contact is regained.
			down        time.Duration
			otherWrites int
		}{{"at once", 0, 0}, {"after an outage", 4 * time.Second, 0}, {"overtaken", 4 * time.Second, 500}} {
			t.Run(width+" "+c.name, func(t *testing.T) {
				simulate(t, func(t *testing.T, r *rig) {
					key := keyOf(0, 0)
					r.server.fill(size[0], size[1], 0)
					backup := r.server.version()
					r.getAll(size[0], size[1])
					for range 50 {
						elapse(100 * time.Millisecond)
						r.server.set(key, 2)
					}
					elapse(time.Second)
					expect(t, "before", r.get(key), "2")
					r.takeAllWakes()

					r.server.with(func() { r.server.down = errRefused })
					r.server.cut(1, io.ErrUnexpectedEOF)
					elapse(c.down + time.Nanosecond)
					r.server.restore(backup)
					for range c.otherWrites {
						r.server.remove(keyOf(-1, 0))
					}
					r.server.with(func() { r.server.down = nil })
					elapse(8 * time.Second)
					expect(t, "woken", r.takeWakes(key) > 0, true)
					expect(t, "restored", r.getAll(size[0], size[1]), counts{"1": size[0] * size[1]})
					r.server.set(key, 3)
					elapse(time.Second)
					expect(t, "a later write", r.get(key), "3")
				})
			})
		}
	}
}

// The only watch of a cache may sleep through the whole outage, and so see no request fail.
func TestARestoreDuringABackoffIsNoticed(t *testing.T) {
	for width, size := range map[string][2]int{"name": {1, 1}, "namespace": widths["namespace"], "cluster": widths["cluster"]} {
		for _, otherWrites := range []int{0, 500} {
			t.Run(fmt.Sprint(width, " ", otherWrites), func(t *testing.T) {
				simulate(t, func(t *testing.T, r *rig) {
					key := keyOf(0, 0)
					r.server.fill(size[0], size[1], 0)
					backup := r.server.version()
					r.getAll(size[0], size[1])
					r.server.set(key, 2)
					elapse(20 * time.Second)
					expect(t, "before", r.get(key), "2")

					for range 100 { // the backoff grows to several seconds
						r.server.cut(1, io.EOF)
						elapse(100 * time.Millisecond)
					}
					r.server.restore(backup)
					for range otherWrites {
						r.server.remove(keyOf(-1, 0))
					}
					elapse(15 * time.Second)
					expect(t, "restored", r.getAll(size[0], size[1]), counts{"1": size[0] * size[1]})
				})
			})
		}
	}
}

func TestThousandsOfWatchesOutliveARestartWithNoError(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		const watches = 4000
		r.server.intercept = func(r request, answer answerFunc) (*response, error) {
			pause(r.ctx, 20*time.Millisecond)
			return answer()
		}
		r.getAll(watches, 1)
		elapse(90 * time.Second)
		r.server.with(func() { r.server.down = errRefused })
		r.server.cut(1, io.ErrUnexpectedEOF)
		elapse(4 * time.Second)
		r.server.fill(watches, 1, 0)
		r.server.with(func() { r.server.down = nil })
		r.takeAllWakes()
		elapse(26 * time.Second)
		expect(t, "reads", r.getAll(watches, 1), counts{"1": watches})
		expect(t, "wakes", r.takeAllWakes(), watches)
	}, duck.WithWidestScope(duck.ScopeName), duck.WithStalenessBound(20*time.Second))
}

func TestANoisyTenantDelaysNeitherAnothersFirstReadNorItsReconnect(t *testing.T) {
	noisy, quiet := types.NamespacedName{Namespace: "noisy", Name: "x"}, keyOf(-1, 0)
	for name, read := range map[string]func(context.Context, int){
		"paths": func(ctx context.Context, i int) {
			_, _ = tracker.Field(ctx, refTo(gadgets, keyOf(0, 0)), fmt.Sprint(".spec.a", i%4000))
		},
		"namespaces": func(ctx context.Context, i int) { _, _ = tracker.Get[spec](ctx, refTo(widgets, keyOf(i, 0))) },
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, r *rig) {
				r.server.allows = func(_ string, s kinds.Scope) bool { return s.Namespace == quiet.Namespace }
				r.server.intercept = func(r request, answer answerFunc) (*response, error) {
					pause(r.ctx, 50*time.Millisecond)
					return answer()
				}
				_ = r.tracker.Observe(r.ctx, noisy, func(ctx context.Context) error {
					for i := range 9000 {
						read(ctx, i)
					}
					return nil
				})
				elapse(time.Second)
				r.get(quiet)
				elapse(900 * time.Millisecond)
				expect(t, "the first read", r.get(quiet), "NotFound")
				r.server.cut(1, io.EOF)
				r.server.set(quiet, 1)
				elapse(900 * time.Millisecond)
				expect(t, "the read after a reconnect", r.get(quiet), "1")
			}, duck.WithWatchLimit(100))
		})
	}
}

func TestANoisyTenantDoesNotDelayAnothersGrant(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		quiet := keyOf(-1, 0)
		r.server.allows = nothing
		_ = r.tracker.Observe(r.ctx, types.NamespacedName{Namespace: "noisy", Name: "x"}, func(ctx context.Context) error {
			for i := range 1000 {
				_, _ = tracker.Get[spec](ctx, refTo(widgets, keyOf(i, 0)))
			}
			return nil
		})
		elapse(time.Minute)
		r.get(quiet)
		elapse(time.Second)
		r.server.allow(func(_ string, s kinds.Scope) bool { return s.Namespace == quiet.Namespace })
		elapse(10 * time.Second)
		expect(t, "read", r.get(quiet), "NotFound")
	})
}

func TestAWatchThatTheServerQueuesForLongSucceeds(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		r.server.intercept = func(r request, answer answerFunc) (*response, error) {
			if r.verb == "watch" {
				pause(r.ctx, 14*time.Second)
			}
			return answer()
		}
		r.get(keyOf(0, 0))
		elapse(15 * time.Second)
		expect(t, "read", r.get(keyOf(0, 0)), "NotFound")
	})
}

func TestAKindThatHangsHoldsUpNoOther(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		r.server.intercept = func(r request, answer answerFunc) (*response, error) {
			if r.resource == widgets.Resource {
				pause(r.ctx, time.Hour)
			}
			return answer()
		}
		r.getAll(200, 1)
		elapse(time.Second)
		key := keyOf(-1, 0)
		r.getRef(key, refTo(gadgets, key))
		elapse(time.Second)
		expect(t, "read", r.getRef(key, refTo(gadgets, key)), "NotFound")
	}, duck.WithWidestScope(duck.ScopeName))
}

func TestRejectedCredentialsAreARevocationAfterOneRetry(t *testing.T) {
	for width, size := range widths {
		t.Run(width, func(t *testing.T) {
			simulate(t, func(t *testing.T, r *rig) {
				r.server.fill(size[0], size[1], 0)
				r.getAll(size[0], size[1])
				elapse(time.Second)
				r.takeAllWakes()
				var once atomic.Bool
				r.failWhile(apierrors.NewUnauthorized("Unauthorized"), func(r request) bool { return r.verb == "watch" && !once.Swap(true) })
				elapse(time.Minute)
				expect(t, "wakes after one rejection", r.takeAllWakes(), 0)

				r.server.with(func() { r.server.down = apierrors.NewUnauthorized("Unauthorized") })
				elapse(time.Minute)
				expect(t, "reads", r.getAll(size[0], size[1]), counts{"Forbidden": size[0] * size[1]})
				expect(t, "cached objects", r.cached(), 0)
				if _, err := r.read(keyOf(0, 0), refTo(widgets, keyOf(0, 0))); !strings.Contains(err.Error(), "credentials") {
					t.Errorf("the error %q does not blame the credentials", err)
				}
				r.server.with(func() { r.server.down = nil })
				elapse(10 * time.Second)
				expect(t, "reads with good credentials", r.getAll(size[0], size[1]), counts{"1": size[0] * size[1]})
			})
		})
	}
}

func TestLiveReadsKeepToTheConfiguredRateAndOutwaitA429(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		config := r.server.config("cluster")
		config.QPS, config.Burst = 2, 1
		ctx, start := duck.WithInformerFactory(t.Context(), must(duck.NewInformerFactory(t.Context(), config))), time.Now()
		for range 11 {
			r.getLive(ctx)
		}
		expect(t, "the time for 11 reads", time.Since(start).Round(100*time.Millisecond), 5*time.Second)

		var refusals atomic.Int64
		r.failWhile(apierrors.NewTooManyRequests("storage is (re)initializing", 2), func(r request) bool { return r.verb == "get" && refusals.Add(1) <= 2 })
		start = time.Now()
		expect(t, "a read that meets two 429s", r.getLive(r.ctx), "NotFound")
		expect(t, "whether it waited as told", time.Since(start) >= 4*time.Second, true)
	})
}

func TestReadsOfMetadataNeverAskForWholeObjects(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		key := keyOf(0, 0)
		r.server.set(key, 7)
		all := refTo(widgets, types.NamespacedName{Namespace: key.Namespace})
		all.Selector = &metav1.LabelSelector{}
		pass := func() (got []any) {
			_ = r.tracker.Observe(r.ctx, key, func(ctx context.Context) error {
				if partial, err := tracker.Get[metav1.PartialObjectMetadata](ctx, refTo(widgets, key)); err == nil {
					got = append(got, partial.APIVersion, partial.Kind, partial.Generation)
				}
				value, _ := tracker.Field(ctx, refTo(widgets, key), ".metadata.generation")
				got = append(got, value, must(tracker.GetLive[generation](ctx, refTo(widgets, key))).Metadata.Generation,
					must(tracker.ListLive[metav1.PartialObjectMetadata](ctx, all))[0].Kind)
				return nil
			})
			return got
		}
		pass()
		elapse(time.Second)
		expect(t, "reads", pass(), []any{"example.com/v1", "Widget", int64(7), int64(7), 7, "Widget"})
		whole := slices.DeleteFunc(r.server.takeRequests(), func(r request) bool { return r.resource == "" || r.metadata })
		expect(t, "requests for whole objects", texts(whole), nil)
	})
}

func TestAWideWatchThatKeepsFailingGivesWayToNarrowOnes(t *testing.T) {
	for _, width := range []string{"namespace", "cluster"} {
		for _, fromTheStart := range []bool{true, false} {
			simulate(t, func(t *testing.T, r *rig) {
				size := widths[width]
				if !fromTheStart {
					r.getAll(size[0], size[1])
					elapse(time.Second)
				}
				failing := r.failWhile(errOnFire, func(r request) bool { return r.wide() && r.verb == "watch" })
				r.server.cut(1, io.EOF)
				r.server.fill(size[0], size[1], 0)
				for range 30 {
					expect(t, "reads that are unavailable", r.getAll(size[0], size[1])["Unavailable"], 0)
					elapse(time.Second)
				}
				expect(t, "reads", r.getAll(size[0], size[1]), counts{"1": size[0] * size[1]})
				failing.Store(false)
				elapse(time.Minute)
				expect(t, "watches once it works", r.scopes(), counts{width: 1})
			})
		}
	}
}

func TestWideningAtTheWatchLimitFreesWatches(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		r.getAll(1, 10)
		elapse(time.Second)
		r.getAll(1, 20)
		elapse(5 * time.Second)
		expect(t, "reads", r.getAll(1, 20), counts{"NotFound": 20})
		expect(t, "watches", r.scopes(), counts{"namespace": 1})
	}, duck.WithWatchLimit(10))
}

func TestAGrantIsNoticedWhileTheRulesReviewKeepsFailing(t *testing.T) {
	for name, allows := range map[string]func(string, kinds.Scope) bool{
		"the namespace": inNamespaces,
		"one name":      func(_ string, s kinds.Scope) bool { return s.Name == "w0" },
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, r *rig) {
				r.server.allows, r.server.listsRules = nothing, true
				r.getAll(1, 20)
				elapse(time.Minute)
				r.failWhile(errOnFire, func(r request) bool { return r.verb == "rules" })
				r.server.allow(allows)
				elapse(10 * time.Second)
				expect(t, "read", r.get(keyOf(0, 0)), "NotFound")
			})
		})
	}
}

func TestRESTMappingFollowsAKindThatNobodyWatches(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		plural := func() string {
			return must(r.factory.RESTMapping(t.Context(), widgets.GroupVersionKind())).Resource.Resource
		}
		expect(t, "at first", plural(), "widgets")
		renamed := widgets
		renamed.Resource = "widgetries"
		r.server.with(func() { r.server.resources = []kinds.Resource{renamed} })
		elapse(2 * time.Minute)
		expect(t, "later", plural(), "widgetries")
	})
}

func TestADenialThatNamesAnotherCauseIsQuoted(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		const cause = `User "tester" cannot impersonate resource "users" in API group "" at the cluster scope`
		r.failWhile(apierrors.NewForbidden(widgets.GroupResource(), "", errors.New(cause)), func(r request) bool { return r.resource != "" })
		key := keyOf(0, 0)
		r.get(key)
		elapse(time.Second)
		_, tracked := r.read(key, refTo(widgets, key))
		_, live := tracker.GetLive[spec](r.ctx, refTo(widgets, key))
		for _, err := range []error{tracked, live} {
			if !errors.Is(err, duck.ErrForbidden) || !strings.Contains(err.Error(), cause) || strings.Contains(err.Error(), "grant get") {
				t.Errorf("got %q, want the server's cause and no other advice", err)
			}
		}
	})
}

type warnings chan string

func (w warnings) HandleWarningHeader(_ int, _, text string) { w <- text }

var _ rest.WarningHandler = warnings(nil)

func TestTheServersWarningsReachTheConfigurationsHandlerOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, heard := newServer(0), make(warnings, 10)
		s.intercept = func(r request, answer answerFunc) (*response, error) {
			resp, err := answer()
			if r.resource != "" {
				resp.Header = http.Header{"Warning": {`299 - "v1 is deprecated"`}}
			}
			return resp, err
		}
		config := s.config("cluster")
		config.WarningHandler = heard
		ctx := duck.WithInformerFactory(t.Context(), must(duck.NewInformerFactory(t.Context(), config)))
		for range 2 {
			_, _ = tracker.GetLive[spec](ctx, refTo(widgets, keyOf(0, 0)))
		}
		expect(t, "warnings", len(heard), 1)
		expect(t, "the warning", <-heard, "v1 is deprecated")
	})
}

func TestOfTwoResourcesWithOneKindTheWatchableOneIsTaken(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		processed := widgets
		processed.Resource, processed.Watchable = "processedwidgets", false
		r.server.resources = []kinds.Resource{processed, widgets}
		r.get(keyOf(0, 0))
		elapse(time.Second)
		expect(t, "read", r.get(keyOf(0, 0)), "NotFound")
	})
}

func TestAStreamThatIsCutShortIsNoDenialForARoleWithWatchAlone(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		// The first namespace may be listed, so its cut teaches the engine to prefer a LIST.
		r.server.allows = func(verb string, s kinds.Scope) bool { return verb == "watch" || s.Namespace == "n0" }
		var cuts atomic.Int64
		r.server.intercept = func(r request, answer answerFunc) (*response, error) {
			if r.initial() && cuts.Add(-1) >= 0 {
				return respond(http.StatusOK, strings.NewReader(""))
			}
			return answer()
		}
		for _, step := range []struct{ namespace, cuts int }{{1, 1}, {0, 1}, {2, 0}} {
			cuts.Store(int64(step.cuts))
			key := keyOf(step.namespace, 0)
			r.get(key)
			elapse(time.Second)
			expect(t, "read in "+key.Namespace, r.get(key), "NotFound")
		}
	})
}

// After a 410 every selector is read again, and each answer takes its own time.
func TestAnObjectThatMovesBetweenSelectorsWhileTheyAreReadAgainIsNotLost(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		r.getAll(40, 1)
		r.byID("", 1)
		r.byID("", 2)
		elapse(time.Second)
		// The rest keep the cluster's watch, and are too few for a bulk read.
		r.forgetIf(func(key types.NamespacedName) bool { return len(key.Namespace) > len("n9") })
		elapse(time.Minute)
		expect(t, "watches", r.scopes(), counts{"cluster": 1})

		moving := keyOf(0, 1)
		r.server.with(func() {
			r.server.intercept = func(request request, answer answerFunc) (*response, error) {
				if request.scope.Selector == "id=1" {
					pause(request.ctx, 3*time.Second)
				} else if request.scope.Name == moving.Name {
					defer pause(request.ctx, 3*time.Second)
				}
				return answer()
			}
			r.server.log = append(r.server.log, write{})
			r.server.compacted = len(r.server.log)
		})
		r.server.cut(1, io.EOF)
		for _, id := range []int{1, 2} {
			elapse(time.Second)
			r.server.edit(moving, func(w *widget) { w.labelID = id })
		}
		elapse(time.Minute)
		expect(t, "the selectors that it has left and entered", [][]string{r.byID("", 1), r.byID("", 2)}, [][]string{nil, {moving.Name}})
	})
}
