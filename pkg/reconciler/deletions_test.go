package reconciler_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"knative.dev/pkg/controller"
	pkgreconciler "knative.dev/pkg/reconciler"
)

func takesAMillisecond(context.Context, string) error {
	time.Sleep(time.Millisecond)
	return nil
}

func (r *rig) putMany(prefix string, n int, object func(string) *corev1.Service) {
	for i := range n {
		r.put(object(fmt.Sprint(prefix, i)))
	}
}

// wantWithin checks that n distinct keys with the prefix are in the first passes.
func (r *rig) wantWithin(passes int, prefix string, n int) {
	r.t.Helper()
	time.Sleep(time.Minute)
	seen := r.seen()
	early := slices.DeleteFunc(seen[:min(passes, len(seen))], func(name string) bool { return !strings.HasPrefix(name, prefix) })
	slices.Sort(early)
	if got := len(slices.Compact(early)); got != n {
		r.t.Errorf("%d of %d %s keys are among the first %d passes", got, n, prefix, passes)
	}
}

func TestNeitherQueueWaitsForTheBacklogOfTheOther(t *testing.T) {
	for _, workers := range []int{1, 2, 5} {
		for name, objects := range map[string][2]func(string) *corev1.Service{
			"deletions overtake":     {live, terminating},
			"ordinary keys overtake": {terminating, live},
		} {
			t.Run(fmt.Sprint(name, "/", workers), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					r := newRig(t, takesAMillisecond)
					r.impl.Concurrency = workers
					r.run()
					r.putMany("flood", 500, objects[0])
					synctest.Wait()
					r.putMany("few", 20, objects[1])
					r.wantWithin(60, "few", 20)
					if got := len(r.seen()); got != 520 {
						t.Errorf("%d passes, want one for each of 520 objects", got)
					}
				})
			})
		}
	}
}

func TestHungFinalizersLeaveOrdinaryKeysTheirShare(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, func(_ context.Context, name string) error {
			if strings.HasPrefix(name, "slow") {
				<-t.Context().Done()
				return nil
			}
			time.Sleep(time.Millisecond)
			return nil
		})
		r.run()
		r.putMany("quick", 100, live)
		synctest.Wait()
		r.putMany("slow", 10, terminating)
		t.Cleanup(func() { time.Sleep(time.Second) }) // an Impl polls its queue as it stops
		r.wantWithin(102, "quick", 100)
	})
}

func TestDeletionsThatWaitedForALeaderComeFirst(t *testing.T) {
	t.Run("at start-up", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, takesAMillisecond)
			r.putMany("backlog", 500, live)
			r.putMany("doomed", 20, terminating)
			r.run()
			r.wantWithin(60, "doomed", 20)
		})
	})
	t.Run("at failover", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, takesAMillisecond)
			r.PromoteFunc = func(b pkgreconciler.Bucket, enqueue func(pkgreconciler.Bucket, types.NamespacedName)) error {
				for i := range 500 {
					enqueue(b, key(fmt.Sprint("backlog", i)))
				}
				return nil
			}
			r.run()
			r.leader().Demote(pkgreconciler.UniversalBucket())
			r.putMany("doomed", 20, terminating)
			r.wantPasses()

			if err := r.leader().Promote(pkgreconciler.UniversalBucket(), r.impl.MaybeEnqueueBucketKey); err != nil {
				t.Fatal(err)
			}
			r.wantWithin(60, "doomed", 20)
		})
	})
}

func TestRetriesAndWakesOfADeletionOvertakeToo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var attempts atomic.Int32
		r := newRig(t, func(ctx context.Context, name string) error {
			if name != "doomed" {
				return takesAMillisecond(ctx, name)
			}
			if attempts.Add(1) == 1 {
				return errors.New("try again")
			}
			return readSettings(ctx)
		})
		r.run()
		r.putMany("backlog", 500, live)
		r.put(terminating("doomed"))
		time.Sleep(20 * time.Millisecond)
		r.createSettings()
		time.Sleep(20 * time.Millisecond)
		if got := attempts.Load(); got != 3 {
			t.Errorf("%d passes while the backlog lasts, want a failure, its retry and a wake", got)
		}
	})
}

func TestAKeyIsNeverReconciledTwiceAtOnceAndNoWorkerIsAdded(t *testing.T) {
	for _, test := range []struct{ concurrency, workers int }{{1, 1}, {3, 3}, {2, 6}} {
		synctest.Test(t, func(t *testing.T) {
			var mu sync.Mutex
			running, peak := map[string]bool{}, 0
			r := newRig(t, func(_ context.Context, name string) error {
				mu.Lock()
				if running[name] {
					t.Errorf("%s is reconciled twice at once", name)
				}
				running[name] = true
				peak = max(peak, len(running))
				mu.Unlock()
				time.Sleep(3 * time.Millisecond)
				mu.Lock()
				defer mu.Unlock()
				delete(running, name)
				return nil
			})
			r.impl.Concurrency = test.concurrency
			r.runWith(test.workers)

			random := rand.New(rand.NewPCG(1, 2))
			for range 2000 {
				name := fmt.Sprint("key", random.IntN(10))
				r.put(terminating(name))
				r.impl.EnqueueKey(key(name))
				time.Sleep(time.Duration(random.IntN(500)) * time.Microsecond)
			}
			time.Sleep(time.Minute)
			mu.Lock()
			defer mu.Unlock()
			if peak != test.workers {
				t.Errorf("%+v: at most %d passes ran at once", test, peak)
			}
		})
	}
}

type counting struct {
	controller.Reconciler
	pkgreconciler.LeaderAware
	calls atomic.Int32
}

func (c *counting) Reconcile(ctx context.Context, key string) error {
	c.calls.Add(1)
	return c.Reconciler.Reconcile(ctx, key)
}

func TestAWrapperAddedAfterAttachSeesDeletions(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, takesAMillisecond)
		outer := &counting{Reconciler: r.impl.Reconciler, LeaderAware: r.leader()}
		r.impl.Reconciler = outer
		r.run()
		r.put(terminating("doomed"))
		time.Sleep(time.Second)
		if got := outer.calls.Load(); got != 1 {
			t.Errorf("the wrapper saw %d passes, want 1", got)
		}
	})
}

func TestTheLastDemotionWaitsForARunningFinalizer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var finished atomic.Bool
		r := newRig(t, func(context.Context, string) error {
			time.Sleep(time.Second)
			finished.Store(true)
			return nil
		})
		r.run()
		r.put(terminating("doomed"))
		r.wantPasses("doomed")
		r.cancel()
		r.leader().Demote(pkgreconciler.UniversalBucket())
		if !finished.Load() {
			t.Error("the elector could return while a finalizer ran")
		}
	})
}

func TestAPanicGivesItsSlotAndKeyBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, func(context.Context, string) error { panic("bug") })
		r.observes = true
		for range 3 {
			func() {
				defer func() {
					if got := recover(); got != "bug" {
						t.Errorf("recovered %v, want the reconciler's panic", got)
					}
				}()
				t.Error("returned", r.impl.Reconciler.Reconcile(t.Context(), "shop/web"))
			}()
		}
	})
}
