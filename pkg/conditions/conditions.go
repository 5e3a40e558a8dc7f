package conditions

import (
	"errors"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"knative.dev/pkg/apis"
	duckv1 "knative.dev/pkg/apis/duck/v1"

	"github.com/duckwatch/duckwatch/internal/failure"
	"github.com/duckwatch/duckwatch/pkg/duck"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

const (
	pendingReason  = string(failure.Pending)
	pendingMessage = "waiting for the first answer to a read"
)

// Begin starts the status of a new generation of a Knative-style object: it sets
// observedGeneration, and makes Ready and every condition that it depends on Unknown until they
// are marked again. For a generation that has been begun it does nothing.
//
// Such a status has one observedGeneration for all its conditions, which the generated reconciler
// sets however a pass ends. [Mark] calls Begin. Call it yourself, first in the pass, if the pass
// can return or mark a condition by hand before its first Mark.
func Begin(object duckv1.KRShaped) {
	status := object.GetStatus()
	manager := object.GetConditionSet().Manage(status)
	manager.InitializeConditions()
	if status.ObservedGeneration == object.GetGeneration() {
		return
	}
	status.ObservedGeneration = object.GetGeneration()
	for _, old := range status.Conditions.DeepCopy() {
		if old.Severity == apis.ConditionSeverityError {
			old.Status, old.Reason, old.Message = corev1.ConditionUnknown, pendingReason, pendingMessage
			manager.SetCondition(old)
		}
	}
}

// Mark sets one condition of a Knative-style object from err, and returns err, for the
// reconciler to return. If Ready depends on other conditions, mark those, and not Ready.
//
// Nothing says which generation a condition is about if Ready does not depend on it. So such
// a condition is Unknown while a read is pending, even after a restart, and leaves Ready alone.
func Mark(object duckv1.KRShaped, condition apis.ConditionType, err error) error {
	Begin(object)
	manager := object.GetConditionSet().Manage(object.GetStatus())
	ready, current := *manager.GetTopLevelCondition(), manager.GetCondition(condition)
	informs := current == nil || current.Severity != apis.ConditionSeverityError

	switch {
	case err == nil:
		manager.MarkTrue(condition)
	case !errors.Is(err, duck.ErrPending):
		manager.MarkFalse(condition, tracker.Reason(err), "%s", failure.Shorten(err.Error()))
	case informs || current.IsUnknown() && current.Reason == "":
		manager.MarkUnknown(condition, pendingReason, pendingMessage)
	}
	if informs {
		manager.SetCondition(ready) // MarkTrue of any condition recomputes it
	}
	return err
}

// Set sets one of an object's conditions from err, and reports whether that changed it, so that
// the status must be written. The generation is the object's. The reason for True is Succeeded.
func Set(conditions *[]metav1.Condition, conditionType string, generation int64, err error) (changed bool) {
	next := metav1.Condition{Type: conditionType, ObservedGeneration: generation}
	switch current := meta.FindStatusCondition(*conditions, conditionType); {
	case err == nil:
		next.Status, next.Reason = metav1.ConditionTrue, "Succeeded"
	case !errors.Is(err, duck.ErrPending):
		next.Status, next.Reason, next.Message = metav1.ConditionFalse, tracker.Reason(err), failure.Shorten(err.Error())
	case current != nil && current.ObservedGeneration == generation:
		return false
	default:
		next.Status, next.Reason, next.Message = metav1.ConditionUnknown, pendingReason, pendingMessage
	}
	return meta.SetStatusCondition(conditions, next)
}
