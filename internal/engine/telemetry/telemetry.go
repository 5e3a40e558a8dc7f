// Package telemetry reports the engine's OpenTelemetry metrics. Every label
// takes one of a few values that are fixed or that the program has chosen, so
// nothing that a tenant writes in a reference can add a time series.
package telemetry

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/duckwatch/duckwatch/internal/engine/source"
)

// Metrics counts for one engine. The counters are plain atomics because they
// are bumped on the path of every event.
type Metrics struct {
	Wakes, SuppressedWakes, Restarts, Fallbacks atomic.Int64

	syncTime     metric.Float64Histogram
	registration metric.Registration
	// number tells this engine's series from those of the process's others.
	number int
}

type providerKey struct{}

// WithProvider returns a context whose metrics go to p.
func WithProvider(ctx context.Context, p metric.MeterProvider) context.Context {
	return context.WithValue(ctx, providerKey{}, p)
}

// Provider returns that of ctx, or else the global one.
func Provider(ctx context.Context) metric.MeterProvider {
	if p, ok := ctx.Value(providerKey{}).(metric.MeterProvider); ok {
		return p
	}
	return otel.GetMeterProvider()
}

// Meter returns the one that all of duckwatch's instruments belong to.
func Meter(provider metric.MeterProvider) metric.Meter {
	return provider.Meter("github.com/duckwatch/duckwatch")
}

// running holds, as keys, the numbers of the engines that have not been closed.
var running sync.Map

// takeNumber returns the lowest that is free, so that series are used again.
func takeNumber() int {
	for n := 1; ; n++ {
		if _, taken := running.LoadOrStore(n, nil); !taken {
			return n
		}
	}
}

// labelled adds the engine's number. The first has none, since it is usually alone.
func (m *Metrics) labelled(labels ...attribute.KeyValue) metric.MeasurementOption {
	if m.number > 1 {
		labels = append(labels, attribute.Int("factory", m.number))
	}
	return metric.WithAttributes(labels...)
}

// A Gauges is the engine's state at the time of a scrape.
type Gauges struct {
	Watches     []source.WatchStatus
	Kinds       []source.KindStatus
	References  int
	Objects     int
	Connections int
	Bytes       int64
	// Staleness is how long the longest-interrupted cache has had no watch.
	Staleness time.Duration
}

// New registers the instruments. They call read until Close.
func New(provider metric.MeterProvider, read func() Gauges) (*Metrics, error) {
	meter := Meter(provider)
	m := &Metrics{}
	var errs []error
	var all []metric.Observable
	gauge := func(name, description string) metric.Int64Observable {
		g, err := meter.Int64ObservableGauge(name, metric.WithDescription(description))
		errs, all = append(errs, err), append(all, g)
		return g
	}
	counter := func(name, description string) metric.Int64Observable {
		c, err := meter.Int64ObservableCounter(name, metric.WithDescription(description))
		errs, all = append(errs, err), append(all, c)
		return c
	}

	watches := gauge("duckwatch.watches", "Watches, by state and scope.")
	objects := gauge("duckwatch.cached.objects", "Objects in all caches.")
	bytes := gauge("duckwatch.cached.bytes", "An estimate of the bytes that those objects take.")
	connections := gauge("duckwatch.connections", "Connections: one for each cluster and identity that is read.")
	references := gauge("duckwatch.references", "References that observers hold.")
	kindObjects := gauge("duckwatch.kind.objects", "Cached objects, by kind and by how they are held.")
	kindBytes := gauge("duckwatch.kind.bytes", "An estimate of the bytes that cached objects take, by kind and by how they are held.")
	requests := counter("duckwatch.dropped.requests", "Requests for the data of dropped objects.")
	inexact := counter("duckwatch.dropped.inexact", "Old objects and tombstones that handlers got without their data.")
	counters := map[*atomic.Int64]metric.Int64Observable{
		&m.Wakes:           counter("duckwatch.wakes", "Changes delivered to a reference."),
		&m.SuppressedWakes: counter("duckwatch.wakes.suppressed", "Writes that woke no reference because its shape did not change."),
		&m.Restarts:        counter("duckwatch.watch.restarts", "Watch requests that failed or ended early, and were made again."),
		&m.Fallbacks:       counter("duckwatch.watch.fallbacks", "Syncs by paged LIST instead of a stream."),
	}
	staleness, err := meter.Float64ObservableGauge("duckwatch.staleness.oldest", metric.WithUnit("s"),
		metric.WithDescription("How long the longest-interrupted cache has gone without its watch."))
	errs, all = append(errs, err), append(all, staleness)
	m.syncTime, err = meter.Float64Histogram("duckwatch.sync.duration", metric.WithUnit("s"),
		metric.WithDescription("Time to read a watch's initial state, by scope."),
		metric.WithExplicitBucketBoundaries(0.005, 0.025, 0.1, 0.5, 1, 5, 15, 60))
	if err := errors.Join(append(errs, err)...); err != nil {
		return nil, err
	}

	m.number = takeNumber()
	m.registration, err = meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		now := read()
		type class struct{ state, scope string }
		counts := map[class]int64{}
		for _, w := range now.Watches {
			c := class{w.State, w.Scope}
			if c.scope == "" {
				c.scope = "none"
			}
			counts[c]++
		}
		for c, n := range counts {
			o.ObserveInt64(watches, n, m.labelled(attribute.String("state", c.state), attribute.String("scope", c.scope)))
		}
		for series, k := range bySeries(now.Kinds) {
			kind, goType := attribute.String("kind", series.kind), attribute.String("type", series.goType)
			for how, held := range map[string]source.Held{"decoded": k.Decoded, "packed": k.Packed, "dropped": k.Dropped} {
				labels := m.labelled(kind, goType, attribute.String("held", how))
				o.ObserveInt64(kindObjects, int64(held.Objects), labels)
				o.ObserveInt64(kindBytes, int64(held.Bytes), labels)
			}
			o.ObserveInt64(requests, k.Requests, m.labelled(kind, goType))
			o.ObserveInt64(inexact, k.Inexact, m.labelled(kind, goType))
		}
		o.ObserveInt64(objects, int64(now.Objects), m.labelled())
		o.ObserveInt64(bytes, now.Bytes, m.labelled())
		o.ObserveInt64(connections, int64(now.Connections), m.labelled())
		o.ObserveInt64(references, int64(now.References), m.labelled())
		o.ObserveFloat64(staleness, now.Staleness.Seconds(), m.labelled())
		for value, c := range counters {
			o.ObserveInt64(c, value.Load(), m.labelled())
		}
		return nil
	}, all...)
	return m, err
}

type kindSeries struct{ kind, goType string }

// bySeries leaves out the name of any kind that a tenant may have chosen.
func bySeries(kinds []source.KindStatus) map[kindSeries]source.KindStatus {
	sums := map[kindSeries]source.KindStatus{}
	for _, k := range kinds {
		series := kindSeries{k.Kind, k.Type}
		if k.Type == "" {
			series = kindSeries{"any", "on demand"}
		} else if k.Duck {
			series.kind = "any"
		}
		k.Add(sums[series])
		sums[series] = k
	}
	return sums
}

// Synced records the time that one sync took.
func (m *Metrics) Synced(ctx context.Context, scope string, took time.Duration) {
	m.syncTime.Record(ctx, took.Seconds(), m.labelled(attribute.String("scope", scope)))
}

// Close stops the reporting.
func (m *Metrics) Close() {
	_ = m.registration.Unregister()
	running.Delete(m.number)
}
