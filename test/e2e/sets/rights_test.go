package sets_test

import (
	"context"
	"errors"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/duckwatch/duckwatch/internal/testenv"
	"github.com/duckwatch/duckwatch/internal/testenv/proxy"
	"github.com/duckwatch/duckwatch/pkg/apply"
	"github.com/duckwatch/duckwatch/pkg/duck"
)

// tenantRig applies as a tenant that has no rights yet.
func tenantRig(t *testing.T, declare func() []apply.Object) (*rig, *testenv.Identity) {
	t.Helper()
	r := newRig(t, declare)
	tenant := env.Identity(t)
	r.target = func(ctx context.Context) context.Context {
		return duck.WithImpersonation(ctx, rest.ImpersonationConfig{UserName: tenant.User})
	}
	return r, tenant
}

func TestEachMissingRightIsNamedAndItsGrantTakesEffectByItself(t *testing.T) {
	r, tenant := tenantRig(t, configMapsNamed("a"))
	lacks := func(advice string, verbs ...string) {
		t.Helper()
		r.until(func(reason string) bool { return reason == "Forbidden" && strings.Contains(r.err.Error(), advice) })
		expect(t, "whether it is ErrForbidden", errors.Is(r.err, duck.ErrForbidden), true)
		r.says("configmaps", r.namespace)
		tenant.Grant(t, r.namespace, testenv.Rule(configMaps.GroupResource(), verbs...))
		r.awaitWake()
	}
	r.reaches("Forbidden")
	expect(t, "the inventory of a set that can read nothing", r.inventory(), "")
	r.says(tenant.User)
	lacks("create, patch and delete", "get", "list", "watch")
	lacks("grant patch on configmaps to "+tenant.User, "patch")
	lacks("grant create on configmaps", "create")
	r.reaches("")
	r.declare = configMapsNamed()
	lacks("grant delete on configmaps to "+tenant.User, "delete")
	r.reaches("")
	expect(t, "ConfigMaps", r.names(r.in(configMaps)), nil)
	for _, request := range r.proxy.Requests(proxy.Resource("configmaps")) {
		expect(t, "the user of "+request.String(), request.As, tenant.User)
	}
}

func TestFinalizingWaitsForARightOnlyWhereTheGarbageCollectorCannotReach(t *testing.T) {
	other := env.Namespace(t)
	r, tenant := tenantRig(t, func() []apply.Object {
		return children(configMap("near"), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: other, Name: "far"}})
	})
	everything := testenv.Rule(configMaps.GroupResource(), "*")
	near, far := tenant.Grant(t, r.namespace, everything), tenant.Grant(t, other, everything)
	r.reaches("")
	near.Revoke(t)
	far.Revoke(t)
	r.deleteParent(metav1.DeletePropagationBackground)
	r.reaches("Forbidden")
	r.says(other, tenant.User)

	tenant.Grant(t, other, everything)
	r.wakesTo("")
	expect(t, "the far children", r.names(env.Dynamic.Resource(configMaps).Namespace(other)), nil)
	becomes(t, "the near children", 0, func() int { return len(r.names(r.in(configMaps))) })
}

func TestASetHasOneClusterAndWaitsForIt(t *testing.T) {
	r := newRig(t, func() []apply.Object { return children(configMap("a"), configMap("b")) })
	// It is the same server, but nothing tells the set so.
	gateway, account := env.Proxy(t), env.Identity(t)
	account.Grant(t, r.namespace, testenv.Rule(configMaps.GroupResource(), "*"))
	in := func(name string) {
		r.target = func(ctx context.Context) context.Context {
			return duck.WithCluster(ctx, name, gateway.Config(account.Config()))
		}
	}
	in("edge")
	r.reaches("")
	expect(t, "the writes at home", r.writes(), []string{"patch shops parent 200"})
	expect(t, "the owners", r.get(r.in(configMaps), "a").GetOwnerReferences(), nil)
	expect(t, "the finalizers", r.parent().GetFinalizers(), []string{labelKey})
	r.patch(r.in(configMaps), "a", "{metadata: {annotations: null}}")
	r.does(apply.Repaired, "a")

	in("other")
	r.fails("OtherCluster", `"edge"`, `"other"`)
	r.target = nil
	r.fails("OtherCluster", "own cluster")
	r.deleteParent(metav1.DeletePropagationBackground)
	r.fails("OtherCluster", "Abandon")

	in("edge")
	gateway.SetDown(true)
	r.fails("Unavailable", `"edge"`)
	expect(t, "the children meanwhile", r.names(r.in(configMaps)), []string{"a", "b"})
	gateway.SetDown(false)
	becomes(t, "the outcome of a retry", "", r.pass)
	expect(t, "the children in the end", r.names(r.in(configMaps)), nil)
}

func TestASetStaysInItsParentsNamespace(t *testing.T) {
	r := newRig(t, nil)
	for _, outside := range []apply.Object{clusterRole("x"), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "x"}}} {
		r.declare = func() []apply.Object { return children(configMap("inside"), outside) }
		r.fails("Refused", "apply.Anywhere()")
		expect(t, "whether it is ErrRefused", errors.Is(r.err, duck.ErrRefused), true)
	}
	expect(t, "writes", r.writes(), nil)
}

func TestAContextThatNamesNoTenantDoesNotUndoThatOfTheSet(t *testing.T) {
	r, _ := tenantRig(t, nil)
	must(t, r.tracker.Observe(r.ctx, r.key, func(ctx context.Context) error {
		r.err = apply.NewSet(r.target(ctx), setName, r.parent()).Sync(ctx, configMap("a"))
		return nil
	}))
	expect(t, "whether it has failed", r.err != nil, true)
	expect(t, "ConfigMaps", r.names(r.in(configMaps)), nil)
}
