package envbinding

import (
	"slices"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/duckwatch/duckwatch/pkg/apis/duckwatch/v1alpha1"
)

func TestStalePassBindsNoSubjectThatTheStatusHasForgotten(t *testing.T) {
	s := newServer(t, objects{binding(converged(one)), database("one"), configMap("one")})
	check(t, s.pass())
	if kinds := s.binding().Status.SubjectKinds; len(kinds) > 0 {
		t.Fatalf("the missing subject is still recorded: %v", kinds)
	}

	s.create(deployments, "Deployment", deployment("web"))
	if err := s.stalePass(); err == nil || len(s.used()) > 0 {
		t.Errorf("the stale pass bound the subject to %q and returned %v, want only a retry", s.used(), err)
	}

	check(t, s.pass())
	if kinds := s.binding().Status.SubjectKinds; len(kinds) != 1 || !slices.Equal(s.used(), []string{one}) {
		t.Errorf("the subject uses %q and is recorded as %v", s.used(), kinds)
	}
}

func TestStalePassDeletesNoLastGoodValues(t *testing.T) {
	// With no delay, no later pass could cancel a deletion.
	atOnce := func(b *v1alpha1.EnvBinding) { b.Spec.RetainFor = &metav1.Duration{} }
	s := newServer(t, objects{binding(selecting, converged(one), recorded(), atOnce), database("one"), configMap("one")})
	s.setStatus(`null`)
	check(t, s.pass())
	s.setStatus(`{"endpoint":"two"}`)
	check(t, s.pass())

	s.setStatus(`null`)
	if err := s.stalePass(); err == nil {
		t.Error("the stale pass is not retried")
	}
	check(t, s.pass())
	if last := s.binding().Status.ConfigMapName; last != two || !slices.Equal(s.configMaps(), []string{two}) {
		t.Errorf("the status names %s and the ConfigMaps are %q, want only %s", last, s.configMaps(), two)
	}
}
