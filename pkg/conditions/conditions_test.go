package conditions_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"knative.dev/pkg/apis"
	duckv1 "knative.dev/pkg/apis/duck/v1"
	pkgreconciler "knative.dev/pkg/reconciler"

	"github.com/duckwatch/duckwatch/internal/failure"
	"github.com/duckwatch/duckwatch/pkg/conditions"
)

var (
	pending   = failure.New(failure.Pending, "not read yet")
	forbidden = failure.New(failure.Forbidden, "100%% forbidden")
)

// history is the passes of one object, and what its condition must say after each.
var history = []struct {
	generation int64
	err        error
	want       string
}{
	{1, pending, "Unknown Pending"},
	{1, nil, "True"},
	{1, fmt.Errorf("after a restart: %w", pending), "True"},
	{2, pending, "Unknown Pending"},
	{2, pending, "Unknown Pending"},
	{2, forbidden, "False Forbidden"},
	{2, pending, "False Forbidden"},
	{3, errors.Join(forbidden, pending), "Unknown Pending"},
	{3, errors.New(strings.Repeat("long ", 10_000)), "False Error"},
	{4, nil, "True"},
}

// pass runs what Knative's generated reconciler runs around ReconcileKind.
func pass(t *testing.T, object duckv1.KRShaped, before duckv1.KRShaped, reconcile func()) *apis.Condition {
	t.Helper()
	pkgreconciler.PreProcessReconcile(t.Context(), object)
	reconcile()
	pkgreconciler.PostProcessReconcile(t.Context(), object, before)
	return object.GetStatus().GetCondition(apis.ConditionReady)
}

func TestMarkKeepsWhatWasCheckedAndVouchesForNothingElse(t *testing.T) {
	object := &duckv1.KResource{}
	for i, step := range history {
		object.Generation = step.generation
		ready := pass(t, object, object.DeepCopy(), func() {
			if err := conditions.Mark(object, apis.ConditionReady, step.err); !errors.Is(err, step.err) {
				t.Errorf("pass %d returned %v", i, err)
			}
		})
		if got := strings.TrimSpace(fmt.Sprint(ready.Status, " ", ready.Reason)); got != step.want || len(ready.Message) > 2048 || strings.Contains(ready.Message, "%!") {
			t.Errorf("after pass %d: %.200v, want %s", i, ready, step.want)
		}
	}
}

type twoSteps struct{ duckv1.KResource }

func (*twoSteps) GetConditionSet() apis.ConditionSet {
	return apis.NewLivingConditionSet("First", "Second")
}

func TestAConditionThatAPassDidNotReachIsNotCarriedIntoANewGeneration(t *testing.T) {
	for _, first := range []error{pending, forbidden, nil} {
		object := &twoSteps{}
		run := func(generation int64, first, second error) *apis.Condition {
			object.Generation = generation
			return pass(t, object, object.DeepCopy(), func() {
				if conditions.Mark(object, "First", first) == nil {
					_ = conditions.Mark(object, "Second", second)
				}
			})
		}
		if ready := run(1, nil, nil); !ready.IsTrue() {
			t.Fatalf("at first: %+v", ready)
		}
		run(2, first, pending)
		if ready := run(2, nil, pending); !ready.IsUnknown() || ready.Reason != "Pending" {
			t.Errorf("after %v, with the second read pending: %+v", first, ready)
		}
	}
}

func TestSetKeepsWhatWasCheckedAndVouchesForNothingElse(t *testing.T) {
	var list []metav1.Condition
	var last metav1.Condition
	for i, step := range history {
		changed := conditions.Set(&list, "Ready", step.generation, step.err)
		ready := list[0]
		if got := fmt.Sprint(ready.Status, " ", ready.Reason); !strings.HasPrefix(got, step.want) || ready.ObservedGeneration != step.generation || changed != (ready != last) {
			t.Errorf("after pass %d: changed %v, %.200v, want %s", i, changed, ready, step.want)
		}
		if errs := validation.ValidateConditions(list, nil); len(errs) > 0 {
			t.Errorf("after pass %d a server would refuse it: %.200v", i, errs)
		}
		last = ready
	}
}

func TestAConditionThatOnlyInformsNeitherSetsReadyNorOutlivesItsGeneration(t *testing.T) {
	object := &duckv1.KResource{}
	for generation, sink := range []error{nil, pending} {
		object.Generation = int64(generation + 1)
		ready := pass(t, object, object.DeepCopy(), func() {
			_ = conditions.Mark(object, "Other", nil)
			_ = conditions.Mark(object, "Sink", sink)
			_ = conditions.Mark(object, apis.ConditionReady, pending)
		})
		if got := object.Status.GetCondition("Sink"); !ready.IsUnknown() || got.IsTrue() != (sink == nil) {
			t.Errorf("with %v: Ready is %+v, and Sink %+v", sink, ready, got)
		}
	}
}

func TestAPassThatEndsBeforeItsFirstMarkVouchesForNothingOnceItHasBegun(t *testing.T) {
	object := &twoSteps{}
	var ready *apis.Condition
	for i, reconcile := range []func(){
		func() { _, _ = conditions.Mark(object, "First", nil), conditions.Mark(object, "Second", nil) },
		func() { conditions.Begin(object) },
		func() { _, _ = conditions.Mark(object, "First", nil), conditions.Mark(object, "Second", pending) },
	} {
		object.Generation = int64(min(i+1, 2))
		ready = pass(t, object, object.DeepCopy(), reconcile)
	}
	if !ready.IsUnknown() {
		t.Errorf("Ready is %+v", ready)
	}
}
