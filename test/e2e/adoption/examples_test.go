package adoption_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"knative.dev/pkg/apis"
	duckv1 "knative.dev/pkg/apis/duck/v1"
	"knative.dev/pkg/controller"
	"knative.dev/pkg/injection"

	"github.com/duckwatch/duckwatch/examples/knative/apis/deploy/v1alpha1"
	"github.com/duckwatch/duckwatch/examples/knative/client/clientset/versioned"
	"github.com/duckwatch/duckwatch/examples/knative/deployer"
	"github.com/duckwatch/duckwatch/examples/kubebuilder/after"
	"github.com/duckwatch/duckwatch/examples/kubebuilder/before"
	"github.com/duckwatch/duckwatch/examples/kubebuilder/follower"
	"github.com/duckwatch/duckwatch/internal/testenv"
	"github.com/duckwatch/duckwatch/internal/testenv/proxy"
)

func deploymentRuns(t *testing.T, namespace, want string) {
	t.Helper()
	becomes(t, "the Deployment's image", want, func() string {
		d, err := env.Kube.AppsV1().Deployments(namespace).Get(t.Context(), "web", metav1.GetOptions{})
		if err != nil {
			return err.Error()
		}
		return d.Spec.Template.Spec.Containers[0].Image
	})
}

// rollOut does the work of the Deployment's controller.
func rollOut(t *testing.T, namespace string) {
	t.Helper()
	deployments := env.Kube.AppsV1().Deployments(namespace)
	d, err := deployments.Get(t.Context(), "web", metav1.GetOptions{})
	must(t, err)
	d.Status = appsv1.DeploymentStatus{
		ObservedGeneration: d.Generation, Replicas: *d.Spec.Replicas, UpdatedReplicas: *d.Spec.Replicas, ReadyReplicas: *d.Spec.Replicas, AvailableReplicas: *d.Spec.Replicas,
		Conditions: []appsv1.DeploymentCondition{
			{Type: appsv1.DeploymentAvailable, Status: corev1.ConditionTrue},
			{Type: appsv1.DeploymentProgressing, Status: corev1.ConditionTrue, Reason: "NewReplicaSetAvailable"},
		},
	}
	_, err = deployments.UpdateStatus(t.Context(), d, metav1.UpdateOptions{})
	must(t, err)
}

// releasedDeployment makes a Deployer, and its Deployment as the released example applied it and somebody
// then scaled it. The result waits for its adoption, and checks that this has caused no rollout.
func releasedDeployment(t *testing.T) (adopted func()) {
	ctx, builds := t.Context(), newKind(t, "Build", env.Namespace(t))
	builds.create("app", image("app:1"))
	web := &v1alpha1.Deployer{ObjectMeta: metav1.ObjectMeta{Name: "web"}}
	web.Spec.Build = duckv1.KReference{APIVersion: builds.crd.APIVersion(), Kind: "Build", Name: "app"}
	web, err := versioned.NewForConfigOrDie(env.Config()).DeployV1alpha1().Deployers(builds.namespace).Create(ctx, web, metav1.CreateOptions{})
	must(t, err)

	deployments := env.Kube.AppsV1().Deployments(builds.namespace)
	_, err = deployments.Patch(ctx, "web", types.ApplyYAMLPatchType, fmt.Appendf(nil, `
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
  ownerReferences: [{apiVersion: deploy.example.com/v1alpha1, kind: Deployer, name: web, uid: %[1]q, controller: true}]
spec:
  selector: {matchLabels: {deploy.example.com/deployer: %[1]q}}
  template:
    metadata: {labels: {deploy.example.com/deployer: %[1]q}}
    spec: {containers: [{name: app, image: "app:1"}]}
`, web.UID), metav1.PatchOptions{FieldManager: "deployer", Force: new(true)})
	must(t, err)
	before, err := deployments.Patch(ctx, "web", types.MergePatchType, []byte(`{"spec": {"replicas": 3}}`), metav1.PatchOptions{FieldManager: "scaler"})
	must(t, err)

	return func() {
		becomes(t, "the number of events that say Adopted", 1, func() int {
			events, err := env.Kube.CoreV1().Events(builds.namespace).List(ctx, metav1.ListOptions{FieldSelector: "involvedObject.kind=Deployer,reason=Adopted"})
			must(t, err)
			return len(events.Items)
		})
		after, err := deployments.Get(ctx, "web", metav1.GetOptions{})
		must(t, err)
		if diff := cmp.Diff(before.Spec, after.Spec); diff != "" || after.UID != before.UID || !metav1.IsControlledBy(after, web) {
			t.Errorf("the adoption left %+v, and changed the spec (-before +after):\n%s", after.ObjectMeta, diff)
		}
		if slices.ContainsFunc(after.ManagedFields, func(entry metav1.ManagedFieldsEntry) bool { return entry.Manager == "deployer" }) {
			t.Errorf("the released example still manages fields: %v", after.ManagedFields)
		}
	}
}

func TestKnativeExampleAdoptsItsDeploymentAndDeploysFromAnyOfThreeBuildKinds(t *testing.T) {
	t.Parallel()
	namespace := env.Namespace(t)
	env.InstallCRDFiles(t, "../../../examples/knative/config/crd")
	adopted := releasedDeployment(t)
	// These are sharedmain's steps, less the ports that it opens on every interface.
	ctx, startInformers := injection.EnableInjectionOrDie(quietly(t), env.Config())
	impl := deployer.NewController(ctx, nil)
	startInformers()
	var wg sync.WaitGroup
	wg.Go(func() {
		if err := controller.StartAll(ctx, impl); err != nil {
			t.Error(err)
		}
	})
	t.Cleanup(wg.Wait)
	adopted()

	group := env.Group()
	deployers := versioned.NewForConfigOrDie(env.Config()).DeployV1alpha1().Deployers(namespace)
	web := &v1alpha1.Deployer{ObjectMeta: metav1.ObjectMeta{Name: "web"}}
	web.Spec.Build = duckv1.KReference{Group: group, Kind: "KanikoBuild", Name: "app"}
	_, err := deployers.Create(ctx, web, metav1.CreateOptions{})
	must(t, err)
	readyBecomes := func(want string) {
		t.Helper()
		becomes(t, "Ready", want, func() string {
			d, err := deployers.Get(ctx, "web", metav1.GetOptions{})
			must(t, err)
			if ready := d.Status.GetCondition(apis.ConditionReady); ready != nil {
				return string(ready.Status) + ready.Reason
			}
			return ""
		})
	}
	readyBecomes("FalseUnknownKind")

	own := objects{t, env.Dynamic, testenv.CRD{Group: "deploy.example.com", Kind: "Deployer", Versions: []string{"v1alpha1"}}, namespace}
	var builds objects
	for _, kind := range []string{"KanikoBuild", "BuildpackBuild", "KoBuild"} {
		builds = objects{t, env.Dynamic, env.InstallCRD(t, testenv.CRD{Group: group, Kind: kind}), namespace}
		own.patch("web", `"spec": {"build": {"kind": "`+kind+`"}}`)
		readyBecomes("FalseNotFound")
		builds.create("app", image(kind+":1"))
		deploymentRuns(t, namespace, kind+":1")
		builds.patch("app", image(kind+":2"))
		deploymentRuns(t, namespace, kind+":2")
		readyBecomes("FalseNotReady")
		rollOut(t, namespace)
		readyBecomes("True")
	}

	must(t, env.Kube.AppsV1().Deployments(namespace).Delete(ctx, "web", metav1.DeleteOptions{}))
	deploymentRuns(t, namespace, "KoBuild:2")
	builds.delete("app")
	readyBecomes("FalseNotFound")
}

func TestKubebuilderExampleFollowsAKindInstalledLater(t *testing.T) {
	t.Parallel()
	o := newOperator(t, nil)
	must(t, (&follower.Reconciler{Client: o.GetClient()}).SetupWithManager(o.Manager))
	o.start()

	namespace := o.parents.namespace
	builds := objects{t, env.Dynamic, testenv.CRD{Group: env.Group(), Kind: "KanikoBuild"}, namespace}
	ref, err := json.Marshal(builds.ref("app"))
	must(t, err)
	createDeployment(t, namespace, map[string]string{follower.Annotation: string(ref)})

	env.InstallCRD(t, builds.crd)
	builds.create("app", image("app:1"))
	deploymentRuns(t, namespace, "app:1")
	builds.patch("app", image("app:2"))
	deploymentRuns(t, namespace, "app:2")
}

func TestTheKubebuilderExampleDoesTheSameBeforeAndAfter(t *testing.T) {
	t.Parallel()
	for name, wantWide := range map[string]bool{"before": true, "after": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			namespace, through := env.Namespace(t), env.Proxy(t)
			o := newStock(t, through.Config(env.Config()), confinedTo(namespace))
			if name == "before" {
				must(t, (&before.Reconciler{Client: o.GetClient()}).SetupWithManager(o))
			} else {
				o = newManaged(t, through.Config(env.Config()), confinedTo(namespace))
				must(t, (&after.Reconciler{Client: o.GetClient()}).SetupWithManager(o))
			}
			o.start()
			createDeployment(t, namespace, map[string]string{after.Annotation: "password"})
			for _, value := range []string{"1", "2"} {
				putSecret(t, namespace, "password", value, nil)
				secret, err := env.Kube.CoreV1().Secrets(namespace).Get(t.Context(), "password", metav1.GetOptions{})
				must(t, err)
				becomes(t, "the pod template's annotation", string(secret.UID)+"/"+secret.ResourceVersion, func() string {
					d, err := env.Kube.AppsV1().Deployments(namespace).Get(t.Context(), "web", metav1.GetOptions{})
					must(t, err)
					return d.Spec.Template.Annotations[after.Annotation]
				})
			}
			if wide := through.Requests(proxy.Resource("secrets"), wideRequests); (len(wide) > 0) != wantWide {
				t.Errorf("requests for all Secrets: %v", wide)
			}
		})
	}
}

func createDeployment(t *testing.T, namespace string, annotations map[string]string) {
	t.Helper()
	labels := map[string]string{"app": "web"}
	_, err := env.Kube.AppsV1().Deployments(namespace).Create(t.Context(), &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Name: "web", Annotations: annotations},
		Spec: appsv1.DeploymentSpec{
			Selector: &metav1.LabelSelector{MatchLabels: labels},
			Template: corev1.PodTemplateSpec{
				ObjectMeta: metav1.ObjectMeta{Labels: labels},
				Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "app", Image: "app:0"}}},
			},
		},
	}, metav1.CreateOptions{})
	must(t, err)
}
