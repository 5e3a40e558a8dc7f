package tracker_test

import (
	"encoding/json"
	"fmt"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"github.com/duckwatch/duckwatch/internal/testenv"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

// widgets writes one custom kind in one namespace, as the administrator.
type widgets struct {
	testenv.CRD
	t         *testing.T
	env       *testenv.Env
	namespace string
}

type object = map[string]any

// plannedWidgets returns a kind that is not installed, and a new namespace.
func plannedWidgets(t *testing.T) widgets {
	t.Helper()
	return widgets{CRD: testenv.CRD{Group: env.Group(), Kind: "Widget"}, t: t, env: env, namespace: env.Namespace(t)}
}

func newWidgets(t *testing.T) widgets {
	t.Helper()
	return plannedWidgets(t).install()
}

func (w widgets) install() widgets {
	w.t.Helper()
	w.env.InstallCRD(w.t, w.CRD)
	return w
}

func (w widgets) in(namespace string) widgets {
	w.namespace = namespace
	return w
}

func (w widgets) ref(name string) tracker.Reference {
	return tracker.Reference{APIVersion: w.APIVersion(), Kind: w.Kind, Namespace: w.namespace, Name: name}
}

// selector refers to the widgets of a color, or to all for "".
func (w widgets) selector(color string) tracker.Reference {
	ref := w.ref("")
	ref.Selector = &metav1.LabelSelector{}
	if color != "" {
		ref.Selector.MatchLabels = map[string]string{"color": color}
	}
	return ref
}

func (w widgets) client() dynamic.ResourceInterface {
	if w.ClusterScoped {
		return w.env.Dynamic.Resource(w.GVR())
	}
	return w.env.Dynamic.Resource(w.GVR()).Namespace(w.namespace)
}

// write merges a patch into the widget, or creates it from the patch.
func (w widgets) write(name string, patch object) {
	w.t.Helper()
	body, err := json.Marshal(patch)
	check(w.t, err)
	_, err = w.client().Patch(w.t.Context(), name, types.MergePatchType, body, metav1.PatchOptions{})
	if apierrors.IsNotFound(err) {
		u := &unstructured.Unstructured{Object: patch}
		u.SetGroupVersionKind(w.GVK())
		u.SetName(name)
		_, err = w.client().Create(w.t.Context(), u, metav1.CreateOptions{})
	}
	check(w.t, err)
}

func (w widgets) set(name, value string) {
	w.t.Helper()
	w.write(name, object{"spec": object{"value": value}})
}

func (w widgets) paint(name, value, color string) {
	w.t.Helper()
	w.write(name, object{"metadata": object{"labels": object{"color": color}}, "spec": object{"value": value}})
}

// touch changes a field that no shape reads.
func (w widgets) touch(name string) {
	w.t.Helper()
	w.write(name, object{"spec": object{"noise": env.Name("noise")}})
}

func (w widgets) remove(name string) {
	w.t.Helper()
	if err := w.client().Delete(w.t.Context(), name, metav1.DeleteOptions{}); !apierrors.IsNotFound(err) {
		check(w.t, err)
	}
}

func valueOf(u *unstructured.Unstructured) string {
	value, _, _ := unstructured.NestedString(u.Object, "spec", "value")
	return value
}

func nth(i int) string { return fmt.Sprintf("w%d", i) }

// crowd creates widgets first to first+count-1 with the value "1", and gives
// each an observer.
func (r *rig) crowd(w widgets, first, count int) []*observer {
	r.t.Helper()
	observers := make([]*observer, count)
	for i := range count {
		w.set(nth(first+i), "1")
	}
	for i := range count {
		observers[i] = r.observe(w.namespace, get(w.ref(nth(first+i))))
	}
	return observers
}

func allSee(observers []*observer, value string) {
	for _, o := range observers {
		o.rig.t.Helper()
		o.sees(value).mark()
	}
}

func allFail(observers []*observer, reason string) {
	for _, o := range observers {
		o.rig.t.Helper()
		o.fails(reason).mark()
	}
}

// reader returns a new identity that may read the kind in one namespace, or in
// all for "".
func reader(w widgets, namespace string) (*testenv.Identity, *testenv.Grant) {
	w.t.Helper()
	id := w.env.Identity(w.t)
	return id, id.Grant(w.t, namespace, testenv.Rule(w.Resource()))
}
