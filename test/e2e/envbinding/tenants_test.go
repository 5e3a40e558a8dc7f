package envbinding_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/duckwatch/duckwatch/internal/testenv"
	"github.com/duckwatch/duckwatch/pkg/apis/duckwatch/v1alpha1"
)

func TestATenantThatReadsTooMuchIsRefusedAndTheOthersKeepWorking(t *testing.T) {
	// Tracked reads get a quarter of this.
	controller := env.Exec(t, testenv.Command{
		Path: env.Build(t, "./cmd/controller"), Env: []string{"GOMEMLIMIT=256MiB"},
		Args: []string{"--disable-ha", "--kubeconfig", env.Kubeconfig(t, installed.Identity.Config())},
	})
	modest := newShop(t)
	modest.deploy("web", "")
	modest.bind("web", named("web"), dbURL)

	// Each of 256 paths is another way to spell one value, which then grows.
	repeating := newShop(t)
	setItem := func(item string) { repeating.put(databases, "orders", "status: {endpoint: one, items: ["+item+"]}") }
	setItem("x")
	var variables []v1alpha1.EnvVar
	for i := range 256 {
		variables = append(variables, field(fmt.Sprint("V", i), databases, "orders", fmt.Sprintf(".status.items[0:%d]", i+1)))
	}
	repeating.bind("many", labelled("none"), variables...)
	repeating.bind("web", labelled("none"), dbURL)
	repeating.waitReady("many", "")
	setItem(strings.Repeat("x", 100<<10))
	repeating.waitReady("many", "Refused")
	repeating.settle() // a small field of the same object is still read

	// These are 3 MiB of JSON, and many times that in memory.
	dense := newShop(t)
	for i := range 32 {
		name := fmt.Sprint("dense-", i)
		dense.create(databases, fmt.Appendf(nil, `{"apiVersion": %q, "kind": "Database", "metadata": {"name": %q}, "status": {"items": [%s{}]}}`,
			databases.APIVersion(), name, strings.Repeat("{},", 36<<10)))
		dense.bind(name, labelled("none"), field("V", databases, name, ".status.items"))
	}
	testenv.Eventually(t, func() (err error) {
		for i := range 32 {
			if _, err = installed.CheckReady(dense.ctx, dense.namespace, fmt.Sprint("dense-", i), "Refused"); err == nil {
				break
			}
		}
		return err
	})

	for _, endpoint := range []string{"one", "two"} {
		modest.setEndpoint(endpoint)
		modest.waitEnv("web", vars{"DB_URL": endpoint})
	}
	setItem("small-again")
	repeating.waitReady("many", "")
	if controller.Exited() {
		t.Error("the controller has ended")
	}
}
