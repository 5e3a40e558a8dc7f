package duck_test

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	dynamicfake "k8s.io/client-go/dynamic/fake"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	fakedynamicclient "knative.dev/pkg/injection/clients/dynamicclient/fake"

	"github.com/duckwatch/duckwatch/pkg/duck"
	duckfake "github.com/duckwatch/duckwatch/pkg/duck/fake"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

var (
	site     = types.NamespacedName{Namespace: "shop", Name: "web"}
	settings = tracker.Reference{APIVersion: "v1", Kind: "ConfigMap", Name: "settings"}
)

func newSettings(region string) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "settings"}, Data: map[string]string{"region": region}}
}

func ExampleWithImpersonation() {
	ctx, _ := fakedynamicclient.With(context.Background(), scheme.Scheme, newSettings("eu-1"))
	ctx, cluster := duckfake.With(ctx)
	t := tracker.New(ctx, func(types.NamespacedName) {})

	reconcile := func(ctx context.Context) error {
		ctx = duck.WithImpersonation(ctx, rest.ImpersonationConfig{UserName: "system:serviceaccount:" + site.Namespace + ":deployer"})
		region, err := tracker.Field(ctx, settings, ".data.region")
		fmt.Println(region, tracker.Reason(err))
		return err
	}
	cluster.As("system:serviceaccount:shop:deployer").Revoke(schema.GroupKind{Kind: "ConfigMap"}, "shop")
	_ = t.Observe(ctx, site, reconcile)

	cluster.As("system:serviceaccount:shop:deployer").Grant(schema.GroupKind{Kind: "ConfigMap"}, "shop")
	fmt.Println("woken:", cluster.Woken())
	_ = t.Observe(ctx, site, reconcile)
	// Output:
	// <nil> Forbidden
	// woken: [shop/web]
	// eu-1
}

func ExampleWithCluster() {
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "edge-7"}, Data: map[string][]byte{"value": []byte(kubeconfig)}}
	ctx, _ := fakedynamicclient.With(context.Background(), scheme.Scheme, secret, newSettings("eu-1"))
	ctx, cluster := duckfake.With(ctx)
	cluster.Connect("edge-7", dynamicfake.NewSimpleDynamicClient(scheme.Scheme, newSettings("ap-2")))

	err := tracker.New(ctx, func(types.NamespacedName) {}).Observe(ctx, site, func(ctx context.Context) error {
		secret, err := tracker.Get[corev1.Secret](ctx, tracker.Reference{APIVersion: "v1", Kind: "Secret", Name: "edge-7"})
		if err != nil {
			return err
		}
		config, err := duck.ConfigFromKubeconfig(secret.Data["value"])
		if err != nil {
			return err
		}
		region, err := tracker.Field(duck.WithCluster(ctx, secret.Name, config), settings, ".data.region")
		fmt.Println(region)
		return err
	})
	fmt.Println(err)
	// Output:
	// ap-2
	// <nil>
}
