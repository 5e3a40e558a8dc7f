package testenv_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/yaml"

	"github.com/duckwatch/duckwatch/internal/testenv"
)

var (
	env        *testenv.Env
	configMaps = schema.GroupResource{Resource: "configmaps"}
)

func TestMain(m *testing.M) {
	if ending := os.Getenv(endingVariable); ending != "" {
		os.Exit(victim(ending))
	}
	os.Exit(testenv.Main(m, &env))
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestMissingBinariesNameTheCure(t *testing.T) {
	t.Setenv("KUBEBUILDER_ASSETS", t.TempDir())
	t.Setenv("USE_EXISTING_CLUSTER", "true")
	if _, err := testenv.Start(); err == nil || !strings.Contains(err.Error(), "make controlplane") {
		t.Errorf("Start() = %v, want an error that names make controlplane", err)
	}
}

func TestRestartKeepsAddressDataAndCredentials(t *testing.T) {
	namespace, id, before := env.Namespace(t), env.Identity(t), env.APIServerPID(t)
	id.Grant(t, namespace, testenv.Rule(configMaps))
	client := kubernetes.NewForConfigOrDie(id.Config())

	env.RestartAPIServer(t)

	if env.APIServerPID(t) == before {
		t.Error("the API server has the same pid")
	}
	_, err := client.CoreV1().ConfigMaps(namespace).List(t.Context(), metav1.ListOptions{})
	check(t, err)
}

func TestGrantAndRevokeAreInForceOnReturn(t *testing.T) {
	t.Parallel()
	namespace, id := env.Namespace(t), env.Identity(t)
	config, err := clientcmd.BuildConfigFromFlags("", env.Kubeconfig(t, env.Proxy(t).Config(id.Config())))
	check(t, err)
	client := kubernetes.NewForConfigOrDie(config).CoreV1().ConfigMaps(namespace)
	for _, scope := range []string{namespace, ""} {
		grant := id.Grant(t, scope, testenv.Rule(configMaps))
		_, err := client.List(t.Context(), metav1.ListOptions{})
		check(t, err)
		grant.Revoke(t)
		if _, err := client.List(t.Context(), metav1.ListOptions{}); !apierrors.IsForbidden(err) || !strings.Contains(err.Error(), id.User) {
			t.Errorf("after revoking in %q: %v, want forbidden for %s", scope, err, id.User)
		}
	}
}

func TestCRDIsServedFromInstallToRemovalAndItsWatchesAreCounted(t *testing.T) {
	t.Parallel()
	crd := testenv.CRD{Group: env.Group(), Kind: "Widget"}
	definition := crd.Definition()
	definition.APIVersion, definition.Kind = "apiextensions.k8s.io/v1", "CustomResourceDefinition"
	text, err := yaml.Marshal(definition)
	check(t, err)
	dir := t.TempDir()
	check(t, os.WriteFile(filepath.Join(dir, "crd.yaml"), text, 0o600))
	env.InstallCRDFiles(t, dir)

	watches := func(want int) {
		t.Helper()
		testenv.Eventually(t, func() error {
			if got := env.OpenWatches(t, crd.Resource()); got != want {
				return fmt.Errorf("%d open watches, want %d", got, want)
			}
			return nil
		})
	}
	watches(0)
	watch, err := env.Dynamic.Resource(crd.GVR()).Watch(t.Context(), metav1.ListOptions{})
	check(t, err)
	watches(1)
	watch.Stop()
	watches(0)

	env.RemoveCRD(t, crd)
	if _, err := env.Dynamic.Resource(crd.GVR()).List(t.Context(), metav1.ListOptions{}); !apierrors.IsNotFound(err) {
		t.Errorf("after removal: %v, want not found", err)
	}
}

func TestProcessGetsOnlyTheGivenEnvironment(t *testing.T) {
	t.Setenv("KUBECONFIG", "inherited")
	p := env.Exec(t, testenv.Command{Path: "sh", Args: []string{"-c", `echo "[$KUBECONFIG][$GIVEN]"; exit 3`}, Env: []string{"GIVEN=a b"}})
	if code, log := p.Wait(t), p.Log(); code != 3 || log != "[][a b]\n" {
		t.Errorf("exit code %d and log %q, want 3 and only GIVEN", code, log)
	}
}

func TestAPeerAcceptsTheTokensOfTheFirstServer(t *testing.T) {
	config := env.Identity(t).Config()
	config.Host = env.StartPeer(t).Config().Host
	_, err := kubernetes.NewForConfigOrDie(config).Discovery().ServerGroups()
	check(t, err)
}
