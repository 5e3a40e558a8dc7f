package envbinding

import (
	"context"
	"slices"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/client-go/tools/record"
	"knative.dev/pkg/apis"
	duckv1 "knative.dev/pkg/apis/duck/v1"
	fakekubeclient "knative.dev/pkg/client/injection/kube/client/fake"
	"knative.dev/pkg/controller"
	fakedynamicclient "knative.dev/pkg/injection/clients/dynamicclient/fake"
	"knative.dev/pkg/kmeta"
	pkgreconciler "knative.dev/pkg/reconciler"
	rtesting "knative.dev/pkg/reconciler/testing"

	"github.com/duckwatch/duckwatch/pkg/apis/duckwatch/v1alpha1"
	fakeclient "github.com/duckwatch/duckwatch/pkg/client/injection/client/fake"
	fakeinformer "github.com/duckwatch/duckwatch/pkg/client/injection/informers/duckwatch/v1alpha1/envbinding/fake"
	duckfake "github.com/duckwatch/duckwatch/pkg/duck/fake"
	"github.com/duckwatch/duckwatch/pkg/reconciler/children"
)

var (
	key            = types.NamespacedName{Namespace: "shop", Name: "web"}
	databaseKind   = schema.GroupKind{Group: "db.example.com", Kind: "Database"}
	deploymentKind = schema.GroupKind{Group: "apps", Kind: "Deployment"}

	// The ConfigMaps of the two values that the tests use.
	one = namingOf(binding()).of(values{data: map[string]string{"DB_URL": "one"}})
	two = namingOf(binding()).of(values{data: map[string]string{"DB_URL": "two"}})
)

// A world is the controller on fakes.
type world struct {
	ctx     context.Context
	impl    *controller.Impl
	binder  *binder
	cluster *duckfake.Cluster
	clients rtesting.ActionRecorderList
	events  rtesting.EventList
}

func newWorld(t *testing.T, objects []runtime.Object, reactors ...clienttesting.ReactionFunc) *world {
	t.Helper()
	ctx, cancel, _ := rtesting.SetupFakeContextWithCancel(t)
	t.Cleanup(cancel)
	var bindings, configMaps, others []runtime.Object
	for _, object := range objects {
		switch object := object.DeepCopyObject().(type) {
		case *v1alpha1.EnvBinding:
			bindings = append(bindings, object)
			check(t, fakeinformer.Get(ctx).Informer().GetIndexer().Add(object))
		case *corev1.ConfigMap:
			configMaps, others = append(configMaps, object), append(others, object)
		default:
			others = append(others, object)
		}
	}
	ctx, client := fakeclient.With(ctx, bindings...)
	ctx, kube := fakekubeclient.With(ctx, configMaps...)
	ctx, dynamic := fakedynamicclient.With(ctx, scheme.Scheme, others...)
	for _, reactor := range reactors {
		client.PrependReactor("*", "*", reactor)
		kube.PrependReactor("*", "*", reactor)
		dynamic.PrependReactor("*", "*", reactor)
	}
	recorder := record.NewFakeRecorder(100)
	w := &world{
		ctx: controller.WithEventRecorder(ctx, recorder), cluster: duckfake.Get(ctx),
		clients: rtesting.ActionRecorderList{client, kube, dynamic}, events: rtesting.EventList{Recorder: recorder},
	}
	w.cluster.InstallKind(duckfake.Kind{GroupVersionKind: binding().GetGroupVersionKind()})

	var err error
	w.impl, w.binder, err = newController(w.ctx, children.WithWorkers(0))
	check(t, err)
	t.Cleanup(w.impl.WorkQueue().ShutDown)
	return w
}

func (w *world) lead(t *testing.T) {
	t.Helper()
	leader, _ := w.impl.Reconciler.(pkgreconciler.LeaderAware)
	check(t, leader.Promote(pkgreconciler.UniversalBucket(), func(pkgreconciler.Bucket, types.NamespacedName) {}))
}

// Reconcile also runs the clean-ups that the pass asked for.
func (w *world) Reconcile(ctx context.Context, key string) error {
	result := w.impl.Reconciler.Reconcile(ctx, key)
	if err := w.binder.configMaps.Drain(ctx); err != nil {
		return err
	}
	return result
}

// given makes a row's reconcile start from a cluster that prepare has changed.
func given(prepare func(*duckfake.Cluster)) map[string]any { return map[string]any{"prepare": prepare} }

func factory(t *testing.T, row *rtesting.TableRow) (controller.Reconciler, rtesting.ActionRecorderList, rtesting.EventList) {
	t.Helper()
	w := newWorld(t, row.Objects, row.WithReactors...)
	if prepare, ok := row.OtherTestData["prepare"].(func(*duckfake.Cluster)); ok {
		prepare(w.cluster)
	}
	w.lead(t)
	row.Key = key.String()
	return w, w.clients, w.events
}

type option func(*v1alpha1.EnvBinding)

func binding(options ...option) *v1alpha1.EnvBinding {
	b := &v1alpha1.EnvBinding{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: key.Namespace, Name: key.Name, UID: "uid", Generation: 1, Finalizers: []string{"duckwatch.dev/unbind"},
		},
		Spec: v1alpha1.EnvBindingSpec{
			Subject: v1alpha1.Subject{APIVersion: "apps/v1", Kind: "Deployment", Name: "web"},
			Inject:  v1alpha1.InjectEnvFrom,
			Env: []v1alpha1.EnvVar{{
				Name: "DB_URL", FieldPath: ".status.endpoint",
				From: v1alpha1.Source{APIVersion: "db.example.com/v1", Kind: "Database", Name: "orders"},
			}},
		},
	}
	for _, option := range options {
		option(b)
	}
	return b
}

func recorded(names ...string) option {
	return func(b *v1alpha1.EnvBinding) {
		b.Status.SubjectKinds = nil
		for _, name := range names {
			b.Status.SubjectKinds = append(b.Status.SubjectKinds, v1alpha1.SubjectKind{APIVersion: "apps/v1", Kind: "Deployment", Name: name})
		}
	}
}

// converged is the status of a binding whose Deployment uses configMap.
func converged(configMap string) option {
	return func(b *v1alpha1.EnvBinding) {
		recorded(b.Spec.Subject.Name)(b)
		b.Status.ConfigMapName, b.Status.BoundSubjects = configMap, new(int32(1))
		b.Status.Status = duckv1.Status{ObservedGeneration: b.Generation, Conditions: duckv1.Conditions{
			{Type: "Ready", Status: "True"}, {Type: "SourcesResolved", Status: "True"}, {Type: "SubjectBound", Status: "True"},
		}}
	}
}

// says sets Ready and the other conditions named.
func says(status corev1.ConditionStatus, reason string, conditions ...apis.ConditionType) option {
	return func(b *v1alpha1.EnvBinding) {
		for i, c := range b.Status.Conditions {
			if c.Type == apis.ConditionReady || slices.Contains(conditions, c.Type) {
				b.Status.Conditions[i] = apis.Condition{Type: c.Type, Status: status, Reason: reason}
			}
		}
	}
}

func noneBound(b *v1alpha1.EnvBinding) { b.Status.BoundSubjects = new(int32(0)) }
func edited(b *v1alpha1.EnvBinding)    { b.Generation++ }
func deleted(b *v1alpha1.EnvBinding)   { b.DeletionTimestamp = new(metav1.Unix(1e9, 0)) }

func selecting(b *v1alpha1.EnvBinding) {
	b.Spec.Subject.Name, b.Spec.Subject.Selector = "", &metav1.LabelSelector{MatchLabels: map[string]string{"name": "web"}}
}

func database(endpoint string) *unstructured.Unstructured {
	return &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": "db.example.com/v1", "kind": "Database",
		"metadata": map[string]any{"namespace": key.Namespace, "name": "orders"},
		"status":   map[string]any{"endpoint": endpoint},
	}}
}

func envFrom(configMaps ...string) []corev1.EnvFromSource {
	var sources []corev1.EnvFromSource
	for _, name := range configMaps {
		sources = append(sources, corev1.EnvFromSource{
			ConfigMapRef: &corev1.ConfigMapEnvSource{LocalObjectReference: corev1.LocalObjectReference{Name: name}},
		})
	}
	return sources
}

func deployment(name string, configMaps ...string) *appsv1.Deployment {
	d := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{
		Namespace: key.Namespace, Name: name, ResourceVersion: "7", Labels: map[string]string{"name": name},
	}}
	d.Spec.Template.Spec.Containers = []corev1.Container{{Name: "app", EnvFrom: envFrom(configMaps...)}}
	return d
}

// configMap spells out all that is stored on a ConfigMap, since clusters hold it.
func configMap(endpoint string) *corev1.ConfigMap {
	data := map[string]string{"DB_URL": endpoint}
	return &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: key.Namespace, Name: namingOf(binding()).of(values{data: data}),
			Labels:          map[string]string{"duckwatch.dev/envbinding": "active", "duckwatch.dev/envbinding-uid": "uid"},
			Finalizers:      []string{"duckwatch.dev/envbinding"},
			OwnerReferences: []metav1.OwnerReference{*kmeta.NewControllerRef(binding())},
		},
		Immutable: new(true),
		Data:      data,
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
