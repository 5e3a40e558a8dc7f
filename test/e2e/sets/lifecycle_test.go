package sets_test

import (
	"context"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/duckwatch/duckwatch/pkg/apply"
)

func TestASetIsCreatedChangedAndPrunedWithOneWriteEach(t *testing.T) {
	r := newRig(t, func() []apply.Object {
		return children(configMap("a", "x", "1", "y", "2"), configMap("b"), service("web"))
	})
	r.reaches("")
	expect(t, "writes", r.writes(), []string{"patch configmaps a 201", "patch configmaps b 201", "patch services web 201", "patch shops parent 200"})
	expect(t, "actions", r.actions(), []string{"Created a", "Created b", "Created web"})
	expect(t, "the owner", metav1.GetControllerOf(r.get(r.in(configMaps), "a")).UID, r.parent().GetUID())
	expect(t, "the parent's finalizers", r.parent().GetFinalizers(), nil)
	expect(t, "events", r.takeEvents(), []string{`Normal Created Created ConfigMap "a", ConfigMap "b", Service "web"`})
	r.rests()

	r.declare = func() []apply.Object { return children(configMap("a", "x", "3")) }
	r.reaches("")
	expect(t, "writes", r.writes(), []string{"delete configmaps b 200", "delete services web 200", "patch configmaps a 200", "patch shops parent 200"})
	expect(t, "actions", r.actions(), []string{"Changed a", "Pruned b", "Pruned web"})
	expect(t, "the data", r.field(r.in(configMaps), "a", "data"), "map[x:3]")
	expect(t, "the inventory has Services", strings.Contains(r.inventory(), "Service"), false)
	r.rests()

	r.declare = configMapsNamed()
	r.reaches("")
	expect(t, "what is left", r.names(r.in(configMaps)), nil)
	expect(t, "the parent's annotations", r.parent().GetAnnotations(), nil)
}

func TestADeploymentWithDefaultsIsNotAppliedInALoopAndLeavesItsLiveState(t *testing.T) {
	var web *appsv1.Deployment
	r := newRig(t, func() []apply.Object {
		web = deployment("shop:1")
		return children(web, service("web"), job("shop:1"), widget(t, "w", "{empty: [], none: null, zero: 0, nested: {deep: {}}}"))
	})
	r.reaches("NotReady")
	r.until(func(string) bool { return r.children[0].Ready })
	expect(t, "a default in the argument", web.Spec.Strategy.Type, appsv1.RollingUpdateDeploymentStrategyType)
	expect(t, "its status", web.Status.ObservedGeneration, web.Generation)
	expect(t, "writes", len(r.writes()), 5)
	r.rests()
}

func TestEveryKindOfDriftIsRepairedWithOneWrite(t *testing.T) {
	const container = "/spec/template/spec/containers/0"
	for name, c := range map[string]struct{ resource, patch string }{
		"a changed value":           {"deployments", `{"op": "replace", "path": "` + container + `/image", "value": "other"}`},
		"a removed item":            {"deployments", `{"op": "remove", "path": "` + container + `/env/0"}`},
		"an item with a default":    {"deployments", `{"op": "remove", "path": "` + container + `/ports/0"}`},
		"an atomic struct":          {"deployments", `{"op": "replace", "path": "` + container + `/env/1/valueFrom/fieldRef/fieldPath", "value": "metadata.uid"}`},
		"a removed map":             {"deployments", `{"op": "remove", "path": "` + container + `/resources"}`},
		"an addition to an atom":    {"services", `{"op": "add", "path": "/spec/selector/more", "value": "x"}`},
		"the only field of a map":   {"widgets", `{"op": "replace", "path": "/spec/one/only", "value": 2}`},
		"its removal":               {"widgets", `{"op": "remove", "path": "/spec/one/only"}`},
		"a list without a schema":   {"widgets", `{"op": "add", "path": "/spec/list/-", "value": 3}`},
		"the owner reference":       {"widgets", `{"op": "remove", "path": "/metadata/ownerReferences"}`},
		"the set's annotation":      {"widgets", `{"op": "remove", "path": "/metadata/annotations"}`},
		"the record of managers":    {"widgets", `{"op": "replace", "path": "/spec/one/only", "value": 2}, {"op": "replace", "path": "/metadata/managedFields", "value": [{}]}`},
		"the labels and annotation": {"widgets", `{"op": "remove", "path": "/metadata"}`},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, func() []apply.Object {
				return children(deployment("shop:1"), service("web"), widget(t, "web", "{one: {only: 1}, list: [1, 2]}"))
			})
			r.reaches("")
			client := r.in(deployments)
			switch c.resource {
			case "services":
				client = r.in(services)
			case "widgets":
				client = r.in(widgets.GVR())
			}
			if name == "the labels and annotation" {
				c.patch = `{"op": "remove", "path": "/metadata/labels"}, {"op": "remove", "path": "/metadata/annotations"}, {"op": "remove", "path": "/metadata/ownerReferences"}`
			}
			state := func() []string {
				return []string{r.field(client, "web", "spec"), r.field(client, "web", "metadata", "labels"), r.field(client, "web", "metadata", "ownerReferences")}
			}
			before := state()
			r.writes()
			_, err := client.Patch(t.Context(), "web", types.JSONPatchType, []byte("["+c.patch+"]"), metav1.PatchOptions{FieldManager: "rival"})
			must(t, err)
			r.does(apply.Repaired, "web")
			r.reaches("")
			expect(t, "the child", state(), before)
			// Another controller may have written the child first, and a child without its label looks absent.
			stored := slices.DeleteFunc(r.writes(), func(write string) bool { return strings.HasSuffix(write, " 409") })
			expect(t, "writes", stored, []string{"patch " + c.resource + " web 200"})
			r.rests()
		})
	}
}

func TestADeletedChildComesBack(t *testing.T) {
	r := newRig(t, configMapsNamed("a"))
	r.reaches("")
	r.writes()
	must(t, r.in(configMaps).Delete(t.Context(), "a", metav1.DeleteOptions{}))
	r.does(apply.Created, "a")
	expect(t, "writes", r.writes(), []string{"patch configmaps a 201"})
}

func TestAnEarlyReturnPrunesNothingAndSyncKeepsWhatApplyWasGiven(t *testing.T) {
	r := newRig(t, configMapsNamed("a", "b", "c"))
	r.reaches("")
	r.reconcile = func(ctx context.Context, set *apply.Set) error { return set.Apply(ctx, configMapsNamed("a")()...) }
	r.reaches("")
	expect(t, "children after Apply", r.names(r.in(configMaps)), []string{"a", "b", "c"})

	r.reconcile = func(ctx context.Context, set *apply.Set) error {
		must(t, set.Apply(ctx, configMapsNamed("a")()...))
		// A helper may well ask for the set again.
		return apply.NewSet(ctx, setName, r.parent()).Sync(ctx, configMapsNamed("b")()...)
	}
	r.reaches("")
	expect(t, "children after Sync", r.names(r.in(configMaps)), []string{"a", "b"})
}

func TestANewVersionIsTheSameChild(t *testing.T) {
	r := newRig(t, func() []apply.Object { return children(widget(t, "w", "{a: 1, b: 2}")) })
	r.reaches("")
	uid := r.get(r.in(widgets.GVR()), "w").GetUID()
	r.declare = func() []apply.Object {
		w := widget(t, "w", "{a: 1}")
		w.SetAPIVersion(widgets.Group + "/v2")
		return children(w)
	}
	r.reaches("")
	expect(t, "the UID", r.get(r.in(widgets.GVR()), "w").GetUID(), uid)
	expect(t, "the spec", r.field(r.in(widgets.GVR()), "w", "spec"), "map[a:1]")
	r.rests()
}
