package envbinding

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	duckv1 "knative.dev/pkg/apis/duck/v1"

	"github.com/duckwatch/duckwatch/pkg/apis/duckwatch/v1alpha1"
	"github.com/duckwatch/duckwatch/pkg/duck"
	"github.com/duckwatch/duckwatch/pkg/resolver"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

// errTooLarge is at the server's own limit for a ConfigMap.
var errTooLarge = fmt.Errorf("%w: the values add up to more than the 1 MiB that a ConfigMap holds; read smaller fields", duck.ErrMisfit)

// readValues returns either the value of every variable, or nil and the errors
// in the order of the spec. It stops where the values outgrow a ConfigMap: only
// a change to those read so far can cure that.
func readValues(ctx context.Context, binding *v1alpha1.EnvBinding) (map[string]string, []error) {
	values := make(map[string]string, len(binding.Spec.Env))
	var errs []error
	room := corev1.MaxSecretSize
	for _, variable := range binding.Spec.Env {
		value, err := readValue(ctx, variable)
		if room -= len(value); room < 0 {
			return nil, append(errs, fmt.Errorf("%s: %w", variable.Name, errTooLarge))
		}
		if err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", variable.Name, err))
		}
		values[variable.Name] = value
	}
	if len(errs) > 0 {
		return nil, errs
	}
	return values, nil
}

func readValue(ctx context.Context, variable v1alpha1.EnvVar) (string, error) {
	from := variable.From
	ref := &duckv1.KReference{APIVersion: from.APIVersion, Kind: from.Kind, Namespace: from.Namespace, Name: from.Name}
	if variable.FieldPath == "" {
		address, err := resolver.Resolve(ctx, duckv1.Destination{Ref: ref})
		if err != nil {
			return "", err
		}
		return address.URL.String(), nil
	}
	field, err := tracker.Field(ctx, ref, variable.FieldPath)
	if err != nil {
		return "", err
	}
	return textOf(field)
}

// textOf gives a string as it is and anything else as JSON, which for the other
// scalars is their plain text.
func textOf(field any) (string, error) {
	if text, ok := field.(string); ok {
		if strings.ContainsRune(text, 0) {
			// A ConfigMap would take it, and then no container would start.
			return "", fmt.Errorf("%w: an environment variable cannot hold a NUL character", duck.ErrMisfit)
		}
		return text, nil
	}
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(field); err != nil {
		return "", fmt.Errorf("%w: %w", duck.ErrMisfit, err)
	}
	return strings.TrimSuffix(text.String(), "\n"), nil
}
