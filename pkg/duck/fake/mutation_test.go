package fake_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"
	fakedynamicclient "knative.dev/pkg/injection/clients/dynamicclient/fake"

	duckfake "github.com/duckwatch/duckwatch/pkg/duck/fake"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

func TestChangingASharedResultFailsTheTest(t *testing.T) {
	ref := tracker.Reference{APIVersion: "v1", Kind: "Pod", Name: "web"}
	all := tracker.Reference{APIVersion: "v1", Kind: "Pod", Selector: &metav1.LabelSelector{}}
	for name, c := range map[string]struct {
		change func(context.Context)
		fails  bool
	}{
		"Get": {func(ctx context.Context) { pod, _ := tracker.Get[corev1.Pod](ctx, ref); pod.Labels["a"] = "changed" }, true},
		"List": {func(ctx context.Context) {
			pods, _ := tracker.List[corev1.Pod](ctx, all)
			pods[0].Spec.NodeName = "changed"
		}, true},
		"Field": {func(ctx context.Context) {
			labels, _ := tracker.Field(ctx, ref, ".metadata.labels")
			clear(labels.(map[string]any))
		}, true},
		"a copy": {func(ctx context.Context) {
			pod, _ := tracker.Get[corev1.Pod](ctx, ref)
			pod.DeepCopy().Labels["a"] = "changed"
		}, false},
		"a live read": {func(ctx context.Context) {
			pod, _ := tracker.GetLive[corev1.Pod](ctx, ref)
			pod.Labels["a"] = "changed"
		}, false},
		"printing a quantity": {func(ctx context.Context) {
			pod, _ := tracker.Get[corev1.Pod](ctx, ref)
			_ = pod.Spec.Volumes[0].EmptyDir.SizeLimit.String()
		}, false},
	} {
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web", Labels: map[string]string{"a": "b"}}}
		pod.Spec.Volumes = []corev1.Volume{{VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{SizeLimit: new(resource.MustParse("1.5Gi"))}}}}
		ctx, _ := fakedynamicclient.With(t.Context(), scheme.Scheme, pod)
		ctx, _ = duckfake.With(ctx)
		message := func() (message string) {
			defer func() { message = fmt.Sprint(recover()) }()
			_ = tracker.New(ctx, nil).Observe(ctx, types.NamespacedName{Namespace: "shop", Name: "web"}, func(ctx context.Context) error {
				c.change(ctx)
				return nil
			})
			return ""
		}()
		if strings.Contains(message, `Pod "web" was modified, but it is shared`) != c.fails || !c.fails && message != "<nil>" {
			t.Errorf("%s: %s", name, message)
		}
	}
}
