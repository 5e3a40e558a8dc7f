package tracker_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/duckwatch/duckwatch/internal/testenv/proxy"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

func TestAnInvalidReferenceNamesTheFieldAndStartsNoWatch(t *testing.T) {
	t.Parallel()
	r := newRig(t, env.Config())
	valid := tracker.Reference{APIVersion: "v1", Kind: "ConfigMap", Name: "a"}
	with := func(edit func(*tracker.Reference)) tracker.Reference {
		ref := valid
		edit(&ref)
		return ref
	}
	badSelector := &metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{{Key: "a", Operator: "Near"}}}
	for _, test := range []struct {
		read    read
		mention string
	}{
		{get((*corev1.ObjectReference)(nil)), "nil"},
		{get(with(func(r *tracker.Reference) { r.Kind = "" })), "kind"},
		{get(with(func(r *tracker.Reference) { r.APIVersion = "a/b/c" })), "apiVersion"},
		{get(with(func(r *tracker.Reference) { r.Name = "" })), "name"},
		{get(with(func(r *tracker.Reference) { r.Name = "a/b" })), "name"},
		{get(with(func(r *tracker.Reference) { r.Name = ".." })), "name"},
		{get(with(func(r *tracker.Reference) { r.Name = "a%2Fb" })), "name"},
		{get(with(func(r *tracker.Reference) { r.Namespace = "../b" })), "namespace"},
		{get(with(func(r *tracker.Reference) { r.Namespace = tracker.AllNamespaces })), "namespace"},
		{get(with(func(r *tracker.Reference) { r.Selector = &metav1.LabelSelector{} })), "selector"},
		{list(with(func(r *tracker.Reference) { r.Name, r.Selector = "", badSelector })), "selector"},
		{list(valid), "selector"},
		{field(valid, ".data["), "path"},
		{field(valid, "..name"), "path"},
	} {
		r.observe("default", test.read).fails("InvalidReference", test.mention)
	}
	check(t, equal("requests", len(r.proxy.Requests()), 0))

	// Only discovery can tell that this kind needs a namespace.
	r.observe("", get(valid)).fails("InvalidReference", "namespace")
	check(t, equal("requests besides discovery", len(r.proxy.Requests())-len(r.proxy.Requests(proxy.Discovery)), 0))
}

func TestAMisspelledKindGetsTheRightSpelling(t *testing.T) {
	t.Parallel()
	r := newRig(t, env.Identity(t).Config()) // to whom the server itself would say 403
	for _, test := range []struct{ apiVersion, kind, suggestion string }{
		{"apps/v1", "deployment", `"Deployment"`},
		{"apps/v1", "deployments", `"Deployment"`},
		{"apps/v1", "deploy", `"Deployment"`},
		{"v1", "cm", `"ConfigMap"`},
		{"v1", "Deployment", "apps/v1"},
		{"extensions/v1beta1", "Ingress", "networking.k8s.io/v1"},
	} {
		r.observe("default", get(tracker.Reference{APIVersion: test.apiVersion, Kind: test.kind, Name: "a"})).
			fails("UnknownKind", test.kind, test.suggestion)
	}
	check(t, equal("watch requests", len(r.proxy.Requests(proxy.Watch)), 0))
}

func TestAReadOutsideAPassNamesAttach(t *testing.T) {
	t.Parallel()
	r := newRig(t, env.Config())
	_, err := get(tracker.Reference{APIVersion: "v1", Kind: "ConfigMap", Namespace: "default", Name: "a"})(r.ctx)
	check(t, mentions(err, "Attach"))
}
