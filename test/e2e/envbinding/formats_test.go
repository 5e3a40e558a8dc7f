//go:build upgrade

package envbinding_test

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/duckwatch/duckwatch/internal/testenv"
)

// A mode is one way to bind the workload "web", in a namespace of its own.
type mode struct {
	name string
	kind testenv.CRD
	// containers are those of the manifest, and spec is the binding's, with the subject's kind left out.
	containers, spec string
	// want is what the first container gets, where VALUE stands for what the source has.
	want vars
	// meanwhile is what another writer does after the binding, while no controller runs.
	meanwhile func(*shop)
}

// A bound is a mode, set up.
type bound struct {
	mode
	*shop
	original *unstructured.Unstructured
}

func TestEachStoredFormatIsTakenOverFromItsOwnController(t *testing.T) {
	apps, _ := workloadKind(t)
	installed.Apply(t, "impersonation.yaml")
	t.Cleanup(func() {
		check(t, env.Kube.RbacV1().ClusterRoleBindings().Delete(context.WithoutCancel(t.Context()), "duckwatch-controller-impersonation", metav1.DeleteOptions{}))
	})
	const (
		url    = "{name: DB_URL, " + fromOrders + ", fieldPath: .status.endpoint}"
		secret = "{name: PASSWORD, " + fromOrders + ", fieldPath: .status.binding.name, secretKey: password}"
		mine   = "{name: app, image: app, env: [{name: MINE, value: $(DB_URL)}]}"
	)
	plain, both := vars{"DB_URL": "VALUE"}, vars{"DB_URL": "VALUE", "PASSWORD": "VALUE"}
	first := []mode{
		{name: "by name", kind: deployments, containers: plainApp + ", {name: side, image: side}", want: plain},
		{name: "by selector", kind: deployments, containers: plainApp, spec: "subject: {name: '', selector: {matchLabels: {tier: front}}}", want: plain},
		{name: "beside the user's envFrom", kind: deployments, containers: appWith("a"), want: plain},
		{name: "expanded by the user", kind: deployments, containers: mine, want: vars{"DB_URL": "VALUE", "MINE": "VALUE"}},
		{name: "StatefulSet", kind: testenv.CRD{Group: "apps", Kind: "StatefulSet"}, containers: plainApp, want: plain},
		{name: "DaemonSet", kind: testenv.CRD{Group: "apps", Kind: "DaemonSet"}, containers: plainApp, want: plain},
		{name: "custom kind", kind: apps, containers: appWith("a"), want: plain},
	}
	second := append([]mode{
		{name: "EnvFrom", kind: deployments, containers: appWith("a"), spec: "inject: EnvFrom", want: plain},
		{name: "Env", kind: deployments, containers: mine, spec: "inject: Env", want: vars{"DB_URL": "VALUE", "MINE": "VALUE"}},
		{name: "Env in a custom kind", kind: apps, containers: plainApp, spec: "inject: Env, env: [" + url + ", " + secret + "]", want: both},
		{name: "Env behind the user's", kind: deployments, containers: plainApp, spec: "inject: Env", want: vars{"DB_URL": "VALUE", "MINE": "x"},
			meanwhile: func(s *shop) {
				s.patch(deployments, "web", types.JSONPatchType, []byte(`[{"op":"add","path":"/spec/template/spec/containers/0/env/0","value":{"name":"MINE","value":"x"}}]`))
			}},
		{name: "one container", kind: deployments, containers: plainApp + ", {name: side, image: side}", spec: "containers: [app]", want: plain},
		{name: "CronJob", kind: cronJobs, want: plain},
		{name: "defaults and optionals", kind: deployments, containers: plainApp, want: vars{"DB_URL": "VALUE", "REGION": "eu"},
			spec: fmt.Sprintf("env: [%s, {name: REGION, %s, fieldPath: .status.no, default: eu}, {name: ZONE, %[2]s, fieldPath: .status.no, optional: true}]", url, fromOrders)},
		{name: "secretKey", kind: deployments, containers: plainApp, spec: "env: [" + url + ", " + secret + "]", want: both},
		{name: "only a secretKey", kind: deployments, containers: plainApp, spec: "inject: Env, env: [" + secret + "]", want: vars{"PASSWORD": "VALUE"}},
		{name: "the user's own secretKeyRef", kind: deployments, containers: strings.Replace(ownPassword, "first", "two", 1),
			spec: "inject: Env, env: [" + url + ", " + secret + "]", want: vars{"DB_URL": "VALUE", "PASSWORD": "two"}},
		{name: "as an account", kind: deployments, containers: plainApp, spec: "serviceAccountName: binder, env: [" + url + ", " + secret + "]", want: both},
	}, first...)

	t.Run("Format1", func(t *testing.T) { upgrade(t, "37e5059330893811cf0b7b929ac6cf1c87b8581e", first) })
	t.Run("Format2", func(t *testing.T) {
		upgrade(t, "327190b2bc91f396a37da031d14c2fdc4f6b619e", second, "--allow-secret-keys")
	})
}

func upgrade(t *testing.T, commit string, modes []mode, flags ...string) {
	source := env.Checkout(t, commit)
	install(t, source, false)
	old := env.Exec(t, testenv.Command{
		Path: env.BuildIn(t, source, "./cmd/controller"),
		Args: append(flags, "--disable-ha", "--kubeconfig", env.Kubeconfig(t, installed.Identity.Config())),
	})
	var all []bound
	for _, m := range modes {
		all = append(all, setUp(t, m))
	}
	each := func(step func(bound)) {
		t.Helper()
		for _, b := range all {
			step(b)
		}
	}
	flow := func(value string) {
		t.Helper()
		each(func(b bound) {
			b.put(databases, "orders", fmt.Sprintf("status: {endpoint: %s, binding: {name: %[1]s}}", value))
		})
		each(func(b bound) { testenv.Eventually(t, func() error { return b.has(value) }) })
	}
	flow("one")
	each(func(b bound) { b.waitReady("web", "") })
	superseded := map[string]string{}
	each(func(b bound) { superseded[b.name] = b.binding("web").Status.ConfigMapName })
	flow("two")
	each(func(b bound) { b.waitScheduled(superseded[b.name], true) })
	old.Stop(t)

	stored := map[string]state{}
	each(func(b bound) {
		if b.meanwhile != nil {
			b.meanwhile(b.shop)
		}
		stored[b.name] = b.state()
	})
	root, err := testenv.Root()
	check(t, err)
	install(t, root, true)
	start(t, env.Proxy(t), append(flags, "--disable-ha")...)

	each(func(b bound) {
		// This edit shows when a pass has ended, and changes nothing else.
		b.merge(bindingResource, "web", "spec: {retainFor: 600s}")
		b.waitReady("web", "")
		if b.kind.Kind == "App" { // the controller may not see its old pods, so it cancels the deletion
			b.waitScheduled(superseded[b.name], false)
			stored[b.name].Deadlines[superseded[b.name]] = ""
		}
		if diff := cmp.Diff(stored[b.name], b.state()); diff != "" {
			t.Errorf("%s has changed with the upgrade (-stored +now):\n%s", b.name, diff)
		}
	})

	flow("three")
	each(func(b bound) {
		b.waitReady("web", "")
		if rolls := b.state().Generation - stored[b.name].Generation; rolls != 1 {
			t.Errorf("%s has taken %d rolls for one change", b.name, rolls)
		}
		b.delete(bindingResource, "web")
	})
	each(func(b bound) {
		b.waitGone(bindingResource, "web")
		b.waitConfigMaps()
		now := b.get(b.kind, "web")
		if diff := cmp.Diff(b.original.Object["spec"], now.Object["spec"]); diff != "" && b.meanwhile == nil {
			t.Errorf("%s differs after unbinding (-original +now):\n%s", b.name, diff)
		}
		if text, _ := now.MarshalJSON(); strings.Contains(string(text), "duckwatch") || strings.Contains(string(text), "configMap") {
			t.Errorf("%s has a trace of the binding: %s", b.name, text)
		}
	})
}

// install applies the CRD and the rights of a source tree, and waits until the server uses that CRD.
func install(t *testing.T, source string, current bool) {
	t.Helper()
	root, err := testenv.Root()
	check(t, err)
	config, err := filepath.Rel(filepath.Join(root, "config"), filepath.Join(source, "config"))
	check(t, err)
	installed.Apply(t, config+"/crd/duckwatch.dev_envbindings.yaml", config+"/rbac.yaml", config+"/opt-in/workloads.yaml")

	s, probe := newShop(t), newBinding("probe", named("web"), dbURL)
	probe.Spec.Env[0].Name = "a:b" // only the present CRD takes this name with no inject
	testenv.Eventually(t, func() error {
		_, err := s.bindings.Create(s.ctx, probe, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		if (err == nil) != current || installed.Identity.Can(t, "list", jobs.Resource(), "", "") != current {
			return fmt.Errorf("the configuration of %s is not in force (%v)", source, err) //nolint:errorlint // it may be nil
		}
		return nil
	})
}

func setUp(t *testing.T, m mode) bound {
	t.Helper()
	s := newShop(t)
	t.Logf("%s is in namespace %s", m.name, s.namespace)
	for _, name := range []string{"one", "two", "three"} {
		s.putSecret(name, name)
	}
	if strings.Contains(m.spec, "serviceAccountName") {
		env.ServiceAccount(t, s.namespace, "binder").Grant(t, s.namespace, testenv.Rule(databases.Resource()), writable(m.kind), testenv.Rule(secrets))
	}
	if m.kind.Kind == "CronJob" {
		s.createCronJob()
	} else {
		s.patch(m.kind, "web", types.ApplyPatchType, s.manifest(m.kind, "web", "", m.containers))
	}
	b := bound{m, s, s.get(m.kind, "web")}
	if !strings.Contains(m.spec, "subject") {
		m.spec = fmt.Sprintf("subject: {apiVersion: %s, kind: %s, name: web}, %s", m.kind.APIVersion(), m.kind.Kind, m.spec)
	}
	s.bindWith("web", m.spec)
	return b
}

// has fails unless the workload's first container gets the variables of a value.
func (b bound) has(value string) error {
	var app corev1.Container
	if b.kind.Kind == "CronJob" {
		app = b.jobTemplate().Template.Spec.Containers[0]
	} else {
		app = b.pod(b.kind.GVR(), "web").Containers[0]
	}
	got, err := installed.Environment(b.ctx, b.namespace, app)
	want := vars{}
	for name, text := range b.want {
		want[name] = strings.ReplaceAll(text, "VALUE", value)
	}
	if b.meanwhile != nil && value != "three" {
		delete(want, "MINE") // it has yet to be added
	}
	if diff := cmp.Diff(want, got); err == nil && diff != "" {
		err = fmt.Errorf("%s gets other variables (-want +got):\n%s", b.name, diff)
	}
	return err
}

// A state is what an upgrade must leave as it is.
type state struct {
	Generation int64
	Spec       any
	ConfigMap  string
	// Deadlines has the record of each ConfigMap's deletion, if any.
	Deadlines vars
}

func (b bound) state() state {
	workload := b.get(b.kind, "web")
	now := state{workload.GetGeneration(), workload.Object["spec"], b.binding("web").Status.ConfigMapName, vars{}}
	list, err := b.configMaps.List(b.ctx, metav1.ListOptions{})
	check(b.t, err)
	for _, configMap := range list.Items {
		now.Deadlines[configMap.Name] = configMap.Annotations[childKey]
	}
	return now
}
