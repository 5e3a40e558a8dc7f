package tracker

import (
	"cmp"
	"errors"
	"math/rand/v2"
	"path"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"
	duckv1 "knative.dev/pkg/apis/duck/v1"

	"github.com/duckwatch/duckwatch/internal/engine/source"
)

func TestABadReferenceNamesTheFieldAtFault(t *testing.T) {
	edit := func(change func(*Reference)) reference {
		ref := Reference{APIVersion: "apps/v1", Kind: "Deployment", Name: "web"}
		change(&ref)
		return referenceOf(&ref)
	}
	for _, c := range []struct {
		ref   reference
		want  arity
		field string
	}{
		{referenceOf((*Reference)(nil)), one, "nil"},
		{referenceOf((*corev1.ObjectReference)(nil)), one, "nil"},
		{referenceOf((*duckv1.KReference)(nil)), one, "nil"},
		{edit(func(r *Reference) { r.Kind = "" }), one, "kind:"},
		{edit(func(r *Reference) { r.APIVersion = "" }), one, "apiVersion:"},
		{edit(func(r *Reference) { r.APIVersion = "a/b/c" }), one, "apiVersion:"},
		{edit(func(r *Reference) { r.APIVersion = "/v1" }), one, "apiVersion:"},
		{edit(func(r *Reference) { r.APIVersion = "apps/" }), one, "apiVersion:"},
		{edit(func(r *Reference) { r.APIVersion = "db.example.com" }), one, "apiVersion:"},
		{edit(func(r *Reference) { r.Name = "" }), oneOrMany, "name:"},
		{edit(func(r *Reference) { r.Name = ".." }), one, "name:"},
		{edit(func(r *Reference) { r.Name = "a/status" }), one, "name:"},
		{edit(func(r *Reference) { r.Name = "a%2F" }), one, "name:"},
		{edit(func(r *Reference) { r.Namespace = "../kube-system" }), one, "namespace:"},
		{edit(func(r *Reference) { r.Namespace = AllNamespaces }), one, "namespace:"},
		{edit(func(r *Reference) { r.Selector = &metav1.LabelSelector{} }), oneOrMany, "name and selector:"},
		{edit(func(r *Reference) { r.Name, r.Selector = "", &metav1.LabelSelector{} }), one, "selector:"},
		{edit(func(*Reference) {}), many, "selector:"},
		{edit(func(r *Reference) {
			r.Name, r.Selector = "", &metav1.LabelSelector{MatchLabels: map[string]string{"a": "b,c=d"}}
		}), many, "selector:"},
		{referenceOf(duckv1.KReference{Group: "a b", Kind: "K", Name: "n"}), one, "group:"},
		{referenceOf(duckv1.KReference{Group: "batch", APIVersion: "apps/v1", Kind: "K", Name: "n"}), one, "group:"},
	} {
		if _, err := c.ref.query(c.want, "shop"); !errors.Is(err, ErrInvalidReference) || !strings.Contains(err.Error(), c.field) {
			t.Errorf("%+v gave %v, want ErrInvalidReference naming %q", c.ref, err, c.field)
		}
	}
}

func TestAnyNameThatIsAPathSegmentIsAccepted(t *testing.T) {
	for _, name := range []string{"system:controller:x", "Upper Case", "a,b=c", "üñí", "?#&", "*", "...", strings.Repeat("x", 1000)} {
		got, err := referenceOf(&duckv1.KReference{Group: "apps", Kind: "K", Name: name}).query(one, "shop")
		if want := (source.Query{Kind: schema.GroupVersionKind{Group: "apps", Kind: "K"}, Namespace: "shop", Name: name}); got != want || err != nil {
			t.Errorf("%q gave %+v and %v", name, got, err)
		}
	}
}

func TestASelectorSurvivesItsTextForm(t *testing.T) {
	selector := &metav1.LabelSelector{
		MatchLabels: map[string]string{"in": "notin", "empty": ""},
		MatchExpressions: []metav1.LabelSelectorRequirement{
			{Key: "example.com/tier", Operator: metav1.LabelSelectorOpIn, Values: []string{"", "in"}},
			{Key: "blank", Operator: metav1.LabelSelectorOpNotIn, Values: []string{""}},
			{Key: "notin", Operator: metav1.LabelSelectorOpDoesNotExist},
		},
	}
	q, err := referenceOf(Reference{APIVersion: "v1", Kind: "Pod", Selector: selector}).query(many, "shop")
	if err != nil {
		t.Fatal(err)
	}
	parsed, err := labels.Parse(q.Selector)
	if err != nil || parsed.String() != q.Selector || !parsed.Matches(labels.Set{"in": "notin", "empty": "", "example.com/tier": ""}) {
		t.Errorf("%q was read back as %v, %v", q.Selector, parsed, err)
	}
}

func TestNameChecksAgreeWithApimachinery(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	pieces := []string{"a", "9", "-", ".", "Z", "é", "\n", strings.Repeat("b", 62), strings.Repeat("c", 190)}
	for range 5000 {
		var b strings.Builder
		for range random.IntN(6) {
			b.WriteString(pieces[random.IntN(len(pieces))])
		}
		s := b.String()
		if source.IsDNSLabel(s) != (len(validation.IsDNS1123Label(s)) == 0) || source.IsDNSName(s) != (len(validation.IsDNS1123Subdomain(s)) == 0) {
			t.Fatalf("they disagree on %q", s)
		}
	}
}

// FuzzReference checks that a reference is either invalid, with a short error, or fit to be sent.
func FuzzReference(f *testing.F) {
	f.Add("apps/v1", "", "Deployment", "shop", "web", "", "")
	f.Add("", "core", "Service", "", "a,b=c", "", "")
	f.Add("core/v1", "", "Pod", "*", "", "example.com/tier", "in")
	f.Fuzz(func(t *testing.T, apiVersion, group, kind, namespace, name, key, value string) {
		ref := referenceOf(duckv1.KReference{APIVersion: apiVersion, Group: group, Kind: kind, Namespace: namespace, Name: name})
		if key != "" {
			ref.Selector = &metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{{Key: key, Operator: "In", Values: []string{value}}}}
		}
		q, err := ref.query(oneOrMany, "shop")
		if err != nil {
			if !errors.Is(err, ErrInvalidReference) || len(err.Error()) > 2048 {
				t.Fatalf("got %v", err)
			}
			return
		}
		segments := []string{"", cmp.Or(q.Kind.Group, "g"), cmp.Or(q.Kind.Version, "v"), q.Namespace, cmp.Or(q.Name, "n")}
		if joined := strings.Join(segments, "/"); path.Clean(joined) != joined || strings.Count(joined, "/") != len(segments)-1 || q.Kind.Group == "core" {
			t.Fatalf("%+v leads to %s", q, joined)
		}
		selector, err := labels.Parse(q.Selector)
		if err != nil || !selector.Matches(labels.Set{key: value}) || key != "" && selector.Matches(labels.Set{key: value + "x"}) {
			t.Fatalf("the server would read %q as %v, %v", q.Selector, selector, err)
		}
	})
}
