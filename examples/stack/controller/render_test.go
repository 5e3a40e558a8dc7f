package controller

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

const password = "swordfish"

var given = values{
	"host":     {data: "db"},
	"port":     {data: int64(5432)},
	"zones":    {data: []any{"a", "b"}},
	"awkward":  {data: "\", \"kind\": \"Pod\"}\n---\n$1 ${values.password}"},
	"kind":     {data: "Secret"},
	"password": {data: password, secret: true},
}

func TestValuesAreFilledInAsData(t *testing.T) {
	for text, want := range map[string]any{
		"${values.host}:${values.port}": "db:5432",
		"${values.port}":                "5432",
		"${values.zones}":               `["a","b"]`,
		"${raw.port}":                   int64(5432),
		"${raw.zones}":                  []any{"a", "b"},
		"${values.awkward}":             given["awkward"].data,
		"${raw.awkward}":                given["awkward"].data,
		"$${values.host} $${raw.none}":  "${values.host} ${raw.none}",
		"${HOME} $(HOME) $$ $${HOME}":   "${HOME} $(HOME) $$ $${HOME}",
	} {
		got, err := given.manifest([]byte(`{"spec": [{"${values.host}": "` + text + `"}]}`))
		if err != nil {
			t.Errorf("%s: %v", text, err)
		} else if diff := cmp.Diff(map[string]any{"spec": []any{map[string]any{"${values.host}": want}}}, got.Object); diff != "" {
			t.Errorf("%s (-want +got):\n%s", text, diff)
		}
	}
}

func TestABadPlaceholderIsExplainedAndASecretsValueGoesOnlyIntoASecretsData(t *testing.T) {
	const misplaced = "only in the stringData of a Secret"
	for document, want := range map[string]string{
		`{"data": "${values.hots}"}`:   `"${values.hots}" names no value`,
		`{"data": "port ${raw.port}"}`: "must be the whole string",
		`{"apiVersion": "v1", "kind": "ConfigMap", "data": {"a": "${values.password}"}}`:       misplaced,
		`{"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "${raw.password}"}}`:      misplaced,
		`{"apiVersion": "a.io/v1", "kind": "Secret", "stringData": {"a": "${raw.password}"}}`:  misplaced,
		`{"apiVersion": "v1", "kind": "${raw.kind}", "stringData": {"a": "${raw.password}"}}`:  misplaced,
		`{"apiVersion": "v1", "kind": "Secret", "stringData": "${raw.password}${values.pot}"}`: "must be the whole string",
	} {
		if _, err := given.manifest([]byte(document)); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), password) {
			t.Errorf("%s gave %v, want %q", document, err, want)
		}
	}
}
