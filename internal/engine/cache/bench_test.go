package cache

import (
	"fmt"
	"testing"
	"time"

	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/internal/kube/shape"
)

// Readers come and go steadily while others stay, for many times the idle grace. What each costs
// the cache, with the sweep that follows it, must not grow with those others.
func BenchmarkChurnOverOneSharedReference(b *testing.B) {
	for _, staying := range []int{100, 10_000} {
		b.Run(fmt.Sprint("staying=", staying), func(b *testing.B) {
			c := New(Config{Resource: widgets, IdleGrace: 50 * time.Millisecond})
			q := source.Query{Shape: must(shape.Field(".value")), Namespace: "shop", Name: "a"}
			for range staying {
				c.Subscribe(q, &reader{})
			}
			must(c.Attach(shop, true, "1"))
			must(0, c.Wrote(red("a", 2)))
			q.Shape = must(shape.Field(".other"))
			var busy time.Duration
			for b.Loop() {
				time.Sleep(time.Millisecond)
				start := time.Now()
				c.Subscribe(q, &reader{}).Cancel()
				c.Sweep()
				c.TakeChanges()
				busy += time.Since(start)
			}
			b.ReportMetric(float64(busy)/float64(b.N), "ns/op")
		})
	}
}
