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

// Mark sets one condition of a Knative-style object from err, and returns err, for the
// reconciler to return.
//
// Such a status has one observedGeneration for all its conditions. So the first call for a new
// generation sets that field, and makes every condition that Ready depends on Unknown until it
// is marked again. Call Mark before you mark any of those by hand.
func Mark(object duckv1.KRShaped, condition apis.ConditionType, err error) error {
	status := object.GetStatus()
	manager := object.GetConditionSet().Manage(status)
	manager.InitializeConditions()

	if status.ObservedGeneration != object.GetGeneration() {
		status.ObservedGeneration = object.GetGeneration()
		for _, old := range status.Conditions.DeepCopy() {
			if old.Severity == apis.ConditionSeverityError || old.Type == condition {
				old.Status, old.Reason, old.Message = corev1.ConditionUnknown, pendingReason, pendingMessage
				manager.SetCondition(old)
			}
		}
	}

	switch current := manager.GetCondition(condition); {
	case err == nil:
		manager.MarkTrue(condition)
	case !errors.Is(err, duck.ErrPending):
		manager.MarkFalse(condition, tracker.Reason(err), "%s", failure.Shorten(err.Error()))
	case current == nil || current.IsUnknown() && current.Reason == "":
		manager.MarkUnknown(condition, pendingReason, pendingMessage)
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
