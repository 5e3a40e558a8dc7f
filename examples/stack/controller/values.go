package controller

import (
	"context"
	"errors"
	"fmt"
	"unicode/utf8"

	corev1 "k8s.io/api/core/v1"

	"github.com/duckwatch/duckwatch/examples/stack/api/v1alpha1"
	"github.com/duckwatch/duckwatch/pkg/conditions"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

// A value has data of one of the types that unstructured.Unstructured holds.
type value struct {
	data   any
	secret bool
}

// values holds a Stack's by name.
type values map[string]value

// readValues goes on after an error, so that one pass subscribes to them all.
func readValues(ctx context.Context, declared []v1alpha1.Value) (values, error) {
	found := values{}
	var errs []error
	for _, v := range declared {
		data, err := readValue(ctx, v)
		if err != nil {
			errs = append(errs, fmt.Errorf("value %s: %w", v.Name, err))
		}
		found[v.Name] = value{data, v.Secret != nil}
	}
	return found, errors.Join(errs...)
}

func readValue(ctx context.Context, v v1alpha1.Value) (any, error) {
	switch f := v.Field; {
	case v.Secret != nil:
		data, err := secretValue(ctx, v.Secret)
		if err == nil && !utf8.Valid(data) {
			err = conditions.Wait("InvalidValue", "the key %s of Secret %s is not UTF-8 text", v.Secret.Key, v.Secret.Name)
		}
		return string(data), err
	case f == nil || f.Kind == "Secret":
		return nil, conditions.Wait("InvalidValue", "give a field of any kind but Secret, or else secret: {name, key}")
	default:
		return tracker.Field(ctx, tracker.Reference{APIVersion: f.APIVersion, Kind: f.Kind, Namespace: f.Namespace, Name: f.Name}, f.Path)
	}
}

func secretValue(ctx context.Context, ref *v1alpha1.SecretKey) ([]byte, error) {
	secret, err := tracker.Get[corev1.Secret](ctx, tracker.Reference{APIVersion: "v1", Kind: "Secret", Name: ref.Name})
	if err != nil {
		return nil, err
	}
	data, present := secret.Data[ref.Key]
	if !present {
		return nil, conditions.Wait("FieldMissing", "Secret %s has no key %s", ref.Name, ref.Key)
	}
	return data, nil
}
