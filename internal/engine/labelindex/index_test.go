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

func pick(random *rand.Rand, options ...string) string { return options[random.IntN(len(options))] }

func randomSelector(t *testing.T, random *rand.Rand) labels.Selector {
	var terms []string
	for range random.IntN(4) {
		terms = append(terms, fmt.Sprintf(pick(random, "%s", "!%s", "%s=1", "%s=", "%s!=2", "%s in (1,2)", "%s notin (1)", "%s>1"), pick(random, "a", "b", "c")))
	}
	selector, err := labels.Parse(strings.Join(terms, ","))
	if err != nil {
		t.Fatal(err)
	}
	return selector
}

func randomLabels(random *rand.Rand) labels.Set {
	set := labels.Set{}
	for range random.IntN(4) {
		set[pick(random, "a", "b", "c")] = pick(random, "", "1", "2")
	}
	return set
}

func TestTheIndexAgreesWithTryingEverySelector(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var index Index[int]
	selectors := map[int]labels.Selector{}
	for step := range 3000 {
		id, selector := random.IntN(60), randomSelector(t, random)
		index.Remove(id)
		selectors[id] = selector
		index.Add(selector, id)

		set := randomLabels(random)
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
	if len(index.buckets)+len(index.required) != 0 {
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

func TestTheCandidatesOfASelectorHoldEachOfItsMatchesOnce(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	var objects Objects[int]
	var namespaces []string
	var sets []labels.Set
	for id := range 500 {
		namespaces, sets = append(namespaces, pick(random, "x", "y")), append(sets, randomLabels(random))
		objects.Add(namespaces[id], maps.All(sets[id]), id)
		namespace, selector, offered := pick(random, "", "x", "y"), randomSelector(t, random), map[int]int{}
		for id := range objects.Candidates(namespace, selector) {
			offered[id]++
		}
		for id, set := range sets {
			if offered[id] != 1 && selector.Matches(set) && (namespace == "" || namespace == namespaces[id]) {
				t.Fatalf("%v in %q was offered %d times for %q in %q", set, namespaces[id], offered[id], selector, namespace)
			}
		}
	}
}

func TestOnlyTheObjectsWithASelectorsRarestLabelAreCandidates(t *testing.T) {
	var objects Objects[int]
	for i := range 1000 {
		objects.Add("shop", maps.All(labels.Set{"app": "web", "shard": fmt.Sprint(i)}), i)
	}
	if got := slices.Collect(objects.Candidates("shop", labels.SelectorFromSet(labels.Set{"app": "web", "shard": "7"}))); !slices.Equal(got, []int{7}) {
		t.Errorf("got %v", got)
	}
}
