package fake_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation/field"
	applyapps "k8s.io/client-go/applyconfigurations/apps/v1"
	kubefake "k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/kubernetes/scheme"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/client-go/tools/record"
	"knative.dev/pkg/controller"
	fakedynamicclient "knative.dev/pkg/injection/clients/dynamicclient/fake"
	rtesting "knative.dev/pkg/reconciler/testing"

	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/internal/kube/kubeapi"
	"github.com/duckwatch/duckwatch/pkg/apply"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

// syncs makes a pass whose parent comes from a lister that never changes, and checks what it does.
func (f fixture) syncs(want string, children ...apply.Object) {
	f.Helper()
	if got, err := f.sync(children...); got != want {
		f.Fatalf("the pass did %q (%v), want %q", got, err, want)
	}
}

func (f fixture) sync(children ...apply.Object) (string, error) {
	var did []string
	err := f.tracker.Observe(f.ctx, web, func(ctx context.Context) error {
		set := apply.NewSet(ctx, "example.com/shop", newGateway("shop", "web", "a"))
		err := set.Sync(ctx, children...)
		for _, child := range set.Children() {
			did = append(did, fmt.Sprint(child.Action, " ", child.Kind))
		}
		return err
	})
	return strings.Join(did, ", "), err
}

func settings(value string) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "web"}, Data: map[string]string{"k": value}}
}

func TestASetRecordsNoActionsAndPrunesThoughItsListerIsStale(t *testing.T) {
	f := setUp(t, newGateway("shop", "web", "a"))
	f.syncs("Created ConfigMap", settings("a"))
	f.woke()
	if actions := f.client.Actions(); len(actions) > 0 {
		t.Errorf("a TableTest would have to expect %v", actions)
	}
	f.must(f.client.Resource(gateways).Namespace("shop").UpdateStatus(f.ctx, newGateway("shop", "web", "a"), metav1.UpdateOptions{}))
	f.syncs("Pruned ConfigMap")
}

func TestASetSaysWhereToPutItsParent(t *testing.T) {
	for name, f := range map[string]fixture{"an unknown kind": setUp(t), "another name": setUp(t, newGateway("shop", "other", "a"))} {
		if _, err := f.sync(settings("a")); err == nil || !strings.Contains(err.Error(), `does not have the parent, Gateway "shop/web"`) || !strings.Contains(err.Error(), "fake dynamic client") {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestAReactorCanRefuseASetsWrite(t *testing.T) {
	f, refusals := setUp(t, newGateway("shop", "web", "a")), 1
	f.syncs("Created ConfigMap", apply.Recreate(settings("a")))
	f.client.PrependReactor("patch", "configmaps", func(clienttesting.Action) (bool, runtime.Object, error) {
		refusals--
		return refusals >= 0, nil, apierrors.NewInvalid(schema.GroupKind{Kind: "ConfigMap"}, "web", field.ErrorList{field.Invalid(field.NewPath("data"), "b", "field is immutable")})
	})
	f.syncs("Recreated ConfigMap", apply.Recreate(settings("b")))
}

func TestASharedClientsetsUpdateIsDriftAndItsStatusIsReadiness(t *testing.T) {
	f, kube := setUp(t, newGateway("shop", "web", "a")), kubefake.NewClientset()
	f.Share(&kube.Fake, scheme.Scheme)
	deployments := kube.AppsV1().Deployments("shop")
	declared := func() *appsv1.Deployment {
		return &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Name: "web"}, Spec: appsv1.DeploymentSpec{Replicas: new(int32(1))}}
	}
	update := func(edit func(*appsv1.Deployment)) {
		d, err := deployments.Get(f.ctx, "web", metav1.GetOptions{})
		f.must(d, err)
		edit(d)
		f.must(deployments.Update(f.ctx, d, metav1.UpdateOptions{}))
	}
	f.syncs("Created Deployment", declared())

	update(func(d *appsv1.Deployment) { d.Spec.MinReadySeconds = 5 })
	f.woke()
	update(func(d *appsv1.Deployment) { d.Spec.Replicas = new(int32(3)) })
	f.woke(web)
	f.syncs("Repaired Deployment", declared())

	status := applyapps.DeploymentStatus().WithReplicas(1).WithUpdatedReplicas(1).WithReadyReplicas(1).WithAvailableReplicas(1).
		WithConditions(applyapps.DeploymentCondition().WithType(appsv1.DeploymentAvailable).WithStatus(corev1.ConditionTrue))
	ignored := applyapps.DeploymentSpec().WithReplicas(9)
	f.must(deployments.ApplyStatus(f.ctx, applyapps.Deployment("web", "shop").WithSpec(ignored).WithStatus(status), metav1.ApplyOptions{FieldManager: "deployments"}))
	f.woke(web)
	live := declared()
	if did, err := f.sync(live); did != "Unchanged Deployment" || err != nil || live.Spec.MinReadySeconds != 5 {
		t.Errorf("the pass did %q (%v), and left %+v", did, err, live.Spec)
	}
}

func TestAnObjectThatNobodyHasAppliedGetsNoManagedFields(t *testing.T) {
	f := setUp(t, newGateway("shop", "web", "a"), newGateway("shop", "edge", "a"))
	f.syncs("Failed Gateway", newGateway("shop", "edge", "b"))
	client := f.client.Resource(gateways).Namespace("shop")
	f.must(client.Update(f.ctx, newGateway("shop", "edge", "c"), metav1.UpdateOptions{}))
	for _, name := range []string{"web", "edge"} {
		if o, err := client.Get(f.ctx, name, metav1.GetOptions{}); err != nil || o.GetManagedFields() != nil {
			t.Errorf("got %v, %v", o, err)
		}
	}
}

func TestAWriteHoldsOnlyForItsPreconditionsAndItsRights(t *testing.T) {
	const start = `{"apiVersion": "net.example.com/v1", "kind": "Gateway", "metadata": `
	patch := func(kind types.PatchType, metadata string) kubeapi.Change {
		return kubeapi.Change{PatchType: kind, Patch: []byte(start + metadata + "}"), FieldManager: "test"}
	}
	deletion := func(uid types.UID, version string) kubeapi.Change {
		return kubeapi.Change{Delete: &metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &uid, ResourceVersion: &version}}}
	}
	for _, test := range []struct {
		name, object string
		change       kubeapi.Change
		want         metav1.StatusReason
	}{
		{"a create", "absent", patch(types.ApplyPatchType, `{"resourceVersion": "1"}`), ""},
		{"a create of what exists", "edge", patch(types.ApplyPatchType, `{"resourceVersion": "1"}`), metav1.StatusReasonConflict},
		{"an apply", "edge", patch(types.ApplyPatchType, `{"uid": "u", "resourceVersion": "1"}`), ""},
		{"an apply to another version", "edge", patch(types.ApplyPatchType, `{"uid": "u", "resourceVersion": "2"}`), metav1.StatusReasonConflict},
		{"an apply to what has gone", "absent", patch(types.ApplyPatchType, `{"uid": "u"}`), metav1.StatusReasonConflict},
		{"an apply of an unknown field", "edge", patch(types.ApplyPatchType, `{"lables": {}}`), metav1.StatusReasonInternalError},
		{"a patch", "edge", patch(types.MergePatchType, `{"uid": "u", "resourceVersion": "1"}`), ""},
		{"a patch of another UID", "edge", patch(types.MergePatchType, `{"uid": "v"}`), metav1.StatusReasonConflict},
		{"a patch of what has gone", "absent", patch(types.MergePatchType, `{}`), metav1.StatusReasonNotFound},
		{"a deletion", "edge", deletion("u", "1"), ""},
		{"a deletion of another UID", "edge", deletion("v", "1"), metav1.StatusReasonConflict},
		{"a deletion of another version", "edge", deletion("u", "2"), metav1.StatusReasonConflict},
	} {
		t.Run(test.name, func(t *testing.T) {
			existing := newGateway("shop", "edge", "a")
			existing.SetUID("u")
			existing.SetResourceVersion("1")
			f := setUp(t, existing)
			handle, err := source.From(f.ctx)
			f.must(handle, err)
			request := source.Request{Kind: gateway, Namespace: "shop", Name: test.object, Change: test.change}

			f.Revoke(gateway.GroupKind(), "shop")
			mapping, err := handle.Source().RESTMapping(f.ctx, gateway)
			f.must(mapping, err)
			_, err = handle.Source().Write(f.ctx, request)
			if want := fmt.Sprintf(`resource %q in API group "net.example.com" in the namespace "shop"`, mapping.Resource.Resource); !apierrors.IsForbidden(err) || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v, want it to be forbidden in the words of RBAC", err)
			}
			f.Grant(gateway.GroupKind(), "shop")
			if _, err = handle.Source().Write(f.ctx, request); apierrors.ReasonForError(err) != test.want || (err == nil) != (test.want == "") {
				t.Errorf("got %v, want %q", err, test.want)
			}
		})
	}
}

func TestAMalformedApplyIsABadRequestAndADryRunStoresNothing(t *testing.T) {
	f := setUp(t)
	client := f.client.Resource(gateways).Namespace("shop")
	for _, patch := range []string{"", "[]", "{", "{host: a}", "{apiVersion: v1, kind: Gateway}", "{apiVersion: net.example.com/v1, kind: Gateway, metadata: {name: other}}"} {
		if _, err := client.Patch(f.ctx, "edge", types.ApplyPatchType, []byte(patch), metav1.PatchOptions{}); !apierrors.IsBadRequest(err) {
			t.Errorf("%q gave %v", patch, err)
		}
	}
	answer, applyErr := client.Apply(f.ctx, "edge", newGateway("shop", "edge", "a"), metav1.ApplyOptions{DryRun: []string{metav1.DryRunAll}})
	if _, err := client.Get(f.ctx, "edge", metav1.GetOptions{}); applyErr != nil || len(answer.GetManagedFields()) != 1 || !apierrors.IsNotFound(err) {
		t.Errorf("got %v, %v", answer, errors.Join(applyErr, err))
	}
}

type reconcileFunc func(context.Context, string) error

func (f reconcileFunc) Reconcile(ctx context.Context, key string) error { return f(ctx, key) }

func TestATableTestNeedsOnlyItsObjectsInTheDynamicClient(t *testing.T) {
	parent := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web", UID: "u", ResourceVersion: "1"}}
	earlier := settings("old")
	earlier.Namespace, earlier.OwnerReferences = "shop", []metav1.OwnerReference{*metav1.NewControllerRef(parent, corev1.SchemeGroupVersion.WithKind("Service"))}
	hasChild := []func(*testing.T, *rtesting.TableRow){func(t *testing.T, row *rtesting.TableRow) {
		child, err := fakedynamicclient.Get(row.Ctx).Resource(corev1.SchemeGroupVersion.WithResource("configmaps")).Namespace("shop").Get(row.Ctx, "web", metav1.GetOptions{})
		if err != nil || fmt.Sprint(child.Object["data"]) != "map[k:new]" {
			t.Errorf("the child is %v, %v", child, err)
		}
	}}
	rtesting.TableTest{
		{Name: "no child", Key: "shop/web", Objects: []runtime.Object{parent}, WantEvents: []string{`Normal Created Created ConfigMap "shop/web"`}, PostConditions: hasChild},
		{Name: "an earlier child", Key: "shop/web", Objects: []runtime.Object{parent, earlier}, WantEvents: []string{`Normal Adopted Adopted ConfigMap "shop/web"`}, PostConditions: hasChild},
	}.Test(t, func(t *testing.T, row *rtesting.TableRow) (controller.Reconciler, rtesting.ActionRecorderList, rtesting.EventList) {
		ctx, _ := rtesting.SetupFakeContext(t)
		ctx, client := fakedynamicclient.With(ctx, scheme.Scheme, row.Objects...)
		kube, passes := kubefake.NewClientset(row.Objects...), tracker.New(ctx, func(types.NamespacedName) {})
		row.Ctx = ctx
		return reconcileFunc(func(ctx context.Context, _ string) error {
			return passes.Observe(ctx, web, func(ctx context.Context) error {
				service, err := kube.CoreV1().Services("shop").Get(ctx, "web", metav1.GetOptions{})
				return errors.Join(err, apply.NewSet(ctx, "example.com/shop", service).Sync(ctx, settings("new")))
			})
		}), rtesting.ActionRecorderList{client, kube}, rtesting.EventList{Recorder: controller.GetEventRecorder(ctx).(*record.FakeRecorder)}
	})
}
