package envbinding_test

import (
	"fmt"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"github.com/duckwatch/duckwatch/internal/testenv"
	"github.com/duckwatch/duckwatch/pkg/apis/duckwatch/v1alpha1"
)

var deployments = testenv.CRD{Group: "apps", Kind: "Deployment"}

// sync applies the workload "web" as a GitOps tool does, and fails on a conflict.
func (s *shop) sync(kind testenv.CRD, containers string) {
	s.t.Helper()
	object := &unstructured.Unstructured{}
	check(s.t, yaml.Unmarshal([]byte("spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: ["+containers+"]}}}"), &object.Object))
	object.SetGroupVersionKind(kind.GVK())
	object.SetName("web")
	_, err := env.Dynamic.Resource(kind.GVR()).Namespace(s.namespace).Apply(s.ctx, "web", object, metav1.ApplyOptions{FieldManager: "gitops"})
	check(s.t, err)
}

const plainApp = "{name: app, image: app}"

func appWith(secret string) string {
	return "{name: app, image: app, envFrom: [{secretRef: {name: " + secret + "}}]}"
}

// secretsOf returns the names in the envFrom of the workload "web".
func (s *shop) secretsOf(kind testenv.CRD) (names []string) {
	for _, source := range s.pod(kind.GVR(), "web").Containers[0].EnvFrom {
		if source.SecretRef != nil {
			names = append(names, source.SecretRef.Name)
		}
	}
	return names
}

func appliesBehaveAsIfNothingWereBound(t *testing.T, s *shop) {
	apps, _ := workloadKind(t)
	s.setEndpoint("one")
	for _, kind := range []testenv.CRD{deployments, apps} {
		expect := func(manifest string, want ...string) {
			t.Helper()
			if s.sync(kind, manifest); !slices.Equal(s.secretsOf(kind), want) {
				t.Fatalf("after the apply of %s, the %s has %q", manifest, kind.Kind, s.secretsOf(kind))
			}
		}
		expect(appWith("a"), "a")
		s.bindWith("web", fmt.Sprintf("inject: EnvFrom, subject: {apiVersion: %s, kind: %s, name: web}", kind.APIVersion(), kind.Kind))
		for _, step := range [][]string{{plainApp}, {appWith("b"), "b"}, {appWith("c"), "c"}} {
			s.settle()
			testenv.Eventually(t, func() error { return s.checkEnv(kind.GVR(), "web", vars{"DB_URL": "one"}) })
			s.settle()
			expect(step[0], step[1:]...)
		}
		testenv.Eventually(t, func() error { return s.checkEnv(kind.GVR(), "web", vars{"DB_URL": "one"}) })
		s.delete(bindingResource, "web")
		s.waitGone(bindingResource, "web")
		expect(plainApp)
	}
}

// The first release, or a crash between two patches, leaves the controller as envFrom's manager.
func aListThatWasTakenEarlierIsHandedBack(t *testing.T, s *shop) {
	s.sync(deployments, appWith("a"))
	s.setEndpoint("one")
	s.bindWith("web", "inject: EnvFrom")
	name := s.waitBound("web", "one")
	_, err := s.deployments.Patch(s.ctx, "web", types.JSONPatchType,
		fmt.Appendf(nil, `[{"op":"add","path":"/spec/template/spec/containers/0/envFrom","value":[{"configMapRef":{"name":%q}},{"secretRef":{"name":"a"}}]}]`, name),
		metav1.PatchOptions{FieldManager: "duckwatch-envbinding"})
	check(t, err)
	_, err = s.bindings.Patch(s.ctx, "web", types.MergePatchType, []byte(`{"status":{"boundSubjects":null}}`), metav1.PatchOptions{}, "status")
	check(t, err)
	s.waitCount("web", 1)
	s.rollouts(2)

	if s.sync(deployments, plainApp); len(s.secretsOf(deployments)) > 0 {
		t.Errorf("the dropped entry has stayed")
	}
}

func (s *shop) waitCount(name string, want int32) {
	s.t.Helper()
	testenv.Eventually(s.t, func() error {
		if status := s.binding(name).Status; status.BoundSubjects == nil || *status.BoundSubjects != want {
			return fmt.Errorf("want %d bound subjects in %+v", want, status)
		}
		return nil
	})
}

func injectEnvSurvivesSyncsAndSparesTheUsersVariables(t *testing.T, s *shop) {
	const theirs = "{name: app, image: app, env: [{name: MINE, value: $(DB_URL)}, {name: SHARED, value: theirs}]}"
	s.sync(deployments, theirs+", {name: side, image: side}")
	s.setEndpoint("one")
	binding := newBinding("web", named("web"), dbURL, field("SHARED", databases, "orders", ".kind"))
	binding.Spec.Inject = v1alpha1.InjectEnv
	_, err := s.bindings.Create(s.ctx, binding, metav1.CreateOptions{})
	check(t, err)
	s.waitBound("web", "one")
	s.sync(deployments, theirs+", {name: side, image: side}")
	s.settle()
	s.rollouts(1)

	s.sync(deployments, theirs)
	want := vars{"DB_URL": "one", "MINE": "one", "SHARED": "theirs"}
	check(t, s.checkEnv(deploymentResource, "web", want))
	if app := s.pod(deploymentResource, "web").Containers[0]; app.Env[0].Name != "DB_URL" || app.EnvFrom != nil {
		t.Errorf("the container is %+v", app)
	}
	for i, mode := range []string{"EnvFrom", "Env"} {
		s.merge(bindingResource, "web", "spec: {inject: "+mode+"}")
		s.waitReady("web", "")
		check(t, s.checkEnv(deploymentResource, "web", want))
		s.rollouts(int64(3 + i))
	}

	s.sync(deployments, plainApp)
	s.waitEnv("web", vars{"DB_URL": "one", "SHARED": "Database"})
	s.delete(bindingResource, "web")
	s.waitGone(bindingResource, "web")
	if d := s.deployment(); d.Spec.Template.Spec.Containers[0].Env != nil || slices.ContainsFunc(d.ManagedFields, func(e metav1.ManagedFieldsEntry) bool { return e.Manager != "gitops" }) {
		t.Errorf("the binding has left a trace: %+v", d)
	}
}

func aWriterThatRevertsIsNamedAndNotFought(t *testing.T, s *shop) {
	s.sync(deployments, appWith("a"))
	s.setEndpoint("one")
	s.bindWith("web", "inject: EnvFrom")
	reverts := 0
	testenv.Eventually(t, func() error {
		if d := s.deployment(); len(d.Spec.Template.Spec.Containers[0].EnvFrom) > 1 {
			d.Spec.Template.Spec.Containers[0].EnvFrom = []corev1.EnvFromSource{d.Spec.Template.Spec.Containers[0].EnvFrom[0]}
			if _, err := s.deployments.Update(s.ctx, d, metav1.UpdateOptions{FieldManager: "enforcer"}); err == nil {
				reverts++
			}
		}
		if reverts > 20 {
			t.Fatal("the workload was bound more than 20 times")
		}
		_, err := installed.CheckReady(s.ctx, s.namespace, "web", "Reverted")
		return err
	})
	s.waitReady("web", "Reverted", `"enforcer"`)
	s.waitCount("web", 0)

	s.merge(bindingResource, "web", "spec: {inject: Env}")
	s.waitEnv("web", vars{"DB_URL": "one"})
}
