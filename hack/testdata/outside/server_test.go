package shop

// hack/test-outside.sh copies this file into the module that docs/tutorial.md makes. It takes
// the tutorial's steps, with a client in place of kubectl.

import (
	"context"
	"flag"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/clientcmd"
	"knative.dev/pkg/apis"
	"sigs.k8s.io/yaml"

	"example.com/shop/pkg/client/clientset/versioned"
)

var revoke = flag.Bool("revoke", false, "also take the last step, which waits a minute")

func TestTheTutorialsControllerSurvivesALateCRDAndARevokedRight(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	kubeconfig := os.Getenv("OUTSIDE_KUBECONFIG")
	if kubeconfig == "" {
		t.Fatal("OUTSIDE_KUBECONFIG is not set: run hack/test-outside.sh")
	}
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	must(err)
	client, orders := dynamic.NewForConfigOrDie(config), versioned.NewForConfigOrDie(config).ShopV1alpha1().Orders("default")

	eventually := func(what string, check func(context.Context) (bool, error)) {
		t.Helper()
		var last error
		if wait.PollUntilContextTimeout(t.Context(), 100*time.Millisecond, 2*time.Minute, true, func(ctx context.Context) (done bool, _ error) {
			done, last = check(ctx)
			return done, nil
		}) != nil {
			t.Fatalf("timed out waiting for %s; last error: %v", what, last)
		}
	}
	// apply returns the client of the last object.
	apply := func(paths ...string) (resource dynamic.ResourceInterface) {
		t.Helper()
		for _, path := range paths {
			text, err := os.ReadFile(path)
			must(err)
			for document := range strings.SplitSeq(strings.TrimPrefix(string(text), "---\n"), "\n---\n") {
				o := &unstructured.Unstructured{}
				must(yaml.Unmarshal([]byte(document), o))
				gvr, _ := meta.UnsafeGuessKindToResource(o.GroupVersionKind())
				resource = client.Resource(gvr).Namespace(o.GetNamespace())
				eventually(o.GetName()+" to apply", func(ctx context.Context) (bool, error) {
					_, err := resource.Apply(ctx, o.GetName(), o, metav1.ApplyOptions{FieldManager: "test"})
					return err == nil, err
				})
			}
		}
		return resource
	}
	expect := func(status, reason, endpoint string) {
		t.Helper()
		eventually(strings.Join([]string{status, reason, endpoint}, " "), func(ctx context.Context) (bool, error) {
			order, err := orders.Get(ctx, "first", metav1.GetOptions{})
			if err != nil {
				return false, err
			}
			ready := order.Status.GetCondition(apis.ConditionReady)
			return ready != nil && string(ready.Status) == status && ready.Reason == reason && order.Status.Endpoint == endpoint, nil
		})
	}

	apply("config/account.yaml", "config/crd/shop.example.com_orders.yaml", "config/ducks/backend-role.yaml", "config/rbac/role.yaml", "config/deployment.yaml")
	controller := exec.CommandContext(t.Context(), "bin/controller", "--kubeconfig", kubeconfig, "--as", "system:serviceaccount:shop-system:controller")
	controller.Env = append(os.Environ(), "SYSTEM_NAMESPACE=shop-system", "KNATIVE_HEALTH_PROBES_PORT=0", "PROFILING_PORT=0")
	controller.Stdout, controller.Stderr = t.Output(), t.Output()
	must(controller.Start())
	t.Cleanup(func() { _ = controller.Wait() }) // the end of the test kills it

	apply("config/sample.yaml")
	expect("False", "UnknownKind", "")
	databases := apply("crd.yaml", "database.yaml")
	expect("False", "Forbidden", "")
	bindings := apply("grant.yaml")
	expect("True", "", "db-1:5432")
	_, err = databases.Patch(t.Context(), "main", types.MergePatchType, []byte(`{"status": {"endpoint": "db-2:5432"}}`), metav1.PatchOptions{})
	must(err)
	expect("True", "", "db-2:5432")

	configMaps := client.Resource(corev1.SchemeGroupVersion.WithResource("configmaps")).Namespace("default")
	must(configMaps.Delete(t.Context(), "first", metav1.DeleteOptions{}))
	eventually("the ConfigMap to come back", func(ctx context.Context) (bool, error) {
		settings, err := configMaps.Get(ctx, "first", metav1.GetOptions{})
		if err != nil {
			return false, err
		}
		endpoint, _, err := unstructured.NestedString(settings.Object, "data", "endpoint")
		return endpoint == "db-2:5432", err
	})

	if *revoke {
		must(bindings.Delete(t.Context(), "read-databases", metav1.DeleteOptions{}))
		expect("False", "Forbidden", "db-2:5432")
		apply("grant.yaml")
		expect("True", "", "db-2:5432")
	}
}
