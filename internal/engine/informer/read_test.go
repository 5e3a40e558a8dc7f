package informer_test

import (
	"errors"
	"maps"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/tools/cache"

	"github.com/duckwatch/duckwatch/internal/engine/informer"
	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/internal/failure"
)

func ofColor(color string) labels.Selector { return labels.SelectorFromSet(labels.Set{"color": color}) }

func TestManyFillsLeadToOneReadAheadWhichEnds(t *testing.T) {
	inBubble(t, 200, large/4, func(t *testing.T, r *rig) {
		r.start()
		for n := range 150 {
			r.wantGet(name(n), r.current(name(n)))
			pass(time.Millisecond)
		}
		if got := r.server.takeTraffic(); got.inBulk != 1 || got.byName > 80 {
			t.Errorf("the traffic is %+v, want one read in bulk after at most 80 by name", got)
		}
		r.wantHeld(150, 50, 0)
		pass(2 * time.Minute)
		r.wantHeld(150, 20, 30)
	})
}

func TestListsThatComeTogetherShareOneDownload(t *testing.T) {
	inBubble(t, 30, large, func(t *testing.T, r *rig) {
		r.start()
		r.server.with(func() { r.server.maxLag = time.Second })
		var readers sync.WaitGroup
		for range 5 {
			readers.Go(func() {
				if found, err := r.List(t.Context(), informer.Selection{}); len(found) != 30 {
					t.Errorf("List gives %d objects with the error %v", len(found), err)
				}
			})
		}
		readers.Wait()
		if got := r.server.takeTraffic(); got.inBulk != 1 {
			t.Errorf("the traffic is %+v, want one read in bulk", got)
		}
	})
}

func TestAListWithALimitFetchesNoMoreThanThat(t *testing.T) {
	inBubble(t, 60, large, func(t *testing.T, r *rig) {
		r.start()
		for range 3 {
			if found := must(r.List(t.Context(), informer.Selection{Limit: 8})); len(found) != 8 {
				t.Errorf("List gives %d objects", len(found))
			}
		}
		r.wantTraffic(traffic{byName: 3, objects: 3})
	})
}

func TestATransformIsNeverCalledTwiceAtOnce(t *testing.T) {
	inBubble(t, 15, large, func(t *testing.T, r *rig) {
		var calls atomic.Int32
		r.config.Scopes[""] = informer.Scope{Transform: func(o any) (any, error) {
			defer calls.Add(-1)
			if calls.Add(1) > 1 {
				t.Error("two calls overlap")
			}
			for range 1000 {
				runtime.Gosched()
			}
			return o, nil
		}}
		r.start()
		must(r.List(t.Context(), informer.Selection{}))
	})
}

func TestAMisfitFailsOnlyTheReadsThatWouldHaveIt(t *testing.T) {
	inBubble(t, 2, small, func(t *testing.T, r *rig) {
		r.config.Scopes[""] = informer.Scope{Transform: rejectBlack}
		h := r.start()
		s := r.subscribe(source.Query{Namespace: "shop", Name: name(0).Name})
		r.server.put(name(0), small, colored("black"))
		pass(time.Second)
		if _, err := r.Get(t.Context(), name(0)); failure.ReasonOf(err) != failure.Misfit || s.wakes.Load() != 1 {
			t.Errorf("Get gives the error %v after %d wakes", err, s.wakes.Load())
		}
		if found, err := r.List(t.Context(), informer.Selection{}); len(found) != 1 || failure.ReasonOf(err) != failure.Misfit {
			t.Errorf("List gives %d objects with the error %v", len(found), err)
		}
		if found, err := r.List(t.Context(), informer.Selection{Labels: ofColor("red")}); len(found) != 1 || err != nil {
			t.Errorf("a List of others gives %d objects with the error %v", len(found), err)
		}
		cured := r.server.put(name(0), small, colored("red"))
		pass(time.Second)
		r.wantGet(name(0), cured)
		h.wantCurrent()
	})
}

func TestAnObjectThatFitsAgainAfterARestoreIsKept(t *testing.T) {
	inBubble(t, 1, small, func(_ *testing.T, r *rig) {
		r.config.Scopes[""] = informer.Scope{Transform: rejectBlack}
		h, backedUp := r.start(), r.current(name(0))
		r.server.put(name(0), small, colored("black"))
		pass(time.Second)
		r.server.goDown()
		r.server.restore(backedUp.version)
		r.server.comeUp()
		pass(10 * time.Second)
		r.wantGet(name(0), backedUp)
		h.wantCurrent()
	})
}

func TestRemoveWakesSubscribersAndEndsReads(t *testing.T) {
	inBubble(t, 1, small, func(t *testing.T, r *rig) {
		r.server.goDown()
		r.run()
		s := r.subscribe(source.Query{Namespace: "other"})
		time.AfterFunc(time.Minute, r.Remove)
		if _, err := r.Get(t.Context(), name(0)); !errors.Is(err, informer.ErrRemoved) {
			t.Errorf("the error is %v", err)
		}
		if pass(0); s.wakes.Load() != 1 {
			t.Errorf("the subscriber was woken %d times", s.wakes.Load())
		}
		if _, err := r.AddEventHandler(cache.ResourceEventHandlerFuncs{}); err == nil {
			t.Error("a handler could be added")
		}
	})
}

func TestTheIndexerAnswersAsClientGosDoes(t *testing.T) {
	inBubble(t, 8, large, func(t *testing.T, r *rig) {
		r.server.put(key{Namespace: "other", Name: "one"}, small)
		r.start()
		if err := r.AddIndexers(byParity("parity")); err != nil {
			t.Fatal(err)
		}
		if r.AddIndexers(byParity("parity")) == nil || r.GetStore().Delete(&corev1.Secret{}) == nil {
			t.Error("an index was replaced, or an object deleted")
		}
		ours, theirs := r.GetIndexer(), cache.NewIndexer(cache.MetaNamespaceKeyFunc, r.GetIndexer().GetIndexers())
		for _, it := range r.server.all() {
			s := &corev1.Secret{}
			if err := errors.Join(s.Unmarshal(it.encode("Secret", true)), theirs.Add(s)); err != nil {
				t.Fatal(err)
			}
		}
		describe := func(found []any, err error) (lines []string, _ error) {
			for _, o := range found {
				lines = append(lines, o.(*corev1.Secret).Name+" "+parity(o.(*corev1.Secret).Data["data"]))
			}
			return lines, err
		}
		one := func(found any, exists bool, err error) ([]string, error) {
			if !exists {
				return nil, err
			}
			return describe([]any{found}, err)
		}
		example := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "other", Name: "one"}, Data: map[string][]byte{"data": {1}}}
		for n, ask := range []func(cache.Indexer) ([]string, error){
			func(x cache.Indexer) ([]string, error) { return x.IndexKeys("parity", "0") },
			func(x cache.Indexer) ([]string, error) { return x.ListKeys(), nil },
			func(x cache.Indexer) ([]string, error) { return x.ListIndexFuncValues("parity"), nil },
			func(x cache.Indexer) ([]string, error) { return x.ListIndexFuncValues(cache.NamespaceIndex), nil },
			func(x cache.Indexer) ([]string, error) { return x.ListIndexFuncValues("missing"), nil },
			func(x cache.Indexer) ([]string, error) { return one(x.GetByKey(name(0).String())) },
			func(x cache.Indexer) ([]string, error) { return one(x.GetByKey("shop/missing")) },
			func(x cache.Indexer) ([]string, error) { return one(x.GetByKey("a/b/c")) },
			func(x cache.Indexer) ([]string, error) { return one(x.Get(example)) },
			func(x cache.Indexer) ([]string, error) { return describe(x.ByIndex("parity", "0")) },
			func(x cache.Indexer) ([]string, error) { return describe(x.ByIndex("missing", "0")) },
			func(x cache.Indexer) ([]string, error) { return describe(x.ByIndex(cache.NamespaceIndex, "other")) },
			func(x cache.Indexer) ([]string, error) { return describe(x.ByIndex(cache.NamespaceIndex, "")) },
			func(x cache.Indexer) ([]string, error) { return describe(x.Index("parity", example)) },
			func(x cache.Indexer) ([]string, error) { return describe(x.Index(cache.NamespaceIndex, example)) },
			func(x cache.Indexer) ([]string, error) { return describe(x.List(), nil) },
		} {
			got, err := ask(ours)
			want, wantErr := ask(theirs)
			slices.Sort(got)
			if slices.Sort(want); !slices.Equal(got, want) || (err == nil) != (wantErr == nil) || err != nil && err.Error() != wantErr.Error() {
				t.Errorf("question %d is answered with %v and the error %v, want %v and %v", n, got, err, want, wantErr)
			}
		}
	})
}

func TestAVersionThatARestoredServerGivesOutAgainIsReadAgain(t *testing.T) {
	inBubble(t, 1, small, func(t *testing.T, r *rig) {
		r.run()
		backedUp := r.current(name(0))
		r.server.put(name(0), small, colored("red"))
		pass(time.Second)
		r.server.goDown()
		r.server.restore(backedUp.version)
		r.server.put(name(0), small, colored("tan"))
		pass(time.Second)
		r.server.comeUp()
		pass(10 * time.Second)
		found, err := r.Get(t.Context(), name(0))
		if secret, _ := found.(*corev1.Secret); secret == nil || !slices.Contains(slices.Collect(maps.Values(secret.Labels)), "tan") {
			t.Errorf("the read gives what the server held before the restore, or the error %v", err)
		}
	})
}
