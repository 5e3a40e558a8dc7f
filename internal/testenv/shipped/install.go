// Package shipped installs config/ on a test control plane, and runs the
// controller under the identity and the rights that it defines.
package shipped

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"sync"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	yamlutil "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/yaml"

	"github.com/duckwatch/duckwatch/internal/testenv"
	"github.com/duckwatch/duckwatch/pkg/client/clientset/versioned"
)

// Namespace is where config/ puts the controller.
const Namespace = "duckwatch-system"

// An Installation is config/, applied.
type Installation struct {
	// Identity is the controller's ServiceAccount.
	Identity *testenv.Identity
	// Client acts as a cluster administrator.
	Client versioned.Interface

	env         *testenv.Env
	config      string
	aggregating sync.Mutex
	// managed says that a real controller manager aggregates the ClusterRoles.
	managed bool
}

// Install applies the resources of config/kustomization.yaml, and opts in the
// workloads of config/opt-in.
func Install(t testenv.TB, env *testenv.Env) *Installation {
	t.Helper()
	return install(t, env, false)
}

// InstallManaged is Install, and starts the controller manager once the CRD is there.
func InstallManaged(t testenv.TB, env *testenv.Env) *Installation {
	t.Helper()
	return install(t, env, true)
}

func install(t testenv.TB, env *testenv.Env, managed bool) *Installation {
	t.Helper()
	root, err := testenv.Root()
	must(t, err)
	in := &Installation{
		Client: versioned.NewForConfigOrDie(env.Config()),
		env:    env, managed: managed, config: filepath.Join(root, "config"),
	}

	// Strict, since any other field would make kustomize render something else.
	var kustomization struct {
		metav1.TypeMeta

		Resources []string            `json:"resources"`
		Images    []map[string]string `json:"images"`
	}
	text, err := os.ReadFile(filepath.Join(in.config, "kustomization.yaml"))
	must(t, err)
	must(t, yaml.UnmarshalStrict(text, &kustomization))
	in.Apply(t, append(kustomization.Resources, "opt-in/workloads.yaml")...)

	in.Identity = env.ServiceAccount(t, Namespace, "controller")
	testenv.Eventually(t, func() error {
		_, err := in.Client.DuckwatchV1alpha1().EnvBindings("").List(t.Context(), metav1.ListOptions{})
		return err
	})
	if managed {
		env.StartControllerManager(t)
	}
	in.await(t, testenv.Rule(schema.GroupResource{Group: "apps", Resource: "deployments"}), true)
	return in
}

// Apply applies files of config/, and fails on a field that the server does not
// know.
func (in *Installation) Apply(t testenv.TB, files ...string) {
	t.Helper()
	for _, file := range files {
		applyFile(t, in.env, "", filepath.Join(in.config, file))
	}
	in.aggregate(t)
}

// applyFile puts the objects that name no namespace into the given one.
func applyFile(t testenv.TB, env *testenv.Env, namespace, path string) {
	t.Helper()
	objects, err := ReadObjects(path)
	must(t, err)
	for _, object := range objects {
		resource, _ := meta.UnsafeGuessKindToResource(object.GroupVersionKind())
		_, err = env.Dynamic.Resource(resource).Namespace(cmp.Or(object.GetNamespace(), namespace)).
			Apply(t.Context(), object.GetName(), object, metav1.ApplyOptions{FieldManager: "kubectl"})
		must(t, err)
	}
}

// ReadObjects returns those of a YAML file.
func ReadObjects(path string) ([]*unstructured.Unstructured, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	var objects []*unstructured.Unstructured
	for decoder := yamlutil.NewYAMLToJSONDecoder(file); ; {
		object := new(unstructured.Unstructured)
		if err := decoder.Decode(object); errors.Is(err, io.EOF) {
			return objects, nil
		} else if err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		if object.Object != nil { // or it is only a comment
			objects = append(objects, object)
		}
	}
}

// OptIn creates a ClusterRole that has the label, as an administrator would, and
// returns the function that deletes it. Both wait for the authorizer, which they
// ask about the rule's last verb.
func (in *Installation) OptIn(t testenv.TB, label string, rule rbacv1.PolicyRule) (revoke func()) {
	t.Helper()
	roles, name := in.env.Kube.RbacV1().ClusterRoles(), in.env.Name("opt-in")
	_, err := roles.Create(t.Context(), &rbacv1.ClusterRole{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{label: "true"}},
		Rules:      []rbacv1.PolicyRule{rule},
	}, metav1.CreateOptions{})
	must(t, err)
	in.aggregate(t)
	in.await(t, rule, true)
	return func() {
		t.Helper()
		must(t, roles.Delete(t.Context(), name, metav1.DeleteOptions{}))
		in.aggregate(t)
		in.await(t, rule, false)
	}
}

// The labels by which a ClusterRole opts kinds in.
const (
	AnyKind     = "duckwatch.dev/envbinding"
	Addressable = "duck.knative.dev/addressable"
	PodSpecable = "duck.knative.dev/podspecable"
)

// aggregate does the controller manager's job for the shipped ClusterRoles.
func (in *Installation) aggregate(t testenv.TB) {
	t.Helper()
	if in.managed {
		return
	}
	in.aggregating.Lock()
	defer in.aggregating.Unlock()
	roles := in.env.Kube.RbacV1().ClusterRoles()
	all, err := roles.List(t.Context(), metav1.ListOptions{LabelSelector: "!kubernetes.io/bootstrapping"})
	must(t, err)
	for _, role := range all.Items {
		if role.AggregationRule == nil {
			continue
		}
		role.Rules = nil
		for _, term := range role.AggregationRule.ClusterRoleSelectors {
			selector, err := metav1.LabelSelectorAsSelector(&term)
			must(t, err)
			for _, part := range all.Items {
				if selector.Matches(labels.Set(part.Labels)) {
					role.Rules = slices.Concat(role.Rules, part.Rules)
				}
			}
		}
		_, err := roles.Update(t.Context(), &role, metav1.UpdateOptions{})
		must(t, err)
	}
}

func (in *Installation) await(t testenv.TB, rule rbacv1.PolicyRule, allowed bool) {
	t.Helper()
	resource := schema.GroupResource{Group: rule.APIGroups[0], Resource: rule.Resources[0]}
	testenv.Eventually(t, func() error {
		if in.Identity.Can(t, rule.Verbs[len(rule.Verbs)-1], resource, "", "") != allowed {
			return fmt.Errorf("the controller's right on %s is not yet %v", resource, allowed)
		}
		return nil
	})
}

func must(t testenv.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}
