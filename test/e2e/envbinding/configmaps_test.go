package envbinding_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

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
	// With a large value beside it, the limit on bytes comes after a few rounds.
	s.setEndpoint(strings.Repeat("x", 900<<10))
	s.deploy("web", "")
	itself := v1alpha1.Source{APIVersion: "duckwatch.dev/v1alpha1", Kind: "EnvBinding", Name: "web"}
	s.bind("web", named("web"), dbURL, v1alpha1.EnvVar{Name: "VERSION", From: itself, FieldPath: ".metadata.resourceVersion"})
	s.waitReady("web", "BindFailed", "retainFor")

	s.merge(bindingResource, "web", "spec: {retainFor: 0s, env: [{name: DB_URL, from: {apiVersion: apps/v1, kind: Deployment, name: web}, fieldPath: .metadata.name}]}")
	s.waitConfigMaps(s.waitBound("web", "web"))
}
