// Package informers_test drives the cache of ctrl.NewManager and that of
// ctrlruntime.NewManager with the same writes, and requires that no handler and no read can
// tell them apart.
package informers_test

import (
	"flag"
	"os"
	"reflect"
	"testing"

	"github.com/go-logr/logr"
	"github.com/google/go-cmp/cmp"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/duckwatch/duckwatch/internal/testenv"
)

var (
	seed   = flag.Uint64("differential.seed", 1, "the seed of the first round, or 0 for a new one")
	rounds = flag.Int("differential.rounds", 1, "how many rounds to play, each with the next seed")
	writes = flag.Int("differential.writes", 50, "how many writes each act of a round makes")
)

// The tests restart the server and watch whole kinds, so none calls t.Parallel.
var env *testenv.Env

func TestMain(m *testing.M) {
	ctrl.SetLogger(logr.Discard())
	os.Exit(testenv.Main(m, &env))
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// difference is empty only for values that are deeply equal: an empty map is not a nil one.
func difference[T any](want, got T) string {
	if reflect.DeepEqual(want, got) {
		return ""
	}
	return "(-want +got)\n" + cmp.Diff(want, got, cmp.Exporter(func(reflect.Type) bool { return true }))
}
