package envbinding

import (
	"errors"
	"strconv"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	clienttesting "k8s.io/client-go/testing"
	"knative.dev/pkg/apis"
	fakekubeclient "knative.dev/pkg/client/injection/kube/client/fake"
	fakedynamicclient "knative.dev/pkg/injection/clients/dynamicclient/fake"

	"github.com/duckwatch/duckwatch/pkg/apis/duckwatch/v1alpha1"
	fakeclient "github.com/duckwatch/duckwatch/pkg/client/injection/client/fake"
	fakeinformer "github.com/duckwatch/duckwatch/pkg/client/injection/informers/duckwatch/v1alpha1/envbinding/fake"
)

var (
	databases   = schema.GroupVersionResource{Group: databaseKind.Group, Version: "v1", Resource: "databases"}
	deployments = appsv1.SchemeGroupVersion.WithResource("deployments")
	configMaps  = corev1.SchemeGroupVersion.WithResource("configmaps")
)

// A server is a world for tests of several passes. Its fakes share their
// ConfigMaps, and a status that was written from a stale binding conflicts.
type server struct {
	*world

	t *testing.T
}

func newServer(t *testing.T, objects []runtime.Object, reactors ...clienttesting.ReactionFunc) server {
	t.Helper()
	s := server{newWorld(t, objects, reactors...), t}
	fakekubeclient.Get(s.ctx).PrependReactor("*", "configmaps", func(action clienttesting.Action) (bool, runtime.Object, error) {
		if create, ok := action.(clienttesting.CreateAction); ok {
			s.create(configMaps, "ConfigMap", create.GetObject())
			return true, create.GetObject(), nil
		}
		get, _ := action.(clienttesting.GetAction)
		object, err := s.api(configMaps).Get(s.ctx, get.GetName(), metav1.GetOptions{})
		if err != nil {
			return true, nil, err
		}
		configMap := &corev1.ConfigMap{}
		return true, configMap, runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, configMap)
	})

	version, writes := "", 0
	fakeclient.Get(s.ctx).PrependReactor("update", "envbindings", func(action clienttesting.Action) (bool, runtime.Object, error) {
		update, _ := action.(clienttesting.UpdateAction)
		b, _ := update.GetObject().(*v1alpha1.EnvBinding)
		if b.ResourceVersion != version {
			return true, nil, apierrors.NewConflict(v1alpha1.Resource("envbindings"), b.Name, errors.New("stale"))
		}
		writes++
		version = strconv.Itoa(writes)
		b.ResourceVersion = version
		return false, nil, nil
	})
	s.lead(t)
	return s
}

func (s server) api(resource schema.GroupVersionResource) dynamic.ResourceInterface {
	return fakedynamicclient.Get(s.ctx).Resource(resource).Namespace(key.Namespace)
}

func (s server) create(resource schema.GroupVersionResource, kind string, object runtime.Object) {
	s.t.Helper()
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(object)
	check(s.t, err)
	created := &unstructured.Unstructured{Object: content}
	created.SetGroupVersionKind(resource.GroupVersion().WithKind(kind))
	_, err = s.api(resource).Create(s.ctx, created, metav1.CreateOptions{})
	check(s.t, err)
}

// setStatus replaces fields of the Database's status with those of a JSON text.
func (s server) setStatus(status string) {
	s.t.Helper()
	_, err := s.api(databases).Patch(s.ctx, "orders", types.MergePatchType, []byte(`{"status":`+status+`}`), metav1.PatchOptions{})
	check(s.t, err)
}

func (s server) binding() *v1alpha1.EnvBinding {
	s.t.Helper()
	b, err := fakeclient.Get(s.ctx).DuckwatchV1alpha1().EnvBindings(key.Namespace).Get(s.ctx, key.Name, metav1.GetOptions{})
	check(s.t, err)
	return b
}

func (s server) ready() *apis.Condition { return s.binding().Status.GetCondition(apis.ConditionReady) }

// pass lets the informer catch up, and reconciles.
func (s server) pass() error {
	s.t.Helper()
	check(s.t, fakeinformer.Get(s.ctx).Informer().GetIndexer().Update(s.binding()))
	return s.stalePass()
}

// stalePass reconciles the binding as the pass before it found it.
func (s server) stalePass() error { return s.Reconcile(s.ctx, key.String()) }

// used returns the ConfigMaps of the Deployment "web".
func (s server) used() []string {
	s.t.Helper()
	object, err := s.api(deployments).Get(s.ctx, "web", metav1.GetOptions{})
	check(s.t, err)
	var w workload
	check(s.t, runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &w))
	return w.configMaps(namingOf(binding()))
}

func (s server) configMaps() []string {
	s.t.Helper()
	list, err := s.api(configMaps).List(s.ctx, metav1.ListOptions{})
	check(s.t, err)
	var names []string
	for _, configMap := range list.Items {
		names = append(names, configMap.GetName())
	}
	return names
}
