package sets_test

import (
	"context"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/duckwatch/duckwatch/pkg/apply"
	"github.com/duckwatch/duckwatch/pkg/duck"
)

// passOnOutdated has the parent declare something else, and a controller carry that out. Then a new
// controller makes one pass with the parent and the declaration from before.
func (r *rig) passOnOutdated(newer func() []apply.Object) {
	r.t.Helper()
	r.reaches("")
	outdated, older := r.parent(), r.declare
	r.patch(r.parents(), r.key.Name, "{spec: {edited: true}}")
	r.declare = newer
	r.reaches("")
	r.restart()
	r.stale, r.declare = outdated, older
	r.until(func(string) bool { return r.err == nil || !strings.Contains(r.err.Error(), "waiting for the watch") })
	r.stale, r.declare = nil, newer
}

func TestAChildThatAnOutdatedParentBringsBackIsRecordedAgain(t *testing.T) {
	role := env.Name("role")
	r := newRig(t, func() []apply.Object { return children(clusterRole(role)) })
	r.options = []apply.Option{apply.Anywhere()}
	r.passOnOutdated(configMapsNamed())
	r.reaches("")
	expect(t, "the child is left", r.hasRole(role), false)
}

func TestAnOutdatedParentDoesNotDropTheFinalizerThatANewerOneNeeds(t *testing.T) {
	role, far := env.Name("role"), env.Namespace(t)
	r := newRig(t, func() []apply.Object { return children(clusterRole(role)) })
	r.options = []apply.Option{apply.Anywhere()}
	r.reaches("")
	r.patch(r.parents(), r.key.Name, "{spec: {children: none}}")
	outdated := r.parent()
	r.patch(r.parents(), r.key.Name, "{spec: {children: far}}")
	r.declare = func() []apply.Object {
		return children(manifest(t, "{apiVersion: v1, kind: ConfigMap, metadata: {name: a, namespace: %s}}", far))
	}
	r.reaches("")

	r.restart()
	r.stale, r.declare = outdated, configMapsNamed()
	r.pass()
	expect(t, "finalizers", r.parent().GetFinalizers(), []string{labelKey})
}

func TestAnOutdatedParentDoesNotUndoKeep(t *testing.T) {
	r := newRig(t, configMapsNamed("a"))
	r.passOnOutdated(func() []apply.Object { return children(apply.Keep(configMap("a"))) })
	expect(t, "owners", r.get(r.in(configMaps), "a").GetOwnerReferences(), nil)
}

func TestAParentThatIsRefreshedDuringAPassDoesNotVouchForAnOlderDeclaration(t *testing.T) {
	r := newRig(t, configMapsNamed("a"))
	r.reaches("")
	parent := r.parent()
	r.patch(r.parents(), r.key.Name, "{spec: {more: b}}")
	r.declare = configMapsNamed("a", "b")
	r.reaches("")

	r.err = r.tracker.Observe(r.ctx, r.key, func(ctx context.Context) error {
		set := apply.NewSet(ctx, setName, parent)
		parent.Object = r.parent().Object // as a client's Patch of the status does
		return set.Sync(ctx, configMapsNamed("a")()...)
	})
	expect(t, "children", r.names(r.in(configMaps)), []string{"a", "b"})
	r.says("has changed since it was read")
	r.wakesTo("")
}

func TestFinalizingAnEmptySetOfAParentThatStaysMakesNoRequest(t *testing.T) {
	r := newRig(t, configMapsNamed("a"))
	r.reaches("")
	r.reconcile = func(ctx context.Context, set *apply.Set) error { return set.Finalize(ctx) }
	r.reaches("")
	expect(t, "children", r.names(r.in(configMaps)), nil)
	r.rests()
}

func TestASetThatIsAskedForAgainAsATenantDoesNotWriteAsTheController(t *testing.T) {
	r := newRig(t, nil)
	tenant := env.Identity(t)
	r.reconcile = func(ctx context.Context, _ *apply.Set) error {
		return apply.NewSet(duck.WithImpersonation(ctx, rest.ImpersonationConfig{UserName: tenant.User}), setName, r.parent()).Sync(ctx, configMap("a"))
	}
	r.until(func(reason string) bool { return reason != "Pending" })
	r.says("forbidden")
	expect(t, "children", r.names(r.in(configMaps)), nil)
}

func TestACopyThatHasTheManagedFieldsOfAChildAndNotItsLabelIsNotOwned(t *testing.T) {
	r := newRig(t, configMapsNamed("a"))
	r.reaches("")
	copied := configMap("b", "key", "theirs")
	copied.ManagedFields = r.get(r.in(configMaps), "a").GetManagedFields()
	_, err := env.Kube.CoreV1().ConfigMaps(r.namespace).Create(t.Context(), copied, metav1.CreateOptions{})
	must(t, err)
	r.declare = configMapsNamed("a", "b")
	expect(t, "the outcome", r.pass(), "NotOwned")
}
