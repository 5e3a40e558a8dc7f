package telemetry_test

import (
	"maps"
	"slices"
	"testing"

	"go.opentelemetry.io/otel/attribute"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/duckwatch/duckwatch/internal/engine/source"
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
	byLabels := map[int]int64{}
	for _, point := range collect(t, reader, "duckwatch.cached.objects") {
		byLabels[point.Attributes.Len()] = point.Value
	}
	if byLabels[0] != 3 || byLabels[1] != 4 {
		t.Errorf("the values, by their numbers of labels, are %v", byLabels)
	}
}

func TestNoKindThatATenantMayChooseAddsASeries(t *testing.T) {
	reader := sdkmetric.NewManualReader()
	kinds := []source.KindStatus{
		{Kind: "Pod", Type: "v1.Pod"}, {Kind: "Pod", Type: "v1.PartialObjectMetadata"},
		{Kind: "Build.example.com"}, {Kind: "Sink.example.com"},
		{Kind: "Build.example.com", Type: "v1.KResource", Duck: true}, {Kind: "Sink.example.com", Type: "v1.KResource", Duck: true},
	}
	for n := range kinds {
		kinds[n].Packed.Objects = 1 << n
	}
	m, err := telemetry.New(sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader)), func() telemetry.Gauges { return telemetry.Gauges{Kinds: kinds} })
	if err != nil {
		t.Fatal(err)
	}
	defer m.Close()
	got := map[string]int64{}
	for _, point := range collect(t, reader, "duckwatch.kind.objects") {
		if point.Value > 0 {
			got[point.Attributes.Encoded(attribute.DefaultEncoder())] = point.Value
		}
	}
	if want := (map[string]int64{
		"held=packed,kind=Pod,type=v1.Pod": 1, "held=packed,kind=Pod,type=v1.PartialObjectMetadata": 2,
		"held=packed,kind=any,type=on demand": 4 + 8, "held=packed,kind=any,type=v1.KResource": 16 + 32,
	}); !maps.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func collect(t *testing.T, reader sdkmetric.Reader, gauge string) []metricdata.DataPoint[int64] {
	t.Helper()
	var collected metricdata.ResourceMetrics
	if err := reader.Collect(t.Context(), &collected); err != nil {
		t.Fatal(err)
	}
	all := collected.ScopeMetrics[0].Metrics
	return all[slices.IndexFunc(all, func(m metricdata.Metrics) bool { return m.Name == gauge })].Data.(metricdata.Gauge[int64]).DataPoints
}
