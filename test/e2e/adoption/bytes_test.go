package adoption_test

import (
	"context"
	"runtime/debug"
	"strconv"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/duckwatch/duckwatch/internal/testenv"
	"github.com/duckwatch/duckwatch/pkg/duck"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

// It is not parallel, because it sets the process's memory limit for a moment.
func TestByDefaultAGreedyTenantIsRefusedAndNeitherAnotherNorTheClientIs(t *testing.T) {
	const memoryLimit, size, many = 4 << 20, 200 << 10, 8
	greedy, modest := env.Namespace(t), env.Namespace(t)
	for namespace, count := range map[string]int{greedy: many, modest: 2} {
		for i := range count {
			_, err := env.Kube.CoreV1().ConfigMaps(namespace).Create(t.Context(), &corev1.ConfigMap{
				ObjectMeta: metav1.ObjectMeta{Name: strconv.Itoa(i)}, Data: map[string]string{"key": strings.Repeat("x", size)},
			}, metav1.CreateOptions{})
			must(t, err)
		}
	}
	before := debug.SetMemoryLimit(memoryLimit)
	o := newManaged(t, env.Config(), confinedTo())
	debug.SetMemoryLimit(before)
	c := o.started()
	factory, err := duck.GetInformerFactory(o.runnableContext())
	must(t, err)
	tenant := func(namespace string, read func(context.Context) (string, error)) *observer {
		return (&world{t: t, ctx: duck.WithInformerFactory(t.Context(), factory), home: namespace, patience: testenv.Timeout}).observer(read)
	}
	tracked := func(ctx context.Context) (string, error) {
		all, err := tracker.List[corev1.ConfigMap](ctx, tracker.Reference{APIVersion: "v1", Kind: "ConfigMap", Selector: &metav1.LabelSelector{}})
		return strings.Repeat("*", len(all)), err
	}
	withClient := func(ctx context.Context) (string, error) {
		var all corev1.ConfigMapList
		err := c.List(ctx, &all, client.InNamespace(greedy))
		return strconv.Itoa(len(all.Items)), err
	}

	// What the client holds is past the limit, and is not held against the tenant that reads it.
	clients := []*observer{tenant(modest, withClient).reads("8"), tenant(greedy, withClient).reads("8")}
	other, refused := tenant(modest, tracked).reads("**"), tenant(greedy, tracked)
	refused.refusedFor("limit of 1048576 cached bytes; raise it with duck.WithByteLimit")
	other.reads("**")
	for _, each := range clients {
		if each.reads("8"); each.wakes.Load() > 0 {
			t.Errorf("a read of the client was woken %d times", each.wakes.Load())
		}
	}
}
