package deployer

import (
	"context"
	"errors"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp/cmpopts"
	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/client-go/tools/record"
	"knative.dev/pkg/apis"
	duckv1 "knative.dev/pkg/apis/duck/v1"
	_ "knative.dev/pkg/client/injection/kube/client/fake"
	"knative.dev/pkg/controller"
	fakedynamicclient "knative.dev/pkg/injection/clients/dynamicclient/fake"
	pkgreconciler "knative.dev/pkg/reconciler"
	rtesting "knative.dev/pkg/reconciler/testing"

	"github.com/duckwatch/duckwatch/examples/knative/apis/deploy/v1alpha1"
	fakebuild "github.com/duckwatch/duckwatch/examples/knative/client/ducks/build/fake"
	fakeclient "github.com/duckwatch/duckwatch/examples/knative/client/injection/client/fake"
	fakeinformer "github.com/duckwatch/duckwatch/examples/knative/client/injection/informers/deploy/v1alpha1/deployer/fake"
	"github.com/duckwatch/duckwatch/pkg/duck"
	duckfake "github.com/duckwatch/duckwatch/pkg/duck/fake"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

var (
	kaniko = schema.GroupVersionKind{Group: "build.example.com", Version: "v1", Kind: "KanikoBuild"}
	web    = types.NamespacedName{Namespace: "shop", Name: "web"}
)

func kanikoBuild(name, image string) *unstructured.Unstructured {
	build := &unstructured.Unstructured{Object: map[string]any{"status": map[string]any{"image": image}}}
	build.SetGroupVersionKind(kaniko)
	build.SetNamespace("shop")
	build.SetName(name)
	return build
}

// object returns one that has nothing but the name shop/web.
func object(apiVersion, kind string) *unstructured.Unstructured {
	return &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": apiVersion, "kind": kind, "metadata": map[string]any{"namespace": "shop", "name": "web"},
	}}
}

func newDeployer(image string, ready apis.Condition) *v1alpha1.Deployer {
	d := &v1alpha1.Deployer{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web"}}
	d.Spec.Build = duckv1.KReference{APIVersion: "build.example.com/v1", Kind: "KanikoBuild", Name: "app"}
	ready.Type = apis.ConditionReady
	d.Status.Image, d.Status.Conditions = image, duckv1.Conditions{ready}
	return d
}

func deployed(image string) *v1alpha1.Deployer {
	return newDeployer(image, apis.Condition{Status: "True"})
}

// notReady is the status update of a Deployer that ran app:1.
func notReady(reason string) []clienttesting.UpdateActionImpl {
	return []clienttesting.UpdateActionImpl{{Object: newDeployer("app:1", apis.Condition{Status: "False", Reason: reason})}}
}

// setUp returns the real controller, as leader, on fakes that hold the objects
// and a Deployer that runs app:1.
func setUp(t *testing.T, objects ...runtime.Object) (context.Context, *controller.Impl) {
	t.Helper()
	objects = append(objects, object("deploy.example.com/v1alpha1", "Deployer")) // a set keeps its inventory on it
	ctx, _ := rtesting.SetupFakeContext(t)
	ctx, _ = fakedynamicclient.With(ctx, runtime.NewScheme(), objects...)
	ctx, _ = fakeclient.With(ctx, deployed("app:1"))
	if err := fakeinformer.Get(ctx).Informer().GetIndexer().Add(deployed("app:1")); err != nil {
		t.Fatal(err)
	}

	impl := NewController(ctx, nil)
	leader := impl.Reconciler.(pkgreconciler.LeaderAware)
	if err := leader.Promote(pkgreconciler.UniversalBucket(), func(pkgreconciler.Bucket, types.NamespacedName) {}); err != nil {
		t.Fatal(err)
	}
	return ctx, impl
}

func TestReadyTellsTheStateOfTheBuild(t *testing.T) {
	table := rtesting.TableTest{{
		Name:              "new image",
		Objects:           []runtime.Object{kanikoBuild("app", "app:2")},
		WantStatusUpdates: notReady("NotReady"),
		WantEvents:        []string{`Normal Created Created Deployment "shop/web"`},
		WantErr:           true,
	}, {
		Name:              "no image yet",
		Objects:           []runtime.Object{kanikoBuild("app", "")},
		WantStatusUpdates: notReady("Building"),
		WantErr:           true,
	}, {
		Name:              "somebody else's Deployment",
		Objects:           []runtime.Object{kanikoBuild("app", "app:2"), object("apps/v1", "Deployment")},
		WantStatusUpdates: notReady("NotOwned"),
		WantEvents: []string{`Warning ApplyFailed cannot apply Deployment "shop/web": it exists, and is not in this object's set ` +
			`deploy.example.com/deployer; delete it, or give the child another name`},
		WantErr: true,
	}, {
		Name:              "no such build",
		Objects:           []runtime.Object{kanikoBuild("other", "other:1")},
		WantStatusUpdates: notReady("NotFound"),
		WantErr:           true,
	}, {
		Name:              "no such kind",
		WantStatusUpdates: notReady("UnknownKind"),
		WantErr:           true,
	}}
	for i := range table {
		table[i].Key = "shop/web"
		table[i].CmpOpts = append(table[i].CmpOpts, cmpopts.IgnoreFields(apis.Condition{}, "Message"))
	}

	table.Test(t, func(t *testing.T, row *rtesting.TableRow) (controller.Reconciler, rtesting.ActionRecorderList, rtesting.EventList) {
		ctx, impl := setUp(t, row.Objects...)
		return impl.Reconciler,
			rtesting.ActionRecorderList{fakeclient.Get(ctx), fakedynamicclient.Get(ctx)},
			rtesting.EventList{Recorder: controller.GetEventRecorder(ctx).(*record.FakeRecorder)}
	})
}

func TestTheStatusHasAnImageOnceThatHasRolledOut(t *testing.T) {
	ctx, impl := setUp(t, kanikoBuild("app", "app:2"))
	if err := impl.Reconciler.Reconcile(ctx, "shop/web"); tracker.Reason(err) != "NotReady" {
		t.Fatalf("got %v, want a wait for the Deployment", err)
	}
	cluster := duckfake.Get(ctx)
	cluster.Woken()

	// A fake has no controller for Deployments.
	const available = `{"status": {"replicas": 1, "updatedReplicas": 1, "readyReplicas": 1, "availableReplicas": 1, "conditions": [{"type": "Available", "status": "True"}]}}`
	deployments := fakedynamicclient.Get(ctx).Resource(appsv1.SchemeGroupVersion.WithResource("deployments")).Namespace("shop")
	if _, err := deployments.Patch(ctx, "web", types.MergePatchType, []byte(available), metav1.PatchOptions{}, "status"); err != nil {
		t.Fatal(err)
	}
	if got := cluster.Woken(); !slices.Equal(got, []types.NamespacedName{web}) {
		t.Errorf("woken %v, want %v", got, web)
	}
	if err := impl.Reconciler.Reconcile(ctx, "shop/web"); err != nil {
		t.Fatal(err)
	}
	d, err := fakeclient.Get(ctx).DeployV1alpha1().Deployers("shop").Get(ctx, "web", metav1.GetOptions{})
	if err != nil || d.Status.Image != "app:2" || !d.Status.GetCondition(apis.ConditionReady).IsTrue() {
		t.Errorf("got %+v and %v, want app:2 to be ready", d, err)
	}
}

func TestPendingBuildKeepsReadyAndWakesOnceSynced(t *testing.T) {
	ctx, impl := setUp(t, kanikoBuild("app", "app:2"))
	cluster := duckfake.Get(ctx)
	cluster.Hold(kaniko.GroupKind())

	if err := impl.Reconciler.Reconcile(ctx, "shop/web"); !errors.Is(err, duck.ErrPending) {
		t.Fatalf("got %v, want ErrPending", err)
	}
	if actions := fakeclient.Get(ctx).Actions(); len(actions) > 0 {
		t.Errorf("a pending read wrote %v", actions)
	}
	want := []tracker.Reference{{APIVersion: "build.example.com/v1", Kind: "KanikoBuild", Namespace: "shop", Name: "app"}}
	if got := cluster.Tracked(web); !slices.Equal(got, want) {
		t.Errorf("tracked %v, want %v", got, want)
	}

	cluster.Resume(kaniko.GroupKind())
	if got := cluster.Woken(); !slices.Equal(got, []types.NamespacedName{web}) {
		t.Errorf("woken %v, want %v", got, web)
	}
}

func TestGeneratedReaderSeesABuild(t *testing.T) {
	ctx, _ := setUp(t, kanikoBuild("app", "app:2"))
	builds := fakebuild.Get(ctx)

	err := tracker.New(ctx, func(types.NamespacedName) {}).Observe(ctx, web, func(ctx context.Context) error {
		build, err := builds.GetKReference(ctx, &deployed("app:1").Spec.Build)
		if err == nil && build.Status.Image != "app:2" {
			t.Errorf("image %q, want app:2", build.Status.Image)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
}
