package envbinding_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/yaml"

	"github.com/duckwatch/duckwatch/internal/testenv"
	"github.com/duckwatch/duckwatch/internal/testenv/shipped"
	"github.com/duckwatch/duckwatch/pkg/apis/duckwatch/v1alpha1"
)

func readyNamesEachFailure(t *testing.T, s *shop) {
	apps, _ := workloadKind(t)
	regions := env.InstallCRD(t, testenv.CRD{Kind: "Region", ClusterScoped: true})
	pruning := testenv.CRD{Group: env.Group(), Kind: "Strict"}
	definition := pruning.Definition()
	strict := new(apiextensionsv1.JSONSchemaProps)
	check(t, yaml.Unmarshal([]byte(`{type: object, properties: {spec: {type: object, properties: {template: {type: object, properties: {spec: {type: object,
		properties: {containers: {type: array, items: {type: object, properties: {name: {type: string}}}}}}}}}}}}`), strict))
	definition.Spec.Versions[0].Schema.OpenAPIV3Schema = strict
	env.InstallDefinitions(t, definition)
	optInWorkload(t, pruning)
	installed.OptIn(t, shipped.AnyKind, testenv.Rule(regions.Resource()))
	installed.Identity.Grant(t, s.namespace, testenv.Rule(schema.GroupResource{Resource: "secrets"}))

	s.deploy("web", "")
	s.put(databases, "orders", `status: {endpoint: one, nul: "a\0b", address: 7, large: `+strings.Repeat("x", 128<<10)+"}")
	s.put(databases, "bare", "spec: {}")
	s.put(apps, "odd", "spec: {template: {spec: {containers: none}}}")
	s.put(apps, "empty", "spec: {}")
	s.put(pruning, "web", template)

	builtIn := func(apiVersion, kind string) v1alpha1.EnvVar {
		return v1alpha1.EnvVar{Name: "V", From: v1alpha1.Source{APIVersion: apiVersion, Kind: kind, Name: "x"}, FieldPath: ".data"}
	}
	path := func(path string) v1alpha1.EnvVar { return field("V", databases, "orders", path) }
	elsewhere, foreign := dbURL, named("web")
	elsewhere.From.Namespace, foreign.Namespace = "default", "default"

	web := named("web")
	cases := []struct {
		reason, word string
		subject      v1alpha1.Subject
		env          []v1alpha1.EnvVar
	}{
		{"NotFound", "missing", web, list(field("V", databases, "missing", ".status"))},
		{"NotFound", "missing", named("missing"), list(dbURL)},
		{"UnknownKind", `"Deployment"`, web, list(builtIn("apps/v1", "deployments"))},
		{"UnknownKind", `"Deployment"`, v1alpha1.Subject{APIVersion: "apps/v1", Kind: "deployment", Name: "web"}, list(dbURL)},
		{"Forbidden", "pods", web, list(builtIn("v1", "Pod"))},
		{"Forbidden", "jobs", v1alpha1.Subject{APIVersion: "batch/v1", Kind: "Job", Name: "web"}, list(dbURL)},
		{"Unavailable", "watch", web, list(builtIn("v1", "Binding"))},
		{"Misfit", "address", web, list(path(""))},
		{"Misfit", "NUL", web, list(path(".status.nul"))},
		{"Misfit", "containers", custom(apps, "odd"), list(dbURL)},
		{"Misfit", "containers", custom(apps, "empty"), list(dbURL)},
		{"FieldMissing", ".status.nothing", web, list(dbURL, path(".status.nothing"))},
		{"FieldMissing", "address not set", web, list(field("V", databases, "bare", ""))},
		{"InvalidReference", ".status[", web, list(path(".status["))},
		{"Refused", "Secret", web, list(builtIn("v1", "Secret"))},
		{"Refused", "Region", web, list(field("V", regions, "eu", ".spec"))},
		{"Refused", "default", web, list(elsewhere)},
		{"Refused", "default", foreign, list(dbURL)},
		{"Misfit", "128 KiB", web, list(path(".status.large"))},
		{"BindFailed", "/env;", custom(pruning, "web"), list(dbURL)},
	}
	for i, c := range cases {
		s.bind(fmt.Sprint("case-", i), c.subject, c.env...)
	}
	for i, c := range cases {
		s.waitReady(fmt.Sprint("case-", i), c.reason, c.word)
	}
	check(t, s.checkEnv(deploymentResource, "web", nil))

	// None of these failures may hold up a deletion.
	for i := range cases {
		s.delete(bindingResource, fmt.Sprint("case-", i))
	}
	for i := range cases {
		s.waitGone(bindingResource, fmt.Sprint("case-", i))
	}
	s.waitConfigMaps()
}

func list(variables ...v1alpha1.EnvVar) []v1alpha1.EnvVar { return variables }

func lastGoodValuesOutliveTheSource(t *testing.T, s *shop) {
	bound := vars{"DB_URL": "one"}
	s.setEndpoint("one")
	s.deploy("stays", "front")
	s.deploy("leaves", "front")
	s.bind("front", labelled("front"), dbURL)
	s.merge(bindingResource, "front", "spec: {retainFor: 0s}")
	s.waitBound("front", "one")

	s.delete(databases.GVR(), "orders")
	s.waitReady("front", "NotFound")
	s.deploy("joins", "front")
	s.merge(deploymentResource, "leaves", "metadata: {labels: null}")
	s.waitEnv("joins", bound)
	s.waitEnv("leaves", nil)
	check(t, s.checkEnv(deploymentResource, "stays", bound))

	s.setEndpoint("two")
	s.waitConfigMaps(s.waitBound("front", "two"))
}

func rejectedPatchIsRetried(t *testing.T, s *shop) {
	apps := env.InstallCRD(t, testenv.CRD{Kind: "App"})
	installed.Identity.Grant(t, s.namespace, testenv.Rule(apps.Resource()))
	patching := installed.Identity.Grant(t, s.namespace, testenv.Rule(apps.Resource(), "patch"))
	s.put(apps, "web", template+"\nstatus: {replicas: 1, updatedReplicas: 1}")
	s.setEndpoint("one")
	s.bind("web", custom(apps, "web"), dbURL)
	s.merge(bindingResource, "web", "spec: {retainFor: 0s}")
	first := s.waitBound("web", "one")

	// The ConfigMap in use stays, however often it is superseded.
	patching.Revoke(t)
	for _, endpoint := range []string{"two", "three"} {
		previous := s.binding("web").Status.ConfigMapName
		s.setEndpoint(endpoint)
		testenv.Eventually(t, func() error {
			if s.binding("web").Status.ConfigMapName == previous {
				return errors.New("the new values are not published")
			}
			return nil
		})
		s.waitReady("web", "BindFailed", "forbidden", "patch")
		s.waitConfigMaps(first, s.binding("web").Status.ConfigMapName)
	}
	check(t, s.checkEnv(apps.GVR(), "web", vars{"DB_URL": "one"}))

	installed.Identity.Grant(t, s.namespace, testenv.Rule(apps.Resource(), "patch"))
	s.waitConfigMaps(s.waitBound("web", "three"))
	check(t, s.checkEnv(apps.GVR(), "web", vars{"DB_URL": "three"}))
}

func finalizesWhateverWentFirst(t *testing.T, s *shop) {
	caches := env.InstallCRD(t, testenv.CRD{Kind: "Cache"})
	queues := env.InstallCRD(t, testenv.CRD{Kind: "Queue"})
	installed.OptIn(t, shipped.AnyKind, testenv.Rule(caches.Resource()))
	revokeQueues := installed.OptIn(t, shipped.AnyKind, testenv.Rule(queues.Resource()))
	apps, revokeApps := workloadKind(t)
	s.setEndpoint("one")
	s.put(caches, "x", "spec: {}")
	s.put(queues, "x", "spec: {}")
	s.put(apps, "web", template)
	s.deploy("web", "")
	s.deploy("doomed", "")

	bindings := []*v1alpha1.EnvBinding{
		newBinding("source", named("web"), dbURL),
		newBinding("source-kind", named("web"), field("CACHE", caches, "x", ".kind")),
		newBinding("source-right", named("web"), field("QUEUE", queues, "x", ".kind")),
		newBinding("subject", named("doomed"), dbURL),
		newBinding("subject-kind-and-right", custom(apps, "web"), dbURL),
	}
	for _, b := range bindings {
		s.bind(b.Name, b.Spec.Subject, b.Spec.Env...)
		s.waitReady(b.Name, "")
	}

	env.RemoveCRD(t, caches)
	env.RemoveCRD(t, apps)
	revokeApps()
	revokeQueues()
	s.delete(databases.GVR(), "orders")
	s.delete(deploymentResource, "doomed")
	for _, b := range bindings {
		s.delete(bindingResource, b.Name)
	}
	for _, b := range bindings {
		s.waitGone(bindingResource, b.Name)
	}
	check(t, s.checkEnv(deploymentResource, "web", nil))
	s.waitConfigMaps()
}

func finalizingWaitsForTheRightToUnbind(t *testing.T, s *shop) {
	apps, revoke := workloadKind(t)
	s.put(apps, "web", template)
	s.setEndpoint("one")
	s.bind("web", custom(apps, "web"), dbURL)
	name := s.waitBound("web", "one")

	// The ConfigMap is deleted as the garbage collector would.
	revoke()
	check(t, s.bindings.Delete(s.ctx, "web", metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationForeground)}))
	s.delete(configMapResource, name)
	s.waitEvent("UnbindFailed", apps.Name())
	check(t, s.checkEnv(apps.GVR(), "web", vars{"DB_URL": "one"}))
	s.waitConfigMaps(name)

	optInWorkload(t, apps)
	s.waitConfigMaps()
	check(t, s.checkEnv(apps.GVR(), "web", nil))
	testenv.Eventually(t, func() error {
		if left := s.binding("web").Finalizers; !slices.Equal(left, []string{metav1.FinalizerDeleteDependents}) {
			return fmt.Errorf("the finalizers are %q, want only the garbage collector's", left)
		}
		return nil
	})
}

// The test does the namespace controller's work, since none runs.
func finalizesWhenTheRoleWentWithTheNamespace(t *testing.T, s *shop) {
	apps := env.InstallCRD(t, testenv.CRD{Kind: "App"})
	role := installed.Identity.Grant(t, s.namespace, testenv.Rule(apps.Resource(), "get", "list", "watch", "patch"))
	s.put(apps, "web", template)
	s.setEndpoint("one")
	s.bind("web", custom(apps, "web"), dbURL)
	name := s.waitBound("web", "one")

	check(t, env.Kube.CoreV1().Namespaces().Delete(s.ctx, s.namespace, metav1.DeleteOptions{}))
	role.Revoke(t)
	s.delete(apps.GVR(), "web")
	s.delete(configMapResource, name)
	s.delete(bindingResource, "web")
	s.waitGone(bindingResource, "web")
	s.waitConfigMaps()
}

func unbindsThroughAnotherVersion(t *testing.T, s *shop) {
	apps, _ := workloadKind(t, "v1", "v1beta1")
	old := apps
	old.Versions = []string{"v1beta1"}
	s.put(apps, "web", template)
	s.setEndpoint("one")
	s.bind("web", custom(old, "web"), dbURL)
	s.waitBound("web", "one")

	env.EditCRD(t, apps.Name(), func(crd *apiextensionsv1.CustomResourceDefinition) { crd.Spec.Versions[1].Served = false })
	s.waitReady("web", "UnknownKind")
	check(t, s.checkEnv(apps.GVR(), "web", vars{"DB_URL": "one"}))

	s.delete(bindingResource, "web")
	s.waitGone(bindingResource, "web")
	check(t, s.checkEnv(apps.GVR(), "web", nil))
}
