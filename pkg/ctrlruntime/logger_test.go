package ctrlruntime

import (
	"testing"

	"github.com/go-logr/logr/funcr"
	"github.com/google/go-cmp/cmp"
	"knative.dev/pkg/logging"
)

func TestLogsReachTheManagersLoggerAtItsVerbosity(t *testing.T) {
	var got []string
	sink := funcr.New(func(name, line string) { got = append(got, name+" "+line) }, funcr.Options{})

	logger := logging.FromContext(withLogger(t.Context(), sink)).With("kind", "Build")
	logger.Debug("hidden")
	logger.Warnw("slow", "seconds", 3)
	logger.Error("broken")

	want := []string{
		`duckwatch "level"=0 "msg"="slow" "kind"="Build" "seconds"=3`,
		`duckwatch "msg"="broken" "error"=null "kind"="Build"`,
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}
