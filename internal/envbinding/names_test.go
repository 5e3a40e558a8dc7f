package envbinding

import (
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/duckwatch/duckwatch/pkg/apis/duckwatch/v1alpha1"
)

func TestConfigMapNamesNeverChange(t *testing.T) {
	// sha256sum of "web", and of "uid\0DB_URL=one".
	if want := "web-4b5e57f6" + "ce20c9a703"; one != want {
		t.Errorf("the name is %s, want %s", one, want)
	}
}

func TestBindingRecognizesOnlyItsOwnConfigMaps(t *testing.T) {
	long := strings.Repeat("a", 252)
	names := []string{"w", "web", "web-1", one, long + "b", long + "c", long[:43] + ".b", long[:42] + "--b"}
	namings := map[string]naming{}
	for _, name := range names {
		namings[name] = namingOf(binding(func(b *v1alpha1.EnvBinding) { b.Name = name }))
	}
	for name, own := range namings {
		configMap := own.of(values{})
		if problems := validation.IsDNS1123Subdomain(configMap); len(problems) > 0 || len(configMap) > 63 {
			t.Errorf("%s gives %s: %v", name, configMap, problems)
		}
		for other, n := range namings {
			if n.owns(configMap) != (other == name) {
				t.Errorf("%s owns %s: %v", other, configMap, n.owns(configMap))
			}
		}
	}
	for _, theirs := range []string{"web", "web-5f7c9d8bk2", one + "0", one[:len(one)-1], one[:len(one)-3] + "-ab"} {
		if namings["web"].owns(theirs) {
			t.Errorf("web owns %s", theirs)
		}
	}
}

func TestNameFollowsTheValuesAndTheUID(t *testing.T) {
	names, seen := namingOf(binding()), map[string]bool{}
	recreated := namingOf(binding(func(b *v1alpha1.EnvBinding) { b.UID = "other" }))
	for _, data := range []map[string]string{{"A": "1", "B": "2"}, {"A": "1B=2"}, {"A": "2", "B": "1"}, {"A": ""}, {"B": ""}} {
		for _, name := range []string{names.of(values{data: data}), recreated.of(values{data: data})} {
			if seen[name] || !names.owns(name) {
				t.Errorf("%v gives %s, which is a repeat or is not recognized", data, name)
			}
			seen[name] = true
		}
	}
}
