package envbinding_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	appsclient "k8s.io/client-go/kubernetes/typed/apps/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	duckv1 "knative.dev/pkg/apis/duck/v1"
	"sigs.k8s.io/yaml"

	"github.com/duckwatch/duckwatch/internal/testenv"
	"github.com/duckwatch/duckwatch/internal/testenv/shipped"
	"github.com/duckwatch/duckwatch/pkg/apis/duckwatch/v1alpha1"
	bindingclient "github.com/duckwatch/duckwatch/pkg/client/clientset/versioned/typed/duckwatch/v1alpha1"
)

var (
	bindingResource    = v1alpha1.SchemeGroupVersion.WithResource("envbindings")
	deploymentResource = appsv1.SchemeGroupVersion.WithResource("deployments")
	configMapResource  = corev1.SchemeGroupVersion.WithResource("configmaps")
)

type vars = map[string]string

// A shop is one test's namespace.
type shop struct {
	t           *testing.T
	ctx         context.Context
	namespace   string
	bindings    bindingclient.EnvBindingInterface
	deployments appsclient.DeploymentInterface
	configMaps  coreclient.ConfigMapInterface
}

func newShop(t *testing.T) *shop {
	t.Helper()
	return shopIn(t, env.Namespace(t))
}

func shopIn(t *testing.T, namespace string) *shop {
	t.Helper()
	s := &shop{
		t: t, ctx: context.WithoutCancel(t.Context()), namespace: namespace,
		bindings:    installed.Client.DuckwatchV1alpha1().EnvBindings(namespace),
		deployments: env.Kube.AppsV1().Deployments(namespace),
		configMaps:  env.Kube.CoreV1().ConfigMaps(namespace),
	}
	// What is left would be work for the controllers of later tests.
	t.Cleanup(func() {
		check(t, s.bindings.DeleteCollection(s.ctx, metav1.DeleteOptions{}, metav1.ListOptions{}))
		left, err := s.bindings.List(s.ctx, metav1.ListOptions{})
		check(t, err)
		for _, binding := range left.Items {
			if err := s.tryMerge(bindingResource, binding.Name, "metadata: {finalizers: null}"); !apierrors.IsNotFound(err) {
				check(t, err)
			}
		}
	})
	return s
}

func named(deployment string) v1alpha1.Subject {
	return v1alpha1.Subject{APIVersion: "apps/v1", Kind: "Deployment", Name: deployment}
}

func labelled(tier string) v1alpha1.Subject {
	return v1alpha1.Subject{APIVersion: "apps/v1", Kind: "Deployment", Selector: &metav1.LabelSelector{MatchLabels: vars{"tier": tier}}}
}

func custom(kind testenv.CRD, name string) v1alpha1.Subject {
	return v1alpha1.Subject{APIVersion: kind.APIVersion(), Kind: kind.Kind, Name: name}
}

func field(variable string, kind testenv.CRD, name, path string) v1alpha1.EnvVar {
	return v1alpha1.EnvVar{Name: variable, From: v1alpha1.Source{APIVersion: kind.APIVersion(), Kind: kind.Kind, Name: name}, FieldPath: path}
}

// dbURL reads DB_URL from the Database "orders".
var dbURL = field("DB_URL", databases, "orders", ".status.endpoint")

func newBinding(name string, subject v1alpha1.Subject, variables ...v1alpha1.EnvVar) *v1alpha1.EnvBinding {
	return &v1alpha1.EnvBinding{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: v1alpha1.EnvBindingSpec{Subject: subject, Env: variables}}
}

func (s *shop) bind(name string, subject v1alpha1.Subject, variables ...v1alpha1.EnvVar) {
	s.t.Helper()
	_, err := s.bindings.Create(s.ctx, newBinding(name, subject, variables...), metav1.CreateOptions{})
	check(s.t, err)
}

func (s *shop) binding(name string) *v1alpha1.EnvBinding {
	s.t.Helper()
	binding, err := s.bindings.Get(s.ctx, name, metav1.GetOptions{})
	check(s.t, err)
	return binding
}

func (s *shop) deploy(name, tier string) *appsv1.Deployment {
	s.t.Helper()
	deployment := shipped.Deployment(name)
	deployment.Labels = vars{"tier": tier}
	deployment, err := s.deployments.Create(s.ctx, deployment, metav1.CreateOptions{})
	check(s.t, err)
	return deployment
}

// put creates or changes a custom object, whose content is given as YAML.
func (s *shop) put(kind testenv.CRD, name, content string) {
	s.t.Helper()
	object := &unstructured.Unstructured{}
	check(s.t, yaml.Unmarshal([]byte(content), &object.Object))
	object.SetGroupVersionKind(kind.GVK())
	object.SetName(name)
	_, err := env.Dynamic.Resource(kind.GVR()).Namespace(s.namespace).Apply(s.ctx, name, object, metav1.ApplyOptions{FieldManager: "test", Force: true})
	check(s.t, err)
}

func (s *shop) setEndpoint(endpoint string) {
	s.t.Helper()
	s.put(databases, "orders", fmt.Sprintf("status: {endpoint: %q}", endpoint))
}

// merge applies a merge patch that is given as YAML.
func (s *shop) merge(resource schema.GroupVersionResource, name, patch string) {
	s.t.Helper()
	check(s.t, s.tryMerge(resource, name, patch))
}

func (s *shop) tryMerge(resource schema.GroupVersionResource, name, patch string) error {
	s.t.Helper()
	body, err := yaml.YAMLToJSON([]byte(patch))
	check(s.t, err)
	_, err = env.Dynamic.Resource(resource).Namespace(s.namespace).Patch(s.ctx, name, types.MergePatchType, body, metav1.PatchOptions{})
	return err
}

func (s *shop) delete(resource schema.GroupVersionResource, name string) {
	s.t.Helper()
	check(s.t, env.Dynamic.Resource(resource).Namespace(s.namespace).Delete(s.ctx, name, metav1.DeleteOptions{}))
}

// waitReady waits until Ready is true, or false for the reason and with a message
// that holds each of the words.
func (s *shop) waitReady(name, reason string, words ...string) {
	s.t.Helper()
	testenv.Eventually(s.t, func() error {
		ready, err := installed.CheckReady(s.ctx, s.namespace, name, reason)
		for _, word := range words {
			if err == nil && !strings.Contains(ready.Message, word) {
				err = fmt.Errorf("the message %q lacks %q", ready.Message, word)
			}
		}
		return err
	})
}

func (s *shop) pod(resource schema.GroupVersionResource, name string) corev1.PodSpec {
	s.t.Helper()
	object, err := env.Dynamic.Resource(resource).Namespace(s.namespace).Get(s.ctx, name, metav1.GetOptions{})
	check(s.t, err)
	var workload duckv1.WithPod
	check(s.t, runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &workload))
	return workload.Spec.Template.Spec
}

func (s *shop) checkEnv(resource schema.GroupVersionResource, name string, want vars) error {
	s.t.Helper()
	if err := installed.CheckEnvironment(s.ctx, s.namespace, s.pod(resource, name), want); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

func (s *shop) waitEnv(deployment string, want vars) {
	s.t.Helper()
	testenv.Eventually(s.t, func() error { return s.checkEnv(deploymentResource, deployment, want) })
}

func (s *shop) waitGone(resource schema.GroupVersionResource, name string) {
	s.t.Helper()
	testenv.Eventually(s.t, func() error {
		object, err := env.Dynamic.Resource(resource).Namespace(s.namespace).Get(s.ctx, name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			return nil
		}
		return errors.Join(fmt.Errorf("still there: %v", object), err)
	})
}

// waitConfigMaps waits until the namespace has exactly these.
func (s *shop) waitConfigMaps(want ...string) {
	s.t.Helper()
	slices.Sort(want)
	testenv.Eventually(s.t, func() error {
		list, err := s.configMaps.List(s.ctx, metav1.ListOptions{})
		check(s.t, err)
		var got []string
		for _, configMap := range list.Items {
			got = append(got, configMap.Name)
		}
		if !slices.Equal(got, want) {
			return fmt.Errorf("the ConfigMaps are %q, want %q", got, want)
		}
		return nil
	})
}

// waitBound waits until a binding is ready with DB_URL, and returns its ConfigMap.
func (s *shop) waitBound(name, url string) string {
	s.t.Helper()
	var configMap *corev1.ConfigMap
	testenv.Eventually(s.t, func() (err error) {
		binding := s.binding(name)
		if !binding.IsReady() {
			return fmt.Errorf("%s is not ready: %+v", name, binding.Status)
		}
		if configMap, err = s.configMaps.Get(s.ctx, binding.Status.ConfigMapName, metav1.GetOptions{}); err == nil && configMap.Data["DB_URL"] != url {
			err = fmt.Errorf("%s has %v, want %s", name, configMap.Data, url)
		}
		return err
	})
	return configMap.Name
}

// childKey is spelled out, since clusters hold it.
const childKey = "duckwatch.dev/envbinding"

// waitScheduled waits until a ConfigMap's deletion is recorded, or is not.
func (s *shop) waitScheduled(name string, want bool) {
	s.t.Helper()
	testenv.Eventually(s.t, func() error {
		configMap, err := s.configMaps.Get(s.ctx, name, metav1.GetOptions{})
		check(s.t, err)
		if _, got := configMap.Annotations[childKey]; got != want {
			return fmt.Errorf("%s has the annotations %v", name, configMap.Annotations)
		}
		return nil
	})
}

func waitWatches(t *testing.T, kind testenv.CRD, want int) {
	t.Helper()
	testenv.Eventually(t, func() error {
		if got := env.OpenWatches(t, kind.Resource()); got != want {
			return fmt.Errorf("%d watches of %s are open, want %d", got, kind.Name(), want)
		}
		return nil
	})
}

// template is the content of a custom workload.
const template = "spec: {template: {spec: {containers: [{name: app}]}}}"

// workloadKind installs a custom kind of workload and opts it in.
func workloadKind(t *testing.T, versions ...string) (kind testenv.CRD, revoke func()) {
	t.Helper()
	kind = env.InstallCRD(t, testenv.CRD{Kind: "App", Versions: versions})
	return kind, optInWorkload(t, kind)
}

func optInWorkload(t *testing.T, kind testenv.CRD) (revoke func()) {
	t.Helper()
	return installed.OptIn(t, shipped.PodSpecable, testenv.Rule(kind.Resource(), "get", "list", "watch", "patch"))
}

// bindWith creates a binding of the Deployment "web" to DB_URL, changed by a merge patch of
// its spec that is given as YAML.
func (s *shop) bindWith(name, spec string) {
	s.t.Helper()
	binding := newBinding(name, named("web"), dbURL)
	if strings.Contains(spec, "env:") {
		binding.Spec.Env = nil
	}
	check(s.t, yaml.UnmarshalStrict([]byte("{"+spec+"}"), &binding.Spec))
	_, err := s.bindings.Create(s.ctx, binding, metav1.CreateOptions{})
	check(s.t, err)
}

// settle waits for a pass of the binding "web" that begins after all writes so far, by an edit that
// changes no subject.
func (s *shop) settle() {
	s.t.Helper()
	const name = "web"
	s.merge(bindingResource, name, fmt.Sprintf("spec: {retainFor: %v}", s.binding(name).Spec.RetainFor.Duration+time.Nanosecond))
	s.waitReady(name, "")
}

func (s *shop) deployment() *appsv1.Deployment {
	s.t.Helper()
	deployment, err := s.deployments.Get(s.ctx, "web", metav1.GetOptions{})
	check(s.t, err)
	return deployment
}

// rollouts checks how often the Deployment "web" has changed since it was made.
func (s *shop) rollouts(want int64) {
	s.t.Helper()
	if got := s.deployment().Generation - 1; got != want {
		s.t.Fatalf("there have been %d rollouts, want %d", got, want)
	}
}

// waitEvent waits for an event whose message holds a text.
func (s *shop) waitEvent(reason, text string) {
	s.t.Helper()
	testenv.Eventually(s.t, func() error {
		events, err := env.Kube.CoreV1().Events(s.namespace).List(s.ctx, metav1.ListOptions{FieldSelector: "reason=" + reason})
		if err == nil && !slices.ContainsFunc(events.Items, func(e corev1.Event) bool { return strings.Contains(e.Message, text) }) {
			err = fmt.Errorf("no %s event says %q: %v", reason, text, events.Items)
		}
		return err
	})
}
