package envbinding_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	applycorev1 "k8s.io/client-go/applyconfigurations/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/duckwatch/duckwatch/internal/testenv"
	"github.com/duckwatch/duckwatch/internal/testenv/proxy"
)

var (
	secrets  = corev1.Resource("secrets")
	password = "env: [{name: PASSWORD, " + fromOrders + ", fieldPath: .status.binding.name, secretKey: password}]"
)

func writable(kind testenv.CRD) rbacv1.PolicyRule {
	return testenv.Rule(kind.Resource(), "get", "list", "watch", "patch")
}

func (s *shop) putSecret(name, value string) {
	s.t.Helper()
	secret := applycorev1.Secret(name, s.namespace).WithData(map[string][]byte{"password": []byte(value)})
	_, err := env.Kube.CoreV1().Secrets(s.namespace).Apply(s.ctx, secret, metav1.ApplyOptions{FieldManager: "test"})
	check(s.t, err)
}

// withPassword makes a Deployment, and a Database that names its Secret.
func (s *shop) withPassword() *shop {
	s.deploy("web", "")
	s.putSecret("orders-db", "sesame-1")
	s.put(databases, "orders", "status: {binding: {name: orders-db}}")
	return s
}

func TestAccounts(t *testing.T) {
	s, controller := newShop(t).withPassword(), startAlone(t)
	s.bindWith("web", "serviceAccountName: binder")
	s.waitReady("web", "Forbidden", "grant impersonate on serviceaccounts")
	installed.Apply(t, "impersonation.yaml")
	t.Cleanup(func() {
		check(t, env.Kube.RbacV1().ClusterRoleBindings().Delete(s.ctx, "duckwatch-controller-impersonation", metav1.DeleteOptions{}))
	})
	s.waitReady("web", "Forbidden", "system:serviceaccount:"+s.namespace+":binder")

	runTogether(t, map[string]func(*testing.T, *shop){
		"TheAccountNeedsTheRightsAndTheControllerNone": theAccountNeedsTheRightsAndTheControllerNone,
		"DeletionFinishesAfterTheAccountHasGone":       deletionFinishesAfterTheAccountHasGone,
		"ARotationRolls":                               aRotationRolls,
		"ASecretNeedsAnAccountThatMayReadIt":           aSecretNeedsAnAccountThatMayReadIt,
	})
	for _, request := range controller.proxy.Requests(proxy.Resource("secrets")) {
		if request.As == "" || !strings.Contains(request.Accept, "as=PartialObjectMetadata") {
			t.Errorf("%v was made as %q, and accepts %s", request, request.As, request.Accept)
		}
	}
	if strings.Contains(controller.Log(), "sesame") {
		t.Error("a password is in the log")
	}
}

// bindAsAccount binds kinds on which the controller itself has no right.
func (s *shop) bindAsAccount() (apps testenv.CRD, grant *testenv.Grant) {
	s.t.Helper()
	apps, queues := env.InstallCRD(s.t, testenv.CRD{Kind: "App"}), env.InstallCRD(s.t, testenv.CRD{Kind: "Queue"})
	s.put(apps, "web", template)
	s.put(queues, "jobs", "status: {url: one}")
	grant = env.ServiceAccount(s.t, s.namespace, "binder").Grant(s.t, s.namespace, writable(apps), testenv.Rule(queues.Resource()))
	binding := newBinding("web", custom(apps, "web"), field("DB_URL", queues, "jobs", ".status.url"))
	binding.Spec.ServiceAccountName = "binder"
	_, err := s.bindings.Create(s.ctx, binding, metav1.CreateOptions{})
	check(s.t, err)
	s.waitBound("web", "one")
	check(s.t, s.checkEnv(apps.GVR(), "web", vars{"DB_URL": "one"}))
	return apps, grant
}

func theAccountNeedsTheRightsAndTheControllerNone(t *testing.T, s *shop) {
	apps, grant := s.bindAsAccount()

	// The controller may read Databases and patch Deployments, and the account may not.
	s.deploy("web", "")
	s.setEndpoint("one")
	s.bindWith("deputy", "serviceAccountName: binder")
	s.waitReady("deputy", "Forbidden", "databases")
	binder := env.ServiceAccount(t, s.namespace, "binder")
	binder.Grant(t, s.namespace, testenv.Rule(databases.Resource()), testenv.Rule(deployments.Resource()))
	s.waitReady("deputy", "BindFailed", binder.User, "patch")
	s.rollouts(0)

	grant.Revoke(t)
	s.delete(bindingResource, "web")
	s.waitEvent("UnbindFailed", apps.Name())
	binder.Grant(t, s.namespace, writable(apps))
	s.waitGone(bindingResource, "web")
	check(t, s.checkEnv(apps.GVR(), "web", nil))
}

func deletionFinishesAfterTheAccountHasGone(t *testing.T, s *shop) {
	apps, grant := s.bindAsAccount()
	left := s.binding("web").Status.ConfigMapName
	s.deploy("web", "")
	s.setEndpoint("one")
	other := env.ServiceAccount(t, s.namespace, "binder").Grant(t, s.namespace, testenv.Rule(databases.Resource()), writable(deployments))
	s.bindWith("opted-in", "serviceAccountName: binder")
	s.waitBound("opted-in", "one")

	grant.Revoke(t)
	other.Revoke(t)
	check(t, env.Kube.CoreV1().ServiceAccounts(s.namespace).Delete(s.ctx, "binder", metav1.DeleteOptions{}))
	for _, name := range []string{"web", "opted-in"} {
		s.delete(bindingResource, name)
		s.waitGone(bindingResource, name)
	}
	// The controller unbinds what it may, and leaves the rest able to start.
	check(t, s.checkEnv(deploymentResource, "web", nil))
	s.waitEvent("LeftBound", apps.Name())
	s.waitConfigMaps(left)
	check(t, s.checkEnv(apps.GVR(), "web", vars{"DB_URL": "one"}))
	testenv.Eventually(t, func() error {
		if configMap, err := s.configMaps.Get(s.ctx, left, metav1.GetOptions{}); err != nil || len(configMap.OwnerReferences)+len(configMap.Finalizers) > 0 {
			return errors.Join(fmt.Errorf("it is not an ordinary ConfigMap: %+v", configMap), err)
		}
		return nil
	})
}

func aRotationRolls(t *testing.T, s *shop) {
	s.withPassword()
	binder := env.ServiceAccount(t, s.namespace, "binder")
	binder.Grant(t, s.namespace, testenv.Rule(databases.Resource()), writable(deployments), testenv.Rule(secrets))
	original := s.deployment().Spec
	s.bindWith("web", "serviceAccountName: binder, inject: EnvFrom, "+password)
	waitRollouts := func(want int64) {
		t.Helper()
		testenv.Eventually(t, func() error {
			if got := s.deployment().Generation - 1; got < want {
				return fmt.Errorf("%d rollouts", got)
			}
			return nil
		})
		s.settle()
		s.rollouts(want)
	}
	waitRollouts(1)
	s.waitEnv("web", vars{"PASSWORD": "sesame-1"})
	s.putSecret("orders-db", "sesame-2")
	waitRollouts(2)
	s.merge(bindingResource, "web", "spec: {inject: Env}")
	waitRollouts(3)
	s.putSecret("orders-db", "sesame-3")
	waitRollouts(4)
	s.waitEvent("Rolled", "new values of PASSWORD")

	s.put(databases, "orders", "status: {binding: {name: not-yet}}")
	s.waitReady("web", "NotFound", "not-yet")
	s.waitEnv("web", vars{"PASSWORD": "sesame-3"})
	s.putSecret("not-yet", "sesame-4")
	waitRollouts(5)
	s.waitEnv("web", vars{"PASSWORD": "sesame-4"})

	s.delete(bindingResource, "web")
	s.waitGone(bindingResource, "web")
	if diff := cmp.Diff(original, s.deployment().Spec); diff != "" {
		t.Errorf("the Deployment (-original +now):\n%s", diff)
	}
}

func aSecretNeedsAnAccountThatMayReadIt(t *testing.T, s *shop) {
	s.withPassword().bindWith("web", password)
	s.waitReady("web", "Refused", "--allow-secret-keys")
	binder := env.ServiceAccount(t, s.namespace, "binder")
	binder.Grant(t, s.namespace, testenv.Rule(databases.Resource()), writable(deployments))
	s.merge(bindingResource, "web", "spec: {serviceAccountName: binder}")
	s.waitReady("web", "Refused", `"orders-db"`)
	s.rollouts(0)

	rule := testenv.Rule(secrets, "get")
	rule.ResourceNames = []string{"orders-db"}
	binder.Grant(t, s.namespace, rule)
	s.waitEnv("web", vars{"PASSWORD": "sesame-1"})
}

func TestAnAdminMayAllowAnySecretOrRequireAnAccount(t *testing.T) {
	s, controller := newShop(t).withPassword(), start(t, env.Proxy(t), "--disable-ha", "--allow-secret-keys")
	s.bindWith("web", password)
	s.bindWith("direct", "env: [{name: DIRECT, from: {apiVersion: v1, kind: Secret, name: orders-db}, secretKey: password}]")
	s.waitEnv("web", vars{"PASSWORD": "sesame-1", "DIRECT": "sesame-1"})

	// Without its annotation, an entry could not be told from the user's.
	pruning := testenv.CRD{Group: env.Group(), Kind: "Strict"}
	definition, strict := pruning.Definition(), new(apiextensionsv1.JSONSchemaProps)
	check(t, yaml.Unmarshal([]byte(`{type: object, properties: {spec: {type: object, properties: {template: {type: object, properties: {
		metadata: {type: object}, spec: {type: object, x-kubernetes-preserve-unknown-fields: true}}}}}}}`), strict))
	definition.Spec.Versions[0].Schema.OpenAPIV3Schema = strict
	env.InstallDefinitions(t, definition)
	optInWorkload(t, pruning)
	s.put(pruning, "web", template)
	s.bindWith("pruned", fmt.Sprintf("subject: {apiVersion: %s, kind: Strict, name: web}, %s", pruning.APIVersion(), password))
	s.waitReady("pruned", "BindFailed", "schema")
	check(t, s.checkEnv(pruning.GVR(), "web", nil))
	if requests := controller.proxy.Requests(proxy.Resource("secrets")); len(requests) > 0 {
		t.Errorf("the controller asked for Secrets: %v", requests)
	}

	controller.Stop(t)
	start(t, env.Proxy(t), "--disable-ha", "--require-service-account")
	s.waitReady("web", "Refused", "serviceAccountName")
	s.rollouts(2)
	s.delete(bindingResource, "web")
	s.waitEnv("web", vars{"DIRECT": "sesame-1"})
}
