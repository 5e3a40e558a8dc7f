package conditions_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilerrors "k8s.io/apimachinery/pkg/util/errors"
	"knative.dev/pkg/apis"
	duckv1 "knative.dev/pkg/apis/duck/v1"
	"knative.dev/pkg/controller"
	pkgreconciler "knative.dev/pkg/reconciler"

	"github.com/duckwatch/duckwatch/internal/failure"
	"github.com/duckwatch/duckwatch/pkg/conditions"
	"github.com/duckwatch/duckwatch/pkg/duck"
)

var (
	pending   = failure.New(failure.Pending, "not read yet")
	forbidden = failure.New(failure.Forbidden, "100%% forbidden")
	waiting   = conditions.Wait("NoPods", "%d%% of the pods are up", 0)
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
	{3, errors.Join(pending, pending), "Unknown Pending"},
	{3, nil, "True"},
	{3, errors.Join(pending, forbidden), "False Forbidden"},
	{3, errors.Join(pending, waiting), "False NoPods"},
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

func TestAPassThatEndsBeforeItsFirstMarkVouchesForNothing(t *testing.T) {
	object := &twoSteps{}
	var ready *apis.Condition
	for i, reconcile := range []func(){
		func() { _, _ = conditions.Mark(object, "First", nil), conditions.Mark(object, "Second", nil) },
		func() {},
		func() {},
		func() { _, _ = conditions.Mark(object, "First", nil), conditions.Mark(object, "Second", pending) },
	} {
		object.Generation = int64(min(i+1, 2))
		ready = pass(t, object, object.DeepCopy(), reconcile)
	}
	if !ready.IsUnknown() {
		t.Errorf("Ready is %+v", ready)
	}
}

func TestAFailureBeatsAWaitAndAWaitBeatsPendingHoweverTheyAreJoined(t *testing.T) {
	type ranked struct {
		err    error
		reason string
	}
	ascending := []ranked{
		{controller.NewRequeueImmediately(), ""},
		{failure.Tracked(pending), "Pending"},
		{duck.ErrPending, "Pending"},
		{waiting, "NoPods"},
		{errors.New("broken"), "Error"},
		{failure.Tracked(forbidden), "Forbidden"},
	}
	for name, join := range map[string]func(a, b error) error{
		"Join": func(a, b error) error { return errors.Join(a, b) },
		"wrapped": func(a, b error) error {
			return fmt.Errorf("x: %w", errors.Join(fmt.Errorf("y: %w", a), errors.Join(b)))
		},
		"two verbs": func(a, b error) error { return fmt.Errorf("%w, %w", a, b) },
		"Aggregate": func(a, b error) error { return utilerrors.NewAggregate([]error{a, b}) },
	} {
		for i, high := range ascending {
			for _, low := range ascending[:i] {
				for _, err := range []error{join(low.err, high.err), join(high.err, low.err)} {
					var list []metav1.Condition
					if conditions.Set(&list, "Ready", 1, err); list[0].Reason != high.reason {
						t.Errorf("%s of %q: got %+v, want %s", name, err, list[0], high.reason)
					}
				}
			}
		}
	}
}

func TestAPendingReadBesideAFailureChangesNoMessage(t *testing.T) {
	pass := func(other error) error {
		return fmt.Errorf("deploying: %w", errors.Join(other, errors.Join(forbidden, other), waiting))
	}
	var list []metav1.Condition
	conditions.Set(&list, "Ready", 1, pass(nil))
	if conditions.Set(&list, "Ready", 1, pass(fmt.Errorf("reading: %w", pending))) {
		t.Errorf("a restart changed the condition to %+v", list[0])
	}
}

func TestARejectedWriteHasAReasonThatFitsACondition(t *testing.T) {
	denial := func(code int32, reason metav1.StatusReason) error {
		return &apierrors.StatusError{ErrStatus: metav1.Status{Code: code, Reason: reason, Message: "denied"}}
	}
	for want, err := range map[string]error{
		"AlreadyExists": apierrors.NewAlreadyExists(schema.GroupResource{Resource: "pods"}, "web"),
		"UnknownKind":   &meta.NoKindMatchError{},
		"BadRequest":    denial(400, ""),
		"Forbidden":     denial(403, "the image is not signed"),
		"Error":         denial(418, ""),
		"Pending":       conditions.Wait("Pending", "a wait is False whatever its reason"),
	} {
		var list []metav1.Condition
		if conditions.Set(&list, "Ready", 1, fmt.Errorf("writing: %w", err)); list[0].Reason != want || list[0].Status != metav1.ConditionFalse {
			t.Errorf("%v: got %+v, want False and %s", err, list[0], want)
		}
	}
}
