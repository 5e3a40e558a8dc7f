package envbinding

import (
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"knative.dev/pkg/controller"
	"knative.dev/pkg/logging"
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
	// Somebody may now force the finalizer off.
	p.outOfReach = true
	owned, _ := b.configMaps.List(binding) // while it is pending, the next try writes the trails
	for _, configMap := range owned {
		if err := p.writeTrail(ctx, configMap); err != nil {
			logging.FromContext(ctx).Warnw("Cannot note the subjects on a ConfigMap", "configMap", configMap.Name, "error", err)
		}
	}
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
	var holders map[string][]*holder
	if len(configMaps) > 0 && !leave && !orphaning {
		if holders, err = p.findLastingHolders(ctx, p.binding.Status.SubjectKinds); err != nil {
			return err
		}
	}
	waiting := false
	for _, configMap := range configMaps {
		switch {
		case !metav1.IsControlledBy(configMap, p.binding):
		case leave || len(holders[configMap.Name]) > 0:
			err = errors.Join(err, p.leave(ctx, configMap, holders[configMap.Name]...))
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

// leave lets a ConfigMap outlive its binding, by taking away its owner. Any holders become its
// owners, so that it goes with the last of them. The garbage collector may already be deleting
// it, and then only our finalizer holds it. It then keeps its owner, so that it stays as an
// orphan, and only stops blocking that owner's deletion.
func (p *pass) leave(ctx context.Context, configMap metav1.Object, holders ...*holder) error {
	edit := struct {
		Owners          []metav1.OwnerReference `json:"ownerReferences"`
		ResourceVersion string                  `json:"resourceVersion,omitempty"`
	}{ResourceVersion: configMap.GetResourceVersion()}
	if configMap.GetDeletionTimestamp() != nil || slices.Contains(p.binding.Finalizers, metav1.FinalizerDeleteDependents) {
		owner := metav1.GetControllerOf(configMap)
		owner.BlockOwnerDeletion = new(false)
		edit.Owners, holders = append(edit.Owners, *owner), nil
	}
	for _, h := range holders {
		edit.Owners = append(edit.Owners, metav1.OwnerReference{APIVersion: h.APIVersion, Kind: h.Kind, Name: h.Metadata.Name, UID: h.Metadata.UID})
	}
	return editMetadata(ctx, p, configMap.GetName(), edit)
}
