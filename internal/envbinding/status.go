package envbinding

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"knative.dev/pkg/apis"

	"github.com/duckwatch/duckwatch/pkg/apis/duckwatch/v1alpha1"
	"github.com/duckwatch/duckwatch/pkg/conditions"
	"github.com/duckwatch/duckwatch/pkg/duck"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

// A writeError is the failure of a write, as opposed to that of a read.
type writeError struct{ error }

func (e writeError) Unwrap() error { return e.error }

func reasonOf(err error) string {
	if _, ok := errors.AsType[writeError](err); ok {
		return "BindFailed"
	}
	if braked, ok := errors.AsType[brakeError](err); ok {
		return braked.reason
	}
	// This package finds some of these itself.
	switch {
	case errors.Is(err, duck.ErrMisfit):
		return "Misfit"
	case errors.Is(err, duck.ErrRefused):
		return "Refused"
	case errors.Is(err, duck.ErrUnknownKind):
		return "UnknownKind"
	case errors.Is(err, tracker.ErrFieldMissing):
		return "FieldMissing"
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
	if p.retry {
		subject.Message = p.steadyMessage(subject)
	}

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

// steadyMessage lets a failure that is retried change its wording only once a
// minute. A server's text can differ each time, as with a request ID, and every
// write of the status starts the next pass at once.
func (p *pass) steadyMessage(subject apis.Condition) string {
	said := p.stored.Status.GetCondition(v1alpha1.ConditionSubjectBound)
	if said != nil && said.Reason == subject.Reason && p.stored.Status.ObservedGeneration == p.binding.Generation &&
		time.Since(said.LastTransitionTime.Inner.Time) < time.Minute {
		return said.Message
	}
	return subject.Message
}

// reportPending overwrites nothing that was said about this generation, unless Ready does not
// show a failure that the pass has found beside its pending reads.
func (p *pass) reportPending(ctx context.Context, sources, subject []error) error {
	_ = conditions.Mark(p.binding, v1alpha1.ConditionSourcesResolved, duck.ErrPending) // it returns its argument
	manager := p.binding.GetConditionSet().Manage(&p.binding.Status)
	markFailed := func(condition apis.ConditionType, errs []error) {
		failed := slices.DeleteFunc(slices.Clone(errs), func(err error) bool { return err == nil || errors.Is(err, duck.ErrPending) })
		if len(failed) > 0 && !manager.GetTopLevelCondition().IsFalse() {
			manager.MarkFalse(condition, reasonOf(failed[0]), "%s", summarize(failed))
		}
	}
	markFailed(v1alpha1.ConditionSourcesResolved, sources)
	markFailed(v1alpha1.ConditionSubjectBound, subject)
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
	p.stored, p.binding.ResourceVersion, p.confirmed = stored, stored.ResourceVersion, true
	return nil
}

// confirmStatus fails if the pass started from an outdated record of the subjects
// or of the last good values. A pass that changes no status meets no conflict, so
// it has to ask before it binds a subject or lets a ConfigMap go.
func (p *pass) confirmStatus(ctx context.Context) error {
	if p.confirmed {
		return nil
	}
	live, err := p.client.DuckwatchV1alpha1().EnvBindings(p.binding.Namespace).Get(ctx, p.binding.Name, metav1.GetOptions{})
	if err != nil {
		return fmt.Errorf("cannot confirm the status: %w", err)
	}
	if live.UID != p.stored.UID || live.Status.ConfigMapName != p.stored.Status.ConfigMapName ||
		!slices.Equal(live.Status.SubjectKinds, p.stored.Status.SubjectKinds) {
		return errors.New("the status has changed since it was cached")
	}
	p.confirmed = true
	return nil
}
