package telemetry_test

import (
	"slices"
	"testing"

	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/duckwatch/duckwatch/internal/engine/telemetry"
)

func TestTwoFactoriesDoNotOverwriteEachOthersGauges(t *testing.T) {
	reader := sdkmetric.NewManualReader()
	provider := sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))
	for _, objects := range []int{3, 4} {
		m, err := telemetry.New(provider, func() telemetry.Gauges { return telemetry.Gauges{Objects: objects} })
		if err != nil {
			t.Fatal(err)
		}
		defer m.Close()
	}
	var collected metricdata.ResourceMetrics
	if err := reader.Collect(t.Context(), &collected); err != nil {
		t.Fatal(err)
	}
	all := collected.ScopeMetrics[0].Metrics
	gauge := all[slices.IndexFunc(all, func(m metricdata.Metrics) bool { return m.Name == "duckwatch.cached.objects" })]
	byLabels := map[int]int64{}
	for _, point := range gauge.Data.(metricdata.Gauge[int64]).DataPoints {
		byLabels[point.Attributes.Len()] = point.Value
	}
	if byLabels[0] != 3 || byLabels[1] != 4 {
		t.Errorf("the values, by their numbers of labels, are %v", byLabels)
	}
}
