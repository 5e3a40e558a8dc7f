// Package envbinding_test runs the real controller process against a real API
// server, under exactly the ServiceAccount and the RBAC of config/.
//
// A controller serves the whole cluster, so top-level tests take turns and start
// their own. Those that only need one to be running share it, in
// TestRunningController.
package envbinding_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/duckwatch/duckwatch/internal/testenv"
	"github.com/duckwatch/duckwatch/internal/testenv/proxy"
	"github.com/duckwatch/duckwatch/internal/testenv/shipped"
	"github.com/duckwatch/duckwatch/pkg/duck"
)

var (
	env       *testenv.Env
	installed *shipped.Installation
	// databases is a source kind that is always installed and opted in.
	databases = testenv.CRD{Group: "db.example.com", Kind: "Database"}

	enforceOwnerReferences = testenv.WithAPIServerFlag("enable-admission-plugins", "OwnerReferencesPermissionEnforcement")
)

func TestMain(m *testing.M) {
	os.Exit(testenv.Run(func(t testenv.TB) {
		env = testenv.New(t, enforceOwnerReferences)
		installed = shipped.Install(t, env)
		env.InstallCRD(t, databases)
		installed.OptIn(t, shipped.AnyKind, testenv.Rule(databases.Resource()))
		if m.Run() != 0 {
			t.Errorf("some tests failed")
		}
	}))
}

// A replica is a controller process. Its requests go through a proxy of its own.
type replica struct {
	*testenv.Process

	proxy *proxy.Proxy
}

// startAlone starts a controller that leads without an election.
func startAlone(t *testing.T) replica {
	t.Helper()
	return start(t, env.Proxy(t), "--disable-ha")
}

func start(t *testing.T, via *proxy.Proxy, args ...string) replica {
	t.Helper()
	return replica{proxy: via, Process: env.Exec(t, testenv.Command{
		Path: env.Build(t, "./cmd/controller"),
		Args: append(args, "--kubeconfig", env.Kubeconfig(t, via.Config(installed.Identity.Config())),
			"--idle-grace=500ms", "--access-recheck=2s", "--debug-address=127.0.0.1:0", "--health-address=127.0.0.1:0"),
	})}
}

// url returns the address of the "debug" or the "health" server.
func (r replica) url(t *testing.T, server string) string {
	t.Helper()
	r.WaitForLog(t, "Serving "+server)
	return regexp.MustCompile(`Serving ` + server + ` on (http://[\d.:]+)`).FindStringSubmatch(r.Log())[1]
}

// awaitPass waits for a complete pass of a binding. One that waited for a watch is not logged
// as a success.
func (r replica) awaitPass(t *testing.T, namespace, name string) {
	t.Helper()
	testenv.Eventually(t, func() error {
		for line := range strings.Lines(r.Log()) {
			if strings.Contains(line, "Reconcile succeeded") && strings.Contains(line, `"`+namespace+"/"+name+`"`) {
				return nil
			}
		}
		return fmt.Errorf("%s has had no complete pass", name)
	})
}

// writes returns the replica's attempts to write in a namespace.
func (r replica) writes(namespace string, matches ...proxy.Match) []proxy.Request {
	return r.proxy.Requests(proxy.Write, proxy.All(matches...), func(r proxy.Request) bool { return r.Namespace == namespace })
}

type page[T any] struct {
	Items []T `json:"items"`
}

type overview struct {
	Totals struct {
		Watches int `json:"watches"`
	} `json:"totals"`
	Failing   page[duck.WatchStatus] `json:"failing"`
	Observers page[struct {
		Observer string `json:"observer"`
	}] `json:"observers"`
}

// overview asks the debug endpoint for what matches a search.
func (r replica) overview(t *testing.T, search string) overview {
	t.Helper()
	body, err := fetch(t, r.url(t, "debug")+"/?format=json&q="+search)
	check(t, err)
	var o overview
	check(t, json.Unmarshal([]byte(body), &o))
	return o
}

func fetch(t *testing.T, url string) (string, error) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
	check(t, err)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s answers %s: %s", url, response.Status, body)
	}
	return string(body), err
}

// configure sets one of Knative's ConfigMaps for the controllers of this test.
func configure(t *testing.T, name string, data map[string]string) {
	t.Helper()
	configMaps := env.Kube.CoreV1().ConfigMaps(shipped.Namespace)
	_, err := configMaps.Create(t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}, Data: data}, metav1.CreateOptions{})
	check(t, err)
	ctx := context.WithoutCancel(t.Context())
	t.Cleanup(func() { check(t, configMaps.Delete(ctx, name, metav1.DeleteOptions{})) })
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
