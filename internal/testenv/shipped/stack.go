package shipped

import (
	"errors"
	"path/filepath"

	corev1 "k8s.io/api/core/v1"

	"github.com/duckwatch/duckwatch/internal/testenv"
)

// InstallStack applies examples/stack/config, with the sample in a namespace that exists. It
// returns the identity of that example's controller.
func InstallStack(t testenv.TB, env *testenv.Env, namespace string) *testenv.Identity {
	t.Helper()
	root, err := testenv.Root()
	must(t, err)
	config := filepath.Join(root, "examples", "stack", "config")
	env.InstallCRDFiles(t, filepath.Join(config, "crd"))
	applyFile(t, env, "", filepath.Join(config, "rbac", "role.yaml"))
	applyFile(t, env, "", filepath.Join(config, "account.yaml"))
	applyFile(t, env, namespace, filepath.Join(config, "sample.yaml"))

	controller, account := env.ServiceAccount(t, "stack-system", "controller"), env.ServiceAccount(t, namespace, "stack")
	testenv.Eventually(t, func() error {
		if !controller.Can(t, "impersonate", corev1.Resource("serviceaccounts"), namespace, "") || !account.Can(t, "create", corev1.Resource("configmaps"), namespace, "") {
			return errors.New("the authorizer has not caught up with examples/stack/config")
		}
		return nil
	})
	return controller
}
