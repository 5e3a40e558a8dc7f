package envbinding

import (
	"context"
	"errors"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"knative.dev/pkg/apis"

	"github.com/duckwatch/duckwatch/pkg/apis/duckwatch/v1alpha1"
	"github.com/duckwatch/duckwatch/pkg/duck"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

// A writeError is the failure of a write, as opposed to that of a read.
type writeError struct{ error }

func reasonOf(err error) string {
	if _, ok := errors.AsType[writeError](err); ok {
		return "BindFailed"
	}
	if errors.Is(err, duck.ErrMisfit) { // also those that this package finds
		return "Misfit"
	}
	return tracker.Reason(err)
}

// summarize words the first few errors, at a length that suits a condition.
func summarize(errs []error) string {
	const shown, width = 3, 1024
	var parts []string
	for _, err := range errs[:min(len(errs), shown)] {
		parts = append(parts, fmt.Sprintf("%.*s", width, err))
	}
	if len(errs) > shown {
		parts = append(parts, fmt.Sprintf("and %d more", len(errs)-shown))
	}
	return strings.Join(parts, "; ")
}

func conditionOf(errs []error) apis.Condition {
	if len(errs) == 0 {
		return apis.Condition{Status: corev1.ConditionTrue}
	}
	return apis.Condition{Status: corev1.ConditionFalse, Reason: reasonOf(errs[0]), Message: summarize(errs)}
}

// report stores the outcome of a pass that had an answer to every read.
func (p *pass) report(ctx context.Context, unresolved, unbound []error) error {
	sources, subject := conditionOf(unresolved), conditionOf(unbound)
	if subject.IsTrue() && p.binding.Status.ConfigMapName == "" {
		subject = apis.Condition{Status: corev1.ConditionUnknown, Reason: "NoValues", Message: "the sources have never resolved"}
	}
	return p.storeConditions(ctx, sources, subject)
}

// reportPending overwrites nothing that was said about this generation.
func (p *pass) reportPending(ctx context.Context) error {
	if p.binding.Status.ObservedGeneration == p.binding.Generation {
		return nil
	}
	pending := apis.Condition{Status: corev1.ConditionUnknown, Reason: "Pending", Message: "waiting for a watch to sync"}
	return p.storeConditions(ctx, pending, pending)
}

func (p *pass) storeConditions(ctx context.Context, sources, subject apis.Condition) error {
	// MarkFalse would give Ready the reason of the latest transition, so that
	// it depended on history.
	ready := sources
	if sources.IsTrue() {
		ready = subject
	}
	ready.Type, sources.Type, subject.Type = apis.ConditionReady, v1alpha1.ConditionSourcesResolved, v1alpha1.ConditionSubjectBound

	status := &p.binding.Status
	status.ObservedGeneration = p.binding.Generation
	for _, condition := range []apis.Condition{ready, sources, subject} {
		p.binding.GetConditionSet().Manage(status).SetCondition(condition)
	}
	return p.store(ctx)
}

// store writes the status if it changed, and fails on a conflict. The generated
// reconciler would write over a conflict, and a pass that started from a stale
// cache could then erase the only trace of a bound subject.
func (p *pass) store(ctx context.Context) error {
	if equality.Semantic.DeepEqual(p.binding.Status, p.stored.Status) {
		return nil
	}
	stored, err := p.client.DuckwatchV1alpha1().EnvBindings(p.binding.Namespace).
		UpdateStatus(ctx, p.binding.DeepCopy(), metav1.UpdateOptions{FieldManager: fieldManager})
	if err != nil {
		return fmt.Errorf("writing the status: %w", err)
	}
	p.stored, p.binding.ResourceVersion = stored, stored.ResourceVersion
	return nil
}
