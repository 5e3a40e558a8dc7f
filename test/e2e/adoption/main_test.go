// Package adoption_test shows on a real API server that each way of adopting
// duckwatch works: the fake, the Knative drop-in, the controller-runtime adapter
// and the examples.
package adoption_test

import (
	"context"
	"fmt"
	"os"
	"testing"

	"github.com/go-logr/logr"
	"go.uber.org/zap"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"knative.dev/pkg/logging"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/duckwatch/duckwatch/internal/testenv"
	"github.com/duckwatch/duckwatch/pkg/duck"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

var env *testenv.Env

func TestMain(m *testing.M) {
	ctrl.SetLogger(logr.Discard())
	os.Exit(testenv.Main(m, &env))
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func becomes[T comparable](t *testing.T, what string, want T, get func() T) {
	t.Helper()
	testenv.Eventually(t, func() error {
		if got := get(); got != want {
			return fmt.Errorf("%s is %v, want %v", what, got, want)
		}
		return nil
	})
}

func quietly(t *testing.T) context.Context {
	return logging.WithLogger(t.Context(), zap.NewNop().Sugar())
}

// withFactory returns a context that holds a real factory until the test ends.
func withFactory(t *testing.T, config *rest.Config, options ...duck.Option) context.Context {
	t.Helper()
	ctx := quietly(t)
	factory, err := duck.NewInformerFactory(ctx, config, options...)
	must(t, err)
	return duck.WithInformerFactory(ctx, factory)
}

// objects writes the objects of one kind in one namespace.
type objects struct {
	t         *testing.T
	client    dynamic.Interface
	crd       testenv.CRD
	namespace string
}

// newKind installs a kind in a group of its own.
func newKind(t *testing.T, kind, namespace string) objects {
	t.Helper()
	return objects{t, env.Dynamic, env.InstallCRD(t, testenv.CRD{Kind: kind}), namespace}
}

func (o objects) in(namespace string) objects {
	o.namespace = namespace
	return o
}

func (o objects) resource() dynamic.ResourceInterface {
	return o.client.Resource(o.crd.GVR()).Namespace(o.namespace)
}

// ref leaves the namespace to the observer.
func (o objects) ref(name string) tracker.Reference {
	return tracker.Reference{APIVersion: o.crd.APIVersion(), Kind: o.crd.Kind, Name: name}
}

// create takes the object's fields as JSON.
func (o objects) create(name, fields string) {
	o.t.Helper()
	object := &unstructured.Unstructured{}
	must(o.t, object.UnmarshalJSON([]byte(`{"kind": "`+o.crd.Kind+`", `+fields+`}`)))
	object.SetAPIVersion(o.crd.APIVersion())
	object.SetName(name)
	_, err := o.resource().Create(o.t.Context(), object, metav1.CreateOptions{})
	must(o.t, err)
}

func (o objects) patch(name, fields string) {
	o.t.Helper()
	_, err := o.resource().Patch(o.t.Context(), name, types.MergePatchType, []byte("{"+fields+"}"), metav1.PatchOptions{})
	must(o.t, err)
}

func (o objects) delete(name string) {
	o.t.Helper()
	must(o.t, o.resource().Delete(o.t.Context(), name, metav1.DeleteOptions{}))
}

func (o objects) watchesBecome(want int) {
	o.t.Helper()
	becomes(o.t, "the number of watches", want, func() int { return env.OpenWatches(o.t, o.crd.Resource()) })
}

func image(name string) string { return `"status": {"image": "` + name + `"}` }

type build struct {
	Status struct {
		Image string `json:"image"`
	} `json:"status"`
}
