package sets_test

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"

	"github.com/duckwatch/duckwatch/internal/testenv"
	"github.com/duckwatch/duckwatch/internal/testenv/proxy"
	"github.com/duckwatch/duckwatch/pkg/apply"
	"github.com/duckwatch/duckwatch/pkg/duck"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

func TestBadInputIsRefusedBeforeAnythingIsWrittenOrPruned(t *testing.T) {
	r := newRig(t, configMapsNamed("old"))
	r.reaches("")
	r.writes()
	twice, tooMany := configMap("twice"), make([]apply.Object, 1000)
	for _, c := range []struct {
		reason, says string
		bad          []apply.Object
	}{
		{"InvalidChild", "no metadata.name", children(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{GenerateName: "a-"}})},
		{"InvalidChild", "it is nil", children((*corev1.ConfigMap)(nil))},
		{"InvalidChild", "no object can have that name", children(configMap("../secrets/x"))},
		{"InvalidChild", "has it twice", children(twice, twice)},
		{"InvalidChild", "has it twice", children(widget(t, "w", "{}"), manifest(t, "{apiVersion: %s/v2, kind: Widget, metadata: {name: w, namespace: %s}}", widgets.Group, r.namespace))},
		{"InvalidChild", "needs a kind, and an apiVersion", children(&unstructured.Unstructured{})},
		{"InvalidChild", "metadata is malformed", children(apply.Keep(manifest(t, "{apiVersion: v1, kind: ConfigMap, metadata: {name: a, annotations: {port: 80}}}")))},
		{"InvalidChild", "must be keep or delete", children(manifest(t, "{apiVersion: v1, kind: ConfigMap, metadata: {name: a, annotations: {duckwatch.dev/prune: 'no'}}}"))},
		{"InvalidChild", "declares no such field", children(apply.OnlyAtCreation(deployment("shop:1"), "spec.replica"))},
		{"InvalidChild", "build each child anew", children(r.get(r.in(configMaps), "old"))},
		{"UnknownKind", `did you mean "Deployment"`, children(manifest(t, "{apiVersion: apps/v1, kind: deployments, metadata: {name: a}}"))},
		{"Refused", "the limit is 1000", tooMany},
	} {
		r.declare = func() []apply.Object { return append(children(configMap("good")), c.bad...) }
		r.fails(c.reason, c.says)
		expect(t, "the writes for "+c.says, r.writes(), nil)
	}
}

func TestAMisspelledFieldIsAnError(t *testing.T) {
	r := newRig(t, func() []apply.Object {
		return children(manifest(t, "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, date: {x: y}}"))
	})
	r.until(func(reason string) bool { return reason != "Pending" })
	r.says(".date")
	expect(t, "ConfigMaps", r.names(r.in(configMaps)), nil)
}

func TestAKindThatIsInstalledLaterWakesTheParent(t *testing.T) {
	late := testenv.CRD{Group: env.Group(), Kind: "Late"}
	r := newRig(t, func() []apply.Object {
		return children(manifest(t, "{apiVersion: %s, kind: Late, metadata: {name: a}}", late.APIVersion()))
	})
	r.reaches("UnknownKind")
	env.InstallCRD(t, late)
	r.wakesTo("")

	r.declare = configMapsNamed()
	env.RemoveCRD(t, late)
	r.restart()
	r.reaches("")
	expect(t, "the inventory once the kind has gone", r.inventory(), "")
}

func TestManifestsAsPeopleHaveThemAreAppliedAsTheyAre(t *testing.T) {
	const text = "a\u0085b\u007f\ufffe <&> \"x\": {y}\n\t# é"
	r := newRig(t, nil)
	r.declare = func() []apply.Object {
		exported := manifest(t, `{apiVersion: v1, kind: ConfigMap, status: {}, metadata: {name: exported, uid: "1", resourceVersion: "7", generation: 3,
			creationTimestamp: null, annotations: null, managedFields: [{manager: kubectl}]}}`)
		exported.Object["data"] = map[string]string{"text": text}
		inheriting := configMap("inheriting")
		inheriting.Annotations = r.parent().GetAnnotations()
		inheriting.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(r.parent(), shops.GVK())}
		return children(exported, inheriting, &unstructured.Unstructured{Object: map[string]any{
			"apiVersion": widgets.APIVersion(), "kind": "Widget", "metadata": map[string]any{"name": "literal"}, "spec": map[string]any{"size": 1, "list": []string{"a"}},
		}})
	}
	r.reaches("")
	expect(t, "the text", r.field(r.in(configMaps), "exported", "data", "text"), text)
	r.rests()
}

func TestSyncPrunesNothingAfterAReadThatHadNoAnswer(t *testing.T) {
	r := newRig(t, configMapsNamed("a"))
	r.reaches("")
	source := tracker.Reference{APIVersion: "v1", Kind: "Secret", Name: "source"}
	type misfit struct {
		Type int `json:"type"`
	}
	ignoring := func(read func(context.Context)) {
		r.reconcile = func(ctx context.Context, set *apply.Set) error {
			read(ctx)
			return set.Sync(ctx)
		}
	}
	unanswered := func(reason string, read func(context.Context)) {
		t.Helper()
		ignoring(read)
		r.reaches(reason)
		r.says("nothing is pruned")
		expect(t, "ConfigMaps after "+reason, r.names(r.in(configMaps)), []string{"a"})
	}
	r.create(r.in(secrets), manifest(t, "{apiVersion: v1, kind: Secret, metadata: {name: source}}"))
	hanging := r.proxy.Inject(proxy.Resource("secrets"), proxy.Hang())
	unanswered("Pending", func(ctx context.Context) { _, _ = tracker.Get[corev1.Secret](ctx, source) })
	hanging.Remove()
	r.restart()
	unanswered("Misfit", func(ctx context.Context) { _, _ = tracker.Get[misfit](ctx, source) })
	unanswered("Refused", func(ctx context.Context) {
		_, _ = tracker.Field(ctx, tracker.Reference{APIVersion: "v1", Kind: "Secret", Namespace: "default", Name: "x"}, ".type")
	})
	nobody := rest.ImpersonationConfig{UserName: "nobody"}
	unanswered("Forbidden", func(ctx context.Context) {
		_, _ = tracker.Get[corev1.Secret](duck.WithImpersonation(ctx, nobody), source)
	})
	broken := r.proxy.Inject(proxy.Resource("secrets"), proxy.Status(http.StatusInternalServerError, "broken"))
	unanswered("Unavailable", func(ctx context.Context) { _, _ = tracker.GetLive[corev1.Secret](ctx, source) })
	broken.Remove()

	ignoring(func(ctx context.Context) {
		_, _ = tracker.Get[corev1.ConfigMap](ctx, tracker.Reference{APIVersion: "v1", Kind: "ConfigMap", Name: "missing"})
		_, _ = tracker.Get[misfit](ctx, tracker.Reference{APIVersion: "missing.example.com/v1", Kind: "Missing", Name: "x"})
	})
	r.reaches("")
	expect(t, "ConfigMaps after a missing object and a missing kind", r.names(r.in(configMaps)), nil)
}

func TestASecretsKeysGoWithItsStringDataAndItsValuesShowNowhere(t *testing.T) {
	const password = "correct-horse\nbattery staple"
	secret := func(kind corev1.SecretType, data map[string]string) func() []apply.Object {
		return func() []apply.Object {
			return children(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "s"}, Type: kind, StringData: data})
		}
	}
	r := newRig(t, secret("", map[string]string{"password": password, "dropped": "x"}))
	r.reaches("")
	r.declare = secret("", map[string]string{"password": password})
	r.reaches("")
	encoded := base64.StdEncoding.EncodeToString([]byte(password))
	expect(t, "the data", r.field(r.in(secrets), "s", "data"), "map[password:"+encoded+"]")
	r.rests()

	twin := newRigOf(t, shops, r.declare)
	twin.reaches("")
	_, ours, _ := strings.Cut(r.field(r.in(secrets), "s", "metadata", "annotations", "duckwatch.dev/set"), ".")
	expect(t, "whether an equal Secret has the same digest", strings.Contains(twin.field(twin.in(secrets), "s", "metadata"), ours), false)

	var texts []string
	fails := func(reason, says string) {
		t.Helper()
		r.fails(reason, says)
		found, _ := r.tracker.Explain(r.key)
		texts = append(texts, fmt.Sprintf("%v %#v %v %v", r.err, r.err, r.children, found))
		if status, ok := errors.AsType[*apierrors.StatusError](r.err); ok {
			texts = append(texts, status.ErrStatus.String())
		}
	}
	r.declare = secret(corev1.SecretTypeDockerConfigJson, map[string]string{corev1.DockerConfigJsonKey: password})
	fails("Invalid", "data[.dockerconfigjson]")
	r.declare = func() []apply.Object {
		return children(manifest(t, "{apiVersion: v1, kind: Secret, metadata: {name: s}, data: {password: [%q]}}", password))
	}
	r.until(func(reason string) bool { return reason != "" })
	fails(tracker.Reason(r.err), "Secret")
	r.admit("secrets", func(request *admissionv1.AdmissionRequest) (string, error) {
		return "", fmt.Errorf("%q in %s is too weak", password, request.Object.Raw)
	})
	r.declare = secret("", map[string]string{"other": password})
	fails("Forbidden", "withheld")

	all := fmt.Sprint(texts, r.takeEvents(), r.parent(), r.field(r.in(secrets), "s", "metadata"))
	for _, part := range []string{"horse", "staple", encoded, fmt.Sprintf("%x", sha256.Sum256([]byte(password)))} {
		if strings.Contains(all, part) {
			t.Errorf("%q shows in %s", part, all)
		}
	}
}
