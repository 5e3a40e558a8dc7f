package children

import (
	"context"
	"errors"
	"fmt"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	events "k8s.io/client-go/tools/record"
	kubeclient "knative.dev/pkg/client/injection/kube/client"
	"knative.dev/pkg/controller"

	"github.com/duckwatch/duckwatch/internal/engine/telemetry"
)

// The reasons of the warning events on a child.
const (
	reasonMalformed = "MalformedCleanup"
	reasonFailed    = "CleanupFailed"
)

func newRecorder(ctx context.Context, component string) (events.EventRecorder, error) {
	if recorder := controller.GetEventRecorder(ctx); recorder != nil {
		return recorder, nil
	}
	client, ok := ctx.Value(kubeclient.Key{}).(kubernetes.Interface)
	if !ok {
		return nil, errors.New("the context holds no event recorder and no Kubernetes client: " +
			"start with sharedmain, or call controller.WithEventRecorder")
	}
	broadcaster := events.NewBroadcaster(events.WithContext(ctx))
	broadcaster.StartRecordingToSink(&corev1client.EventSinkImpl{Interface: client.CoreV1().Events("")})
	return broadcaster.NewRecorder(scheme.Scheme, corev1.EventSource{Component: component}), nil
}

func (c *core) warn(child types.NamespacedName, uid types.UID, reason, format string, args ...any) {
	apiVersion, kind := c.config.Child.ToAPIVersionAndKind()
	c.recorder.Eventf(&corev1.ObjectReference{
		APIVersion: apiVersion,
		Kind:       kind,
		Namespace:  child.Namespace,
		Name:       child.Name,
		UID:        uid,
	}, corev1.EventTypeWarning, reason, format, args...)
}

// noteMalformed reports each bad value of a child's annotation once.
func (c *core) noteMalformed(child metav1.Object, cause error) {
	key := keyOf(child)
	var value string
	if cause != nil {
		value = string(child.GetUID()) + " " + child.GetAnnotations()[c.config.Name]
	}
	c.mu.Lock()
	reported := c.malformed[key] == value
	if cause != nil {
		c.malformed[key] = value
	} else {
		delete(c.malformed, key)
	}
	c.mu.Unlock()
	if cause == nil || reported {
		return
	}
	// The cause may quote the annotation, which can be of any length.
	message := fmt.Sprintf("Annotation %s deletes nothing, because %.200s", c.config.Name, cause)
	c.logger.Warnw("A recorded deletion is malformed", zap.Stringer("key", key), zap.String("detail", message))
	c.warn(key, child.GetUID(), reasonMalformed, "%s", message)
}

// measure reports the pending clean-ups until ctx ends. The one label comes from
// the program, so no tenant can add a series.
func (c *core) measure(ctx context.Context) error {
	meter := telemetry.Provider(ctx).Meter("github.com/duckwatch/duckwatch/pkg/reconciler/children")
	gauge, err := meter.Int64ObservableGauge("duckwatch.cleanups.pending", metric.WithUnit("{child}"),
		metric.WithDescription("Children led by this replica with a clean-up that is requested or recorded, and not finished."))
	if err != nil {
		return fmt.Errorf("creating the gauge of pending clean-ups: %w", err)
	}
	labels := metric.WithAttributes(attribute.String("children", c.config.Name))
	registration, err := meter.RegisterCallback(func(_ context.Context, observer metric.Observer) error {
		observer.ObserveInt64(gauge, c.pending(), labels)
		return nil
	}, gauge)
	if err != nil {
		return fmt.Errorf("registering the gauge of pending clean-ups: %w", err)
	}
	context.AfterFunc(ctx, func() {
		if err := registration.Unregister(); err != nil {
			c.logger.Warnw("Cannot unregister the gauge of pending clean-ups", zap.Error(err))
		}
	})
	return nil
}

func (c *core) pending() int64 {
	if !c.resolved.Load() {
		return 0
	}
	c.mu.Lock()
	count := int64(len(c.requests))
	var leaders []types.NamespacedName
	for key, l := range c.index.links {
		if _, counted := c.requests[key]; l.doomed && !counted {
			leaders = append(leaders, c.leaderKey(key, l))
		}
	}
	c.mu.Unlock()

	for _, key := range leaders {
		if c.parent.IsLeaderFor(key) {
			count++
		}
	}
	return count
}
