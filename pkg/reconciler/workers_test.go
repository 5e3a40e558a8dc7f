package reconciler

import (
	"sync/atomic"
	"testing"
	"testing/synctest"

	"k8s.io/apimachinery/pkg/types"
)

func TestTheLastSlotIsKeptOnlyForASideWithABacklog(t *testing.T) {
	for _, greedy := range []side{ordinary, deletion} {
		for backlog, want := range map[bool]int32{false: 3, true: 2} {
			synctest.Test(t, func(t *testing.T) {
				p := workerPool{queued: func(s side) bool { return s == greedy || backlog }}
				p.allow(3)
				var admitted atomic.Int32
				for _, name := range []string{"a", "b", "c"} {
					go func() {
						defer p.enter(greedy, types.NamespacedName{Name: name})()
						admitted.Add(1)
						<-t.Context().Done()
					}()
				}
				synctest.Wait()
				if got := admitted.Load(); got != want {
					t.Errorf("side %d holds %d slots, want %d when the other has a backlog: %v", greedy, got, want, backlog)
				}
			})
		}
	}
}
