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
	inject     v1alpha1.Injection
	// variables are an env entry for each key of the ConfigMap. An envFrom entry may stand for them.
	variables, secrets []envEntry
}

func entriesOf(spec v1alpha1.EnvBindingSpec, configMap *published, secrets []v1alpha1.SecretKey) entries {
	in := entries{configMap: configMap.Name, containers: spec.Containers, inject: spec.Inject, secrets: secretEntriesOf(secrets)}
	for _, key := range slices.Sorted(maps.Keys(configMap.Data)) {
		if name := variableOf(spec, key); name != "" {
			ref := &corev1.ConfigMapKeySelector{LocalObjectReference: corev1.LocalObjectReference{Name: configMap.Name}, Key: key}
			in.variables = append(in.variables, envEntry{Name: name, ValueFrom: corev1.EnvVarSource{ConfigMapKeyRef: ref}})
		}
	}
	return in
}

func secretEntriesOf(secrets []v1alpha1.SecretKey) (env []envEntry) {
	for _, key := range secrets {
		ref := &corev1.SecretKeySelector{LocalObjectReference: corev1.LocalObjectReference{Name: key.Secret}, Key: key.Key}
		if key.Optional {
			ref.Optional = new(true)
		}
		env = append(env, envEntry{Name: key.Variable, ValueFrom: corev1.EnvVarSource{SecretKeyRef: ref}})
	}
	return env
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

// operations returns those that leave w with just these entries of the binding's. Every one
// rolls w, so what is only an improvement waits until something else has to change.
func (in entries) operations(w *workload, names naming) []operation {
	how := placement{envFrom: in.inject == v1alpha1.InjectEnvFrom}
	if in.inject == "" && in.fitEnvFrom() {
		if len(in.edits(w, names, placement{envFrom: true})) == 0 {
			return nil
		}
		how.envFrom = in.needEnvFrom(w, names)
	}
	if len(in.edits(w, names, how)) == 0 {
		return nil
	}
	how.first = true
	return in.edits(w, names, how)
}

// A placement says where a container gets its entries.
type placement struct {
	envFrom bool
	// first puts the env entries ahead of every literal value, and not only of those that expand them.
	first bool
}

// fitEnvFrom reports whether there is a ConfigMap, and every key of it is its variable's name.
func (in entries) fitEnvFrom() bool {
	return in.configMap != "" && !slices.ContainsFunc(in.variables, func(e envEntry) bool { return keyOf(e.Name) != e.Name })
}

// needEnvFrom reports whether env entries could give one of w's variables another value than an
// envFrom entry does: a later envFrom entry may override ours, or the user's own variable builds
// on ours of the same name.
func (in entries) needEnvFrom(w *workload, names naming) bool {
	return slices.ContainsFunc(w.containers(), func(c container) bool {
		ours := c.envFromEntries(names)
		return in.covers(c) && (len(ours) > 0 && ours[len(ours)-1] < len(c.EnvFrom)-1 || slices.ContainsFunc(in.variables, func(variable envEntry) bool {
			i := slices.IndexFunc(c.Env, func(e envEntry) bool { return e.Name == variable.Name && e.isLiteral() })
			return slices.ContainsFunc(c.Env[:i+1], func(e envEntry) bool { return e.expands(variable.Name) })
		}))
	})
}

func (in entries) covers(c container) bool {
	return len(in.containers) == 0 || slices.Contains(in.containers, c.Name)
}

// envOf returns the env entries that a container is to have. A variable of the user's wins, as it
// does over envFrom.
func (in entries) envOf(c container, how placement, isOurs func(envEntry) bool) []envEntry {
	if !in.covers(c) {
		return nil
	}
	if how.envFrom {
		in.variables = nil
	}
	return slices.DeleteFunc(slices.Concat(in.variables, in.secrets), func(e envEntry) bool {
		return slices.ContainsFunc(c.Env, func(other envEntry) bool { return other.Name == e.Name && !isOurs(other) })
	})
}

func (in entries) edits(w *workload, names naming, how placement) (operations []operation) {
	template, root := w.template()
	owns, record := w.ownership(names), secretsRecord{ConfigMap: in.configMap, Containers: map[string]map[string]string{}}
	edit := func(field string, containers []container) {
		for i, c := range containers {
			path := fmt.Sprintf("%s/spec/%s/%d", root, field, i)
			isOurs := func(e envEntry) bool { return owns(c.Name, e) }
			env := in.envOf(c, how, isOurs)
			record.note(c.Name, env)
			operations = slices.Concat(operations,
				in.editEnvFrom(c, path+"/envFrom", names, how.envFrom && in.covers(c)), editEnv(c.Env, path+"/env", isOurs, env, how.first))
		}
	}
	edit("initContainers", template.Spec.InitContainers)
	edit("containers", template.Spec.Containers)
	_, had := w.secretsRecord(names)
	return append(operations, record.edit(template, root+"/metadata", names.secretsKey(), had)...)
}

func (in entries) editEnvFrom(c container, path string, names naming, wanted bool) (operations []operation) {
	surplus := c.envFromEntries(names)
	entry := corev1.EnvFromSource{ConfigMapRef: &corev1.ConfigMapEnvSource{LocalObjectReference: corev1.LocalObjectReference{Name: in.configMap}}}
	switch {
	case !wanted:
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

// editEnv puts new entries first, so that the user's can expand them with $(NAME). It moves
// there those that another writer has left behind such a variable, or if first is set behind any
// literal. It passes no other reference for its own sake, so bindings do not compete for the place.
func editEnv(current []envEntry, path string, isOurs func(envEntry) bool, wanted []envEntry, first bool) (operations []operation) {
	left := len(current)
	for i, entry := range slices.Backward(current) {
		if !isOurs(entry) {
			continue
		}
		at := fmt.Sprintf("%s/%d", path, i)
		j := slices.IndexFunc(wanted, func(e envEntry) bool { return e.Name == entry.Name })
		if j < 0 || slices.ContainsFunc(current[:i], func(e envEntry) bool { return first && e.isLiteral() || e.expands(entry.Name) }) {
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
