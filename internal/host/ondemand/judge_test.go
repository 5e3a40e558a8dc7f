package ondemand_test

import (
	"context"
	"testing"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/duckwatch/duckwatch/internal/host/ondemand"
	duckfake "github.com/duckwatch/duckwatch/pkg/duck/fake"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

func TestAGrantIsHeededWhileItsWatchIsPendingAndAfterThePass(t *testing.T) {
	ctx, cluster, s, _ := newReader(t)
	kind := schema.GroupVersionKind{Group: "gateway.networking.k8s.io", Version: "v1", Kind: "ReferenceGrant"}
	cluster.InstallKind(duckfake.Kind{GroupVersionKind: kind})
	grants, grant := cluster.Client().Resource(kind.GroupVersion().WithResource("referencegrants")).Namespace("bank"), &unstructured.Unstructured{}
	if err := grant.UnmarshalJSON([]byte(`{"apiVersion": "gateway.networking.k8s.io/v1", "kind": "ReferenceGrant", "metadata": {"name": "shop"},
		"spec": {"from": [{"group": "", "kind": "Pod", "namespace": "shop"}], "to": [{"group": "", "kind": "Secret", "name": "a"}]}}`)); err != nil {
		t.Fatal(err)
	}
	if _, err := grants.Create(ctx, grant, metav1.CreateOptions{}); err != nil {
		t.Fatal(err)
	}

	judge := ondemand.Judge{Source: s, Mapper: meta.NewDefaultRESTMapper(nil)}
	expect := func(ctx context.Context, when, want string) {
		t.Helper()
		_, listErr := judge.List(ctx, secret, "bank", "a")
		got := tracker.Reason(judge.Get(ctx, secret, "bank", "a")) + "," + tracker.Reason(listErr) + "," + tracker.Reason(judge.Get(ctx, secret, "bank", "b"))
		if got != want {
			t.Errorf("%s: got %q, want %q", when, got, want)
		}
	}
	var ended context.Context
	tr := tracker.New(ctx, func(types.NamespacedName) {}, tracker.WithReferenceGrants(schema.GroupKind{Kind: "Pod"}))
	_ = tr.Observe(ctx, types.NamespacedName{Namespace: "shop", Name: "web"}, func(ctx context.Context) error {
		ended = ctx
		expect(ctx, "in the pass", ",,Refused")
		cluster.Hold(kind.GroupKind())
		expect(ctx, "with the watch pending", ",,Refused")
		return nil
	})
	expect(ended, "after the pass", ",,Refused")
	if err := grants.Delete(ctx, "shop", metav1.DeleteOptions{}); err != nil {
		t.Fatal(err)
	}
	expect(ended, "without the grant", "Refused,Refused,Refused")
}
