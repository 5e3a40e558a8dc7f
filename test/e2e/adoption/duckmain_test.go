package adoption_test

import (
	"context"
	"errors"
	"os"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"knative.dev/pkg/client/injection/ducks/duck/v1/kresource"
	_ "knative.dev/pkg/system/testing" // sharedmain registers informers that need SYSTEM_NAMESPACE, for every test here
	"knative.dev/pkg/version"

	"github.com/duckwatch/duckwatch/internal/testenv"
	"github.com/duckwatch/duckwatch/pkg/duck"
	"github.com/duckwatch/duckwatch/pkg/duckmain"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

func TestPrepareSetsUpOwnWritesTheBridgeAndTheSupportedServers(t *testing.T) {
	t.Setenv(version.KubernetesMinVersionKey, "")
	var lag testenv.Lag
	config, namespace := lag.Config(env.Config(), "configmaps"), env.Namespace(t)
	ctx := duckmain.Prepare(withFactory(t, config), config)
	kube := kubernetes.NewForConfigOrDie(config)

	if got := os.Getenv(version.KubernetesMinVersionKey); got != "v1.30.0" {
		t.Errorf("the oldest server is %q", got)
	}
	// Without the bridge there is no such factory until injection has run, and Get panics.
	_, _, err := kresource.Get(ctx).Get(ctx, corev1.SchemeGroupVersion.WithResource("configmaps"))
	must(t, err)

	passes, key := tracker.New(ctx, func(types.NamespacedName) {}), types.NamespacedName{Namespace: namespace, Name: "observer"}
	read := func(ctx context.Context) error {
		_, err := tracker.Get[corev1.ConfigMap](ctx, tracker.Reference{APIVersion: "v1", Kind: "ConfigMap", Name: "written"})
		return err
	}
	becomes(t, "whether the read is pending", false, func() bool { return errors.Is(passes.Observe(ctx, key, read), duck.ErrPending) })
	defer lag.Hold()()
	must(t, passes.Observe(ctx, key, func(ctx context.Context) error {
		_, err := kube.CoreV1().ConfigMaps(namespace).Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "written"}}, metav1.CreateOptions{})
		return errors.Join(err, read(ctx))
	}))
}
