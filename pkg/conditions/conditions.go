package conditions

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"knative.dev/pkg/apis"
	duckv1 "knative.dev/pkg/apis/duck/v1"

	"github.com/duckwatch/duckwatch/internal/failure"
)

const (
	pendingReason  = string(failure.Pending)
	pendingMessage = "waiting for the first answer to a read"
	// unmarkedReason is what Knative's generated reconciler gives Ready before the first pass
	// of a generation. It stays in the status for as long as no pass marks a condition.
	unmarkedReason = "NewObservedGenFailure"
)

// Wait returns the error for something that is not ready yet. The condition becomes False with
// this reason, which must be a CamelCase word, and the error is neither logged nor retried.
//
// Return it only if the object will be woken: the pass has read what it waits for, or the
// controller watches that.
func Wait(reason, format string, args ...any) error {
	return failure.Wait(failure.Reason(reason), format, args...)
}

// begin makes Ready, and every condition that it depends on, Unknown if they are about an
// earlier generation. The status has one observedGeneration for them all, which the generated
// reconciler sets however a pass ends, so that alone does not tell.
func begin(object duckv1.KRShaped) {
	status := object.GetStatus()
	manager := object.GetConditionSet().Manage(status)
	manager.InitializeConditions()
	if status.ObservedGeneration == object.GetGeneration() && manager.GetTopLevelCondition().Reason != unmarkedReason {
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
// The first Mark of a generation makes those conditions Unknown until each is marked again,
// also if earlier passes returned before they marked any. A pending read also undoes a Ready
// that this pass has made true, as Knative's MarkTrue of another condition may have.
//
// Nothing says which generation a condition is about if Ready does not depend on it. So such
// a condition is Unknown while a read is pending, even after a restart, and leaves Ready alone.
func Mark(object duckv1.KRShaped, condition apis.ConditionType, err error) error {
	begin(object)
	manager := object.GetConditionSet().Manage(object.GetStatus())
	ready, current := *manager.GetTopLevelCondition(), manager.GetCondition(condition)
	informs := current == nil || current.Severity != apis.ConditionSeverityError

	switch verdict := failure.Judge(err); {
	case err == nil:
		manager.MarkTrue(condition)
	case !verdict.Pending():
		manager.MarkFalse(condition, string(verdict.Reason), "%s", failure.Message(err))
	case informs || current.IsUnknown() && current.Reason == "":
		manager.MarkUnknown(condition, pendingReason, pendingMessage)
	case ready.IsTrue() && setInMemory(ready) && !setInMemory(*current):
		// This pass has made Ready true on the strength of a condition that it cannot check. That
		// one is of an earlier generation if the passes since have only marked others by hand.
		manager.MarkUnknown(condition, pendingReason, pendingMessage)
	}
	if informs {
		manager.SetCondition(ready) // MarkTrue of any condition recomputes it
	}
	return err
}

// setInMemory tells a condition that this pass has changed from one that is as the server
// stored it, since the server keeps only whole seconds.
func setInMemory(condition apis.Condition) bool {
	return condition.LastTransitionTime.Inner.Nanosecond() != 0
}

// Set sets one of an object's conditions from err, and reports whether that changed it, so that
// the status must be written. The generation is the object's. The reason for True is Succeeded.
func Set(conditions *[]metav1.Condition, conditionType string, generation int64, err error) (changed bool) {
	next := metav1.Condition{Type: conditionType, ObservedGeneration: generation}
	verdict := failure.Judge(err)
	switch current := meta.FindStatusCondition(*conditions, conditionType); {
	case err == nil:
		next.Status, next.Reason = metav1.ConditionTrue, "Succeeded"
	case !verdict.Pending():
		next.Status, next.Reason, next.Message = metav1.ConditionFalse, string(verdict.Reason), failure.Message(err)
	case current != nil && current.ObservedGeneration == generation:
		return false
	default:
		next.Status, next.Reason, next.Message = metav1.ConditionUnknown, pendingReason, pendingMessage
	}
	return meta.SetStatusCondition(conditions, next)
}
