package tracker_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	duckv1 "knative.dev/pkg/apis/duck/v1"

	"github.com/duckwatch/duckwatch/internal/testenv"
	"github.com/duckwatch/duckwatch/internal/testenv/proxy"
	"github.com/duckwatch/duckwatch/pkg/duck"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

func TestEveryShapeAndReferenceTypeFollowsAnObjectThroughItsLife(t *testing.T) {
	t.Parallel()
	w := plannedWidgets(t)
	w.Kind, w.Plural = "Mouse", "mice" // no rule guesses this plural
	w.install()
	r := newRig(t, env.Config())
	var readers []*observer
	for _, read := range []read{
		get(w.ref("a")),
		get(&corev1.ObjectReference{APIVersion: w.APIVersion(), Kind: w.Kind, Name: "a"}),
		get(duckv1.KReference{Group: w.Group, Kind: w.Kind, Name: "a"}),
		getUnstructured(w.ref("a")),
		field(w.ref("a"), ".spec.value"),
	} {
		readers = append(readers, r.observe(w.namespace, read))
	}
	tracking := r.follow("metadata", w, "a", "")
	allFail(readers, "NotFound")

	for _, value := range []string{"created", "updated", "", "created again"} {
		if value == "" {
			w.remove("a")
			allFail(readers, "NotFound")
		} else {
			w.set("a", value)
			allSee(readers, value)
		}
		tracking.sees(value)
	}
}

func TestAReadWakesOnlyWhenItsShapeChangesAndTrackAlways(t *testing.T) {
	t.Parallel()
	w, r := newWidgets(t), newRig(t, env.Config())
	w.set("a", "1")
	tracking := r.follow("metadata", w, "a", "1")
	readers := []*observer{r.follow("struct", w, "a", "1"), r.follow("field", w, "a", "1")}

	for i := range 3 {
		w.touch("a")
		testenv.Eventually(t, func() error { return equal("wakes", int(tracking.wakes.Load()-tracking.marked), i+1) })
	}
	w.set("a", "2")
	for _, o := range readers {
		o.sees("2").wokenSinceMark(1)
	}
}

func TestAReadHasTheNewestVersionAndNoManagedFields(t *testing.T) {
	t.Parallel()
	w, r := newWidgets(t), newRig(t, env.Config())
	w.set("a", "1")
	version := func(ctx context.Context) (string, error) {
		u, err := tracker.Get[unstructured.Unstructured](ctx, w.ref("a"))
		if err != nil {
			return "", err
		}
		resource, err := tracker.Get[duckv1.KResource](ctx, w.ref("a"))
		if err != nil {
			return "", err
		}
		return fmt.Sprint(u.GetResourceVersion(), " ", resource.ResourceVersion, " ", len(u.GetManagedFields())+len(resource.ManagedFields)), nil
	}
	o := r.observe(w.namespace, version)
	for range 2 {
		w.touch("a")
		stored, err := w.client().Get(t.Context(), "a", metav1.GetOptions{})
		check(t, err)
		check(t, atLeast("managedFields on the server", len(stored.GetManagedFields()), 1))
		o.sees(fmt.Sprintf("%[1]s %[1]s 0", stored.GetResourceVersion()))
	}
}

func TestListFollowsObjectsIntoAndOutOfEachOfManySelectors(t *testing.T) {
	t.Parallel()
	w, r := newWidgets(t), newRig(t, env.Config())
	both := r.observe(w.namespace, func(ctx context.Context) (string, error) {
		red, err := list(w.selector("red"))(ctx)
		if err != nil {
			return "", err
		}
		blue, err := list(w.selector("blue"))(ctx)
		return red + "|" + blue, err
	}).sees("|")
	red := r.observe(w.namespace, list(w.selector("red"))).sees("").mark()

	w.paint("b", "1", "blue")
	both.sees("|b=1")
	w.paint("c", "2", "red")
	red.sees("c=2").wokenSinceMark(1)
	w.paint("b", "1", "red")
	both.sees("b=1 c=2|")
	w.paint("c", "2", "green")
	both.sees("b=1|")
	w.remove("b")
	both.sees("|")
}

func TestASelectorLeavesItsNamespaceOnlyThroughAllNamespaces(t *testing.T) {
	t.Parallel()
	w, r := newWidgets(t), newRig(t, env.Config())
	first, second := w.in(env.CreateNamespace(t, w.namespace+"-a")), w.in(env.CreateNamespace(t, w.namespace+"-b"))
	second.paint("a", "2", "red")
	first.paint("z", "1", "red")

	r.observe(second.namespace, list(w.in("").selector("red"))).sees("a=2")
	r.observe(w.namespace, list(w.in(tracker.AllNamespaces).selector("red"))).sees("z=1 a=2")
	r.watches(map[string]int{"namespace": 1, "cluster": 1})
}

func TestBuiltInAndClusterScopedKindsAreReadByEveryNameTheyAccept(t *testing.T) {
	t.Parallel()
	r, namespace := newRig(t, env.Config()), env.Namespace(t)
	for _, name := range []string{"system:Odd", "a,metadata.name!=b", `a=b\c`, "with space?&#", "ünï+*"} {
		name += env.Name("")
		ref := tracker.Reference{APIVersion: "rbac.authorization.k8s.io/v1", Kind: "ClusterRole", Namespace: "ignored", Name: name}
		o := r.observe(namespace, field(ref, ".metadata.name")).fails("NotFound")
		_, err := env.Kube.RbacV1().ClusterRoles().Create(t.Context(), &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
		check(t, err)
		o.sees(name)

		live, err := tracker.GetLive[rbacv1.ClusterRole](r.ctx, ref)
		check(t, err)
		check(t, equal("the live name", live.Name, name))
	}
	check(t, equal("cached objects", r.cached(), 5))
}

func TestAMisfitHarmsOnlyItsOwnReaders(t *testing.T) {
	t.Parallel()
	w, r := newWidgets(t), newRig(t, env.Config())
	w.set("good", "1")
	w.write("bad", object{"spec": object{"value": []int{7}}})

	all := r.observe(w.namespace, list(w.selector(""))).fails("Misfit", "bad", "spec.value")
	fitting, _ := all.answer()
	check(t, equal("what List returned with the error", fitting, "good=1"))
	bad := r.observe(w.namespace, get(w.ref("bad"))).fails("Misfit", "bad", "spec.value")
	r.observe(w.namespace, get(w.ref("good"))).sees("1")
	r.observe(w.namespace, field(w.ref("bad"), ".spec.value")).sees("[7]")

	w.set("bad", "2")
	bad.sees("2")
	all.sees("bad=2 good=1")
}

func TestTheDeepestObjectThatTheServerStoresHarmsOnlyItsOwnReaders(t *testing.T) {
	needsStreaming(t)
	w, r := newWidgets(t), newRig(t, env.Config())
	w.set("good", "1")
	all := r.observe(w.namespace, list(w.selector(""))).sees("good=1")

	var nest any = []any{}
	for range 10_000 - 3 { // the object, its spec and the innermost array
		nest = []any{nest}
	}
	deep := &unstructured.Unstructured{Object: object{"spec": object{"value": "2", "nest": nest}}}
	deep.SetGroupVersionKind(w.GVK())
	deep.SetName("deep")
	_, err := w.client().Create(t.Context(), deep, metav1.CreateOptions{})
	check(t, err)

	all.sees("deep=2 good=1")
	r.observe(w.namespace, field(w.ref("deep"), ".spec.nest")).fails("Misfit", "deep", "nested")
	live, err := tracker.ListLive[metav1.PartialObjectMetadata](r.ctx, w.selector(""))
	check(t, err)
	check(t, equal("objects listed live", len(live), 2))
}

func TestAMissingFieldWakesWhenItAppears(t *testing.T) {
	t.Parallel()
	w, r := newWidgets(t), newRig(t, env.Config())
	w.set("a", "1")
	const path = `.status.conditions[?(@.type=="Ready")].status`
	o := r.observe(w.namespace, field(w.ref("a"), path)).fails("FieldMissing", ".status.conditions")
	w.write("a", object{"status": object{"conditions": []object{{"type": "Other", "status": "False"}, {"type": "Ready", "status": "True"}}}})
	o.sees("True")
}

func TestEqualNeedsShareAWatchThatStopsAfterTheLast(t *testing.T) {
	t.Parallel()
	w, r := newWidgets(t), newRig(t, env.Config(), duck.WithIdleGrace(200*time.Millisecond))
	w.set("a", "1")
	first := r.follow("struct", w, "a", "1")
	second := r.observe(w.namespace, get(w.ref("a"))).sees("1")
	serverWatches(t, w.CRD, 1)

	first.forget()
	w.set("a", "2")
	// A synced cache answered at once, and caused no catch-up pass.
	second.sees("2").wokenSinceMark(1)
	second.failedOnlyFor()

	second.retarget(func(context.Context) (string, error) { return "nothing", nil })
	r.watches(nil)
	serverWatches(t, w.CRD, 0)
	check(t, equal("watch requests", len(r.proxy.Requests(proxy.Watch)), 1))
}

func TestAReferenceThatReturnsWithinTheIdleGraceFindsTheWatch(t *testing.T) {
	t.Parallel()
	w, r := newWidgets(t), newRig(t, env.Config(), duck.WithIdleGrace(time.Hour))
	w.set("a", "1")
	r.follow("struct", w, "a", "1").forget()
	testenv.Eventually(t, func() error { return equal("observers", len(r.tracker.Observers()), 0) })

	r.observe(w.namespace, get(w.ref("a"))).sees("1").failedOnlyFor()
	check(t, equal("watch requests", len(r.proxy.Requests(proxy.Watch)), 1))

	r.stop()
	serverWatches(t, w.CRD, 0)
}

func TestLiveReadsStartNoWatchAndNeedNoRightToOne(t *testing.T) {
	t.Parallel()
	w, id := newWidgets(t), env.Identity(t)
	w.paint("a", "1", "red")
	w.paint("b", "2", "blue")
	r := newRig(t, id.Config())

	_, err := tracker.GetLive[widget](r.ctx, w.ref("a"))
	check(t, equal("the reason without a grant", tracker.Reason(err), "Forbidden"))

	id.Grant(t, w.namespace, testenv.Rule(w.Resource(), "get", "list"))
	got, err := tracker.GetLive[widget](r.ctx, w.ref("a"))
	check(t, err)
	check(t, equal("the value", got.Spec.Value, "1"))
	blue, err := tracker.ListLive[widget](r.ctx, w.selector("blue"))
	check(t, err)
	if len(blue) != 1 || blue[0].Spec.Value != "2" {
		t.Errorf("ListLive = %v, want b alone", blue)
	}
	if _, err = tracker.GetLive[widget](r.ctx, w.ref("absent")); !apierrors.IsNotFound(err) {
		t.Errorf("GetLive of an absent object: %v, want not found", err)
	}

	// The server's 404 for a lost kind must not pass for the object's absence.
	env.RemoveCRD(t, w.CRD)
	if _, err = tracker.GetLive[widget](r.ctx, w.ref("a")); apierrors.IsNotFound(err) || tracker.Reason(err) != "UnknownKind" {
		t.Errorf("GetLive of a removed kind: %v, want an unknown kind", err)
	}
	check(t, equal("watch requests", len(r.proxy.Requests(proxy.Watch)), 0))
}
