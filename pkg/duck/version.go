package duck

import (
	"cmp"
	"os"

	"knative.dev/pkg/version"
)

// oldestServer is the first Kubernetes whose aggregated discovery is stable.
const oldestServer = "v1.30.0"

// AllowSupportedServers lets Knative's sharedmain start on every Kubernetes that duckwatch
// supports, which is 1.30 and later. By itself sharedmain exits on all but the last few
// releases. Call it first in main. It sets KUBERNETES_MIN_VERSION, unless that is set.
func AllowSupportedServers() {
	// Setenv fails only for a name or a value with a NUL in it.
	_ = os.Setenv(version.KubernetesMinVersionKey, cmp.Or(os.Getenv(version.KubernetesMinVersionKey), oldestServer))
}
