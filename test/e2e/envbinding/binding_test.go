package envbinding_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/duckwatch/duckwatch/internal/testenv"
	"github.com/duckwatch/duckwatch/internal/testenv/shipped"
	"github.com/duckwatch/duckwatch/pkg/apis/duckwatch/v1alpha1"
)

func followsAKindItHasNoTypeFor(t *testing.T, s *shop) {
	caches := testenv.CRD{Group: env.Group(), Kind: "Cache"}
	s.deploy("web", "")
	s.bind("web", named("web"), field("URL", caches, "hot", ".status.url"))
	s.waitReady("web", "UnknownKind", "URL", "Cache")

	env.InstallCRD(t, caches)
	s.waitReady("web", "Forbidden", "watch", caches.Name(), installed.Identity.User)
	revoke := installed.OptIn(t, shipped.AnyKind, testenv.Rule(caches.Resource()))
	s.waitReady("web", "NotFound", "hot")

	for _, url := range []string{"one", "two"} {
		s.put(caches, "hot", "status: {url: "+url+"}")
		s.waitEnv("web", vars{"URL": url})
		s.waitReady("web", "")
	}

	revoke()
	s.waitReady("web", "Forbidden")
	s.put(caches, "hot", "status: {url: three}")
	check(t, s.checkEnv(deploymentResource, "web", vars{"URL": "two"}))
	installed.OptIn(t, shipped.AnyKind, testenv.Rule(caches.Resource()))
	s.waitEnv("web", vars{"URL": "three"})
	waitWatches(t, caches, 1)

	s.delete(bindingResource, "web")
	s.waitGone(bindingResource, "web")
	check(t, s.checkEnv(deploymentResource, "web", nil))
	s.waitConfigMaps()
	waitWatches(t, caches, 0)
}

func touchesNothingButItsOwnEntry(t *testing.T, s *shop) {
	theirs := corev1.EnvFromSource{SecretRef: &corev1.SecretEnvSource{LocalObjectReference: corev1.LocalObjectReference{Name: "theirs"}}}
	before := shipped.Deployment("web")
	pod := &before.Spec.Template.Spec
	pod.InitContainers = []corev1.Container{{Name: "migrate", Image: "migrate"}}
	pod.Containers = append(pod.Containers, corev1.Container{Name: "sidecar", Image: "sidecar", EnvFrom: []corev1.EnvFromSource{theirs}})
	before, err := s.deployments.Create(s.ctx, before, metav1.CreateOptions{})
	check(t, err)

	longest := strings.Repeat("long.", 50) + "one"
	s.setEndpoint("one")
	s.bindWith(longest, "inject: EnvFrom")
	ours := corev1.EnvFromSource{ConfigMapRef: &corev1.ConfigMapEnvSource{
		LocalObjectReference: corev1.LocalObjectReference{Name: s.waitBound(longest, "one")},
	}}
	want := before.DeepCopy()
	pod = &want.Spec.Template.Spec
	for _, container := range []*corev1.Container{&pod.InitContainers[0], &pod.Containers[0], &pod.Containers[1]} {
		container.EnvFrom = append(container.EnvFrom, ours)
	}
	expect := func(generation int64) {
		t.Helper()
		got, err := s.deployments.Get(s.ctx, "web", metav1.GetOptions{})
		check(t, err)
		want.Generation, want.ResourceVersion, want.ManagedFields = generation, got.ResourceVersion, got.ManagedFields
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("the Deployment (-want +got):\n%s", diff)
		}
	}
	expect(2)

	s.delete(bindingResource, longest)
	s.waitGone(bindingResource, longest)
	want = before
	expect(3)
}

func givesScalarsAsTextAndTheRestAsJSON(t *testing.T, s *shop) {
	installed.Apply(t, "opt-in/services.yaml")
	_, err := env.Kube.CoreV1().Services(s.namespace).Create(s.ctx, &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: "api"}, Spec: corev1.ServiceSpec{Ports: []corev1.ServicePort{{Port: 80}}},
	}, metav1.CreateOptions{})
	check(t, err)
	brokers := env.InstallCRD(t, testenv.CRD{Kind: "Broker"})
	installed.OptIn(t, shipped.Addressable, testenv.Rule(brokers.Resource()))
	s.put(brokers, "main", "status: {address: {url: 'http://broker.example.com/in'}}")
	s.put(databases, "orders", `status: {text: "a \"b\"\n<é>", empty: "", port: 5432, big: 12345678901234, ratio: 0.5, tls: true,
		options: {b: [1], a: "x&y"}, conditions: [{type: Ready, status: "True"}, {type: Full, status: "False"}]}`)

	variables := []v1alpha1.EnvVar{
		{Name: "API", From: v1alpha1.Source{APIVersion: "v1", Kind: "Service", Namespace: s.namespace, Name: "api"}},
		field("BROKER", brokers, "main", ""),
		field("READY", databases, "orders", `.status.conditions[?(@.type=="Ready")].status`),
		field("TYPES", databases, "orders", `.status.conditions[*].type`),
	}
	for _, name := range []string{"text", "empty", "port", "big", "ratio", "tls", "options"} {
		variables = append(variables, field(name, databases, "orders", ".status."+name))
	}
	s.deploy("web", "")
	s.bind("web", named("web"), variables...)
	s.waitReady("web", "")

	configMap, err := s.configMaps.Get(s.ctx, s.binding("web").Status.ConfigMapName, metav1.GetOptions{})
	check(t, err)
	// The rest is the cluster's domain, which comes from resolv.conf.
	api, _, _ := strings.Cut(configMap.Data["API"], ".svc.")
	configMap.Data["API"] = api
	if diff := cmp.Diff(vars{
		"API": "http://api." + s.namespace, "BROKER": "http://broker.example.com/in", "READY": "True", "TYPES": `["Ready","Full"]`,
		"text": "a \"b\"\n<é>", "empty": "", "port": "5432", "big": "12345678901234", "ratio": "0.5", "tls": "true",
		"options": `{"a":"x&y","b":[1]}`,
	}, configMap.Data); diff != "" {
		t.Errorf("the values (-want +got):\n%s", diff)
	}
}

func selectorBindsAndUnbindsAsLabelsChange(t *testing.T, s *shop) {
	bound := vars{"DB_URL": "one"}
	s.setEndpoint("one")
	s.bind("front", labelled("front"), dbURL)
	s.waitReady("front", "")

	s.deploy("a", "front")
	s.deploy("b", "back")
	s.deploy("bystander", "back")
	s.waitEnv("a", bound)

	s.merge(deploymentResource, "a", "metadata: {labels: null}")
	s.merge(deploymentResource, "b", "metadata: {labels: {tier: front}}")
	s.waitEnv("a", nil)
	s.waitEnv("b", bound)

	s.merge(bindingResource, "front", "spec: {subject: {selector: {matchLabels: {'not a key': x}}}}")
	s.waitReady("front", "InvalidReference", "selector")
	check(t, s.checkEnv(deploymentResource, "b", bound))

	s.merge(bindingResource, "front", "spec: {subject: {selector: {matchLabels: null, matchExpressions: [{key: tier, operator: DoesNotExist}]}}}")
	s.waitEnv("a", bound)
	s.waitEnv("b", nil)

	bystander, err := s.deployments.Get(s.ctx, "bystander", metav1.GetOptions{})
	check(t, err)
	if bystander.Generation != 1 {
		t.Errorf("a Deployment that never matched is at generation %d", bystander.Generation)
	}
}

func subjectNoLongerNamedIsUnbound(t *testing.T, s *shop) {
	apps, _ := workloadKind(t)
	bound := vars{"DB_URL": "one"}
	s.setEndpoint("one")
	s.deploy("a", "")
	s.deploy("b", "")
	s.put(apps, "b", template)
	s.bind("web", named("a"), dbURL)
	s.waitEnv("a", bound)

	s.merge(bindingResource, "web", "spec: {subject: {name: b}}")
	s.waitReady("web", "")
	check(t, errors.Join(s.checkEnv(deploymentResource, "a", nil), s.checkEnv(deploymentResource, "b", bound)))

	s.delete(deploymentResource, "b")
	s.waitReady("web", "NotFound")
	s.deploy("b", "")
	s.waitEnv("b", bound)

	s.merge(bindingResource, "web", "spec: {subject: {kind: App, apiVersion: "+apps.APIVersion()+"}}")
	s.waitReady("web", "")
	check(t, errors.Join(s.checkEnv(deploymentResource, "b", nil), s.checkEnv(apps.GVR(), "b", bound)))
	want := []v1alpha1.SubjectKind{{APIVersion: apps.APIVersion(), Kind: "App", Name: "b"}}
	if got := s.binding("web").Status.SubjectKinds; !slices.Equal(got, want) {
		t.Errorf("subjectKinds = %v, want %v", got, want)
	}
}

// The editor puts each entry first, which moves every index that a patch in
// flight relies on.
func bindingsShareASubjectWithAnEditor(t *testing.T, s *shop) {
	const edits = 30
	web := shipped.Deployment("web")
	web.Spec.Template.Spec.Containers[0].EnvFrom = []corev1.EnvFromSource{{
		SecretRef: &corev1.SecretEnvSource{LocalObjectReference: corev1.LocalObjectReference{Name: "edit-0"}},
	}}
	_, err := s.deployments.Create(s.ctx, web, metav1.CreateOptions{})
	check(t, err)
	want := vars{}
	for _, name := range []string{"a", "b", "c"} {
		s.bindWith(name, fmt.Sprintf("inject: EnvFrom, env: [{name: %s, %s, fieldPath: .status.endpoint}]", name, fromOrders))
		want[name] = fmt.Sprint(edits)
	}
	for i := 1; i <= edits; i++ {
		s.setEndpoint(fmt.Sprint(i))
		_, err := s.deployments.Patch(s.ctx, "web", types.JSONPatchType, fmt.Appendf(nil,
			`[{"op":"add","path":"/spec/template/spec/containers/0/envFrom/0","value":{"secretRef":{"name":"edit-%d"}}}]`, i), metav1.PatchOptions{})
		check(t, err)
	}
	s.waitEnv("web", want)

	s.delete(bindingResource, "b")
	s.waitGone(bindingResource, "b")
	delete(want, "b")
	check(t, s.checkEnv(deploymentResource, "web", want))

	entries := s.pod(deploymentResource, "web").Containers[0].EnvFrom
	if len(entries) != edits+1+len(want) {
		t.Fatalf("there are %d entries: %v", len(entries), entries)
	}
	for i := range edits + 1 {
		if ref := entries[edits-i].SecretRef; ref == nil || ref.Name != fmt.Sprint("edit-", i) {
			t.Errorf("edit %d was overwritten by %v", i, entries[edits-i])
		}
	}
}
