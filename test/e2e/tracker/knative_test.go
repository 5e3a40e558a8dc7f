package tracker_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic/dynamicinformer"
	"k8s.io/client-go/tools/cache"
	"knative.dev/pkg/controller"
	knativetracker "knative.dev/pkg/tracker"

	"github.com/duckwatch/duckwatch/internal/testenv"
	"github.com/duckwatch/duckwatch/internal/testenv/proxy"
	"github.com/duckwatch/duckwatch/pkg/duck"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

func TestKnativesTrackReferenceStartsAWatchThatEndsWithTheLease(t *testing.T) {
	t.Parallel()
	w, r := newWidgets(t), newRig(t, env.Config(), duck.WithIdleGrace(0))
	owner := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: w.namespace, Name: "owner"}}
	var seen atomic.Value
	var lasting knativetracker.Interface = tracker.New(r.ctx, func(key types.NamespacedName) {
		if u, err := w.client().Get(context.Background(), "a", metav1.GetOptions{}); err == nil {
			seen.Store(key.Name + " " + valueOf(u))
		}
	})
	check(t, lasting.TrackReference(w.ref("a"), owner))
	r.watches(map[string]int{"name": 1})
	for _, value := range []string{"1", "2"} {
		w.set("a", value)
		testenv.Eventually(t, func() error { return equal[any]("the last wake", seen.Load(), "owner "+value) })
	}
	lasting.OnDeletedObserver(owner)
	r.watches(nil)

	// The lease is three resync periods.
	brief := tracker.New(controller.WithResyncPeriod(r.ctx, time.Second), func(types.NamespacedName) {})
	check(t, brief.TrackReference(w.ref("b"), owner))
	r.requested(1, proxy.Watch, func(r proxy.Request) bool { return r.Name == "b" })
	r.watches(nil)
	serverWatches(t, w.CRD, 0)
}

func TestARegisteredInformerStandsInForAWatchAndIsNeverStopped(t *testing.T) {
	t.Parallel()
	w, r := newWidgets(t), newRig(t, env.Config(), duck.WithIdleGrace(0))
	w.set("a", "1")
	informer := dynamicinformer.NewFilteredDynamicInformer(env.Dynamic, w.GVR(), w.namespace, time.Second, nil, nil).Informer()
	var updates atomic.Int64
	_, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{UpdateFunc: func(_, _ any) { updates.Add(1) }})
	check(t, err)
	check(t, r.factory.RegisterInformer(w.GVK(), w.namespace, informer))

	early := r.observe(w.namespace, get(w.ref("a"))).fails("Pending")
	tracking := r.observe(w.namespace, track(w.ref("a"), w)).sees("1")
	go informer.RunWithContext(t.Context())
	observers := []*observer{early.sees("1"), tracking.tracks("Live"), r.follow("field", w, "a", "1")}
	resync := func() {
		target := int(updates.Load()) + 2
		testenv.Eventually(t, func() error { return atLeast("resyncs", int(updates.Load()), target) })
	}
	resync()
	allSee(observers, "1")

	resync()
	w.set("a", "2")
	for _, o := range observers {
		o.sees("2").wokenSinceMark(1)
	}
	check(t, equal("watch requests", len(r.proxy.Requests(proxy.Watch)), 0))

	// Outside the informer's scope the factory watches for itself.
	other := w.in(env.Namespace(t))
	other.set("a", "elsewhere")
	r.follow("struct", other, "a", "elsewhere")
	serverWatches(t, w.CRD, 2)

	r.stop()
	serverWatches(t, w.CRD, 1)
	resync()
}
