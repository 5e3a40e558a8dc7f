package fake_test

import (
	"context"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	applycore "k8s.io/client-go/applyconfigurations/core/v1"
	dynamicfake "k8s.io/client-go/dynamic/fake"
	kubefake "k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/kubernetes/scheme"
	"knative.dev/pkg/injection/clients/dynamicclient"

	duckfake "github.com/duckwatch/duckwatch/pkg/duck/fake"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

func TestEveryWriteOfASharedClientsetIsReadAndWakes(t *testing.T) {
	f, kube := setUp(t), kubefake.NewClientset()
	f.Share(&kube.Fake, scheme.Scheme)
	f.EnforceFinalizers()
	configMaps := kube.CoreV1().ConfigMaps("shop")
	sees := func(want string) {
		t.Helper()
		var got any
		if err := f.tracker.Observe(f.ctx, web, func(ctx context.Context) (err error) {
			got, err = tracker.Field(ctx, tracker.Reference{APIVersion: "v1", Kind: "ConfigMap", Name: "c"}, ".data.k")
			return err
		}); err != nil {
			got = tracker.Reason(err)
		}
		if got != want {
			t.Fatalf("read %v, want %s", got, want)
		}
	}
	sees("NotFound")

	for _, value := range []string{"created", "applied"} {
		f.must(configMaps.Apply(f.ctx, applycore.ConfigMap("c", "shop").WithFinalizers("example.com/hold").WithData(map[string]string{"k": value}), metav1.ApplyOptions{}))
		f.woke(web)
		sees(value)
	}
	f.must(configMaps.Patch(f.ctx, "c", types.StrategicMergePatchType, []byte(`{"data":{"k":"patched"}}`), metav1.PatchOptions{}))
	f.woke(web)
	sees("patched")

	f.must(configMaps.Create(f.ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{GenerateName: "z-"}}, metav1.CreateOptions{}))
	if list, err := configMaps.List(f.ctx, metav1.ListOptions{}); err != nil || len(list.Items) != 2 || list.Items[0].Name == "" || list.Items[1].Name == "" {
		t.Fatalf("listed %v, %v", list, err)
	}

	f.must(nil, configMaps.Delete(f.ctx, "c", metav1.DeleteOptions{}))
	held, err := configMaps.Get(f.ctx, "c", metav1.GetOptions{})
	if err != nil || held.DeletionTimestamp == nil {
		t.Fatalf("after a deletion with a finalizer: %v, %v", held, err)
	}
	held.Finalizers, held.DeletionTimestamp = nil, nil // as in a copy from before the deletion
	f.must(configMaps.Update(f.ctx, held, metav1.UpdateOptions{}))
	f.woke(web)
	sees("NotFound")
}

func TestACustomListKindsPluralAndARareVersionNeedNoInstall(t *testing.T) {
	rare := newGateway("shop", "rare", "a")
	rare.SetAPIVersion("rare.example.com/v3beta4")
	client := dynamicfake.NewSimpleDynamicClientWithCustomListKinds(runtime.NewScheme(),
		map[schema.GroupVersionResource]string{gateways: "GatewayList", rare.GroupVersionKind().GroupVersion().WithResource("gateways"): "GatewayList"},
		newGateway("shop", "edge", "a"), rare)
	ctx, _ := duckfake.With(context.WithValue(t.Context(), dynamicclient.Key{}, client))
	f := fixtureOf(ctx, t)

	f.reads(edge, "a")
	f.must(client.Resource(gateways).Namespace("shop").Patch(ctx, "edge", types.MergePatchType, []byte(`{"host":"b"}`), metav1.PatchOptions{}))
	f.woke(web)
	f.reads(edge, "b")

	f.must(nil, f.tracker.Observe(ctx, web, func(ctx context.Context) error {
		return tracker.Track(ctx, tracker.Reference{APIVersion: rare.GetAPIVersion(), Kind: "Gateway", Name: "rare"})
	}))
	f.must(nil, client.Resource(rare.GroupVersionKind().GroupVersion().WithResource("gateways")).Namespace("shop").Delete(ctx, "rare", metav1.DeleteOptions{}))
	f.woke(web)
}
