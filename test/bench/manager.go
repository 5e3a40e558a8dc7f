package main

import (
	"context"
	"runtime/debug"
	"testing"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/duckwatch/duckwatch/pkg/ctrlruntime"
)

// operatorWork runs one operator's reads on each manager. The uncached one differs only in
// its options.
func operatorWork(wanted, unwanted secretSet) work {
	on := func(newManager func(*rest.Config, ctrl.Options) (ctrl.Manager, error), options client.Options) func(*trial) string {
		return func(t *trial) string {
			ctrl.SetLogger(logr.Discard())
			var c client.Client
			var answers []string
			t.meter(func() any {
				mgr := must(newManager(t.config, ctrl.Options{Client: options, Metrics: metricsserver.Options{BindAddress: "0"}}))
				go func() { check(mgr.Start(t.ctx)) }()
				<-mgr.Elected()
				c = mgr.GetClient()
				answers = inParallel(t, getWith(c, secretLine))(wanted.keys())
				return mgr
			})
			t.figures[perGet] = timeGets(t.ctx, c, wanted.keys())
			// A small heap is collected more often. This takes that out of the comparison.
			debug.SetGCPercent(int(100 * collectAfter / max(liveHeap(), minHeapGoal)))
			t.figures[perGetAlike] = timeGets(t.ctx, c, wanted.keys())
			return digest(answers)
		}
	}
	return work{
		name: "operator", group: secretsGroup, seeds: []seed{wanted.seed(), unwanted.seed()}, want: wanted.answer,
		contenders: []contender{
			{ours, on(func(config *rest.Config, o ctrl.Options) (ctrl.Manager, error) {
				return ctrlruntime.NewManager(config, o)
			}, client.Options{})},
			{defaultCache, on(ctrl.NewManager, client.Options{})},
			{uncached, on(ctrl.NewManager, client.Options{Cache: &client.CacheOptions{DisableFor: []client.Object{&corev1.Secret{}}}})},
		},
	}
}

// collectAfter is how much is allocated between two collections, for perGetAlike. Go
// takes a heap of less than minHeapGoal to be of that size.
const collectAfter, minHeapGoal = 200 << 20, 4 << 20

// timeGets returns the mean time of a repeated Get, in seconds.
func timeGets(ctx context.Context, c client.Client, keys []types.NamespacedName) float64 {
	result := testing.Benchmark(func(b *testing.B) {
		for i := range b.N {
			check(c.Get(ctx, keys[i%len(keys)], &corev1.Secret{}))
		}
	})
	return result.T.Seconds() / float64(result.N)
}
