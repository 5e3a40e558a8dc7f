package apply

import (
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	kstatus "sigs.k8s.io/cli-utils/pkg/kstatus/status"
)

type readiness int8

const (
	notReady readiness = iota
	ready
	// stalled will not become ready by waiting.
	stalled
)

func judge(h *head) readiness {
	verdict, _ := explain(h)
	return verdict
}

// explain also says why a child is not ready.
func explain(h *head) (verdict readiness, why string) {
	const malformed = "its status is malformed"
	defer func() {
		if recover() != nil { // kstatus takes some types for granted
			verdict, why = stalled, malformed
		}
	}()
	u := &unstructured.Unstructured{Object: content{"apiVersion": h.APIVersion, "kind": h.Kind, "spec": h.Spec}}
	if _, isMap := h.Status.(content); isMap {
		u.Object["status"] = h.Status
	}
	u.SetGeneration(h.Metadata.Generation)
	u.SetCreationTimestamp(h.Metadata.CreationTimestamp)
	u.SetDeletionTimestamp(h.Metadata.DeletionTimestamp)
	switch result, err := kstatus.Compute(u); {
	case err != nil:
		return stalled, malformed
	case result.Status == kstatus.FailedStatus:
		return stalled, result.Message
	case result.Status != kstatus.CurrentStatus:
		return notReady, result.Message
	case isOutdated(u):
		return notReady, "its Ready condition is about an earlier generation"
	}
	return ready, ""
}

// isOutdated looks at the observedGeneration of a metav1.Condition, as kstatus does only at the status's.
func isOutdated(u *unstructured.Unstructured) bool {
	found, _, _ := unstructured.NestedFieldNoCopy(u.Object, "status", "conditions")
	conditions, _ := found.([]any)
	for _, each := range conditions {
		if condition, _ := each.(content); condition["type"] == "Ready" {
			observed, _ := condition["observedGeneration"].(int64)
			return observed != 0 && observed < u.GetGeneration()
		}
	}
	return false
}

// A Rule says whether a child is ready, given its JSON.
type Rule func(document []byte) (bool, error)

// readinessBy takes the caller's rule, or nil for the usual one. The error is the rule's.
func (c *child) readinessBy(rule Rule) (readiness, error) {
	if rule == nil || c.terminating {
		return c.readiness, nil
	}
	isReady, err := rule(c.document())
	if isReady && err == nil {
		return ready, nil
	}
	return notReady, err
}
