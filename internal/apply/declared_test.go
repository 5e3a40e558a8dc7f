package apply

import (
	"encoding/json"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	utiljson "k8s.io/apimachinery/pkg/util/json"
)

// created returns what a create would apply, less the metadata.
func created(t *testing.T, o Object) content {
	t.Helper()
	c := parse(t, string(shop.body(mustDeclare(t, o), nil, true, true)))
	delete(c, "metadata")
	return c
}

func TestWhatTheServerOrASetHasWrittenIsNotDeclared(t *testing.T) {
	plain := mustDeclare(t, manifest(t, "{apiVersion: v1, kind: Service, metadata: {name: a, labels: {a: b}, annotations: {c: d}, finalizers: [e]}}"))
	exported := mustDeclare(t, manifest(t, `
apiVersion: v1
kind: Service
metadata:
  name: a
  uid: old
  resourceVersion: "7"
  generation: 2
  creationTimestamp: "2020-01-01T00:00:00Z"
  managedFields: [{manager: kubectl}]
  labels: {a: b, set.duckwatch.dev/outer: x}
  annotations: {c: d, duckwatch.dev/set: x, inventory.duckwatch.dev/outer: x, kubectl.kubernetes.io/last-applied-configuration: x}
  finalizers: [e, set.duckwatch.dev/outer]
  ownerReferences: [{uid: parent-uid}]
status: {ready: true}`))
	expect(t, "what is applied", exported.configuration(shop, true), plain.configuration(shop, true))
}

func TestStringDataIsAppliedAsData(t *testing.T) {
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "a"}, Data: map[string][]byte{"a": []byte("1"), "b": []byte("1")}, StringData: map[string]string{"b": "2"}}
	expect(t, "the Secret", created(t, secret), parse(t, "{apiVersion: v1, kind: Secret, data: {a: MQ==, b: Mg==}}"))
	expect(t, "the caller's data", string(secret.Data["b"]), "1")
}

func TestFieldsThatAGoTypeLeavesOutAreNotApplied(t *testing.T) {
	service := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Name: "a"}, Spec: corev1.ServiceSpec{Ports: []corev1.ServicePort{{Port: 80}}}}
	expect(t, "a Service", created(t, service), parse(t, "{apiVersion: v1, kind: Service, spec: {ports: [{port: 80}]}}"))

	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "a"}, Spec: corev1.PodSpec{
		Priority: new(int32(0)), Volumes: []corev1.Volume{{Name: "v", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}}},
	}}
	expect(t, "a Pod", created(t, pod), parse(t, "{apiVersion: v1, kind: Pod, spec: {priority: 0, volumes: [{name: v, emptyDir: {}}]}}"))
}

type gadget struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Size              uint32 `json:"size"`
	Count             uint16 `json:"count"`
	private           string
}

func (g *gadget) DeepCopyObject() runtime.Object { return new(*g) }

func TestAnyGoTypeIsAppliedAsItsJSON(t *testing.T) {
	g := &gadget{TypeMeta: metav1.TypeMeta{APIVersion: "a/v1", Kind: "Gadget"}, Size: 1, Count: 2, private: "x"}
	g.Name, g.Annotations = "a", map[string]string{AtCreationKey: "count"}
	expect(t, "the child", created(t, g), parse(t, "{apiVersion: a/v1, kind: Gadget, size: 1, count: 2}"))
}

func TestAChildThatCannotTakeItsLiveStateIsAnError(t *testing.T) {
	type wrapper struct{ *corev1.ConfigMap }
	_, err := declare(shop, wrapper{&corev1.ConfigMap{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"}}}, nil)
	if err == nil || !strings.Contains(err.Error(), "pointer") {
		t.Errorf("the error is %v", err)
	}
}

func TestPathsToSetOnlyAtCreationMayOverlapAndHaveDots(t *testing.T) {
	const data = "data: {a.b: x, c: z}"
	for _, paths := range []string{"data.a.b", `data["a.b"]`, `.data.a\.b, data.a.b`, "data,data.c", "data.c,data"} {
		o := manifest(t, "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, "+data+"}")
		o.SetAnnotations(map[string]string{AtCreationKey: paths})
		expect(t, "what is created with "+paths, created(t, o), parse(t, "{apiVersion: v1, kind: ConfigMap, "+data+"}"))
		_, stays, _ := unstructured.NestedString(mustDeclare(t, o).content, "data", "a.b")
		expect(t, "the field is applied later with "+paths, stays, false)
	}
}

func TestAMalformedChildIsAnErrorThatNamesTheCauseAndNoValue(t *testing.T) {
	const atCreation = "metadata: {name: a, annotations: {" + AtCreationKey + ": "
	for text, cause := range map[string]string{
		"metadata: a":                           "metadata is malformed",
		"metadata: {labels: {a: 1}}":            "metadata is malformed",
		"stringData: hunter2":                   "must be maps",
		"stringData: {a: [hunter2]}":            `stringData["a"] is not a string`,
		atCreation + "data.b}}":                 "declares no such field",
		atCreation + "l.0}}, l: [a]":            "not lists",
		atCreation + "metadata.name}}":          "cannot be set only at creation",
		atCreation + "a.b}}, a: {b: 1}, a.b: 2": "names several fields",
		// The child would be created with the annotation, and with an owner reference.
		atCreation + "metadata.annotations.duckwatch.dev/prune, duckwatch.dev/prune: keep}}":                                                  "cannot be set only at creation",
		atCreation + "metadata.annotations." + corev1.LastAppliedConfigAnnotation + ", " + corev1.LastAppliedConfigAnnotation + ": hunter2}}": "cannot be set only at creation",
		"metadata: {annotations: {duckwatch.dev/prune: never}}":                                                                               "must be keep or delete",
		"metadata: {annotations: {duckwatch.dev/recreate: maybe}}":                                                                            "must be true or false",
		"metadata: {annotations: {duckwatch.dev/recreate: 'true', duckwatch.dev/prune: keep}}":                                                "marked both",
		"metadata: {uid: a, labels: {" + shop.label + ": " + shop.id + "}}":                                                                   "holds the live state",
	} {
		_, err := declare(shop, manifest(t, "{apiVersion: v1, kind: Secret, "+text+"}"), nil)
		if err == nil || !strings.Contains(err.Error(), cause) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s gives %v, want an error that says %s", text, err, cause)
		}
	}
}

func TestAMarkIsNeverLostWhateverAnUnstructuredChildHoldsItsMetadataIn(t *testing.T) {
	shared := labels.Set{"a": "b"}
	for _, metadata := range []any{
		content{"name": "a", "annotations": shared},
		content{"name": "a", "annotations": map[string]string(shared)},
		map[string]map[string]string{"annotations": shared},
		metav1.ObjectMeta{Name: "a", Annotations: shared},
	} {
		o := &unstructured.Unstructured{Object: content{"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}}
		Annotate(o, PruneKey, func(string) string { return Keep })
		expect(t, "the annotations", mustDeclare(t, o).meta.Annotations, map[string]string{"a": "b", PruneKey: Keep})
		expect(t, "the caller's map", shared, labels.Set{"a": "b"})
	}
	for _, metadata := range []string{"null", "{annotations: null}"} {
		o := manifest(t, "{apiVersion: v1, kind: ConfigMap, metadata: "+metadata+"}")
		Annotate(o, PruneKey, func(string) string { return Keep })
		expect(t, "the annotations of "+metadata, o.GetAnnotations(), map[string]string{PruneKey: Keep})
	}
	malformed := manifest(t, "{apiVersion: v1, kind: ConfigMap, metadata: {annotations: {a: 1}}}")
	Annotate(malformed, PruneKey, func(string) string { return Keep })
	_, err := declare(shop, malformed, nil)
	expect(t, "malformed annotations are still an error", err != nil, true)
}

func TestTextMeansTheSameWhenTheServerReadsItAsYAML(t *testing.T) {
	c := content{"text": "a\u007f\u0085\u2028\ufeff\uffff\U0001f986\t: #\x00"}
	expect(t, "the content", parse(t, string(encodeForApply(c))), c)
}

func FuzzDeclare(f *testing.F) {
	f.Add(`{"apiVersion":"v1","kind":"Secret","metadata":{"name":"a","annotations":{"duckwatch.dev/only-at-creation":"stringData.a"}},"stringData":{"a":"b"},"data":{"c":"ZA=="}}`)
	f.Add(`{"apiVersion":"a/v1","kind":"A","metadata":{"labels":{"a":"b"},"annotations":{"duckwatch.dev/only-at-creation":"metadata.labels.a s"},"ownerReferences":[{"controller":true}]},"s":{"l":[{"a":1},null]}}`)
	f.Fuzz(func(t *testing.T, text string) {
		o := &unstructured.Unstructured{}
		if utiljson.Unmarshal([]byte(text), &o.Object) != nil {
			return
		}
		before := o.DeepCopy()
		d, err := declare(shop, o, nil)
		if expect(t, "the caller's object", o, before); err != nil {
			return
		}
		d.finish(shop)
		body := shop.body(d, nil, true, true)
		if !json.Valid(body) {
			t.Fatalf("the body is %s", body)
		}
		c, err := decodeChild(body)
		must(t, err)
		l := c.(*child).open()
		expect(t, "the label", l.Labels[shop.label], shop.id)
		expect(t, "the annotation", l.Annotations[markKey], d.mark)
		expect(t, "the child is the set's", shop.decide(d, l, true).step != refuse, true)
		expect(t, "the body of a change is JSON", json.Valid(shop.body(d, l, true, true)), true)
	})
}
