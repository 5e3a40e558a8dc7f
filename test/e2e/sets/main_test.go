// Package sets_test shows what package apply does on a real API server, with the garbage collector running.
package sets_test

import (
	"fmt"
	"os"
	"testing"

	"github.com/go-logr/logr"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/duckwatch/duckwatch/internal/testenv"
)

var (
	env *testenv.Env
	// shops and chains are the parents' kinds, and the others for children. The garbage collector knows them from its start.
	shops, chains, widgets, databases testenv.CRD
)

type suite struct{ *testing.M }

func (s suite) Run() (code int) {
	setup := testenv.Run(func(t testenv.TB) {
		shops = env.InstallCRD(t, testenv.CRD{Kind: "Shop"})
		chains = env.InstallCRD(t, testenv.CRD{Kind: "Chain", ClusterScoped: true})
		widgets = env.InstallCRD(t, testenv.CRD{Kind: "Widget", Versions: []string{"v1", "v2"}})
		databases = env.InstallCRD(t, testenv.CRD{Kind: "Database", Status: true})
		env.StartControllerManager(t)
		code = s.M.Run()
	})
	return max(code, setup)
}

func TestMain(m *testing.M) {
	ctrl.SetLogger(logr.Discard())
	os.Exit(testenv.Main(suite{m}, &env))
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func expect[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

func becomes[T comparable](t *testing.T, what string, want T, get func() T) {
	t.Helper()
	testenv.Eventually(t, func() error {
		if got := get(); got != want {
			return fmt.Errorf("%s is %v, want %v", what, got, want)
		}
		return nil
	})
}
