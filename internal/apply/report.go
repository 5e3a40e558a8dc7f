package apply

import (
	"context"
	"slices"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	corev1 "k8s.io/api/core/v1"
	eventrecord "k8s.io/client-go/tools/record"
	"knative.dev/pkg/controller"

	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/internal/engine/telemetry"
	"github.com/duckwatch/duckwatch/internal/failure"
)

// A reporter emits the events and the metrics of a set. A metric's labels have the set's name, which the
// program has chosen, and nothing that a tenant has.
type reporter struct {
	*identity
	// recorder is nil if the pass has none.
	recorder eventrecord.EventRecorder
	meter    metric.Meter
}

func newReporter(ctx context.Context, i *identity) reporter {
	return reporter{i, controller.GetEventRecorder(ctx), telemetry.Meter(telemetry.Provider(ctx))}
}

// report emits one event for each action of a pass, and one for each problem that the pass before did not have.
func (r reporter) report(children, before []source.ChildStatus) {
	names := map[source.Action][]string{}
	var problems []string
	for _, child := range children {
		k := key{name: child.Name}
		k.kind.Kind, k.namespace = child.Kind, child.Namespace
		names[child.Action] = append(names[child.Action], k.String())
		if child.Action == source.Failed && !slices.Contains(before, child) && !slices.Contains(problems, child.Message) {
			problems = append(problems, child.Message)
		}
	}
	for _, action := range []source.Action{source.Created, source.Changed, source.Repaired, source.Adopted, source.Recreated, source.Pruned, source.Kept, source.Failed} {
		if len(names[action]) == 0 {
			continue
		}
		// A provider refuses only a malformed name, and even then returns an instrument.
		actions, _ := r.meter.Int64Counter("duckwatch.set.actions", metric.WithDescription("What sets have done with children, and how often they have failed."))
		actions.Add(context.Background(), int64(len(names[action])), metric.WithAttributes(attribute.String("set", r.name), attribute.String("action", string(action))))
		if action != source.Failed {
			r.event(corev1.EventTypeNormal, string(action), string(action)+" "+listed(names[action]))
		}
	}
	if len(problems) > 0 {
		r.event(corev1.EventTypeWarning, "ApplyFailed", listed(problems))
	}
}

func (r reporter) event(eventType, reason, message string) {
	if r.recorder != nil {
		parent := &corev1.ObjectReference{Namespace: r.parent.namespace, Name: r.parent.name, UID: r.parentUID}
		parent.SetGroupVersionKind(r.parentKind)
		r.recorder.Event(parent, eventType, reason, failure.Shorten(message))
	}
}

// A gauge is one set's share of the number of declared children. The zero gauge has none.
type gauge struct {
	meter           metric.Meter
	set             string
	ready, notReady int64
}

func (r reporter) gaugeOf(entries []*entry) gauge {
	g := gauge{meter: r.meter, set: r.name}
	for _, e := range entries {
		if e.status.Ready {
			g.ready++
		} else {
			g.notReady++
		}
	}
	return g
}

// replace puts the gauge's share in the place of an earlier one's.
func (g gauge) replace(earlier gauge) {
	if g.meter == nil || earlier.meter == nil || g.ready != earlier.ready || g.notReady != earlier.notReady {
		g.add(1)
		earlier.add(-1)
	}
}

func (g gauge) add(sign int64) {
	if g.meter == nil {
		return
	}
	children, _ := g.meter.Int64UpDownCounter("duckwatch.set.children", metric.WithDescription("The children that sets declare, by whether they are ready.")) // as above
	children.Add(context.Background(), sign*g.ready, metric.WithAttributes(attribute.String("set", g.set), attribute.Bool("ready", true)))
	children.Add(context.Background(), sign*g.notReady, metric.WithAttributes(attribute.String("set", g.set), attribute.Bool("ready", false)))
}
