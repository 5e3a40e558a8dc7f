package failure

import (
	"errors"
	"fmt"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilerrors "k8s.io/apimachinery/pkg/util/errors"
	"knative.dev/pkg/controller"
)

func TestOnlyAMissingObjectIsNotFound(t *testing.T) {
	cause := apierrors.NewNotFound(schema.GroupResource{Resource: "pods"}, "x")
	for reason, sentinel := range sentinels {
		err := Tracked(New(reason, "because %v", cause))
		if apierrors.IsNotFound(err) || !errors.Is(err, sentinel) || ReasonOf(err) != reason {
			t.Errorf("%s is misclassified: %#v", reason, err)
		}
	}
	if err := fmt.Errorf("reading: %w", Tracked(Missing(schema.GroupResource{Resource: "pods"}, "shop", "x"))); !apierrors.IsNotFound(err) {
		t.Errorf("%v does not satisfy IsNotFound", err)
	}
}

func TestOnlyATrackedErrorIsASkipKey(t *testing.T) {
	shared := New(Forbidden, "no")
	if !controller.IsSkipKey(Tracked(shared)) || controller.IsSkipKey(shared) {
		t.Error("Tracked must mark its result, and leave its argument alone")
	}
}

func TestAllTrackedLooksAtEveryLeaf(t *testing.T) {
	tracked, write := Tracked(New(Pending, "wait")), errors.New("failed write")
	for name, c := range map[string]struct {
		err  error
		want bool
	}{
		"nil":                 {nil, false},
		"bare":                {tracked, true},
		"wrapped and joined":  {errors.Join(fmt.Errorf("a: %w", tracked), tracked), true},
		"aggregated":          {utilerrors.NewAggregate([]error{tracked, tracked}), true},
		"joined with a write": {fmt.Errorf("a: %w", errors.Join(tracked, write)), false},
		"two verbs":           {fmt.Errorf("%w, %w", write, tracked), false},
		"a wait":              {errors.Join(tracked, fmt.Errorf("a: %w", Wait("NotReady", "no"))), true},
		"a wait and a write":  {errors.Join(Wait("NotReady", "no"), write), false},
		"live read":           {New(Forbidden, "no"), false},
		"another skip key":    {controller.NewSkipKey("k"), false},
	} {
		if got := AllTracked(c.err); got != c.want {
			t.Errorf("%s: AllTracked = %v, want %v", name, got, c.want)
		}
	}
}
