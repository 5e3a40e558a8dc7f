package sets_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/duckwatch/duckwatch/pkg/apply"
)

// The tests in this file are for faults that have been reported of similar tools.

func TestAPodThatAWebhookMutatesIsNotAppliedInALoop(t *testing.T) {
	labels := map[string]string{"v": "1"}
	r := newRig(t, func() []apply.Object {
		spec := podSpec("shop:1")
		spec.NodeSelector = map[string]string{"zone": "a", "disk": "ssd"}
		return children(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "pod", Labels: labels}, Spec: spec})
	})
	r.admit("pods", func(request *admissionv1.AdmissionRequest) (string, error) {
		patch := `[{"op": "replace", "path": "/spec/containers/0/image", "value": "mirror.example.com/shop:1"},
			{"op": "add", "path": "/spec/nodeSelector", "value": {"zone": "b"}},
			{"op": "add", "path": "/spec/containers/0/env", "value": [{"name": "INJECTED", "value": "1"}]}`
		if request.Operation == admissionv1.Create {
			patch += `, {"op": "add", "path": "/spec/containers/-", "value": {"name": "sidecar", "image": "mesh"}}`
		}
		return patch + "]", nil
	})
	r.reaches("NotReady")
	expect(t, "writes", r.writes(), []string{"patch pods pod 201", "patch shops parent 200"})
	r.rests()

	labels = map[string]string{"v": "2"}
	r.reaches("NotReady")
	expect(t, "writes for a change", r.writes(), []string{"patch pods pod 200"})
	r.rests()
}

func TestADeniedDeletionLeavesTheChildInTheInventory(t *testing.T) {
	r := newRig(t, func() []apply.Object { return children(configMap("a"), service("web")) })
	var protected atomic.Bool
	protected.Store(true)
	r.admit("services", func(request *admissionv1.AdmissionRequest) (string, error) {
		if request.Operation == admissionv1.Delete && protected.Load() {
			return "", errors.New("it is protected")
		}
		return "", nil
	})
	r.reaches("")
	r.declare = configMapsNamed()
	r.fails("Forbidden", `cannot delete Service`, "it is protected")
	expect(t, "actions", r.actions(), []string{"Pruned a", "Failed web"})
	expect(t, "the inventory has Services, and ConfigMaps", []bool{strings.Contains(r.inventory(), "Service"), strings.Contains(r.inventory(), "ConfigMap")}, []bool{true, false})

	r.restart()
	r.fails("Forbidden")
	protected.Store(false)
	r.wakesTo("")
	expect(t, "Services", r.names(r.in(services)), nil)
}

func TestAPartlyFailedApplyStopsNoOtherChildPrunesNothingAndOrphansNothing(t *testing.T) {
	r := newRig(t, configMapsNamed("old"))
	r.reaches("")
	r.declare = func() []apply.Object {
		return children(configMap("bad", "not a key", ""), service("web"), widget(t, "w", "{}"))
	}
	r.fails("Invalid", `cannot apply ConfigMap "`+r.namespace+`/bad"`, "not a key")
	expect(t, "whether the error is Invalid", apierrors.IsInvalid(r.err), true)
	expect(t, "actions", r.actions(), []string{"Failed bad", "Created web", "Created w"})
	expect(t, "ConfigMaps", r.names(r.in(configMaps)), []string{"old"})

	r.declare = configMapsNamed("old")
	r.restart()
	r.reaches("")
	expect(t, "what is left of the failed pass", append(r.names(r.in(services)), r.names(r.in(widgets.GVR()))...), nil)
}

func TestACopyOfAChildsMetadataIsNeitherPrunedNorTakenOver(t *testing.T) {
	r := newRig(t, configMapsNamed("a"))
	r.reaches("")
	for name, withManagedFields := range map[string]bool{"copy": false, "whole-copy": true} {
		copied := r.get(r.in(configMaps), "a")
		copied.SetName(name)
		copied.SetUID("")
		copied.SetResourceVersion("")
		copied.SetOwnerReferences(nil)
		if delete(copied.Object, "data"); !withManagedFields {
			copied.SetManagedFields(nil)
		}
		r.create(r.in(configMaps), copied)
	}
	r.restart()
	r.writes()
	r.reaches("")
	r.declare = configMapsNamed("a", "copy", "whole-copy")
	r.reaches("NotOwned")
	expect(t, "actions", r.actions(), []string{"Unchanged a", "Failed copy", "Failed whole-copy"})
	expect(t, "writes", r.writes(), nil)

	r.declare = configMapsNamed()
	r.reaches("")
	expect(t, "ConfigMaps", r.names(r.in(configMaps)), []string{"copy", "whole-copy"})
}

func TestAnEditedInventoryMakesNothingOurs(t *testing.T) {
	r, victim := newRig(t, configMapsNamed("a")), newRigOf(t, shops, func() []apply.Object { return children(configMap("theirs"), service("theirs")) })
	r.reaches("")
	victim.reaches("")
	victim.create(victim.in(secrets), manifest(t, "{apiVersion: v1, kind: Secret, metadata: {name: plain}}"))
	edit := func(inventory string) {
		r.patch(r.parents(), r.key.Name, fmt.Sprintf("{metadata: {annotations: {%s: %q}}}", inventoryKey, inventory))
	}
	edit(fmt.Sprintf(`{"v":1,"kinds":{"ConfigMap":[%q,%[2]q],"Service":[%[2]q,""],"Secret":[%[2]q],"Namespace":["",%[2]q],"Nothing.example.com":[""]}}`, r.namespace, victim.namespace))
	r.writes()
	r.reaches("")
	expect(t, "writes", slices.Compact(r.writes()), []string{"patch shops parent 200"})
	expect(t, "the inventory names the victim", strings.Contains(r.inventory(), victim.namespace), false)

	for _, malformed := range []string{"", "[]", `{"v":2}`, `{"v":1,"kinds":{"Secret":["*"]}}`, `{"v":1,"kinds":{"Secret":["../x"]}}`} {
		edit(malformed)
		r.fails("InvalidInventory", inventoryKey, "remove it")
	}
	expect(t, "writes with a malformed inventory", r.writes(), nil)
	r.patch(r.parents(), r.key.Name, "{metadata: {annotations: null}}")
	r.reaches("")
	expect(t, "the inventory is back", strings.Contains(r.inventory(), "ConfigMap"), true)
}

func TestOnlyAChildThatAsksIsCreatedAgainAndOnlyForAnImmutableField(t *testing.T) {
	r := newRig(t, func() []apply.Object { return children(apply.Recreate(claim("data")), job("shop:1")) })
	r.reaches("NotReady")
	uids := func() []types.UID {
		return []types.UID{r.get(r.in(claims), "data").GetUID(), r.get(r.in(jobs), "once").GetUID()}
	}
	before := uids()

	for name, spoil := range map[string]func(*corev1.PersistentVolumeClaim){
		"an unrelated field": func(c *corev1.PersistentVolumeClaim) { c.Labels = map[string]string{"why": "x: field is immutable"} },
		"that, and immutable too": func(c *corev1.PersistentVolumeClaim) {
			c.Spec.AccessModes = []corev1.PersistentVolumeAccessMode{"immutable"}
		},
	} {
		r.declare = func() []apply.Object {
			data := claim("data")
			spoil(data)
			return children(apply.Recreate(data), job("shop:2"))
		}
		r.fails("Invalid", "PersistentVolumeClaim", "apply.Recreate")
		expect(t, "the UIDs after "+name, uids(), before)
	}

	r.declare = func() []apply.Object {
		return children(apply.Recreate(claim("data")), apply.Recreate(job("shop:2")))
	}
	r.reaches("NotReady")
	expect(t, "actions", r.actions(), []string{"Unchanged data", "Recreated once"})
	expect(t, "whether the Job is another", uids()[1] != before[1], true)
	r.rests()
}
