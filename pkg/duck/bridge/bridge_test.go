package bridge_test

import (
	"context"
	"fmt"
	"reflect"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/tools/cache"
	knativeduck "knative.dev/pkg/apis/duck"
	duckv1 "knative.dev/pkg/apis/duck/v1"
	"knative.dev/pkg/client/injection/ducks/duck/v1/addressable"
	"knative.dev/pkg/client/injection/ducks/duck/v1/authstatus"
	"knative.dev/pkg/client/injection/ducks/duck/v1/binding"
	"knative.dev/pkg/client/injection/ducks/duck/v1/conditions"
	"knative.dev/pkg/client/injection/ducks/duck/v1/kresource"
	"knative.dev/pkg/client/injection/ducks/duck/v1/podspecable"
	"knative.dev/pkg/client/injection/ducks/duck/v1/source"
	betasource "knative.dev/pkg/client/injection/ducks/duck/v1beta1/source"
	"knative.dev/pkg/controller"
	fakedynamicclient "knative.dev/pkg/injection/clients/dynamicclient/fake"
	knativetracker "knative.dev/pkg/tracker"

	"github.com/duckwatch/duckwatch/pkg/duck"
	"github.com/duckwatch/duckwatch/pkg/duck/bridge"
	duckfake "github.com/duckwatch/duckwatch/pkg/duck/fake"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var services = corev1.SchemeGroupVersion.WithResource("services")

func withCluster(t *testing.T) (context.Context, *duckfake.Cluster) {
	ctx, _ := fakedynamicclient.With(t.Context(), scheme.Scheme, &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web"}})
	return duckfake.With(ctx)
}

func withService(t *testing.T) context.Context {
	ctx, _ := withCluster(t)
	return ctx
}

func TestEachInjectedFactoryIsReplacedByOneOfItsType(t *testing.T) {
	for i, c := range []struct {
		inject func(context.Context) context.Context
		get    func(context.Context) knativeduck.InformerFactory
	}{
		{betasource.WithDuck, betasource.Get}, // this stands for any generated package
		{addressable.WithDuck, addressable.Get}, {authstatus.WithDuck, authstatus.Get}, {binding.WithDuck, binding.Get},
		{conditions.WithDuck, conditions.Get}, {kresource.WithDuck, kresource.Get}, {podspecable.WithDuck, podspecable.Get}, {source.WithDuck, source.Get},
	} {
		plain := withService(t)
		injected := c.inject(plain)
		want := reflect.TypeOf(c.get(injected).(*knativeduck.CachedInformerFactory).Delegate.(*knativeduck.TypedInformerFactory).Type)
		for _, ctx := range []context.Context{injected, plain}[:min(i+1, 2)] {
			ctx = bridge.With(ctx)
			_, lister, err := c.get(ctx).Get(ctx, services)
			if err != nil {
				t.Fatal(err)
			}
			if got, err := lister.Get("shop/web"); reflect.TypeOf(got) != want {
				t.Errorf("got %T and %v, want %v", got, err, want)
			}
			if first, second := c.get(ctx), c.get(ctx); first != second || len(fakedynamicclient.Get(ctx).Actions()) > 0 {
				t.Errorf("the factory of %v is not one of the bridge, or not the same each time", want)
			}
		}
	}
}

func TestWhatIsNoLongerReadGoesUnannounced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cluster := withCluster(t)
		cluster.Revoke(schema.GroupKind{Kind: "Service"}, "other") // so that the informer has only what is read
		informer, lister, err := bridge.NewInformerFactory(ctx, &duckv1.KResource{}).Get(ctx, services)
		if err == nil {
			_, err = informer.AddEventHandler(cache.ResourceEventHandlerFuncs{DeleteFunc: func(any) { t.Error("a handler heard of a deletion") }})
		}
		if err == nil {
			_, err = lister.Get("shop/web")
		}
		if err != nil {
			t.Fatal(err)
		}
		factory, _ := duck.GetInformerFactory(ctx)
		for _, want := range []int{1, 0} {
			time.Sleep(controller.GetTrackerLease(ctx) * 3 / 4)
			synctest.Wait()
			if objects, watches := len(informer.GetStore().List()), len(factory.Watches()); objects != want || watches != want+1 {
				t.Errorf("%d objects and %d watches, want %d and the informer's watch", objects, watches, want)
			}
		}
	})
}

func TestOnTheFakeAHandlerHearsOfEveryObjectOnceUntilItIsRemoved(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		must := func(_ any, err error) {
			t.Helper()
			if synctest.Wait(); err != nil {
				t.Fatal(err)
			}
		}
		ctx, heard := withService(t), ""
		informer, lister, err := bridge.NewInformerFactory(ctx, &duckv1.KResource{}).Get(ctx, services)
		must(nil, err)
		registration, err := informer.AddEventHandler(cache.ResourceEventHandlerDetailedFuncs{
			AddFunc:    func(_ any, initial bool) { heard += fmt.Sprint("added ", initial) },
			UpdateFunc: func(_, current any) { heard += fmt.Sprint(", ", current.(*duckv1.KResource).Labels) },
			DeleteFunc: func(any) { heard += ", deleted" },
		})
		must(nil, err)
		client := fakedynamicclient.Get(ctx).Resource(services).Namespace("shop")
		must(lister.Get("shop/web"))
		must(client.Patch(ctx, "web", types.MergePatchType, []byte(`{"metadata": {"labels": {"a": "b"}}}`), metav1.PatchOptions{}))
		must(nil, informer.RemoveEventHandler(registration))
		must(nil, client.Delete(ctx, "web", metav1.DeleteOptions{}))
		if heard != "added true, map[a:b]" || !registration.HasSynced() {
			t.Errorf("the handler heard %q, and has synced: %v", heard, registration.HasSynced())
		}
	})
}

func TestOnlyATrackersHandlerThatKnativeAddsIsKeptToWhatIsRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		// This program tracks an object, and reads it by other means than the lister.
		ctx, woken := withService(t), 0
		tracker := knativetracker.New(func(types.NamespacedName) { woken++ }, time.Hour)
		err := tracker.TrackReference(knativetracker.Reference{APIVersion: "v1", Kind: "Service", Namespace: "shop", Name: "web"}, &corev1.Pod{})
		if woken = 0; err == nil {
			factory := knativeduck.EnqueueInformerFactory{Delegate: bridge.NewInformerFactory(ctx, &duckv1.KResource{}), EventHandler: controller.HandleAll(tracker.OnChanged)}
			_, _, err = factory.Get(ctx, services)
		}
		if synctest.Wait(); err != nil || woken != 1 {
			t.Errorf("%d wakes, %v", woken, err)
		}
	})
}

func TestAHandlerHearsOfADeletionThatFollowsAReadAtOnce(t *testing.T) {
	for range 50 {
		synctest.Test(t, func(t *testing.T) {
			ctx, heard := withService(t), false
			informer, lister, err := bridge.NewInformerFactory(ctx, &duckv1.KResource{}).Get(ctx, services)
			if err == nil {
				_, err = informer.AddEventHandler(cache.ResourceEventHandlerFuncs{DeleteFunc: func(any) { heard = true }})
			}
			if err == nil {
				_, err = lister.Get("shop/web")
			}
			if err == nil {
				err = fakedynamicclient.Get(ctx).Resource(services).Namespace("shop").Delete(ctx, "web", metav1.DeleteOptions{})
			}
			if synctest.Wait(); err != nil || !heard {
				t.Fatalf("heard: %v, %v", heard, err)
			}
		})
	}
}

func TestAKindOfSeveralWordsIsReadOnTheFakeAndFailsAsItIsTold(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		kind := schema.FromAPIVersionAndKind("build.example.com/v1", "KanikoBuild")
		build := &unstructured.Unstructured{}
		build.SetGroupVersionKind(kind)
		build.SetNamespace("shop")
		build.SetName("app")
		ctx, _ := fakedynamicclient.With(t.Context(), runtime.NewScheme(), build)
		ctx, cluster := duckfake.With(ctx)
		cluster.InstallKind(duckfake.Kind{GroupVersionKind: kind})

		_, lister, err := bridge.NewInformerFactory(ctx, &duckv1.KResource{}).Get(ctx, kind.GroupVersion().WithResource("kanikobuilds"))
		if err == nil {
			_, err = lister.Get("shop/app")
		}
		if err != nil {
			t.Fatal(err)
		}
		cluster.Revoke(kind.GroupKind(), "shop")
		if _, err := lister.Get("shop/app"); !apierrors.IsForbidden(err) {
			t.Errorf("after a revocation: %v", err)
		}
	})
}
