package memory

import (
	"cmp"
	"errors"
	"slices"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured/unstructuredscheme"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/managedfields"
	"k8s.io/client-go/applyconfigurations"
	"k8s.io/client-go/kubernetes/scheme"
	smdschema "sigs.k8s.io/structured-merge-diff/v6/schema"
	"sigs.k8s.io/structured-merge-diff/v6/typed"
)

// This file runs the API server's field manager on unstructured objects.

// unnamedManager stands for a writer that has given no name.
const unnamedManager = "test"

// schemas knows Kubernetes' own kinds. It takes any other as a server does a
// CustomResourceDefinition that preserves unknown fields: the metadata is typed, and the rest is deduced.
type schemas struct {
	managedfields.TypeConverter
	known  *runtime.Scheme
	custom typed.ParseableType
}

var allSchemas = sync.OnceValue(func() schemas {
	known := runtime.NewScheme()
	_ = scheme.AddToScheme(known) // it cannot fail on an empty scheme
	s := schemas{TypeConverter: applyconfigurations.NewTypeConverter(known), known: known}

	// None of these can fail for a ConfigMap.
	example, _ := s.TypeConverter.ObjectToTyped(empty(schema.GroupVersionKind{Version: "v1", Kind: "ConfigMap"}))
	root, _ := example.Schema().Resolve(example.TypeRef())
	metadata, _ := root.FindField("metadata")
	s.custom = typed.ParseableType{Schema: example.Schema(), TypeRef: smdschema.TypeRef{Inlined: smdschema.Atom{
		Map: &smdschema.Map{Fields: []smdschema.StructField{metadata}, ElementType: typed.DeducedParseableType.TypeRef},
	}}}
	return s
})

func (s schemas) ObjectToTyped(o runtime.Object, options ...typed.ValidationOptions) (*typed.TypedValue, error) {
	if s.known.Recognizes(o.GetObjectKind().GroupVersionKind()) {
		return s.TypeConverter.ObjectToTyped(o, options...)
	}
	return s.custom.FromUnstructured(o.(runtime.Unstructured).UnstructuredContent(), options...)
}

// relabeller converts as a CustomResourceDefinition with no webhook does. A field manager calls only ConvertToVersion.
type relabeller struct{ runtime.ObjectConvertor }

func (relabeller) ConvertToVersion(o runtime.Object, target runtime.GroupVersioner) (runtime.Object, error) {
	kind, _ := target.KindForGroupVersionKinds([]schema.GroupVersionKind{o.GetObjectKind().GroupVersionKind()})
	return inVersion(o.(*unstructured.Unstructured), kind), nil
}

// inVersion returns a copy.
func inVersion(o *unstructured.Unstructured, kind schema.GroupVersionKind) *unstructured.Unstructured {
	o = o.DeepCopy()
	o.SetGroupVersionKind(kind)
	return o
}

func empty(kind schema.GroupVersionKind) *unstructured.Unstructured {
	return inVersion(&unstructured.Unstructured{}, kind)
}

func fieldManager(kind schema.GroupVersionKind, subresource string) *managedfields.FieldManager {
	manager, _ := managedfields.NewDefaultCRDFieldManager(allSchemas(), relabeller{}, unstructuredscheme.NewUnstructuredDefaulter(),
		unstructuredscheme.NewUnstructuredCreator(), kind, kind.GroupVersion(), subresource, nil) // it never fails
	return manager
}

// applied returns what an apply makes of an object, in the version that the object has. live is nil for one that is absent.
func applied(live, configuration *unstructured.Unstructured, subresource string, options metav1.PatchOptions) (*unstructured.Unstructured, error) {
	kind := configuration.GroupVersionKind()
	if live == nil {
		live = empty(kind)
	}
	configuration = configuration.DeepCopy()
	configuration.SetUID("") // these are only preconditions
	configuration.SetResourceVersion("")
	result, err := fieldManager(kind, subresource).Apply(inVersion(live, kind), configuration,
		cmp.Or(options.FieldManager, unnamedManager), options.Force != nil && *options.Force)
	if _, isStatus := errors.AsType[*apierrors.StatusError](err); isStatus {
		return nil, err
	} else if err != nil {
		return nil, apierrors.NewInternalError(err) // as a server answers a field that the kind does not have
	}
	return inVersion(result.(*unstructured.Unstructured), live.GroupVersionKind()), nil
}

// noteUpdate gives an object the managedFields that it has after replacing another. As on a
// server, one that does not fit its schema is left with none.
func noteUpdate(before, after *unstructured.Unstructured, manager string) {
	kind := before.GroupVersionKind()
	result, err := fieldManager(kind, "").Update(before.DeepCopy(), inVersion(after, kind), cmp.Or(manager, unnamedManager))
	if after.SetManagedFields(nil); err == nil {
		after.SetManagedFields(result.(*unstructured.Unstructured).GetManagedFields())
	}
}

// assumeCreated gives an object that has no managedFields those that its creation on a server would have left.
func assumeCreated(o *unstructured.Unstructured) {
	if len(o.GetManagedFields()) > 0 {
		return
	}
	noteUpdate(empty(o.GroupVersionKind()), o, "")
	entries := o.GetManagedFields()
	for i := range entries {
		entries[i].Time = nil // or else the object would differ from one read to the next
	}
	o.SetManagedFields(entries)
}

// wasApplied reports whether the updates of an object are noted. The others stay just as a test has written them.
func wasApplied(o *unstructured.Unstructured) bool {
	return slices.ContainsFunc(o.GetManagedFields(), func(entry metav1.ManagedFieldsEntry) bool {
		return entry.Operation == metav1.ManagedFieldsOperationApply
	})
}
