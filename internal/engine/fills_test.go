package engine_test

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/duckwatch/duckwatch/internal/kube/kinds"
	"github.com/duckwatch/duckwatch/pkg/duck"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

var lister = types.NamespacedName{Namespace: "n0", Name: "lister"}

// list runs a pass that selects every object that server.fill made in a namespace.
// It returns how many there are, or the error's reason.
func (r *rig) list(namespace string) (result string) {
	ref := refTo(r.kind, types.NamespacedName{Namespace: namespace})
	ref.Selector = &metav1.LabelSelector{MatchLabels: map[string]string{"id": "0"}}
	err := r.tracker.Observe(r.ctx, lister, func(ctx context.Context) error {
		all, err := tracker.List[spec](ctx, ref)
		if err == nil {
			result = strconv.Itoa(len(all))
		}
		return err
	})
	return result + tracker.Reason(err)
}

func (r *rig) field(observer, key types.NamespacedName, path string) (result string) {
	err := r.tracker.Observe(r.ctx, observer, func(ctx context.Context) error {
		value, err := tracker.Field(ctx, refTo(r.kind, key), path)
		if err == nil {
			result = fmt.Sprint(value)
		}
		return err
	})
	return result + tracker.Reason(err)
}

func fillsOf(requests []request) []request {
	return slices.DeleteFunc(requests, func(r request) bool { return r.verb != "list" || r.metadata })
}

func TestABurstGoesWideAtOnceAndWakesEachObserverOnce(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		r.server.fill(100, 100, 0)
		expect(t, "first passes", r.getAll(100, 100), counts{"Pending": 10_000})
		elapse(time.Second)
		atMost(t, "requests", len(r.server.takeRequests()), 10)
		expect(t, "watches", r.scopes(), counts{"cluster": 1})
		expect(t, "wakes", r.takeAllWakes(), 10_000)
		expect(t, "second passes", r.getAll(100, 100), counts{"1": 10_000})
		expect(t, "requests for them", texts(r.server.takeRequests()), nil)
	})
}

func TestWatchesWidenAndNarrowWithNoWakeAndNoSecondRead(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		r.kind = secrets // which are never read in bulk, so every fill shows
		r.server.fill(70, 20, 0)
		for _, step := range []struct {
			namespaces, names, fills int
			watches                  counts
		}{{1, 10, 0, counts{"name": 10}}, {1, 20, 10, counts{"namespace": 1}}, {70, 1, 69, counts{"cluster": 1}}} {
			r.getAll(step.namespaces, step.names)
			elapse(time.Second)
			expect(t, "watches", r.scopes(), step.watches)
			expect(t, "fills", len(fillsOf(r.server.takeRequests())), step.fills)
		}
		r.takeAllWakes()

		for _, step := range []struct {
			namespaces, names int
			watches           counts
		}{{12, 20, counts{"cluster": 1}}, {1, 6, counts{"namespace": 1}}, {1, 3, counts{"name": 3}}} {
			r.forgetIf(func(key types.NamespacedName) bool {
				return versionOf(key.Namespace[1:]) >= step.namespaces || versionOf(key.Name[1:]) >= step.names
			})
			elapse(time.Minute)
			expect(t, "watches", r.scopes(), step.watches)
		}
		expect(t, "fills while narrowing", texts(fillsOf(r.server.takeRequests())), nil)
		expect(t, "wakes", r.takeAllWakes(), 0)
		expect(t, "cached objects", r.cached(), 3)
	})
}

func TestBytesAndMemoryFollowWhatIsReferenced(t *testing.T) {
	const size = 100_000
	for _, wanted := range []int{25, 100} {
		simulate(t, func(t *testing.T, r *rig) {
			r.server.fill(1, 500, size)
			r.server.fill(1, wanted, 0)
			r.getAll(1, wanted)
			elapse(time.Second)
			expect(t, "reads", r.getAll(1, wanted), counts{"1": wanted})
			expect(t, "cached objects", r.cached(), wanted)
			// A bulk read may be begun, and is abandoned after a page or two.
			atMost(t, "bytes for the start", r.server.takeSent(), 20*size*(wanted/100)+size/4)

			for i := range 400 {
				r.server.edit(keyOf(0, wanted+i), func(w *widget) { w.noise++ })
			}
			elapse(time.Second)
			atMost(t, "bytes for others' writes", r.server.takeSent(), 400*size/100)
		})
	}
}

func TestAWideWatchCarriesWholeObjectsOnlyWhileNearlyAllAreWanted(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		const size = 100_000
		r.server.fill(1, 21, size)
		r.server.fill(1, 20, 0)
		r.getAll(1, 20)
		write := func(first, count, rounds int) {
			for i := range count * rounds {
				r.server.edit(keyOf(0, first+i%count), func(w *widget) { w.value++ })
				elapse(10 * time.Millisecond)
			}
		}
		elapse(time.Second)
		write(0, 20, 2)
		r.server.takeRequests()
		write(0, 20, 2)
		expect(t, "requests once it carries whole objects", texts(r.server.takeRequests()), nil)
		expect(t, "what the status says", r.factory.Watches()[0].Shape, "whole")

		r.server.takeSent()
		for range 20 {
			write(20, 1, 10)
			write(0, 20, 2)
		}
		atMost(t, "bytes for 200 large writes that nobody wants", r.server.takeSent(), 12*size)
		expect(t, "reads", r.getAll(1, 20), counts{"45": 20})
	})
}

func TestANoisyScopeGoesBackToNarrowWatches(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		r.getAll(40, 1)
		elapse(time.Second)
		r.takeAllWakes()
		for range 20_000 {
			r.server.edit(keyOf(99, 0), func(w *widget) { w.noise++ })
		}
		elapse(time.Second)
		expect(t, "watches", r.scopes(), counts{"name": 40})
		elapse(11 * time.Minute)
		expect(t, "watches once it has been quiet", r.scopes(), counts{"cluster": 1})
		expect(t, "wakes", r.takeAllWakes(), 0)
	})
}

func TestAnnouncementsShareAFillAndTheWakeFollowsTheValue(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		r.kind = secrets
		key := keyOf(0, 0)
		r.server.fill(1, 20, 0)
		r.getAll(1, 20)
		elapse(time.Second)
		r.takeAllWakes()
		r.server.takeRequests()
		r.server.with(func() {
			r.server.intercept = func(r request, answer answerFunc) (*response, error) {
				pause(r.ctx, 2*time.Second)
				return answer()
			}
		})
		for value := range 50 {
			r.server.set(key, 2+value)
		}
		elapse(time.Second)
		expect(t, "before the fill", []string{r.get(key), strconv.Itoa(r.takeWakes(key))}, []string{"1", "0"})
		elapse(5 * time.Second)
		expect(t, "after it", []string{r.get(key), strconv.Itoa(r.takeWakes(key))}, []string{"51", "1"})
		expect(t, "fills", texts(r.server.takeRequests()), []string{"list n0 w0"})
	})
}

func TestAnObjectThatChangesFasterThanItIsFilledStillMovesForward(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		r.kind = secrets
		r.server.intercept = func(r request, answer answerFunc) (*response, error) {
			if r.verb == "list" {
				defer pause(r.ctx, 100*time.Millisecond)
			}
			return answer()
		}
		r.getAll(1, 20)
		for value := range 300 {
			r.server.set(keyOf(0, 0), value)
			elapse(10 * time.Millisecond)
			if got := r.get(keyOf(0, 0)); value > 50 && versionOf(got) < value-25 {
				t.Fatalf("read %s after %d was written", got, value)
			}
		}
	})
}

func TestAFillThatKeepsFailingIsAnOutageOfThatEntryAlone(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		r.kind = secrets
		key, fresh := keyOf(0, 0), keyOf(0, 30)
		r.server.fill(1, 20, 0)
		r.getAll(1, 20)
		r.list("n0")
		elapse(time.Second)
		// Its Retry-After is no reason to hold back the others.
		failing := r.failWhile(apierrors.NewServerTimeout(secrets.GroupResource(), "list", 30), func(r request) bool {
			return r.scope.Name == key.Name || r.scope.Name == fresh.Name || r.scope.Selector != ""
		})
		r.server.set(key, 2)
		r.get(fresh)
		elapse(time.Second)
		r.server.set(keyOf(0, 1), 2)
		elapse(time.Minute)
		expect(t, "within the bound", []string{r.get(key), r.get(fresh), r.list("n0"), r.get(keyOf(0, 1))}, []string{"1", "Unavailable", "20", "2"})
		elapse(2 * time.Minute)
		expect(t, "past it", []string{r.get(key), r.list("n0"), r.get(keyOf(0, 1))}, []string{"Unavailable", "Unavailable", "2"})
		failing.Store(false)
		elapse(time.Minute)
		expect(t, "afterwards", []string{r.get(key), r.get(fresh), r.list("n0")}, []string{"2", "NotFound", "20"})
	})
}

func TestANewShapeOfAServedNameHearsOfAnOutageInSeconds(t *testing.T) {
	for width, size := range widths {
		t.Run(width, func(t *testing.T) {
			simulate(t, func(t *testing.T, r *rig) {
				key := keyOf(0, 0)
				r.server.fill(size[0], size[1], 0)
				r.getAll(size[0], size[1])
				elapse(time.Second)
				r.server.with(func() { r.server.down = errRefused })
				r.server.cut(1, io.ErrUnexpectedEOF)
				r.field(lister, key, ".spec.value")
				elapse(20 * time.Second)
				expect(t, "wakes", []int{r.takeWakes(lister), r.takeWakes(key)}, []int{1, 1})
				expect(t, "reads", []string{r.get(key), r.field(lister, key, ".spec.value")}, []string{"1", "Unavailable"})
				r.server.with(func() { r.server.down = nil })
				elapse(10 * time.Second)
				expect(t, "wakes afterwards", []int{r.takeWakes(lister), r.takeWakes(key)}, []int{1, 0})
				expect(t, "afterwards", r.field(lister, key, ".spec.value"), "1")
			})
		})
	}
}

func TestAForbiddenSelectorHoldsNothingThatOtherWatchesBring(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		r.server.fill(1, 1, 0)
		r.server.allows = func(_ string, s kinds.Scope) bool { return s.Name != "" }
		r.list("n0")
		elapse(30 * time.Second)
		r.get(keyOf(0, 0))
		elapse(time.Second)
		r.server.allow(nothing)
		elapse(2 * time.Minute)
		expect(t, "reads", []string{r.list("n0"), r.get(keyOf(0, 0))}, []string{"Forbidden", "Forbidden"})
		expect(t, "cached objects", r.cached(), 0)
	})
}

func TestANameIsNotServedFromASelectorThatIsBehindItsWatch(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		r.server.fill(1, 30, 0)
		var held atomic.Bool
		r.server.intercept = func(r request, answer answerFunc) (*response, error) {
			for held.Load() && r.scope.Selector != "" && r.ctx.Err() == nil {
				pause(r.ctx, 100*time.Millisecond)
			}
			return answer()
		}
		r.list(tracker.AllNamespaces)
		elapse(time.Second)
		held.Store(true)
		r.server.cut(1, io.EOF)
		deleted := keyOf(0, 25)
		r.server.remove(deleted)
		r.getAll(1, 20)
		elapse(time.Second)
		r.get(deleted)
		held.Store(false)
		elapse(time.Second)
		expect(t, "reads", []string{r.list(tracker.AllNamespaces), r.get(deleted)}, []string{"29", "NotFound"})
	})
}

func TestAfterItsHistoryIsLostAWideWatchFetchesOnlyWhatChanged(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		r.kind = secrets
		r.server.fill(1, 100, 1000)
		r.getAll(1, 100)
		elapse(time.Second)
		r.takeAllWakes()
		r.server.takeRequests()
		busy := r.failWhile(apierrors.NewTooManyRequests("busy", 1), func(request) bool { return true })
		r.server.cut(1, io.EOF)
		r.server.set(keyOf(0, 7), 2)
		r.server.remove(keyOf(0, 8))
		r.server.with(func() { r.server.compacted = len(r.server.log) })
		busy.Store(false)
		elapse(5 * time.Second)
		expect(t, "reads", r.getAll(1, 100), counts{"1": 98, "2": 1, "NotFound": 1})
		expect(t, "wakes", r.takeAllWakes(), 2)
		expect(t, "fills", texts(fillsOf(r.server.takeRequests())), []string{"list n0 w7"})
	})
}

func TestAServerWithUnorderedVersionsGetsOneWatchForEachReference(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		r.server.unordered = true
		r.server.fill(1, 20, 0)
		r.getAll(1, 20)
		r.list("n0")
		elapse(time.Second)
		expect(t, "wakes", r.takeAllWakes(), 21)
		r.server.set(keyOf(0, 0), 2)
		r.server.remove(keyOf(0, 1))
		elapse(time.Second)
		expect(t, "reads", r.getAll(1, 20), counts{"1": 18, "2": 1, "NotFound": 1})
		expect(t, "the list", r.list("n0"), "19")
		expect(t, "watches", r.scopes(), counts{"name": 20, "namespace": 1})
	})
}

func TestAWaitingReadTakesOnePassAndNeverWaitsOnAnError(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		r.tracker = tracker.New(r.ctx, r.wake, tracker.WithWait(time.Second))
		r.server.fill(1, 1, 0)
		r.server.allows = func(_ string, s kinds.Scope) bool { return s.Namespace != "n1" }
		r.server.intercept = func(r request, answer answerFunc) (*response, error) {
			if r.scope.Namespace == "n2" {
				pause(r.ctx, 5*time.Second)
			}
			return answer()
		}
		start := time.Now()
		expect(t, "first reads", []string{r.get(keyOf(0, 0)), r.get(keyOf(0, 1)), r.get(keyOf(1, 0)), r.list("n0")}, []string{"1", "NotFound", "Forbidden", "1"})
		waited := time.Since(start)
		r.get(keyOf(1, 0))
		if waited > 100*time.Millisecond || time.Since(start) != waited {
			t.Errorf("the first reads took %v, and one of a forbidden object %v more", waited, time.Since(start)-waited)
		}
		elapse(time.Second)
		expect(t, "wakes", r.takeAllWakes(), 0)

		// The second read does not wait, and the wake for the first is not lost.
		slow := keyOf(2, 0)
		start = time.Now()
		_ = r.tracker.Observe(r.ctx, slow, func(ctx context.Context) (err error) {
			for range 2 {
				_, err = tracker.Get[spec](ctx, refTo(widgets, slow))
				expect(t, "a slow read", tracker.Reason(err), "Pending")
			}
			return err
		})
		expect(t, "the wait", time.Since(start), time.Second)
		elapse(5 * time.Second)
		expect(t, "wakes for the slow one", r.takeWakes(slow), 1)
	}, duck.WithIdleGrace(0))
}
