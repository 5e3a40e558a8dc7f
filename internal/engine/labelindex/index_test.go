package labelindex

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/labels"
)

func TestTheIndexAgreesWithTryingEverySelector(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(options ...string) string { return options[random.IntN(len(options))] }
	var index Index[int]
	selectors := map[int]labels.Selector{}
	for step := range 3000 {
		id := random.IntN(60)
		index.Remove(id)
		var terms []string
		for range random.IntN(4) {
			terms = append(terms, fmt.Sprintf(pick("%s", "!%s", "%s=1", "%s=", "%s!=2", "%s in (1,2)", "%s notin (1)", "%s>1"), pick("a", "b", "c")))
		}
		selector, err := labels.Parse(strings.Join(terms, ","))
		if err != nil {
			t.Fatal(err)
		}
		selectors[id] = selector
		index.Add(selector, id)

		set := labels.Set{}
		for range random.IntN(4) {
			set[pick("a", "b", "c")] = pick("", "1", "2")
		}
		var want []int
		for _, id := range slices.Sorted(maps.Keys(selectors)) {
			if selectors[id].Matches(set) {
				want = append(want, id)
			}
		}
		got := index.AppendMatches(nil, set, maps.All(set))
		if slices.Sort(got); !slices.Equal(got, want) {
			t.Fatalf("step %d: %v matches %v, want %v", step, set, got, want)
		}
	}
	for id := range selectors {
		index.Remove(id)
	}
	if len(index.buckets)+len(index.anchors) != 0 {
		t.Errorf("an emptied index still holds %v", index)
	}
}

func TestALabelThatAllShareDoesNotGatherThem(t *testing.T) {
	var index Index[int]
	for i := range 1000 {
		index.Add(labels.SelectorFromSet(labels.Set{"app": "web", "shard": fmt.Sprint(i)}), i)
	}
	for a, bucket := range index.buckets {
		if len(bucket) > 1 {
			t.Errorf("%d selectors are filed under %v", len(bucket), a)
		}
	}
}
