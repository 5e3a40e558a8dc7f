package informer_test

import (
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/duckwatch/duckwatch/internal/engine/informer"
	"github.com/duckwatch/duckwatch/internal/engine/source"
)

func TestOwnWritesAreReadAtOnceAndWakeOnce(t *testing.T) {
	inBubble(t, 2, small, func(t *testing.T, r *rig) {
		h := r.start()
		s := r.subscribe(source.Query{Namespace: "shop"})
		r.server.pause(true)
		r.server.put(name(1), small)
		written := r.server.put(name(0), small)
		r.Wrote(stored(written))
		deleted, _ := r.server.remove(name(1))
		r.Wrote(deletion(deleted))
		for range 2 {
			r.wantGet(name(0), written)
			r.wantGet(name(1), nil)
			r.server.pause(false)
			pass(time.Second)
		}
		h.wantCurrent()
		r.wantTraffic(traffic{objects: 3})
		if s.wakes.Load() != 2 {
			t.Errorf("two writes woke a subscriber %d times", s.wakes.Load())
		}
	})
}

func TestALateAnswerDoesNotBringBackWhatTheProcessHasDeleted(t *testing.T) {
	inBubble(t, 1, small, func(_ *testing.T, r *rig) {
		r.start()
		r.server.pause(true)
		written := r.server.put(name(0), small)
		r.server.remove(name(0))
		r.Wrote(deletion(written))
		r.Wrote(stored(written))
		r.wantGet(name(0), nil)
	})
}

func TestALaggingWatchDoesNotBringADeletedObjectBackIntoItsSelector(t *testing.T) {
	inBubble(t, 1, small, func(_ *testing.T, r *rig) {
		r.config.Scopes[""] = informer.Scope{Labels: ofColor("red")}
		r.start()
		r.server.pause(true)
		r.server.put(name(0), small, colored("blue"))
		back := r.server.put(name(0), small, colored("red"))
		r.server.remove(name(0))
		r.Wrote(deletion(back))
		r.server.with(func() { r.server.pausedAfter = back.version })
		pass(time.Hour)
		r.wantGet(name(0), nil)
	})
}

func TestAWriteWithNoAnswerHoldsUpOnlyTheReadsThatItMayHaveChanged(t *testing.T) {
	inBubble(t, 2, small, func(t *testing.T, r *rig) {
		r.start()
		r.server.pause(true)
		r.server.refuse(errDown, "list")
		written := r.server.put(name(0), small)
		write := stored(written)
		write.Body = nil
		r.Wrote(write)
		r.wantGet(name(1), r.current(name(1)))
		must(r.List(t.Context(), informer.Selection{Labels: ofColor("blue")}))
		r.wantTraffic(traffic{})
		if _, err := r.Get(t.Context(), name(0)); !apierrors.IsServiceUnavailable(err) {
			t.Errorf("the error is %v, want 503", err)
		}
		r.server.comeUp()
		pass(time.Second)
		r.wantGet(name(0), written)
	})
}

func TestAWriteThatMayNotHaveHappenedFailsNoRead(t *testing.T) {
	inBubble(t, 1, small, func(_ *testing.T, r *rig) {
		r.start()
		r.server.goDown()
		r.Wrote(unknown(name(0)).Unproven())
		r.wantGet(name(0), r.current(name(0)))
	})
}

func TestAWriteToAWholeNamespaceIsReadAtOnce(t *testing.T) {
	inBubble(t, 3, small, func(_ *testing.T, r *rig) {
		r.start()
		r.server.pause(true)
		r.server.remove(name(0))
		r.server.put(name(1), small)
		r.Wrote(unknown(key{Namespace: "shop"}))
		for n := range 3 {
			r.wantGet(name(n), r.current(name(n)))
		}
	})
}

func TestALaggingWatchDoesNotBringBackWhatAWriteToANamespaceHasDeleted(t *testing.T) {
	inBubble(t, 0, 0, func(_ *testing.T, r *rig) {
		r.start()
		r.server.pause(true)
		created := r.server.put(name(0), small)
		r.server.remove(name(0))
		r.Wrote(unknown(key{Namespace: "shop"}))
		r.wantGet(name(0), nil)
		r.server.with(func() { r.server.pausedAfter = created.version })
		pass(0)
		r.wantGet(name(0), nil)
		r.server.pause(false)
		again := r.server.put(name(0), small)
		pass(0)
		r.wantGet(name(0), again)
	})
}

func TestOwnWritesThatARestoreHasUndoneAreForgotten(t *testing.T) {
	for _, watchedFurther := range []bool{false, true} {
		inBubble(t, 2, small, func(_ *testing.T, r *rig) {
			r.start()
			backedUp := r.current(name(1)).version
			if watchedFurther {
				r.server.bookmark()
				pass(0)
			}
			r.server.pause(true)
			r.server.bookmark()
			r.Wrote(stored(r.server.put(name(0), small)))
			deleted, _ := r.server.remove(name(1))
			r.Wrote(deletion(deleted))
			r.server.goDown()
			r.server.restore(backedUp)
			r.server.pause(false)
			r.server.comeUp()
			pass(10 * time.Second)
			for n := range 2 {
				r.wantGet(name(n), r.current(name(n)))
			}
		})
	}
}

func TestAnIndexThatComesLateHasAWriteThatTheWatchIsLongBehind(t *testing.T) {
	inBubble(t, 0, 0, func(t *testing.T, r *rig) {
		r.start()
		r.server.pause(true)
		written := r.server.put(name(0), 6*large)
		r.server.put(name(1), small)
		r.Wrote(stored(written))
		r.wantGet(name(0), written)
		pass(15 * time.Minute)
		if err := r.AddIndexers(byParity("parity")); err != nil {
			t.Fatal(err)
		}
		if found := must(r.GetIndexer().IndexKeys("parity", parity(written.data()))); len(found) != 1 {
			t.Errorf("the index has %v", found)
		}
	})
}

func TestAPanicOfTheTransformReachesTheWriter(t *testing.T) {
	inBubble(t, 0, 0, func(t *testing.T, r *rig) {
		r.config.Scopes[""] = informer.Scope{Transform: func(any) (any, error) { panic("of the transform") }}
		r.start()
		r.server.pause(true)
		defer func() {
			if got := recover(); got != "of the transform" {
				t.Errorf("recovered %v", got)
			}
			r.wantGet(name(1), nil)
		}()
		r.Wrote(stored(r.server.put(name(0), small)))
	})
}
