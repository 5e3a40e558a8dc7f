package adoption_test

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-logr/logr/funcr"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	clientscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"

	stackv1alpha1 "github.com/duckwatch/duckwatch/examples/stack/api/v1alpha1"
	stackcontroller "github.com/duckwatch/duckwatch/examples/stack/controller"
	"github.com/duckwatch/duckwatch/internal/testenv"
	"github.com/duckwatch/duckwatch/internal/testenv/shipped"
)

// sample is the Stack of sample.yaml, which the helpers that take no name are about.
const sample = "app"

// stacks is the Stacks of one namespace, and all that their controller has let out.
type stacks struct {
	objects
	mu   sync.Mutex
	said strings.Builder
}

func startStacks(t *testing.T) *stacks {
	s := &stacks{objects: objects{t, env.Dynamic, testenv.CRD{Group: "stack.example.com", Kind: "Stack", Versions: []string{"v1alpha1"}}, env.Namespace(t)}}
	options := confinedTo()
	options.Scheme = runtime.NewScheme()
	must(t, clientscheme.AddToScheme(options.Scheme))
	must(t, stackv1alpha1.AddToScheme(options.Scheme))
	options.Logger = funcr.New(func(_, line string) { s.note(line) }, funcr.Options{Verbosity: 5})
	o := newManaged(t, shipped.InstallStack(t, env, s.namespace).Config(), options)
	must(t, (&stackcontroller.Reconciler{Client: o.GetClient()}).SetupWithManager(o.Manager))
	o.start()
	return s
}

func (s *stacks) note(text string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.said.WriteString(text + "\n")
}

func (s *stacks) get(name string) (stack stackv1alpha1.Stack, err error) {
	found, err := s.resource().Get(s.t.Context(), name, metav1.GetOptions{})
	if err == nil {
		err = runtime.DefaultUnstructuredConverter.FromUnstructured(found.Object, &stack)
	}
	return stack, err
}

// check wants a Ready condition of this generation that has the reason, and the text in its message.
func (s *stacks) check(name, reason, text string) error {
	stack, err := s.get(name)
	must(s.t, err)
	s.note(fmt.Sprint(stack.Status))
	ready := meta.FindStatusCondition(stack.Status.Conditions, "Ready")
	if ready == nil || ready.ObservedGeneration != stack.Generation || ready.Reason != reason || !strings.Contains(ready.Message, text) {
		return fmt.Errorf("%s has %+v, want %s and %q", name, ready, reason, text)
	}
	return nil
}

func (s *stacks) says(name, reason, text string) {
	s.t.Helper()
	testenv.Eventually(s.t, func() error { return s.check(name, reason, text) })
}

func (s *stacks) lists(want string) {
	s.t.Helper()
	becomes(s.t, "the children", want, func() string {
		stack, err := s.get(sample)
		must(s.t, err)
		var all []string
		for _, child := range stack.Status.Children {
			all = append(all, fmt.Sprintf("%s/%s=%v", child.Kind, child.Name, child.Ready))
		}
		return strings.Join(all, " ")
	})
}

func (s *stacks) goes(name string) {
	s.t.Helper()
	becomes(s.t, "whether "+name+" has gone", true, func() bool {
		_, err := s.get(name)
		return apierrors.IsNotFound(err)
	})
}

func (s *stacks) edit(operations string) {
	s.t.Helper()
	_, err := s.resource().Patch(s.t.Context(), sample, types.JSONPatchType, []byte("["+operations+"]"), metav1.PatchOptions{})
	must(s.t, err)
}

func (s *stacks) hasEvent(reason, text string) {
	s.t.Helper()
	testenv.Eventually(s.t, func() error {
		events, err := env.Kube.CoreV1().Events(s.namespace).List(s.t.Context(), metav1.ListOptions{FieldSelector: "involvedObject.kind=Stack,involvedObject.name=" + sample})
		must(s.t, err)
		s.note(fmt.Sprint(events.Items))
		if !slices.ContainsFunc(events.Items, func(e corev1.Event) bool { return e.Reason == reason && strings.Contains(e.Message, text) }) {
			return fmt.Errorf("%s has no event %s with %q in %v", sample, reason, text, events.Items)
		}
		return nil
	})
}

// database returns that key of a ConfigMap, or why there is none.
func (s *stacks) database(in *testenv.Env, name string) func() string {
	return func() string {
		found, err := in.Kube.CoreV1().ConfigMaps(s.namespace).Get(s.t.Context(), name, metav1.GetOptions{})
		if err != nil {
			return string(apierrors.ReasonForError(err))
		}
		return found.Data["database"]
	}
}

func TestStackExampleKeepsManifestsAppliedWithOnlyTheShippedRights(t *testing.T) {
	t.Parallel()
	s := startStacks(t)
	s.appliesAsItsAccount()
	credential := s.appliesInASecondCluster()

	s.mu.Lock()
	defer s.mu.Unlock()
	if !strings.Contains(s.said.String(), "Waiting for a reference") {
		t.Error("the controller's log was not captured")
	}
	for _, secret := range []string{"swordfish", base64.StdEncoding.EncodeToString([]byte("swordfish")), "marlin", credential} {
		if strings.Contains(s.said.String(), secret) {
			t.Errorf("a status, an event or the log has %q", secret)
		}
	}
}

func (s *stacks) appliesAsItsAccount() {
	t, ctx, core := s.t, s.t.Context(), env.Kube.CoreV1()
	url := func() string {
		secret, err := core.Secrets(s.namespace).Get(ctx, "app", metav1.GetOptions{})
		must(t, err)
		return string(secret.Data["url"])
	}
	s.says(sample, "Succeeded", "")
	s.lists("ConfigMap/app=true Secret/app=true Service/app-db=true")
	becomes(t, "the URL", "postgres://app:swordfish@db:5432", url)
	s.hasEvent("Created", "ConfigMap")

	// Values are followed, and stay text.
	_, err := core.Services(s.namespace).Patch(ctx, "db", types.MergePatchType, []byte(`{"spec": {"ports": [{"port": 6432}]}}`), metav1.PatchOptions{})
	must(t, err)
	const awkward = "marlin\"}\n${values.port}"
	_, err = core.Secrets(s.namespace).Update(ctx, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "db"}, StringData: map[string]string{"password": awkward}}, metav1.UpdateOptions{})
	must(t, err)
	becomes(t, "the URL", "postgres://app:"+awkward+"@db:6432", url)
	becomes(t, "the ConfigMap", "db:6432", s.database(env, "app"))

	// A repair, and a prune.
	_, err = core.ConfigMaps(s.namespace).Patch(ctx, "app", types.MergePatchType, []byte(`{"data": {"database": "elsewhere"}}`), metav1.PatchOptions{})
	must(t, err)
	becomes(t, "the ConfigMap", "db:6432", s.database(env, "app"))
	s.hasEvent("Repaired", "ConfigMap")
	s.edit(`{"op": "remove", "path": "/spec/manifests/2"}`)
	s.hasEvent("Pruned", "app-db")
	if _, err := core.Services(s.namespace).Get(ctx, "app-db", metav1.GetOptions{}); !apierrors.IsNotFound(err) {
		t.Errorf("the Service was not pruned: %v", err)
	}
	s.lists("ConfigMap/app=true Secret/app=true")

	// The server would quote a Secret's value in refusing either of these.
	s.edit(`{"op": "add", "path": "/spec/manifests/-", "value": {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "leak", "labels": {"a": "${values.password}"}}}}`)
	s.says(sample, "InvalidManifest", "only in the stringData of a Secret")
	s.lists("ConfigMap/app=true Secret/app=true")
	s.edit(`{"op": "replace", "path": "/spec/manifests/2", "value": {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "leak"},
		"type": "kubernetes.io/dockerconfigjson", "stringData": {".dockerconfigjson": "${values.password}"}}}`)
	s.says(sample, "Invalid", "leak")
	s.hasEvent("ApplyFailed", "leak")
	s.edit(`{"op": "remove", "path": "/spec/manifests/2"}, {"op": "add", "path": "/spec/values/-", "value":
		{"name": "third", "field": {"apiVersion": "v1", "kind": "Secret", "name": "db", "path": ".data.password"}}}`)
	s.says(sample, "InvalidValue", "any kind but Secret")

	// The controller may read Stacks, and the account may not.
	account := env.ServiceAccount(t, s.namespace, "stack")
	s.edit(`{"op": "replace", "path": "/spec/values/2/field", "value": {"apiVersion": "stack.example.com/v1alpha1", "kind": "Stack", "name": "app", "path": ".metadata.uid"}}`)
	s.says(sample, "Forbidden", account.User)

	widgets := newKind(t, "Widget", s.namespace)
	account.Grant(t, s.namespace, testenv.Rule(widgets.crd.Resource()))
	s.edit(`{"op": "remove", "path": "/spec/values/2"},
		{"op": "add", "path": "/spec/manifests/-", "value": {"apiVersion": "` + widgets.crd.APIVersion() + `", "kind": "Widget", "metadata": {"name": "w"}}}`)
	s.says(sample, "Forbidden", "cannot apply Widget")
	s.lists("ConfigMap/app=true Secret/app=true Widget/w=false")
	account.Grant(t, s.namespace, testenv.Rule(widgets.crd.Resource(), "create", "patch"))
	testenv.Within(t, 10*time.Second, func() error { return s.check(sample, "Succeeded", "") })
	s.lists("ConfigMap/app=true Secret/app=true Widget/w=true")
}

// appliesInASecondCluster returns the token of the kubeconfig.
func (s *stacks) appliesInASecondCluster() string {
	t, ctx, edge := s.t, s.t.Context(), testenv.New(s.t)
	edge.CreateNamespace(t, s.namespace)
	there := edge.Identity(t)
	there.Grant(t, s.namespace, testenv.Rule(corev1.Resource("configmaps"), "get", "list", "watch", "create", "patch", "delete"))
	pointAt := func(config *rest.Config) {
		text, err := os.ReadFile(env.Kubeconfig(t, config))
		must(t, err)
		putSecret(t, s.namespace, "edge", string(text), nil)
	}
	pointAt(there.Config())
	names := []string{"patient", "orphaned", "abandoned"}
	for _, name := range names {
		s.create(name, `"spec": {"serviceAccountName": "stack", "kubeconfig": {"name": "edge", "key": "key"},
			"values": [{"name": "port", "field": {"apiVersion": "v1", "kind": "Service", "name": "db", "path": ".spec.ports[0].port"}}],
			"manifests": [{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "`+name+`"}, "data": {"database": "db:${values.port}"}}]}`)
		s.says(name, "Succeeded", "")
		becomes(t, "the ConfigMap there", "db:6432", s.database(edge, name))
	}
	if _, err := s.resource().Patch(ctx, "patient", types.MergePatchType, []byte(`{"spec": {"kubeconfig": null}}`), metav1.PatchOptions{}); !apierrors.IsInvalid(err) {
		t.Errorf("taking the kubeconfig away gave %v", err)
	}

	pointAt(env.Config())
	s.says("patient", "OtherCluster", edge.Config().Host)
	becomes(t, "the ConfigMap at home", "NotFound", s.database(env, "patient"))
	putSecret(t, s.namespace, "edge", "swordfish", nil)
	s.says("patient", "InvalidReference", "invalid kubeconfig")

	must(t, env.Kube.CoreV1().Secrets(s.namespace).Delete(ctx, "edge", metav1.DeleteOptions{}))
	for _, name := range names {
		s.delete(name)
		s.says(name, "NotFound", `cannot delete the children: secrets "edge" not found`)
	}
	// No garbage collector runs here to remove its own finalizer.
	must(t, s.resource().Delete(ctx, "orphaned", metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationOrphan)}))
	becomes(t, "the finalizers", `["orphan"]`, func() string {
		stack, err := s.get("orphaned")
		must(t, err)
		text, err := json.Marshal(stack.Finalizers)
		must(t, err)
		return string(text)
	})
	s.patch("abandoned", `"metadata": {"annotations": {"`+stackv1alpha1.Abandon+`": "true"}}`)
	s.goes("abandoned")

	pointAt(there.Config())
	s.goes("patient")
	for name, want := range map[string]string{"patient": "NotFound", "orphaned": "db:6432", "abandoned": "db:6432"} {
		if got := s.database(edge, name)(); got != want {
			t.Errorf("the ConfigMap of %s is %s, want %s", name, got, want)
		}
	}
	return there.Config().BearerToken
}
