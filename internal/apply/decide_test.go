package apply

import (
	"errors"
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/managedfields/managedfieldstest"
	validation "k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/client-go/applyconfigurations"
	"k8s.io/client-go/kubernetes/scheme"
)

// A stored ConfigMap has its fields managed by the API server's own code.
type stored struct {
	t *testing.T
	managedfieldstest.TestFieldManager
}

var configMapTypes = applyconfigurations.NewTypeConverter(scheme.Scheme)

func newStored(t *testing.T) stored {
	return stored{t, managedfieldstest.NewTestFieldManager(configMapTypes, corev1.SchemeGroupVersion.WithKind("ConfigMap"))}
}

func (s stored) live() *live {
	c, err := decodeChild(encodeForApply(s.Live().(*unstructured.Unstructured).Object))
	must(s.t, err)
	return c.(*child).open()
}

func (s stored) apply(body []byte) {
	must(s.t, s.Apply(manifest(s.t, string(body)), shop.manager, true))
}

func (s stored) edit(manager string, change func(*unstructured.Unstructured)) {
	o := s.Live().DeepCopyObject().(*unstructured.Unstructured)
	change(o)
	must(s.t, s.Update(o, manager))
}

func configMap(t *testing.T, annotations, data string) *declared {
	t.Helper()
	return mustDeclare(t, manifest(t, fmt.Sprintf("{apiVersion: v1, kind: ConfigMap, metadata: {name: a, annotations: {%s}}, data: {%s}}", annotations, data)))
}

func TestEachStateOfAChildHasItsStep(t *testing.T) {
	type object = *unstructured.Unstructured
	d := configMap(t, "", "key: value")
	for name, c := range map[string]struct {
		change func(object)
		want   step
	}{
		"as it was applied":        {func(object) {}, nothing},
		"with an undeclared field": {func(o object) { o.Object["data"] = content{"key": "value", "more": "x"} }, nothing},
		"with a changed value":     {func(o object) { o.Object["data"] = content{"key": "other"} }, repair},
		"without its labels":       {func(o object) { o.SetLabels(nil) }, repair},
		"without any of its marks": {func(o object) { o.SetLabels(nil); o.SetAnnotations(nil); o.SetOwnerReferences(nil) }, repair},
		"being deleted":            {func(o object) { o.SetDeletionTimestamp(new(metav1.Unix(1, 0))) }, await},
		"protected by somebody":    {func(o object) { o.SetAnnotations(map[string]string{markKey: d.mark, PruneKey: Keep}) }, disown},
	} {
		s := newStored(t)
		s.apply(shop.body(d, nil, true, true))
		s.edit("rival", c.change)
		expect(t, "a child "+name, shop.decide(d, s.live(), true).step, c.want)
	}

	s := newStored(t)
	s.apply(shop.body(d, nil, true, true))
	expect(t, "one with a new declaration", shop.decide(configMap(t, "", ""), s.live(), true).step, update)
	expect(t, "one that is absent", shop.decide(d, nil, true).step, create)
	expect(t, "an owner reference where the garbage collector would not follow it", shop.decide(d, nil, false).owned, false)
	expect(t, "one on a child that is kept", shop.decide(configMap(t, PruneKey+": keep", ""), nil, true).owned, false)
}

func TestNoCopyOfAChildIsTheSets(t *testing.T) {
	original := newStored(t)
	original.apply(shop.body(configMap(t, "", "key: value"), nil, false, true))
	d := mustDeclare(t, manifest(t, "{apiVersion: v1, kind: ConfigMap, metadata: {name: copy}}"))
	for name, strip := range map[string]func(*unstructured.Unstructured){
		"all":                       func(*unstructured.Unstructured) {},
		"all but the data":          func(o *unstructured.Unstructured) { delete(o.Object, "data") },
		"all but the labels":        func(o *unstructured.Unstructured) { o.SetLabels(nil) },
		"all but the managedFields": func(o *unstructured.Unstructured) { o.SetManagedFields(nil) },
		"the parent as a mere owner": func(o *unstructured.Unstructured) {
			o.SetOwnerReferences([]metav1.OwnerReference{{UID: shop.parentUID}})
		},
	} {
		s := newStored(t)
		s.edit("copier", func(o *unstructured.Unstructured) {
			o.Object = runtime.DeepCopyJSON(original.Live().(*unstructured.Unstructured).Object)
			o.SetName("copy")
			strip(o)
		})
		expect(t, "a copy with "+name, shop.decide(d, s.live(), true).step, refuse)
	}
}

func TestAChildThatTheParentControlsIsTakenOverSoThatADroppedFieldGoes(t *testing.T) {
	s, d := newStored(t), configMap(t, "", "key: value")
	s.edit("earlier", func(o *unstructured.Unstructured) {
		o.Object["data"] = content{"key": "value", "dropped": "x"}
		o.SetOwnerReferences([]metav1.OwnerReference{*metav1.NewControllerRef(&metav1.ObjectMeta{Name: "books", UID: shop.parentUID}, shopKind)})
	})
	s.edit("neighbour", func(o *unstructured.Unstructured) { o.Object["data"].(content)["theirs"] = "y" })
	expect(t, "the step where an owner reference means nothing", shop.decide(d, s.live(), false).step, refuse)

	next := shop.decide(d, s.live(), true)
	expect(t, "the first step", next.step, takeOver)
	s.edit(shop.manager, func(o *unstructured.Unstructured) { o.SetManagedFields(next.managedFields) })
	s.apply(shop.body(d, s.live(), true, true))
	expect(t, "the data", s.live().content["data"], any(content{"key": "value", "theirs": "y"}))
	expect(t, "the last step", shop.decide(d, s.live(), true).step, nothing)
}

func TestAFieldThatIsSetOnlyAtCreationIsNeitherResetNorRepaired(t *testing.T) {
	s, mark := newStored(t), AtCreationKey+": data.first"
	s.apply(shop.body(configMap(t, mark, "first: a, key: a"), nil, true, true))
	expect(t, "the step for another first value", shop.decide(configMap(t, mark, "first: b, key: a"), s.live(), true).step, nothing)

	d := configMap(t, mark, "first: b, key: b")
	s.apply(shop.body(d, s.live(), true, true))
	expect(t, "the data after a change", s.live().content["data"], any(content{"first": "a", "key": "b"}))
	s.edit("scaler", func(o *unstructured.Unstructured) { o.Object["data"].(content)["first"] = "c" })
	expect(t, "the step once another has set it", shop.decide(d, s.live(), true).step, nothing)
	expect(t, "what is then applied", parse(t, string(shop.body(d, s.live(), true, true)))["data"], any(content{"key": "b"}))
}

func TestOnlyTheServersOwnWordsShowAFieldToBeImmutable(t *testing.T) {
	spec := validation.NewPath("spec")
	immutable := validation.Invalid(spec, map[string]string{"a": "b: c"}, "field is immutable")
	for want, cases := range map[bool][]validation.ErrorList{
		true: {
			{immutable},
			{validation.Invalid(spec, "x", "Value is immutable")},
			{validation.Invalid(spec, "x", "may not change once set"), validation.Invalid(spec, "x", "cannot change roleRef")},
			{validation.Forbidden(spec, "field is immutable when `immutable` is set")},
			{validation.Forbidden(spec, "spec is immutable after creation except resources.requests\n- \"a\"\n+ \"b\"")},
			{validation.Forbidden(spec, "updates to statefulset spec for fields other than 'replicas' are forbidden")},
			{validation.Forbidden(spec, "pod updates may not change fields other than `spec.containers[*].image`")},
		},
		false: {
			{},
			{immutable, validation.Required(spec, "")},
			{validation.Invalid(validation.NewPath("metadata", "uid"), "x", "field is immutable")},
			{validation.Invalid(spec, "x: field is immutable", "must be a DNS label")},
			{validation.Duplicate(spec, "x: field is immutable")},
			{validation.NotSupported(spec, "x", []string{"immutable"})},
			{validation.Invalid(spec, "immutable", "expected exactly 5 fields, found 1: [immutable]")},
			{validation.Invalid(spec, "is immutable", "expected exactly 5 fields, found 2: [is immutable]")},
			{validation.Invalid(spec, 5, "spec.immutable in body should be less than or equal to 3")},
			{validation.Forbidden(spec, `may not be used with the class "this is immutable"`)},
			{validation.Forbidden(spec, "may not be set together with immutable")},
		},
	} {
		for _, causes := range cases {
			expect(t, fmt.Sprint(causes), onlyImmutable(apierrors.NewInvalid(schema.GroupKind{Kind: "Job"}, "immutable", causes)), want)
		}
	}
	expect(t, "a denial", onlyImmutable(apierrors.NewForbidden(schema.GroupResource{}, "a", errors.New("field is immutable"))), false)
	expect(t, "no error", onlyImmutable(nil), false)
}
