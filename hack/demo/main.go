// Command demo runs the real controller, with only the shipped rights, against a
// real API server, and walks one EnvBinding through its life. It then has
// examples/stack repair and prune. It exits 0 only if it has observed every step.
// Run it with `make demo`.
package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/duckwatch/duckwatch/internal/testenv"
	"github.com/duckwatch/duckwatch/internal/testenv/shipped"
	"github.com/duckwatch/duckwatch/pkg/apis/duckwatch/v1alpha1"
)

const namespace = "shop"

var databases = testenv.CRD{Group: "db.example.com", Kind: "Database"}

func main() { os.Exit(testenv.Run(walk)) }

func walk(t testenv.TB) {
	d := start(t)
	ctx, bindings := t.Context(), d.Client.DuckwatchV1alpha1().EnvBindings(namespace)

	d.do("Create an EnvBinding that feeds .status.endpoint of Database orders into Deployment web", func() {
		_, err := bindings.Create(ctx, &v1alpha1.EnvBinding{
			ObjectMeta: metav1.ObjectMeta{Name: "web"},
			Spec: v1alpha1.EnvBindingSpec{
				Subject: v1alpha1.Subject{APIVersion: "apps/v1", Kind: "Deployment", Name: "web"},
				Env: []v1alpha1.EnvVar{{
					Name:      "DB_URL",
					From:      v1alpha1.Source{APIVersion: databases.APIVersion(), Kind: databases.Kind, Name: "orders"},
					FieldPath: ".status.endpoint",
				}},
			},
		}, metav1.CreateOptions{})
		d.must(err)
	})
	d.see(d.ready("UnknownKind"))

	d.do("Install the Database CRD, for which the controller has no Go type", func() { d.env.InstallCRD(t, databases) })
	d.see(d.ready("Forbidden"))

	var revoke func()
	optIn := func() { revoke = d.OptIn(t, shipped.AnyKind, testenv.Rule(databases.Resource())) }
	d.do("Opt Databases in, with a labelled ClusterRole", optIn)
	d.see(d.ready("NotFound"))

	d.do("Create the Database", func() { d.setEndpoint("postgres://orders-1") })
	d.see(d.bound("postgres://orders-1"))
	d.see(d.ready(""))

	d.do("Change its endpoint", func() { d.setEndpoint("postgres://orders-2") })
	d.see(d.bound("postgres://orders-2"))

	d.do("Revoke the right to read Databases", revoke)
	d.see(d.ready("Forbidden"))
	d.see(d.bound("postgres://orders-2"))

	d.do("Change the endpoint again, and grant the right back", func() {
		d.setEndpoint("postgres://orders-3")
		optIn()
	})
	d.see(d.bound("postgres://orders-3"))
	d.see(d.ready(""))
	d.see(d.watches(1))

	d.bindPassword()

	d.do("Delete the EnvBinding", func() { d.must(bindings.Delete(ctx, "web", metav1.DeleteOptions{})) })
	d.see(d.restored)
	d.see(d.gone)
	d.see(d.watches(0))

	d.stop("the controller", d.controller)

	d.repairAndPrune()
	fmt.Println("\nEvery step was observed.")
}

type demo struct {
	*shipped.Installation

	t          testenv.TB
	env        *testenv.Env
	controller *testenv.Process
	original   *appsv1.Deployment
	// acted is when the last action began.
	acted time.Time
}

func start(t testenv.TB) *demo {
	d := &demo{t: t}
	program := d.program("controller")

	d.do("Start etcd and kube-apiserver, and apply config/", func() {
		d.env = testenv.New(t)
		d.Installation = shipped.Install(t, d.env)
		d.env.CreateNamespace(t, namespace)
		var err error
		d.original, err = d.env.Kube.AppsV1().Deployments(namespace).Create(t.Context(), shipped.Deployment("web"), metav1.CreateOptions{})
		d.must(err)
	})
	d.print("serving on " + d.env.Config().Host)

	d.do("Start bin/controller --idle-grace=1s --access-recheck=2s", func() {
		d.controller = d.env.Exec(t, testenv.Command{Path: program, Args: []string{
			"--kubeconfig", d.env.Kubeconfig(t, d.Identity.Config()), "--idle-grace=1s", "--access-recheck=2s",
		}})
		d.controller.WaitForLog(t, "Started workers")
	})
	d.print("running as " + d.Identity.User)
	return d
}

func (d *demo) program(name string) string {
	root, err := testenv.Root()
	d.must(err)
	path := filepath.Join(root, "bin", name)
	if _, err := os.Stat(path); err != nil {
		d.t.Fatalf("%v; run `make demo`, which builds it", err)
	}
	return path
}

func (d *demo) stop(name string, process *testenv.Process) {
	d.do("Send "+name+" SIGTERM", func() {})
	if code := process.Stop(d.t); code != 0 {
		d.t.Fatalf("%s exited with %d", name, code)
	}
	d.print("it exited with 0")
}

func (d *demo) do(title string, action func()) {
	fmt.Printf("\n%s\n", title)
	d.acted = time.Now()
	action()
}

// An observation describes what it found, or says why that is not it yet.
type observation func() (string, error)

func (d *demo) see(observe observation) {
	var found string
	testenv.Eventually(d.t, func() (err error) {
		found, err = observe()
		return err
	})
	d.print(found)
}

func (d *demo) print(text string) {
	fmt.Printf("  %6d ms  %s\n", time.Since(d.acted).Milliseconds(), text)
}

func (d *demo) must(err error) {
	if err != nil {
		d.t.Fatalf("%v", err)
	}
}

func (d *demo) setEndpoint(endpoint string) {
	_, err := d.env.Dynamic.Resource(databases.GVR()).Namespace(namespace).Apply(d.t.Context(), "orders",
		&unstructured.Unstructured{Object: map[string]any{
			"apiVersion": databases.APIVersion(), "kind": databases.Kind,
			"metadata": map[string]any{"name": "orders"},
			"status":   map[string]any{"endpoint": endpoint, "binding": map[string]any{"name": secretName}},
		}}, metav1.ApplyOptions{FieldManager: "demo"})
	d.must(err)
}

func (d *demo) ready(reason string) observation {
	return func() (string, error) {
		ready, err := d.CheckReady(d.t.Context(), namespace, "web", reason)
		if err != nil || ready.IsTrue() {
			return "Ready=True", err
		}
		return fmt.Sprintf("Ready=%s %s\n             %s", ready.Status, ready.Reason, ready.Message), nil
	}
}

func (d *demo) deployment() *appsv1.Deployment {
	deployment, err := d.env.Kube.AppsV1().Deployments(namespace).Get(d.t.Context(), "web", metav1.GetOptions{})
	d.must(err)
	return deployment
}

func (d *demo) bound(url string) observation {
	return func() (string, error) {
		deployment := d.deployment()
		pod := deployment.Spec.Template.Spec
		if err := d.CheckEnvironment(d.t.Context(), namespace, pod, map[string]string{"DB_URL": url}); err != nil {
			return "", err
		}
		return fmt.Sprintf("the Deployment, at generation %d, gets DB_URL=%s from ConfigMap %s",
			deployment.Generation, url, shipped.ConfigMaps(pod.Containers[0])[0]), nil
	}
}

func (d *demo) restored() (string, error) {
	if diff := cmp.Diff(d.original.Spec, d.deployment().Spec); diff != "" {
		return "", fmt.Errorf("the Deployment differs from the original:\n%s", diff)
	}
	return "the Deployment's spec is as it was at the start", nil
}

func (d *demo) gone() (string, error) {
	if _, err := d.Client.DuckwatchV1alpha1().EnvBindings(namespace).Get(d.t.Context(), "web", metav1.GetOptions{}); !apierrors.IsNotFound(err) {
		return "", errors.Join(errors.New("the EnvBinding is not gone"), err)
	}
	configMaps, err := d.env.Kube.CoreV1().ConfigMaps(namespace).List(d.t.Context(), metav1.ListOptions{})
	if err == nil && len(configMaps.Items) > 0 {
		err = fmt.Errorf("%d ConfigMaps are left", len(configMaps.Items))
	}
	return "the EnvBinding and its ConfigMaps are gone", err
}

func (d *demo) watches(want int) observation {
	return func() (string, error) {
		got := d.env.OpenWatches(d.t, databases.Resource())
		if got != want {
			return "", fmt.Errorf("the server has %d watches of Databases, want %d", got, want)
		}
		return fmt.Sprintf("watches of Databases open on the API server: %d", got), nil
	}
}
