package envbinding

import (
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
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

	failed, hopeless := p.unbindAll(ctx, binding.Status.SubjectKinds)
	switch {
	case len(failed) == 0 || p.namespaceTerminating(ctx):
		return p.dropConfigMaps(ctx, false)
	case hopeless:
		controller.GetEventRecorder(ctx).Event(binding, corev1.EventTypeWarning, "LeftBound",
			"The subjects cannot be unbound, so their ConfigMaps are left for them: "+summarize(failed))
		return p.dropConfigMaps(ctx, true)
	}
	controller.GetEventRecorder(ctx).Event(binding, corev1.EventTypeWarning, "UnbindFailed",
		"Deletion waits until every subject is unbound: "+summarize(failed))
	return retryLater(binding.DeletionTimestamp.Time)
}

// unbindAll also reports whether waiting would not help against its failures. Once the
// account has gone it acts as the controller, which only ever removes entries of its own.
func (p *pass) unbindAll(ctx context.Context, kinds []v1alpha1.SubjectKind) (failed []error, hopeless bool) {
	for _, entry := range kinds {
		_, errs := p.sweep(ctx, entry)
		failed = append(failed, errs...)
	}
	all := func(is func(error) bool) bool {
		return len(failed) > 0 && !slices.ContainsFunc(failed, func(err error) bool { return !is(err) })
	}
	denied := func(err error) bool { return apierrors.IsForbidden(err) || errors.Is(err, duck.ErrForbidden) }
	if p.account != "" && all(denied) {
		if exists, err := p.accountExists(ctx); !exists && err == nil {
			p.account = ""
			failed, _ = p.unbindAll(ctx, kinds)
			return failed, all(denied)
		}
	}
	return failed, all(func(err error) bool { return errors.Is(err, errCannotTell) })
}

// namespaceTerminating reports whether the subjects are going anyway. A right
// that came from a Role goes with them, and can never be granted again. We may
// not read namespaces, but the server says so when it refuses a create.
func (p *pass) namespaceTerminating(ctx context.Context) bool {
	probe := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: p.binding.Namespace, Name: p.names.of(values{})}}
	_, err := p.kube.CoreV1().ConfigMaps(probe.Namespace).Create(ctx, probe, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	return apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause)
}

// dropConfigMaps returns nil once no ConfigMap needs the binding any more to be
// deleted. It reads live, since the cache may lack the newest. With leave set, they
// outlive the binding instead.
func (p *pass) dropConfigMaps(ctx context.Context, leave bool) error {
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
		case leave:
			err = errors.Join(err, p.disown(ctx, configMap.Name))
		case orphaning:
			err = errors.Join(err, p.configMaps.Release(ctx, configMap))
		default:
			err = errors.Join(err, p.configMaps.Delete(ctx, configMap))
			waiting = waiting || configMap.DeletionTimestamp == nil && requestedAt(configMap).IsZero()
		}
	}
	if err == nil && waiting {
		return retryLater(p.binding.DeletionTimestamp.Time) // the ConfigMap's own event comes sooner
	}
	return err
}

// disown keeps the garbage collector from a ConfigMap. The child controller then releases it.
func (p *pass) disown(ctx context.Context, name string) error {
	_, err := p.kube.CoreV1().ConfigMaps(p.binding.Namespace).
		Patch(ctx, name, types.MergePatchType, []byte(`{"metadata":{"ownerReferences":null}}`), metav1.PatchOptions{FieldManager: fieldManager})
	return err
}
