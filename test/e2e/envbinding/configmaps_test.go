package envbinding_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/duckwatch/duckwatch/internal/testenv"
	"github.com/duckwatch/duckwatch/pkg/apis/duckwatch/v1alpha1"
)

func supersededConfigMapStaysForRetainFor(t *testing.T, s *shop) {
	s.deploy("web", "")
	s.setEndpoint("one")
	s.bind("web", named("web"), dbURL)
	first := s.waitBound("web", "one")
	original, err := s.configMaps.Get(s.ctx, first, metav1.GetOptions{})
	check(t, err)
	if !*original.Immutable || !metav1.IsControlledBy(original, s.binding("web")) || !slices.Contains(original.Finalizers, childKey) {
		t.Errorf("the ConfigMap is not immutable, owned and protected: %+v", original)
	}

	s.setEndpoint("two")
	second := s.waitBound("web", "two")
	s.waitScheduled(first, true)

	s.setEndpoint("one")
	s.waitBound("web", "one")
	s.waitScheduled(second, true)
	returned, err := s.configMaps.Get(s.ctx, first, metav1.GetOptions{})
	check(t, err)
	if _, scheduled := returned.Annotations[childKey]; scheduled || returned.UID != original.UID {
		t.Errorf("values that came back did not cancel the deletion: %+v", returned.ObjectMeta)
	}

	const retainFor = 2 * time.Second
	s.merge(bindingResource, "web", fmt.Sprintf("spec: {retainFor: %v}", retainFor))
	s.waitConfigMaps(first)
	changed := time.Now()
	s.setEndpoint("three")
	s.waitConfigMaps(s.waitBound("web", "three"))
	if lasted := time.Since(changed); lasted < retainFor {
		t.Errorf("the superseded ConfigMap lasted %v, want %v", lasted, retainFor)
	}

	// A rollback to a ConfigMap that is gone is rolled forward again.
	s.merge(deploymentResource, "web", "spec: {template: {spec: {containers: [{name: app, image: old, envFrom: [{configMapRef: {name: "+first+"}}]}]}}}")
	s.waitEnv("web", vars{"DB_URL": "three"})
}

func configMapInUseSurvivesDeletion(t *testing.T, s *shop) {
	s.deploy("web", "")
	s.setEndpoint("one")
	s.bind("web", named("web"), dbURL)
	name := s.waitBound("web", "one")

	s.merge(configMapResource, name, "metadata: {finalizers: null, labels: {"+childKey+": null}}")
	testenv.Eventually(t, func() error {
		configMap, err := s.configMaps.Get(s.ctx, name, metav1.GetOptions{})
		if err == nil && (configMap.Labels[childKey] != "active" || len(configMap.Finalizers) == 0) {
			err = fmt.Errorf("the ConfigMap is not protected again: %+v", configMap.ObjectMeta)
		}
		return err
	})

	s.delete(configMapResource, name)
	s.merge(bindingResource, "web", "spec: {retainFor: 1h}")
	s.waitReady("web", "")
	check(t, s.checkEnv(deploymentResource, "web", vars{"DB_URL": "one"}))

	s.merge(configMapResource, name, "metadata: {finalizers: null}")
	s.waitEnv("web", vars{"DB_URL": "one"})

	s.delete(configMapResource, name)
	s.setEndpoint("two")
	s.waitConfigMaps(s.waitBound("web", "two"))
}

func foreignConfigMapIsLeftAlone(t *testing.T, s *shop) {
	s.deploy("web", "")
	s.setEndpoint("one")
	s.bind("web", named("web"), dbURL)
	s.merge(bindingResource, "web", "spec: {retainFor: 0s}")
	name := s.waitBound("web", "one")
	s.setEndpoint("two")
	s.waitConfigMaps(s.waitBound("web", "two"))

	foreign, err := s.configMaps.Create(s.ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}, Data: vars{"DB_URL": "theirs"}}, metav1.CreateOptions{})
	check(t, err)
	s.setEndpoint("one")
	s.waitReady("web", "BindFailed", name, "taken")
	check(t, s.checkEnv(deploymentResource, "web", vars{"DB_URL": "two"}))
	after, err := s.configMaps.Get(s.ctx, name, metav1.GetOptions{})
	check(t, err)
	if diff := cmp.Diff(foreign, after); diff != "" {
		t.Errorf("the foreign ConfigMap changed:\n%s", diff)
	}

	s.delete(configMapResource, name)
	s.waitEnv("web", vars{"DB_URL": "one"})
}

func bindingThatFeedsItselfIsStopped(t *testing.T, s *shop) {
	s.setEndpoint("one")
	s.deploy("web", "")
	itself := v1alpha1.Source{APIVersion: "duckwatch.dev/v1alpha1", Kind: "EnvBinding", Name: "web"}
	s.bind("web", named("web"), dbURL, v1alpha1.EnvVar{Name: "VERSION", From: itself, FieldPath: ".metadata.resourceVersion"})
	s.waitReady("web", "FeedsItself", "VERSION")

	s.merge(bindingResource, "web", "spec: {retainFor: 0s, env: [{name: DB_URL, from: {apiVersion: apps/v1, kind: Deployment, name: web}, fieldPath: .metadata.name}]}")
	s.waitConfigMaps(s.waitBound("web", "web"))
}

func aStalledRolloutKeepsItsConfigMap(t *testing.T, s *shop) {
	setStatus := func(updated int) {
		_, err := s.deployments.Patch(s.ctx, "web", types.MergePatchType, fmt.Appendf(nil, `{"status":{"replicas":2,"updatedReplicas":%d}}`, updated), metav1.PatchOptions{}, "status")
		check(t, err)
	}
	first := s.bindTwice("web")
	s.waitScheduled(first[0], true)
	setStatus(1) // the status shows the old pods only now
	s.waitScheduled(first[0], false)

	s.merge(bindingResource, "web", "spec: {retainFor: 0s}")
	s.setEndpoint("three")
	third := s.waitBound("web", "three")
	s.settle()
	s.settle()
	s.waitConfigMaps(append(first, third)...)
	setStatus(2)
	s.waitConfigMaps(third)
}

func configMapsThatLostTheirOwnerAreAdopted(t *testing.T, s *shop) {
	s.deploy("web", "")
	s.setEndpoint("one")
	s.bindWith("web", "inject: EnvFrom, retainFor: 0s")
	name := s.waitBound("web", "one")
	s.merge(configMapResource, name, "metadata: {ownerReferences: null}")
	_, err := s.bindings.Patch(s.ctx, "web", types.MergePatchType, []byte(`{"status":null}`), metav1.PatchOptions{}, "status")
	check(t, err)
	entry := "{configMapRef: {name: " + name + "}}"
	s.merge(deploymentResource, "web", "spec: {template: {spec: {containers: [{name: app, image: app, envFrom: ["+entry+", "+entry+"]}]}}}")
	s.settle()

	s.setEndpoint("two")
	s.waitConfigMaps(s.waitBound("web", "two"))
	if entries := s.pod(deploymentResource, "web").Containers[0].EnvFrom; len(entries) != 1 {
		t.Errorf("the entries are %v", entries)
	}
}

func deletionWaitsWhileTheSubjectsKindIsNotServed(t *testing.T, s *shop) {
	apps := env.InstallCRD(t, testenv.CRD{Kind: "App", Plural: "applications"})
	optInWorkload(t, apps)
	s.put(apps, "web", template)
	s.setEndpoint("one")
	s.bind("web", custom(apps, "web"), dbURL)
	name := s.waitBound("web", "one")
	serve := func(served bool) {
		env.EditCRD(t, apps.Name(), func(crd *apiextensionsv1.CustomResourceDefinition) { crd.Spec.Versions[0].Served = served })
	}

	serve(false)
	s.waitReady("web", "UnknownKind")
	s.delete(bindingResource, "web")
	s.waitEvent("UnbindFailed", "serves no version")
	s.waitConfigMaps(name)
	serve(true)
	s.waitGone(bindingResource, "web")
	check(t, s.checkEnv(apps.GVR(), "web", nil))
	s.waitConfigMaps()
}
