package envbinding

import (
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/duckwatch/duckwatch/pkg/apis/duckwatch/v1alpha1"
)

// An operation is one step of a JSON patch. That is the only kind of patch that
// edits one item of a list in built-in and custom kinds alike.
type operation struct {
	Op    string `json:"op"`
	Path  string `json:"path"`
	Value any    `json:"value,omitempty"`
}

// entries are what the binding wants in a workload. The zero value is none.
type entries struct {
	configMap string
	// containers are those that get it, or none for all.
	containers []string
	envFrom    bool
	env        []envEntry
}

func entriesOf(spec v1alpha1.EnvBindingSpec, configMap *corev1.ConfigMap, secrets []v1alpha1.SecretKey) entries {
	in := entries{configMap: configMap.Name, containers: spec.Containers, envFrom: spec.Inject != v1alpha1.InjectEnv}
	for _, key := range slices.Sorted(maps.Keys(configMap.Data)) {
		if name := variableOf(spec, key); name != "" && !in.envFrom {
			ref := &corev1.ConfigMapKeySelector{LocalObjectReference: corev1.LocalObjectReference{Name: configMap.Name}, Key: key}
			in.env = append(in.env, envEntry{name, corev1.EnvVarSource{ConfigMapKeyRef: ref}})
		}
	}
	for _, key := range secrets {
		ref := &corev1.SecretKeySelector{LocalObjectReference: corev1.LocalObjectReference{Name: key.Secret}, Key: key.Key}
		if key.Optional {
			ref.Optional = new(true)
		}
		in.env = append(in.env, envEntry{key.Variable, corev1.EnvVarSource{SecretKeyRef: ref}})
	}
	return in
}

// variableOf undoes keyOf. It returns "" if the spec no longer has the variable of a hashed key.
func variableOf(spec v1alpha1.EnvBindingSpec, key string) string {
	if !strings.HasPrefix(key, hashedKeyPrefix) {
		return key
	}
	for _, variable := range spec.Env {
		if keyOf(variable.Name) == key {
			return variable.Name
		}
	}
	return ""
}

// operations returns those that leave w with just these entries of the binding's.
func (in entries) operations(w *workload, names naming) (operations []operation) {
	template, root := w.template()
	had, hadText := w.secretsRecord(names)
	record := secretsRecord{ConfigMap: in.configMap, Containers: map[string]map[string]string{}}
	edit := func(field string, containers []container) {
		for i, c := range containers {
			path, wanted := fmt.Sprintf("%s/spec/%s/%d", root, field, i), in
			if len(in.containers) > 0 && !slices.Contains(in.containers, c.Name) {
				wanted = entries{}
			}
			isOurs := func(e envEntry) bool {
				ref := e.ValueFrom.ConfigMapKeyRef
				return ref != nil && names.owns(ref.Name) && ref.Key == keyOf(e.Name) || e.secret() != "" && e.secret() == had.Containers[c.Name][e.Name]
			}
			// A variable of the user's wins, as it does over envFrom.
			env := slices.DeleteFunc(slices.Clone(wanted.env), func(e envEntry) bool {
				return slices.ContainsFunc(c.Env, func(other envEntry) bool { return other.Name == e.Name && !isOurs(other) })
			})
			record.note(c.Name, env)
			operations = slices.Concat(operations, wanted.editEnvFrom(c, path+"/envFrom", names), editEnv(c.Env, path+"/env", isOurs, env))
		}
	}
	edit("initContainers", template.Spec.InitContainers)
	edit("containers", template.Spec.Containers)
	return append(operations, record.edit(template, root+"/metadata", names.secretsKey(), hadText)...)
}

func (in entries) editEnvFrom(c container, path string, names naming) (operations []operation) {
	surplus := c.envFromEntries(names)
	entry := corev1.EnvFromSource{ConfigMapRef: &corev1.ConfigMapEnvSource{LocalObjectReference: corev1.LocalObjectReference{Name: in.configMap}}}
	switch {
	case !in.envFrom:
		if len(surplus) > 0 && len(surplus) == len(c.EnvFrom) {
			return []operation{{Op: "remove", Path: path}} // a custom kind would keep an empty list
		}
	case len(c.EnvFrom) == 0:
		return []operation{{"add", path, []corev1.EnvFromSource{entry}}}
	case len(surplus) == 0:
		return []operation{{"add", path + "/-", entry}}
	default:
		// The entry keeps its place, which decides who wins a clash of names.
		if first := surplus[0]; c.EnvFrom[first].ConfigMapRef.Name != in.configMap {
			operations = append(operations, operation{"replace", fmt.Sprintf("%s/%d/configMapRef/name", path, first), in.configMap})
		}
		surplus = surplus[1:]
	}
	for _, i := range slices.Backward(surplus) {
		operations = append(operations, operation{Op: "remove", Path: fmt.Sprintf("%s/%d", path, i)})
	}
	return operations
}

// editEnv puts new entries first, so that the user's can expand them with $(NAME).
func editEnv(current []envEntry, path string, isOurs func(envEntry) bool, wanted []envEntry) (operations []operation) {
	left := len(current)
	for i, entry := range slices.Backward(current) {
		if !isOurs(entry) {
			continue
		}
		at := fmt.Sprintf("%s/%d", path, i)
		j := slices.IndexFunc(wanted, func(e envEntry) bool { return e.Name == entry.Name })
		if j < 0 {
			operations, left = append(operations, operation{Op: "remove", Path: at}), left-1
			continue
		}
		if !reflect.DeepEqual(entry, wanted[j]) {
			operations = append(operations, operation{"replace", at, wanted[j]})
		}
		wanted = slices.Delete(wanted, j, j+1)
	}
	switch {
	case left == 0 && len(wanted) > 0:
		return []operation{{"add", path, wanted}}
	case left == 0 && len(current) > 0:
		return []operation{{Op: "remove", Path: path}}
	}
	for i, entry := range wanted {
		operations = append(operations, operation{"add", fmt.Sprintf("%s/%d", path, i), entry})
	}
	return operations
}

// secret returns "secret/key" if the entry refers to one.
func (e envEntry) secret() string {
	if ref := e.ValueFrom.SecretKeyRef; ref != nil {
		return ref.Name + "/" + ref.Key
	}
	return ""
}

func (r secretsRecord) note(container string, env []envEntry) {
	for _, entry := range env {
		if entry.secret() != "" {
			if r.Containers[container] == nil {
				r.Containers[container] = map[string]string{}
			}
			r.Containers[container][entry.Name] = entry.secret()
		}
	}
}

// edit returns what puts the record under a key of the annotations at path, in place of had.
func (r secretsRecord) edit(template *podTemplate, path, key, had string) []operation {
	var text []byte
	if len(r.Containers) > 0 {
		text, _ = json.Marshal(r) // it holds only strings
	}
	annotations, at := map[string]string{key: string(text)}, path+"/annotations/"+strings.ReplaceAll(key, "/", "~1")
	switch {
	case string(text) == had:
		return nil
	case text == nil && len(template.Metadata.Annotations) == 1:
		return []operation{{Op: "remove", Path: path + "/annotations"}}
	case text == nil:
		return []operation{{Op: "remove", Path: at}}
	case template.Metadata == nil:
		return []operation{{"add", path, map[string]map[string]string{"annotations": annotations}}}
	case template.Metadata.Annotations == nil:
		return []operation{{"add", path + "/annotations", annotations}}
	}
	return []operation{{"add", at, string(text)}}
}
