package envbinding_test

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"
)

// The typed client decodes each answer, so whatever the server accepts here is
// also shown to be safe for the informer.
func TestSchemaAdmitsOnlyWhatTheControllerCanRead(t *testing.T) {
	s := newShop(t)
	s.bind("web", named("web"), dbURL)
	if got := s.binding("web").Spec.RetainFor; got == nil || got.Duration != 10*time.Minute {
		t.Errorf("retainFor defaults to %v", got)
	}

	const from = "from: {apiVersion: v1, kind: Service, name: api}"
	selector := func(text string) string { return "spec: {subject: {name: null, selector: " + text + "}}" }
	transition := func(text string) string {
		return `status: {conditions: [{type: Ready, status: "True", lastTransitionTime: "` + text + `"}]}`
	}
	for _, c := range []struct{ patch, refusal string }{
		{"spec: {retainFor: 1h30m}", ""},
		{"spec: {retainFor: 1.5µs}", ""},
		{"spec: {retainFor: '0'}", ""},
		{"spec: {retainFor: ''}", "retainFor"},
		{"spec: {retainFor: 1d}", "such as 90s"},
		{"spec: {retainFor: -1s}", "not negative"},
		{"spec: {retainFor: 9999999h}", "retainFor"},
		{"spec: {retainFor: 10}", "retainFor"},
		{"spec: null", "spec"},
		{"spec: {subject: {name: 'system:odd name'}}", ""},
		{"spec: {subject: {name: null}}", "exactly one"},
		{"spec: {subject: {selector: {}}}", "exactly one"},
		{"spec: {subject: {name: a/b}}", "subject.name"},
		{"spec: {subject: {name: '..'}}", "subject.name"},
		{"spec: {subject: {name: ''}}", "subject.name"},
		{"spec: {subject: {kind: ''}}", "subject.kind"},
		{"spec: {subject: {apiVersion: a/b/c}}", "subject.apiVersion"},
		{selector("{}"), ""},
		{selector("{matchExpressions: [{key: a, operator: In, values: [b]}, {key: c, operator: Exists}]}"), ""},
		{selector("{matchExpressions: [{key: a, operator: In}]}"), "operator"},
		{selector("{matchExpressions: [{key: a, operator: Exists, values: [b]}]}"), "operator"},
		{selector("{matchExpressions: [{key: a, operator: Like, values: [b]}]}"), "operator"},
		{selector("{matchLabels: {a: 1}}"), "matchLabels"},
		{selector("a=b"), "selector"},
		{"spec: {env: []}", "env"},
		{"spec: {env: [{name: A, " + from + "}]}", ""},
		{"spec: {env: [{name: A, " + from + "}, {name: A, " + from + "}]}", "Duplicate"},
		{"spec: {env: [{name: A=B, " + from + "}]}", "env[0].name"},
		{"spec: {inject: EnvFrom, env: [{name: ..a, " + from + "}]}", "ConfigMap's key"},
		{"spec: {env: [{name: A}]}", "from"},
		{"spec: {env: [{name: A, from: {apiVersion: v1, kind: Service}}]}", "from.name"},
		{"spec: {env: [{name: A, fieldPath: status.url, " + from + "}]}", ""},
		{"spec: {env: [{name: 1st.-_, " + from + "}]}", ""},
		{"spec: {env: [{name: 'a:b', " + from + "}]}", ""},
		{"spec: {inject: EnvFrom, env: [{name: 'a:b', " + from + "}]}", "needs inject: Env"},
		{"spec: {inject: Env, env: [{name: 'a:b c', " + from + "}]}", ""},
		{"spec: {inject: Env, env: [{name: é, " + from + "}]}", "env[0].name"},
		{"spec: {inject: env}", `"EnvFrom", "Env"`},
		{"spec: {containers: []}", "containers"},
		{"spec: {containers: [a, a]}", "Duplicate"},
		{"spec: {containers: [App]}", "containers[0]"},
		{"spec: {serviceAccountName: 'other:binder'}", "serviceAccountName"},
		{"spec: {serviceAccountName: ''}", "serviceAccountName"},
		{"spec: {env: [{name: A, port: 8080, " + from + "}]}", ""},
		{"spec: {env: [{name: A, port: 0, " + from + "}]}", "65535"},
		{"spec: {env: [{name: A, port: 4294967376, " + from + "}]}", "65535"},
		{"spec: {env: [{name: A, port: http, fieldPath: .kind, " + from + "}]}", "no fieldPath"},
		{"spec: {env: [{name: A, default: 5432, " + from + "}]}", "must be of type string"},
		{"spec: {env: [{name: A, default: a, optional: true, " + from + "}]}", "only one"},
		{"spec: {env: [{name: A, secretKey: .a, fieldPath: .a, " + from + "}]}", ""},
		{"spec: {env: [{name: A, secretKey: a/b, fieldPath: .a, " + from + "}]}", "secretKey"},
		{"spec: {env: [{name: A, secretKey: a, " + from + "}]}", "needs either a fieldPath"},
		{"spec: {env: [{name: A, secretKey: a, fieldPath: .a, default: a, " + from + "}]}", "has no default"},
		{transition("2026-01-02T03:04:05Z"), ""},
		{transition("2026-01-02t03:04:05z"), "lastTransitionTime"},
		{transition("yesterday"), "lastTransitionTime"},
		{transition(""), "lastTransitionTime"},
		{"status: {observedGeneration: 1.5}", "observedGeneration"},
		{"status: {observedGeneration: 1.0e+19}", "observedGeneration"},
	} {
		body, err := yaml.YAMLToJSON([]byte(c.patch))
		check(t, err)
		var subresource []string
		if strings.HasPrefix(c.patch, "status") {
			subresource = []string{"status"}
		}
		_, err = s.bindings.Patch(s.ctx, "web", types.MergePatchType, body, metav1.PatchOptions{DryRun: []string{metav1.DryRunAll}}, subresource...)
		if c.refusal == "" && err != nil || c.refusal != "" && (!apierrors.IsInvalid(err) || !strings.Contains(err.Error(), c.refusal)) {
			t.Errorf("%s: got %v, want the refusal %q", c.patch, err, c.refusal)
		}
	}
}

func TestKubectlShowsReadyReasonBoundConfigMapAndAge(t *testing.T) {
	s := newShop(t)
	s.bind("web", named("web"), dbURL)
	_, err := s.bindings.Patch(s.ctx, "web", types.MergePatchType,
		[]byte(`{"status":{"configMapName":"web-1","boundSubjects":3,"conditions":[{"type":"Ready","status":"False","reason":"NotFound"}]}}`), metav1.PatchOptions{}, "status")
	check(t, err)

	body, err := installed.Client.DuckwatchV1alpha1().RESTClient().Get().Namespace(s.namespace).Resource("envbindings").
		SetHeader("Accept", "application/json;as=Table;v=v1;g=meta.k8s.io").DoRaw(s.ctx)
	check(t, err)
	var table metav1.Table
	check(t, json.Unmarshal(body, &table))
	got := map[string]any{}
	for i, column := range table.ColumnDefinitions {
		got[column.Name] = table.Rows[0].Cells[i]
	}
	got["Age"] = got["Age"] != nil
	if diff := cmp.Diff(map[string]any{"Name": "web", "Ready": "False", "Reason": "NotFound", "Bound": 3.0, "ConfigMap": "web-1", "Age": true}, got); diff != "" {
		t.Errorf("the columns (-want +got):\n%s", diff)
	}
}
