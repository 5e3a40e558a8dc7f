package envbinding_test

import (
	"errors"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/duckwatch/duckwatch/internal/testenv"
	"github.com/duckwatch/duckwatch/pkg/apis/duckwatch/v1alpha1"
)

func TestRestartOverConvergedObjectsWritesNothing(t *testing.T) {
	s, first := newShop(t), startAlone(t)
	pod := v1alpha1.EnvVar{Name: "POD", From: v1alpha1.Source{APIVersion: "v1", Kind: "Pod", Name: "x"}, FieldPath: ".kind"}
	missing := field("MISSING", databases, "missing", ".kind")
	s.deploy("web", "front")
	s.setEndpoint("one")
	s.bind("named", named("web"), dbURL)
	superseded := s.waitBound("named", "one")
	s.setEndpoint("two")
	s.waitScheduled(superseded, true)
	s.bind("selected", labelled("front"), dbURL)
	s.bind("no-subject", named("missing"), dbURL)
	s.bind("unknown", named("web"), field("X", testenv.CRD{Group: env.Group(), Kind: "Nothing"}, "x", ".kind"))
	s.bind("two-failures", named("web"), pod, missing)
	reasons := vars{"named": "", "selected": "", "no-subject": "NotFound", "unknown": "UnknownKind", "two-failures": "Forbidden"}
	for name, reason := range reasons {
		s.waitReady(name, reason)
	}
	first.Stop(t)

	second := startAlone(t)
	for name := range reasons {
		second.awaitPass(t, s.namespace, name)
	}
	// The old proxy saw writes, so this one would.
	second.Stop(t)
	if before, after := first.writes(s.namespace), second.writes(s.namespace); len(before) == 0 || len(after) > 0 {
		t.Errorf("%d writes before the restart, and after it: %v", len(before), after)
	}
}

func TestWhatChangedDuringDowntimeIsUnbound(t *testing.T) {
	s, first := newShop(t), startAlone(t)
	apps, _ := workloadKind(t)
	bound := vars{"DB_URL": "one"}
	s.setEndpoint("one")
	s.put(apps, "web", template)
	for _, name := range []string{"relabelled", "renamed", "deleted", "restored", "next"} {
		s.deploy(name, name)
	}
	for name, subject := range map[string]v1alpha1.Subject{
		"relabelled": labelled("relabelled"), "renamed": named("renamed"), "deleted": labelled("deleted"),
		"restored": named("restored"), "rekinded": custom(apps, "web"),
	} {
		s.bind(name, subject, dbURL)
		s.waitBound(name, "one")
	}
	orphan := s.binding("restored").Status.ConfigMapName
	first.Kill()

	s.merge(deploymentResource, "relabelled", "metadata: {labels: null}")
	s.merge(bindingResource, "renamed", "spec: {subject: {name: next}}")
	s.merge(bindingResource, "rekinded", "spec: {subject: {apiVersion: apps/v1, kind: Deployment, name: next}}")
	s.merge(bindingResource, "deleted", "spec: {subject: {selector: null, name: next}}")
	s.delete(bindingResource, "deleted")
	s.merge(bindingResource, "restored", "metadata: {finalizers: null}")
	s.delete(bindingResource, "restored")
	s.bind("restored", named("restored"), field("NEW", databases, "orders", ".status.endpoint"))

	startAlone(t)
	s.waitGone(bindingResource, "deleted")
	testenv.Eventually(t, func() error {
		released, err := s.configMaps.Get(s.ctx, orphan, metav1.GetOptions{})
		if err == nil && len(released.Finalizers) > 0 {
			err = errors.New("the ConfigMap of the binding that was forced away keeps its finalizer")
		}
		return errors.Join(err,
			s.checkEnv(deploymentResource, "relabelled", nil),
			s.checkEnv(deploymentResource, "renamed", nil),
			s.checkEnv(deploymentResource, "deleted", nil),
			s.checkEnv(apps.GVR(), "web", nil),
			s.checkEnv(deploymentResource, "next", bound),
			s.checkEnv(deploymentResource, "restored", vars{"NEW": "one"}))
	})
}

func TestTheSubjectOfAVanishedBindingIsUnboundBeforeItsConfigMapGoes(t *testing.T) {
	s, first := newShop(t), startAlone(t)
	apps, revoke := workloadKind(t)
	s.setEndpoint("one")
	s.put(apps, "web", template)
	s.deploy("web", "")
	s.bind("usual", named("web"), dbURL)
	s.bind("custom", custom(apps, "web"), dbURL)
	configMaps := vars{"usual": s.waitBound("usual", "one"), "custom": s.waitBound("custom", "one")}
	first.Kill()

	for name, configMap := range configMaps {
		s.merge(bindingResource, name, "metadata: {finalizers: null}")
		s.delete(bindingResource, name)
		s.delete(configMapResource, configMap) // as the garbage collector would
	}
	revoke()
	startAlone(t)
	s.waitEvent("CleanupFailed", apps.Name())
	s.waitConfigMaps(configMaps["custom"])
	check(t, errors.Join(s.checkEnv(deploymentResource, "web", nil), s.checkEnv(apps.GVR(), "web", vars{"DB_URL": "one"})))
	optInWorkload(t, apps)
	s.waitConfigMaps()
	check(t, s.checkEnv(apps.GVR(), "web", nil))
}
