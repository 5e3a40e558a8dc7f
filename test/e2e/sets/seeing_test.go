package sets_test

import (
	"context"
	"maps"
	"net/http"
	"sync"
	"testing"

	"github.com/go-logr/logr"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/duckwatch/duckwatch/internal/engine/telemetry"
	"github.com/duckwatch/duckwatch/internal/testenv/proxy"
	"github.com/duckwatch/duckwatch/pkg/apply"
	"github.com/duckwatch/duckwatch/pkg/ctrlruntime"
	"github.com/duckwatch/duckwatch/pkg/duck"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

func TestMetricsAndExplainSayWhatASetHasAndHasDone(t *testing.T) {
	r := newRig(t, func() []apply.Object { return children(configMap("a"), configMap("b"), claim("data")) })
	reader := sdkmetric.NewManualReader()
	provider := sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))
	r.target = func(ctx context.Context) context.Context { return telemetry.WithProvider(ctx, provider) }
	metrics := func() map[string]int64 {
		var collected metricdata.ResourceMetrics
		must(t, reader.Collect(t.Context(), &collected))
		values := map[string]int64{}
		for _, m := range collected.ScopeMetrics[0].Metrics {
			for _, point := range m.Data.(metricdata.Sum[int64]).DataPoints {
				if point.Value != 0 {
					values[m.Name+" "+point.Attributes.ToSlice()[0].Value.String()] = point.Value
				}
			}
		}
		return values
	}
	r.reaches("NotReady")
	r.declare = func() []apply.Object { return children(configMap("a"), claim("data")) }
	r.reaches("NotReady")
	counts := map[string]int64{"duckwatch.set.actions Created": 3, "duckwatch.set.actions Pruned": 1}
	all := map[string]int64{"duckwatch.set.children true": 1, "duckwatch.set.children false": 1}
	maps.Copy(all, counts)
	expect(t, "metrics", metrics(), all)
	found, _ := r.tracker.Explain(r.key)
	expect(t, "sets", found.Sets, []tracker.SetStatus{{Name: setName, Children: r.children}})
	expect(t, "why the claim is not ready", r.children[1].Message, "PVC is not Bound. phase: Pending")

	r.tracker.Forget(r.key)
	expect(t, "metrics once the parent is forgotten", metrics(), counts)
}

func TestUnderAManagerASetNeedsNoOwnsAndAnIgnoredReadOfTheClientStopsPruning(t *testing.T) {
	r := newRig(t, nil)
	mgr, err := ctrlruntime.NewManager(r.config(), ctrl.Options{Logger: logr.Discard(), Metrics: metricsserver.Options{BindAddress: "0"}})
	must(t, err)
	parent := func() *unstructured.Unstructured {
		return manifest(t, "{apiVersion: %s, kind: Shop}", shops.APIVersion())
	}
	readers := map[string]client.Reader{"client": mgr.GetClient(), "cache": mgr.GetCache(), "server": mgr.GetAPIReader()}
	adapter := ctrlruntime.Attach(mgr, parent(), reconcile.Func(func(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
		shop := parent()
		if request.NamespacedName != r.key {
			return ctrl.Result{}, nil
		}
		if err := mgr.GetClient().Get(ctx, r.key, shop); err != nil {
			return ctrl.Result{}, err
		}
		declared, through := children(configMap("a"), configMap("b")), shop.GetLabels()["read"]
		if through != "" {
			declared = declared[:1]
		}
		if reader := readers[through]; reader != nil {
			_ = reader.Get(duck.WithImpersonation(ctx, rest.ImpersonationConfig{UserName: "nobody"}), r.key, &corev1.Secret{})
		}
		outcome := through + " " + tracker.Reason(apply.NewSet(ctx, setName, shop).Sync(ctx, declared...))
		if shop.Object["outcome"] == outcome {
			return ctrl.Result{}, nil
		}
		shop.Object["outcome"] = outcome
		return ctrl.Result{}, mgr.GetClient().Update(ctx, shop)
	}))
	must(t, ctrl.NewControllerManagedBy(mgr).Named(env.Name("shops")).For(parent()).WatchesRawSource(adapter).Complete(adapter))
	var running sync.WaitGroup
	running.Go(func() { _ = mgr.Start(t.Context()) })
	t.Cleanup(running.Wait)
	outcome := func() string { return r.field(r.parents(), r.key.Name, "outcome") }

	becomes(t, "the outcome", " ", outcome)
	expect(t, "the conflicts of the reconciler's own update", r.proxy.Requests(proxy.Resource("shops"), func(r proxy.Request) bool { return r.Status == http.StatusConflict }), nil)
	must(t, r.in(configMaps).Delete(t.Context(), "b", metav1.DeleteOptions{}))
	becomes(t, "the children", 2, func() int { return len(r.names(r.in(configMaps))) })
	for through := range readers {
		r.patch(r.parents(), r.key.Name, "{metadata: {labels: {read: "+through+"}}}")
		becomes(t, "the outcome", through+" Forbidden", outcome)
		expect(t, "the children after a read of the "+through, r.names(r.in(configMaps)), []string{"a", "b"})
	}
	r.patch(r.parents(), r.key.Name, "{metadata: {labels: {read: nothing}}}")
	becomes(t, "whether there is an event for the pruning", true, func() bool {
		events, err := env.Kube.CoreV1().Events(r.namespace).List(t.Context(), metav1.ListOptions{FieldSelector: "reason=Pruned,involvedObject.kind=Shop"})
		return err == nil && len(events.Items) > 0
	})
	expect(t, "the children in the end", r.names(r.in(configMaps)), []string{"a"})
}
