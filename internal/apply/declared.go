package apply

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// A declared child is what the caller asks for. It is immutable once it has been marked.
type declared struct {
	key
	version string
	// meta has only what may be declared. content has the rest, less the status.
	meta    metav1.ObjectMeta
	content content
	// atCreation holds the fields that are set only then, which content lacks.
	atCreation []field
	recreate   bool
	// mark is the value of the annotation markKey.
	mark string
}

type field struct {
	path  []string
	value any
}

func (d *declared) gvk() schema.GroupVersionKind { return d.kind.WithVersion(d.version) }

// declare checks all that needs no server. The namespace is left as the caller gave it.
func declare(i *identity, o Object, scheme *runtime.Scheme) (*declared, error) {
	kind, err := kindOf(o, scheme)
	if err != nil {
		return nil, err
	}
	if reflect.TypeOf(o).Kind() != reflect.Pointer {
		return nil, errors.New("it must be a pointer, to take the live state")
	}
	d := &declared{version: kind.Version}
	if d.content, err = contentOf(o); err != nil {
		return nil, fmt.Errorf("it cannot be written as JSON: %w", err)
	}
	d.kind = kind.GroupKind()
	d.content["apiVersion"], d.content["kind"] = kind.ToAPIVersionAndKind()
	delete(d.content, "status")
	if d.kind == secretKind {
		if err := foldStringData(d.content); err != nil {
			return nil, err
		}
	}
	annotations, _, _ := unstructured.NestedFieldNoCopy(d.content, "metadata", "annotations")
	if given, ok := annotations.(content); ok {
		paths, _ := given[AtCreationKey].(string)
		if err := d.takeAtCreation(paths); err != nil {
			return nil, err
		}
	}
	if err := d.takeMetadata(i); err != nil {
		return nil, err
	}
	return d, d.takePolicies()
}

// foldStringData moves a Secret's stringData into its data. The server stores none, so a key that
// is dropped from it would stay.
func foldStringData(secret content) error {
	texts, isMap := secret["stringData"].(content)
	data, hasData := secret["data"].(content)
	if !isMap && secret["stringData"] != nil || !hasData && secret["data"] != nil {
		return errors.New("its data and its stringData must be maps")
	}
	if delete(secret, "stringData"); !hasData && len(texts) > 0 {
		data = content{}
		secret["data"] = data
	}
	for _, name := range slices.Sorted(maps.Keys(texts)) {
		text, ok := texts[name].(string)
		if !ok && texts[name] != nil {
			return fmt.Errorf("the value of stringData[%.253q] is not a string; quote it", name)
		}
		data[name] = base64.StdEncoding.EncodeToString([]byte(text))
	}
	return nil
}

// takeMetadata leaves out what the server sets, as an exported manifest has it, and what a set does,
// as a child has it that is given its parent's labels and annotations.
func (d *declared) takeMetadata(i *identity) error {
	var given metav1.ObjectMeta
	text, _ := json.Marshal(d.content["metadata"]) // it has been JSON before
	if err := json.Unmarshal(text, &given); err != nil {
		return fmt.Errorf("its metadata is malformed: %w", err)
	}
	if given.UID != "" && given.Labels[i.label] == i.id {
		return errors.New("it holds the live state that Apply or Sync has left in it; build each child anew in every pass, and give it once")
	}
	delete(d.content, "metadata")
	maps.DeleteFunc(given.Labels, func(name, _ string) bool { return strings.HasPrefix(name, labelPrefix) })
	maps.DeleteFunc(given.Annotations, func(name, _ string) bool {
		// kubectl's annotation would hold a Secret's values.
		return name == markKey || strings.HasPrefix(name, inventoryPrefix) || name == corev1.LastAppliedConfigAnnotation
	})
	d.namespace, d.name = given.Namespace, given.Name
	d.meta = metav1.ObjectMeta{
		Labels: given.Labels, Annotations: given.Annotations,
		Finalizers:      slices.DeleteFunc(given.Finalizers, func(name string) bool { return strings.HasPrefix(name, labelPrefix) }),
		OwnerReferences: slices.DeleteFunc(given.OwnerReferences, i.isParent),
	}
	return nil
}

func (i *identity) isParent(owner metav1.OwnerReference) bool {
	// In a fake, the parent may have no UID.
	return owner.UID == i.parentUID && (owner.UID != "" || owner.Kind == i.parent.kind.Kind && owner.Name == i.parent.name)
}

func (d *declared) takePolicies() (err error) {
	policy, recreate := strings.TrimSpace(d.meta.Annotations[PruneKey]), strings.TrimSpace(d.meta.Annotations[RecreateKey])
	if policy != "" && !strings.EqualFold(policy, Keep) && !strings.EqualFold(policy, Delete) {
		return fmt.Errorf("its annotation %s is %.32q, and must be %s or %s", PruneKey, policy, Keep, Delete)
	}
	if d.recreate, err = strconv.ParseBool(recreate); err != nil && recreate != "" {
		return fmt.Errorf("its annotation %s is %.32q, and must be true or false", RecreateKey, recreate)
	}
	if d.recreate && strings.EqualFold(policy, Keep) {
		return errors.New("it is marked both to be kept and to be created again, which would delete it")
	}
	return nil
}

// quotedKey is a key as a field path may spell one that has dots.
var quotedKey = regexp.MustCompile(`\.?\[["']([^"']*)["']\]`)

// takeAtCreation moves the fields that some paths name from the content to atCreation.
func (d *declared) takeAtCreation(paths string) error {
	for text := range strings.FieldsFuncSeq(paths, func(r rune) bool { return r == ',' || r == ' ' || r == '\n' || r == '\t' }) {
		plain := strings.TrimPrefix(strings.ReplaceAll(quotedKey.ReplaceAllString(text, ".$1"), `\.`, "."), ".")
		if rest, ok := strings.CutPrefix(plain, "stringData"); ok && d.kind == secretKind {
			plain = "data" + rest
		}
		found := fieldsAt(d.content, plain, nil)
		switch {
		case len(found) == 0:
			return fmt.Errorf("%.200q is to be set only at creation, but the child declares no such field; a path such as spec.replicas goes through maps, and not lists", text)
		case len(found) > 1:
			return fmt.Errorf("%.200q is to be set only at creation, but it names several fields", text)
		}
		path := found[0].path
		inMaps := len(path) == 3 && (path[1] == "labels" || path[1] == "annotations")
		if path[0] == "apiVersion" || path[0] == "kind" || path[0] == "metadata" && !inMaps {
			return fmt.Errorf("%.200q cannot be set only at creation; of the metadata, single labels and annotations can", text)
		}
		if path[0] == "metadata" && (strings.Contains(path[2], "duckwatch.dev/") || path[2] == corev1.LastAppliedConfigAnnotation) {
			return fmt.Errorf("%.200q cannot be set only at creation, since a set reads it or leaves it out", text)
		}
		d.atCreation = append(d.atCreation, found[0])
	}
	// A field that is inside another goes with that.
	slices.SortFunc(d.atCreation, func(a, b field) int { return slices.Compare(a.path, b.path) })
	var outer []string
	d.atCreation = slices.DeleteFunc(d.atCreation, func(f field) bool {
		inside := outer != nil && slices.Equal(f.path[:min(len(outer), len(f.path))], outer)
		if !inside {
			outer = f.path
		}
		return inside
	})
	for _, f := range d.atCreation {
		unstructured.RemoveNestedField(d.content, f.path...)
	}
	return nil
}

// fieldsAt returns the fields that a path with dots can mean, since keys may have dots too.
func fieldsAt(in content, text string, above []string) (found []field) {
	for name, value := range in {
		path := append(slices.Clip(above), name)
		rest, below := strings.CutPrefix(text, name+".")
		if inner, isMap := value.(content); below && isMap {
			found = append(found, fieldsAt(inner, rest, path)...)
		} else if text == name {
			found = append(found, field{path, value})
		}
	}
	return found
}

// finish is called once the namespace is known.
func (d *declared) finish(i *identity) {
	d.meta.Namespace, d.meta.Name = d.namespace, d.name
	text, _ := json.Marshal([]any{&d.meta, d.content}) // both have been JSON before
	d.mark = i.mark(d.key, text)
}

// configuration returns what is applied, but for the preconditions and the fields of atCreation.
// Only its metadata is a copy.
func (d *declared) configuration(i *identity, owned bool) content {
	meta := d.meta.DeepCopy()
	metav1.SetMetaDataLabel(meta, i.label, i.id)
	metav1.SetMetaDataAnnotation(meta, markKey, d.mark)
	if owned {
		owner := metav1.NewControllerRef(&metav1.ObjectMeta{Name: i.parent.name, UID: i.parentUID}, i.parentKind)
		*owner.Controller = metav1.GetControllerOfNoCopy(meta) == nil
		meta.OwnerReferences = append(meta.OwnerReferences, *owner)
	}
	c := maps.Clone(d.content)
	c["metadata"], _ = runtime.DefaultUnstructuredConverter.ToUnstructured(meta) // the type is plain
	return c
}

// notYAML matches what JSON leaves as it is, and YAML refuses or takes for the end of a line.
var notYAML = regexp.MustCompile("[\u007f-\u009f\ufeff\ufffe\uffff]")

// encodeForApply writes JSON that means the same when the server reads it as YAML.
func encodeForApply(c content) []byte {
	text, _ := json.Marshal(c) // it has been JSON before
	if !slices.ContainsFunc(text, func(b byte) bool { return b >= 0x7f }) {
		return text
	}
	return notYAML.ReplaceAllFunc(text, func(match []byte) []byte { return fmt.Appendf(nil, `\u%04x`, []rune(string(match))[0]) })
}
