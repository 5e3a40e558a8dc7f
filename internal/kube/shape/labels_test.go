package shape

import (
	"maps"
	"strings"
	"testing"
	"unsafe"

	"k8s.io/apimachinery/pkg/labels"
)

func TestLabelsAreEqualExactlyWhenTheirMapsAre(t *testing.T) {
	sets := []map[string]string{
		{}, {"": ""}, {"a": ""}, {"": "a"}, {"a": "b"}, {"ab": ""}, {"a": "b", "c": "d"}, {"a": "b\x01c\x01d"},
		{"a": "b,c=d"}, {strings.Repeat("k", 300): strings.Repeat("v", 20000)},
	}
	for i, a := range sets {
		if got := maps.Collect(NewLabels(a).All()); !maps.Equal(got, a) {
			t.Errorf("All() = %q, want %q", got, a)
		}
		for j, b := range sets {
			if got := NewLabels(a) == NewLabels(maps.Clone(b)); got != (i == j) {
				t.Errorf("%q == %q is %t", a, b, got)
			}
		}
	}
	if NewLabels(nil) != (Labels{}) {
		t.Error("the empty set is not the zero value")
	}
}

func TestSelectorsMatchLabelsAsTheyMatchMaps(t *testing.T) {
	for _, set := range []labels.Set{nil, {"app": "web"}, {"app": "", "tier": "2"}} {
		for _, text := range []string{"app", "!app", "app=web", "app=", "app!=web", "app in (db,web)", "tier>1"} {
			selector := must(labels.Parse(text))
			if got, want := selector.Matches(NewLabels(set)), selector.Matches(set); got != want {
				t.Errorf("%q on %v = %t, want %t", text, set, got, want)
			}
		}
		if got := NewLabels(set).Get("app"); got != set["app"] {
			t.Errorf("Get(app) on %v = %q", set, got)
		}
	}
}

func TestDecodedLabelsIgnoreOrderAndSpelling(t *testing.T) {
	o := decode(t, Metadata, `{"metadata":{"name":"w","labels":{"b":"old","\u0061":"\u003c","b":"2","c":null}}}`)
	if want := NewLabels(map[string]string{"a": "<", "b": "2", "c": ""}); o.Labels != want {
		t.Errorf("got %s", identityOf(o))
	}
}

func TestAnObjectStaysSmall(t *testing.T) {
	if size := unsafe.Sizeof(Object{}); size > 112 {
		t.Errorf("an Object takes %d bytes, and every cached object pays them", size)
	}
}
