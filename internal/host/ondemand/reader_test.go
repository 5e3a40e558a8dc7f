package ondemand_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/apimachinery/pkg/types"

	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/internal/host/ondemand"
	"github.com/duckwatch/duckwatch/internal/kube/shape"
	duckfake "github.com/duckwatch/duckwatch/pkg/duck/fake"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var secret = corev1.SchemeGroupVersion.WithKind("Secret")

func newReader(t *testing.T) (context.Context, *duckfake.Cluster, source.Source, *ondemand.Reader) {
	ctx, cluster := duckfake.With(t.Context())
	handle, _ := source.From(ctx)
	return ctx, cluster, handle.Source(), ondemand.NewReader(ctx, ondemand.Config{Source: handle.Source(), Kind: secret, Shape: shape.Metadata, Lease: time.Minute})
}

func TestALeaseLastsUntilItsLastReadIsOld(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, _, s, r := newReader(t)
		for _, step := range []struct {
			read string
			want int
		}{{"a", 1}, {"b", 1}, {"b", 1}, {"", 0}} {
			if _, err := r.Get(ctx, "shop", step.read); !apierrors.IsNotFound(err) {
				t.Fatal(err)
			}
			time.Sleep(40 * time.Second)
			if got := s.Watches(); len(got) != step.want {
				t.Fatalf("40 s after reading %q: %+v", step.read, got)
			}
		}
	})
}

func TestAReadMayWaitForLongerThanALease(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cluster, _, r := newReader(t)
		cluster.Hold(secret.GroupKind())
		time.AfterFunc(time.Hour, func() { cluster.Resume(secret.GroupKind()) })
		if _, err := r.Get(ctx, "shop", "a"); !apierrors.IsNotFound(err) {
			t.Errorf("got %v", err)
		}
	})
}

func TestAReadInAPassWakesNobodyForItsOwnWaitAndHoldsNoLease(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cluster, s, r := newReader(t)
		cluster.Hold(secret.GroupKind())
		time.AfterFunc(time.Second, func() { cluster.Resume(secret.GroupKind()) })
		key, tr := types.NamespacedName{Namespace: "shop", Name: "web"}, tracker.New(ctx, func(types.NamespacedName) { t.Error("woken") })
		var kept context.Context
		read := func(ctx context.Context) error {
			kept = ctx
			_, err := r.Get(ctx, "shop", "a")
			return err
		}
		if err := tr.Observe(ctx, key, read); !apierrors.IsNotFound(err) || len(cluster.Tracked(key)) != 1 {
			t.Errorf("got %v, and the references %v", err, cluster.Tracked(key))
		}
		if tr.Forget(key); len(s.Watches()) > 0 {
			t.Errorf("left %+v", s.Watches())
		}
		if err := read(kept); !apierrors.IsNotFound(err) || len(s.Watches()) != 1 {
			t.Errorf("after its pass a read gave %v, with the leases %+v", err, s.Watches())
		}
	})
}

func TestTextInASelectorStaysText(t *testing.T) {
	with := func(key string, op selection.Operator, values ...string) labels.Selector {
		r, _ := labels.NewRequirement(key, op, values) // it returns even one that is invalid
		return labels.NewSelector().Add(*r)
	}
	for _, c := range []struct {
		selector labels.Selector
		want     string
	}{
		{nil, ""},
		{labels.Nothing(), "nothing"},
		{labels.SelectorFromValidatedSet(labels.Set{"b": "2", "a": "1"}), "a=1,b=2"},
		{labels.SelectorFromValidatedSet(labels.Set{"a": "1,b"}), "nothing"},
		{with("a,b", selection.Exists), "nothing"},
		{with("a,b", selection.DoesNotExist), ""},
		{with("a", selection.In, "1", "2),b in (3"), "a in (1)"},
		{with("a", selection.NotEquals, "1,b"), ""},
	} {
		scope, possible := ondemand.ScopeOf("shop", c.selector)
		if !possible {
			scope.Selector = "nothing"
		}
		if scope.Selector != c.want {
			t.Errorf("%v became %q, want %q", c.selector, scope.Selector, c.want)
		}
	}
}
