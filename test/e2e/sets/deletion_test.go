package sets_test

import (
	"context"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/duckwatch/duckwatch/pkg/apply"
)

// farRig has a child that the garbage collector reaches, and one that it does not.
func farRig(t *testing.T) (r *rig, role string) {
	t.Helper()
	role = env.Name("role")
	r = newRig(t, func() []apply.Object { return children(configMap("near"), clusterRole(role)) })
	r.options = []apply.Option{apply.Anywhere()}
	r.reaches("")
	return r, role
}

func (r *rig) hasRole(name string) bool {
	return r.get(env.Dynamic.Resource(clusterRoles), name) != nil
}

func TestTheParentHasAFinalizerOnlyWhileTheGarbageCollectorCannotReachAChild(t *testing.T) {
	r, role := farRig(t)
	expect(t, "finalizers", r.parent().GetFinalizers(), []string{labelKey})
	expect(t, "the far child's owners", r.get(env.Dynamic.Resource(clusterRoles), role).GetOwnerReferences(), nil)
	r.rests()

	r.declare = func() []apply.Object { return children(configMap("near"), apply.Keep(clusterRole(role))) }
	r.reaches("")
	expect(t, "finalizers once it is kept", r.parent().GetFinalizers(), nil)
	r.rests()

	r.deleteParent(metav1.DeletePropagationBackground)
	becomes(t, "the near child", "absent", func() string { return r.field(r.in(configMaps), "near") })
	expect(t, "the kept child exists", r.hasRole(role), true)
}

func TestFinalizeDeletesWhatTheGarbageCollectorCannot(t *testing.T) {
	for _, policy := range []metav1.DeletionPropagation{metav1.DeletePropagationBackground, metav1.DeletePropagationForeground} {
		t.Run(string(policy), func(t *testing.T) {
			r, role := farRig(t)
			r.deleteParent(policy)
			r.restart()
			r.reaches("")
			becomes(t, "whether the parent has gone", true, func() bool { return r.parent() == nil })
			expect(t, "the far child exists", r.hasRole(role), false)
			expect(t, "the near children", r.names(r.in(configMaps)), nil)
		})
	}
}

func TestOrphaningDeletesNoChildEvenIfTheControllerNeverSawIt(t *testing.T) {
	for name, near := range map[string]bool{"with a child that had an owner reference": true, "with none": false} {
		t.Run(name, func(t *testing.T) {
			r, role := farRig(t)
			if !near {
				r.declare = func() []apply.Object { return children(clusterRole(role)) }
				r.reaches("")
			}
			r.patch(r.parents(), r.key.Name, "{spec: {edited: true}}")
			r.deleteParent(metav1.DeletePropagationOrphan)
			becomes(t, "the finalizers", labelKey, func() string { return strings.Join(r.parent().GetFinalizers(), " ") })
			r.restart()
			r.reaches("")
			expect(t, "the parent has gone", r.parent() == nil, true)
			expect(t, "the far child exists", r.hasRole(role), true)
			expect(t, "the near child exists", r.get(r.in(configMaps), "near") != nil, near)
		})
	}
}

func TestOrphaningIsNotUndoneByAPassOnAnOutdatedParentOrByAnothersFinalizer(t *testing.T) {
	r := newRig(t, configMapsNamed("a"))
	r.patch(r.parents(), r.key.Name, "{metadata: {finalizers: [example.com/own]}}")
	r.reaches("")
	r.stale = r.parent()
	r.deleteParent(metav1.DeletePropagationOrphan)
	r.wakesTo("Deleted")
	expect(t, "owners", r.get(r.in(configMaps), "a").GetOwnerReferences(), nil)

	becomes(t, "the finalizers", 1, func() int { return len(r.parent().GetFinalizers()) })
	r.stale = nil
	r.reaches("")
	expect(t, "children", r.names(r.in(configMaps)), []string{"a"})
}

func TestDataIsLetGoAndCanBeTakenBack(t *testing.T) {
	space := env.Name("kept")
	all := func() []apply.Object {
		return children(claim("data"), apply.Keep(configMap("kept")), configMap("protected"), apply.Delete(claim("scratch")),
			&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: space}})
	}
	r := newRig(t, all)
	r.options = []apply.Option{apply.Anywhere()}
	r.reaches("NotReady") // no claim is ever bound
	expect(t, "finalizers", r.parent().GetFinalizers(), nil)
	expect(t, "the claim's owners", r.get(r.in(claims), "data").GetOwnerReferences(), nil)

	r.patch(r.in(configMaps), "protected", "{metadata: {annotations: {duckwatch.dev/prune: keep}}}")
	r.awaitWake()
	r.until(func(string) bool { return len(r.get(r.in(configMaps), "protected").GetOwnerReferences()) == 0 })
	r.rests()

	r.declare = configMapsNamed()
	r.reaches("")
	expect(t, "actions", r.actions(), []string{"Kept kept", "Kept protected", "Kept data", "Pruned scratch", "Kept " + space})
	expect(t, "the labels of one that was let go", r.get(r.in(claims), "data").GetLabels(), nil)
	uid := r.get(r.in(claims), "data").GetUID()

	r.deleteParent(metav1.DeletePropagationBackground)
	r.createParent()
	r.declare = func() []apply.Object { return children(claim("data")) }
	r.reaches("NotReady")
	expect(t, "the claim of a new parent with that name", r.get(r.in(claims), "data").GetUID(), uid)
	expect(t, "ConfigMaps", r.names(r.in(configMaps)), []string{"kept", "protected"})
	expect(t, "the namespace", r.field(env.Dynamic.Resource(namespaces), space, "status", "phase"), "Active")
}

func TestFinalizeWaitsForAChildsFinalizerAndAbandonDoesNot(t *testing.T) {
	for _, abandon := range []bool{false, true} {
		t.Run(map[bool]string{false: "waiting", true: "abandoning"}[abandon], func(t *testing.T) {
			r, role := farRig(t)
			r.patch(env.Dynamic.Resource(clusterRoles), role, "{metadata: {finalizers: [example.com/slow]}}")
			r.deleteParent(metav1.DeletePropagationBackground)
			r.reaches("Deleting")
			r.reaches("Deleting")
			r.says(role, "example.com/slow")
			if abandon {
				must(t, r.tracker.Observe(r.ctx, r.key, func(ctx context.Context) error { return apply.NewSet(ctx, setName, r.parent()).Abandon(ctx) }))
			} else {
				r.patch(env.Dynamic.Resource(clusterRoles), role, "{metadata: {finalizers: null}}")
				r.wakesTo("")
			}
			expect(t, "the parent has gone", r.parent() == nil, true)
			expect(t, "the child exists", r.hasRole(role), abandon)
		})
	}
}
