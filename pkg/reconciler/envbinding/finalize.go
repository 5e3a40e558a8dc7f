package envbinding

import (
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"knative.dev/pkg/controller"
	pkgreconciler "knative.dev/pkg/reconciler"

	"github.com/duckwatch/duckwatch/pkg/apis/duckwatch/v1alpha1"
	"github.com/duckwatch/duckwatch/pkg/duck"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

// FinalizeKind unbinds every subject that still exists and then lets the
// ConfigMaps go. It reads no source and waits for no watch.
func (b *binder) FinalizeKind(ctx context.Context, binding *v1alpha1.EnvBinding) pkgreconciler.Event {
	p := b.begin(binding)
	p.selection = selection{}

	var failed []error
	for _, kind := range binding.Status.SubjectKinds {
		_, errs := p.sweep(ctx, kind)
		failed = append(failed, errs...)
	}
	if len(failed) > 0 && !p.namespaceTerminating(ctx) {
		controller.GetEventRecorder(ctx).Event(binding, corev1.EventTypeWarning, "UnbindFailed",
			"Deletion waits until every subject is unbound: "+summarize(failed))
		return retryLater(binding.DeletionTimestamp.Time)
	}
	return p.dropConfigMaps(ctx)
}

// namespaceTerminating reports whether the subjects are going anyway. A right
// that came from a Role goes with them, and can never be granted again. We may
// not read namespaces, but the server says so when it refuses a create.
func (p *pass) namespaceTerminating(ctx context.Context) bool {
	probe := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: p.binding.Namespace, Name: p.names.of(nil)}}
	_, err := p.kube.CoreV1().ConfigMaps(probe.Namespace).Create(ctx, probe, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	return apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause)
}

// dropConfigMaps returns nil once no ConfigMap needs the binding any more to be
// deleted. It reads live, since the cache may lack the newest.
func (p *pass) dropConfigMaps(ctx context.Context) error {
	configMaps, err := tracker.ListLive[metav1.PartialObjectMetadata](ctx, tracker.Reference{
		APIVersion: "v1", Kind: "ConfigMap",
		Selector: &metav1.LabelSelector{MatchLabels: map[string]string{childKey: "active", ownerLabel: string(p.binding.UID)}},
	})
	if errors.Is(err, duck.ErrForbidden) {
		return nil // they become orphans, to be released and garbage-collected
	} else if err != nil {
		return err
	}

	orphaning := slices.Contains(p.binding.Finalizers, metav1.FinalizerOrphanDependents)
	waiting := false
	for _, configMap := range configMaps {
		switch {
		case !metav1.IsControlledBy(configMap, p.binding):
		case orphaning:
			err = errors.Join(err, p.configMaps.Release(ctx, configMap))
		default:
			err = errors.Join(err, p.configMaps.Delete(ctx, configMap))
			waiting = waiting || configMap.DeletionTimestamp == nil && !deletionRecorded(configMap)
		}
	}
	if err == nil && waiting {
		return retryLater(p.binding.DeletionTimestamp.Time) // the ConfigMap's own event comes sooner
	}
	return err
}
