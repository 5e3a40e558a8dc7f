package controller

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/json"

	"github.com/duckwatch/duckwatch/examples/stack/api/v1alpha1"
	"github.com/duckwatch/duckwatch/pkg/apply"
	"github.com/duckwatch/duckwatch/pkg/conditions"
)

// render returns the manifests with their values filled in.
func render(ctx context.Context, spec *v1alpha1.StackSpec) ([]apply.Object, error) {
	found, err := readValues(ctx, spec.Values)
	if err != nil {
		return nil, err
	}
	children := make([]apply.Object, len(spec.Manifests))
	for i, manifest := range spec.Manifests {
		if children[i], err = found.manifest(manifest.Raw); err != nil {
			return nil, conditions.Wait("InvalidManifest", "spec.manifests[%d]: %v", i, err)
		}
	}
	return children, nil
}

// manifest parses first and fills in afterwards, so a value's text is never taken for JSON or YAML.
//
// The server's errors quote the fields that it refuses, and a set takes only a Secret's data out
// of them. So that is the one place where a value from a Secret may go.
func (v values) manifest(document []byte) (*unstructured.Unstructured, error) {
	var parsed map[string]any
	err := json.Unmarshal(document, &parsed)
	isSecret, filled := parsed["apiVersion"] == "v1" && parsed["kind"] == "Secret", map[string]any{}
	for _, name := range slices.Sorted(maps.Keys(parsed)) {
		if err == nil {
			filled[name], err = v.fill(parsed[name], isSecret && name == "stringData")
		}
	}
	return &unstructured.Unstructured{Object: filled}, err
}

// fill changes the strings under a node, and not the keys.
func (v values) fill(node any, inSecret bool) (_ any, err error) {
	switch node := node.(type) {
	case string:
		return v.expand(node, inSecret)
	case []any:
		for i := range node {
			if node[i], err = v.fill(node[i], inSecret); err != nil {
				return nil, err
			}
		}
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(node)) { // so that each pass gives the same error
			if node[key], err = v.fill(node[key], inSecret); err != nil {
				return nil, err
			}
		}
	}
	return node, nil
}

// placeholder matches neither a shell's ${HOME} nor a container's $(HOME).
var placeholder = regexp.MustCompile(`(\$?)\$\{(values|raw)\.([^{}]*)\}`)

// expand does not look for placeholders in what it has filled in.
func (v values) expand(text string, inSecret bool) (result any, err error) {
	expanded := placeholder.ReplaceAllStringFunc(text, func(match string) string {
		parts := placeholder.FindStringSubmatch(match)
		escaped, raw, name := parts[1] != "", parts[2] == "raw", parts[3]
		found, declared := v[name]
		switch asText, isText := found.data.(string); {
		case escaped:
			return match[1:]
		case !declared:
			err = cmp.Or(err, fmt.Errorf("%.100q names no value of spec.values", match))
		case found.secret && !inSecret:
			err = cmp.Or(err, fmt.Errorf("%s is from a Secret, and may be used only in the stringData of a Secret", match))
		case raw && match != text:
			err = cmp.Or(err, fmt.Errorf("%s must be the whole string; use ${values.%s} within one", match, name))
		case raw:
			result = found.data
		case isText:
			return asText
		default:
			encoded, _ := json.Marshal(found.data) // it has been JSON before
			return string(encoded)
		}
		return ""
	})
	if result == nil {
		result = expanded
	}
	return result, err
}
