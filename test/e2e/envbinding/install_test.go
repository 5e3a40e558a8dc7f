package envbinding_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/duckwatch/duckwatch/internal/testenv"
	"github.com/duckwatch/duckwatch/internal/testenv/proxy"
	"github.com/duckwatch/duckwatch/internal/testenv/shipped"
)

func TestShippedPodIsRestrictedAndItsProbesAnswer(t *testing.T) {
	deployment, err := env.Kube.AppsV1().Deployments(shipped.Namespace).Get(t.Context(), "controller", metav1.GetOptions{})
	check(t, err)
	spec := deployment.Spec.Template.Spec
	if *deployment.Spec.Replicas != 2 || !strings.HasSuffix(installed.Identity.User, ":"+spec.ServiceAccountName) {
		t.Errorf("%d replicas run as %s", *deployment.Spec.Replicas, spec.ServiceAccountName)
	}
	admit := func(spec corev1.PodSpec) error {
		_, err := env.Kube.CoreV1().Pods(shipped.Namespace).Create(t.Context(),
			&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "trial"}, Spec: spec}, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		return err
	}
	check(t, admit(spec))
	if err := admit(shipped.Deployment("plain").Spec.Template.Spec); !apierrors.IsForbidden(err) {
		t.Errorf("a pod that is not restricted gets %v", err)
	}

	// A later flag wins, so the probes move to loopback.
	container, via := spec.Containers[0], env.Proxy(t)
	unlisted := via.Inject(proxy.Resource("envbindings"), proxy.Status(503, "not yet"))
	health := start(t, via, append(container.Args, "--disable-ha")...).url(t, "health")
	_, err = fetch(t, health+container.LivenessProbe.HTTPGet.Path)
	check(t, err)
	if _, err := fetch(t, health+container.ReadinessProbe.HTTPGet.Path); err == nil {
		t.Error("the controller is ready before it knows the EnvBindings")
	}
	unlisted.Remove()
	testenv.Eventually(t, func() error {
		_, err := fetch(t, health+container.ReadinessProbe.HTTPGet.Path)
		return err
	})
}

func TestShippedRightsStopAtWhatIsOptedIn(t *testing.T) {
	for _, right := range []struct{ verb, group, resource string }{
		{"get", "", "secrets"}, {"list", "", "pods"}, {"patch", "batch", "jobs"}, {"create", "apps", "deployments"},
		{"create", "duckwatch.dev", "envbindings"}, {"list", "apiextensions.k8s.io", "customresourcedefinitions"},
		{"update", "coordination.k8s.io", "leases"},
	} {
		if installed.Identity.Can(t, right.verb, schema.GroupResource{Group: right.group, Resource: right.resource}, "default", "") {
			t.Errorf("the controller may %v", right)
		}
	}
}

func TestKubeconfigAloneIsEnoughAndOpensNoPort(t *testing.T) {
	s := newShop(t)
	controller := env.Exec(t, testenv.Command{
		Path: env.Build(t, "./cmd/controller"),
		Args: []string{"--kubeconfig", env.Kubeconfig(t, installed.Identity.Config())},
	})
	s.deploy("web", "")
	s.setEndpoint("one")
	s.bind("web", named("web"), dbURL)
	s.waitBound("web", "one")

	if strings.Contains(controller.Log(), "Serving") {
		t.Errorf("it serves something:\n%s", controller.Log())
	}
	if runtime.GOOS == "linux" {
		if own, server := listeners(t, controller.PID()), listeners(t, env.APIServerPID(t)); own != 0 || server == 0 {
			t.Errorf("the controller listens on %d ports, and the API server on %d", own, server)
		}
	}
	if code := controller.Stop(t); code != 0 {
		t.Errorf("SIGTERM ended the controller with %d", code)
	}

	// Replicas of different releases must contend for the same lease.
	const name = "duckwatch.github.com.duckwatch.duckwatch.pkg.reconciler.envbinding.binder.00-of-01"
	lease, err := env.Kube.CoordinationV1().Leases(shipped.Namespace).Get(t.Context(), name, metav1.GetOptions{})
	check(t, err)
	if holder := lease.Spec.HolderIdentity; holder != nil && *holder != "" {
		t.Errorf("the lease is still held by %s", *holder)
	}
}

// listeners counts a process's listening TCP sockets.
func listeners(t *testing.T, pid int) int {
	t.Helper()
	var table []byte
	for _, family := range []string{"tcp", "tcp6"} {
		text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/net/%s", pid, family)) // IPv6 may be off
		table = append(table, text...)
	}
	descriptors, err := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
	check(t, err)
	count := 0
	for _, descriptor := range descriptors {
		target, _ := os.Readlink(descriptor) // it may have been closed
		if inode, ok := strings.CutPrefix(strings.TrimSuffix(target, "]"), "socket:["); ok &&
			regexp.MustCompile(` 0A( +\S+){5} +`+inode+` `).Match(table) {
			count++
		}
	}
	return count
}

func TestBadArgumentsAreNamed(t *testing.T) {
	kubeconfig := env.Kubeconfig(t, installed.Identity.Config())
	for argument, want := range (vars{
		"--idle-grace=soon":         "positive duration",
		"--access-recheck=0":        "positive duration",
		"--debug-address=127.0.0.1": "cannot serve on -debug-address",
		"stray":                     "unexpected argument",
	}) {
		controller := env.Exec(t, testenv.Command{Path: env.Build(t, "./cmd/controller"), Args: []string{"--kubeconfig", kubeconfig, argument}})
		if code := controller.Wait(t); code == 0 || !strings.Contains(controller.Log(), want) {
			t.Errorf("%s ends with %d and without %q", argument, code, want)
		}
	}
}

func TestTheControllerStartsOnEverySupportedServer(t *testing.T) {
	for version, want := range (vars{"v1.30.0-eks-1": "Starting controller", "v1.29.9": "need at least"}) {
		via := env.Proxy(t)
		via.Inject(func(r proxy.Request) bool { return r.Path == "/version" }, proxy.Respond(func(w http.ResponseWriter, _ *http.Request) {
			_ = json.NewEncoder(w).Encode(vars{"gitVersion": version})
		}))
		start(t, via, "--disable-ha").WaitForLog(t, want)
	}
}
