package envbinding

import (
	"encoding/json"
	"slices"
	"testing"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"github.com/google/go-cmp/cmp"
)

func TestPatchLeavesOneEntryInPlaceAndAllOthersAlone(t *testing.T) {
	names := namingOf(binding())
	lists := [][]string{nil}
	for i := 0; len(lists[i]) < 4; i++ {
		for _, name := range []string{one, two, "theirs"} {
			lists = append(lists, append(slices.Clone(lists[i]), name))
		}
	}
	build := func(list []string) *workload {
		w := &workload{}
		w.Spec.Template.Spec.InitContainers = []container{{envFrom(list...)}}
		w.Spec.Template.Spec.Containers = []container{{envFrom(list...)}, {envFrom(list...)}}
		return w
	}

	for _, list := range lists {
		for _, target := range []string{one, ""} {
			want := slices.DeleteFunc(slices.Clone(list), names.owns)
			if place := slices.IndexFunc(list, names.owns); target != "" && place >= 0 {
				want = slices.Insert(want, place, target)
			} else if target != "" {
				want = append(want, target)
			}

			operations := build(list).pointAt(names, target)
			if (len(operations) == 0) != slices.Equal(list, want) {
				t.Errorf("%q to %q takes %v", list, target, operations)
			}
			if diff := cmp.Diff(build(want), apply(t, build(list), operations)); diff != "" {
				t.Errorf("%q to %q (-want +got):\n%s", list, target, diff)
			}
		}
	}
}

func apply(t *testing.T, w *workload, operations []operation) *workload {
	t.Helper()
	text, err := json.Marshal(operations)
	check(t, err)
	patch, err := jsonpatch.DecodePatch(text)
	check(t, err)
	text, err = json.Marshal(w)
	check(t, err)
	text, err = patch.Apply(text)
	check(t, err)
	var patched workload
	check(t, json.Unmarshal(text, &patched))
	return &patched
}
