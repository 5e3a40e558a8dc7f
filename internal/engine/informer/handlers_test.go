package informer_test

import (
	"context"
	"net/http"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/cache"

	"github.com/duckwatch/duckwatch/internal/engine/informer"
)

func liveHeap() int {
	runtime.GC()
	runtime.GC() // pools keep their buffers through one collection
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func TestHandlersThatWaitForHasSyncedShareTheFirstDownload(t *testing.T) {
	inBubble(t, 30, large, func(t *testing.T, r *rig) {
		r.run()
		<-r.Done()
		var handlers []*handler
		for range 3 {
			pass(90 * time.Millisecond)
			handlers = append(handlers, r.addHandler(&handler{}))
		}
		pass(time.Second)
		for _, h := range handlers {
			if h.wantCurrent(); h.count(&h.initial) != 30 {
				t.Errorf("%d objects were in the initial list", h.initial)
			}
		}
		r.wantTraffic(traffic{inBulk: 1, objects: 30})
	})
}

func TestAStandbyAbandonsItsDownloadUntilItIsWanted(t *testing.T) {
	for title, prepare := range map[string]func(*server){
		"streamed":      func(*server) {},
		"listed":        func(s *server) { s.noStreaming = true },
		"denied":        func(s *server) { s.refuse(errForbidden, "watch") },
		"no watch verb": func(s *server) { s.refuse(apierrors.NewMethodNotSupported(secrets.GroupResource(), "watch"), "watch") },
	} {
		t.Run(title, func(t *testing.T) {
			inBubble(t, 30, large, func(t *testing.T, r *rig) {
				prepare(r.server)
				r.run()
				if pass(10 * time.Minute); !r.HasSynced() {
					t.Error("HasSynced is false, so the manager would never seek to lead")
				}
				r.wantTraffic(traffic{inBulk: 1, objects: 6})
				r.wantHeld(0, 0, 0)
				r.server.remove(name(0))
				h := r.addHandler(&handler{})
				pass(500 * time.Millisecond)
				h.wantCurrent()
				r.wantTraffic(traffic{inBulk: 1, objects: 29})
			})
		})
	}
}

func TestAReadOnAStandbyWaitsForTheWholeKind(t *testing.T) {
	inBubble(t, 30, large, func(_ *testing.T, r *rig) {
		r.run()
		pass(time.Minute)
		r.wantGet(name(29), r.current(name(29)))
	})
}

func TestLateHandlersAndIndexesShareOneRead(t *testing.T) {
	inBubble(t, 30, large, func(t *testing.T, r *rig) {
		r.start()
		first := r.addHandler(&handler{})
		pass(90 * time.Millisecond)
		second := r.addHandler(&handler{delay: 10 * time.Millisecond})
		if err := r.AddIndexers(byParity("parity")); err != nil {
			t.Fatal(err)
		}
		even, odd := must(r.GetIndexer().IndexKeys("parity", "0")), must(r.GetIndexer().IndexKeys("parity", "1"))
		if len(even)+len(odd) != 30 {
			t.Errorf("the index has %v and %v", even, odd)
		}
		pass(time.Second)
		first.wantCurrent()
		second.wantCurrent()
		r.wantTraffic(traffic{inBulk: 1, objects: 30})
		r.wantHeld(0, 5, 25)
	})
}

func TestAMetadataHandlerCausesNoRequests(t *testing.T) {
	inBubble(t, 30, large, func(t *testing.T, r *rig) {
		if err := r.RemoveEventHandler(r.start().registration); err != nil {
			t.Fatal(err)
		}
		h := &handler{rig: r, has: map[key]int{}, mayLackData: true}
		h.registration = must(r.AddMetadataHandler(h))
		r.server.put(r.aDropped(), large)
		pass(time.Second)
		h.wantCurrent()
		r.wantTraffic(traffic{objects: 1})
	})
}

func TestAStalledHandlerHoldsLittleAndHoldsUpNoOther(t *testing.T) {
	for _, late := range []bool{false, true} {
		inBubble(t, 150, large, func(t *testing.T, r *rig) {
			before := liveHeap()
			r.create()
			other, stalled := r.addHandler(&handler{delay: time.Millisecond}), &handler{gate: make(chan struct{})}
			if r.run(); late {
				pass(time.Second)
			}
			r.addHandler(stalled)
			pass(2 * time.Second)
			other.wantCurrent()
			if grown := liveHeap() - before; grown > 10<<20 {
				t.Errorf("the heap has grown by %d bytes for a kind of %d", grown, 150*large)
			}
			close(stalled.gate)
			pass(time.Second)
			stalled.wantCurrent()
			if got := r.server.takeTraffic(); got.inBulk != 2 {
				t.Errorf("the traffic is %+v, want two reads in bulk", got)
			}
		})
	}
}

func TestAStalledHandlerHoldsUpNoIndexThatComesLate(t *testing.T) {
	inBubble(t, 60, large, func(t *testing.T, r *rig) {
		r.start()
		stalled := r.addHandler(&handler{gate: make(chan struct{})})
		pass(time.Minute)
		// The read for that handler now waits for it, at an object that nobody else will need.
		for n := range 50 {
			r.wantGet(name(n), r.current(name(n)))
		}
		pass(3 * time.Minute)
		if err := r.AddIndexers(byParity("parity")); err != nil {
			t.Fatal(err)
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		if _, err := r.List(ctx, informer.Selection{Keys: []informer.IndexKey{{Index: "parity", Value: "0"}}}); err != nil {
			t.Error(err)
		}
		close(stalled.gate)
		pass(time.Second)
		stalled.wantCurrent()
	})
}

func TestResyncsGoOnBesideAStalledHandler(t *testing.T) {
	inBubble(t, 0, 0, func(t *testing.T, r *rig) {
		for n := range 8 {
			r.server.put(name(n), 6*large) // none fits the budget
		}
		r.config.Scopes[""] = informer.Scope{Resync: time.Hour}
		r.create()
		h := r.addHandler(&handler{resync: time.Hour})
		r.addHandler(&handler{gate: make(chan struct{})})
		r.run()
		if pass(time.Hour + time.Minute); h.count(&h.resyncs) != 8 {
			t.Errorf("%d objects were resynced, want 8", h.resyncs)
		}
	})
}

func TestOldObjectsLackTheirDataOnlyAfterCompaction(t *testing.T) {
	for _, compacted := range []bool{false, true} {
		inBubble(t, 0, 0, func(t *testing.T, r *rig) {
			for n := range 7 {
				r.server.put(name(n), large-n) // the first two are dropped
			}
			r.create()
			h := r.addHandler(&handler{mayLackData: true})
			r.run()
			pass(time.Second)
			r.server.pause(true)
			r.server.put(name(0), large)
			r.server.remove(name(1))
			want := 0
			if compacted {
				r.server.compact()
				want = 2
			}
			r.server.cut(errExpired)
			pass(time.Second)
			h.wantCurrent()
			if h.count(&h.dataless) != want || r.status().Inexact != int64(want) || h.count(&h.tombstones) != 1 {
				t.Errorf("there were %d objects without data, %d counted, and %d tombstones, want %d, %[4]d and 1", h.dataless, r.status().Inexact, h.tombstones, want)
			}
		})
	}
}

func TestFetchingAnOldObjectHoldsUpNoOther(t *testing.T) {
	inBubble(t, 10, large, func(t *testing.T, r *rig) {
		h, k := r.start(), r.aDropped()
		r.server.refuse(errDown, "list")
		r.server.put(k, large)
		r.server.remove(k)
		other := r.server.put(name(10), small)
		pass(time.Minute)
		h.handle(func() {
			if h.has[other.key] != other.version || h.has[k] == 0 {
				t.Errorf("the handler has %v", h.has)
			}
		})
		r.server.comeUp()
		pass(10 * time.Second)
		h.wantCurrent()
	})
}

func TestAGatewaysErrorDoesNotCostAnOldObjectItsData(t *testing.T) {
	for _, answer := range []error{
		apierrors.NewGenericServerResponse(http.StatusGone, "list", schema.GroupResource{}, "", "<html>", 0, true),
		apierrors.NewGenericServerResponse(http.StatusForbidden, "list", schema.GroupResource{}, "", "<html>", 0, true),
		apierrors.NewNotFound(schema.GroupResource{Group: "fleet.example.com", Resource: "clusters"}, "one"),
	} {
		inBubble(t, 10, large, func(t *testing.T, r *rig) {
			h, k := r.start(), r.aDropped()
			r.server.refuse(answer, "list")
			r.server.put(k, large)
			pass(10 * time.Second)
			r.server.comeUp()
			pass(10 * time.Second)
			h.wantCurrent()
			if inexact := r.status().Inexact; inexact != 0 {
				t.Errorf("after %v, %d objects were inexact", answer, inexact)
			}
		})
	}
}

func TestALateHandlerSyncsThoughADroppedObjectHasBecomeAMisfit(t *testing.T) {
	inBubble(t, 10, large, func(t *testing.T, r *rig) {
		r.config.Scopes[""] = informer.Scope{Transform: rejectBlack}
		r.start()
		r.server.put(r.aDropped(), large, colored("black"))
		pass(time.Second)
		late := r.addHandler(&handler{mayLackData: true})
		if pass(time.Minute); !late.registration.HasSynced() || r.status().Inexact != 1 {
			t.Errorf("HasSynced is %v, and %d objects were inexact", late.registration.HasSynced(), r.status().Inexact)
		}
	})
}

func TestAKindThatMayNotBeWatchedIsPolled(t *testing.T) {
	inBubble(t, 2, small, func(t *testing.T, r *rig) {
		var denials atomic.Int32
		r.config.OnError = func(_ context.Context, _ *cache.Reflector, err error) {
			if apierrors.IsForbidden(err) {
				denials.Add(1)
			}
		}
		r.server.refuse(errForbidden, "watch")
		h := r.start()
		pass(10 * time.Minute)
		r.server.put(name(0), small)
		r.server.remove(name(1))
		pass(time.Minute)
		h.wantCurrent()
		if got := r.server.takeTraffic(); got.inBulk > 30 || denials.Load() == 0 {
			t.Errorf("the traffic of 11 minutes is %+v, and %d denials were reported", got, denials.Load())
		}
		r.server.comeUp()
		pass(time.Minute)
		r.server.put(name(0), small)
		pass(0)
		h.wantCurrent()
	})
}

func TestRunReturnsOnlyAfterItsHandlers(t *testing.T) {
	inBubble(t, 2, small, func(t *testing.T, r *rig) {
		r.create()
		h := r.addHandler(&handler{delay: time.Hour})
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		if r.RunWithContext(ctx); h.count(&h.initial) != 1 {
			t.Errorf("%d events were handled, want the one that had begun", h.initial)
		}
	})
}

// That is what t.Fatal does in a handler.
func TestAHandlerThatEndsItsGoroutineLeavesTheInformerWorking(t *testing.T) {
	inBubble(t, 1, small, func(_ *testing.T, r *rig) {
		h := r.start()
		must(r.AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: func(any) { runtime.Goexit() }}))
		pass(0)
		r.server.put(name(0), small)
		pass(0)
		h.wantCurrent()
	})
}
