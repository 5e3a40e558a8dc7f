package envbinding

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/duckwatch/duckwatch/pkg/apis/duckwatch/v1alpha1"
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
		w.Spec.Template.Spec.InitContainers = []container{{EnvFrom: envFrom(list...)}}
		w.Spec.Template.Spec.Containers = []container{{EnvFrom: envFrom(list...)}, {EnvFrom: envFrom(list...)}}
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

			var wanted entries
			if target != "" {
				wanted = entries{configMap: target, inject: v1alpha1.InjectEnvFrom}
			}
			operations := wanted.operations(build(list), names)
			if (len(operations) == 0) != slices.Equal(list, want) {
				t.Errorf("%q to %q takes %v", list, target, operations)
			}
			if diff := cmp.Diff(build(want).Spec, apply(t, build(list), operations).Spec); diff != "" {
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

// Each history starts from the user's own variables, and goes through random modes, values
// and containers. One patch must do for each, and the last must leave no trace.
func TestAnyEntriesTakeOnePatchAndLeaveTheUsersAlone(t *testing.T) {
	names := namingOf(binding())
	theirSecret := corev1.EnvVarSource{SecretKeyRef: &corev1.SecretKeySelector{Key: "theirs"}}
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		some := func(from ...string) []string {
			return slices.DeleteFunc(from, func(string) bool { return random.IntN(2) == 0 })
		}
		original := &workload{}
		original.Spec.Template.Metadata = &podMetadata{}
		for _, name := range []string{"app", "side"} {
			c := container{Name: name, EnvFrom: envFrom(some("theirs")...)}
			for _, variable := range some("A", "S", "OTHER") {
				c.Env = append(c.Env, envEntry{Name: variable, ValueFrom: theirSecret})
			}
			for _, variable := range some("B", "T") {
				c.Env = append(c.Env, envEntry{Name: "USES_" + variable, Value: expansions("$(" + variable + ")")})
			}
			original.Spec.Template.Spec.Containers = append(original.Spec.Template.Spec.Containers, c)
		}

		w := original
		for range 5 {
			spec := v1alpha1.EnvBindingSpec{Containers: some("app", "side"), Inject: []v1alpha1.Injection{"", "Env", "EnvFrom"}[random.IntN(3)]}
			next := values{data: map[string]string{}}
			for _, name := range some("A", "B") {
				next.data[name] = "1"
			}
			for _, name := range some("S", "T") {
				next.secrets = append(next.secrets, v1alpha1.SecretKey{Variable: name, Secret: fmt.Sprint(random.IntN(2)), Key: "k"})
			}
			wanted := entriesOf(spec, &published{metav1.ObjectMeta{Name: names.of(next)}, digestsOf(next.data)}, next.secrets)
			w = apply(t, w, wanted.operations(w, names))
			if left := wanted.operations(w, names); len(left) > 0 {
				t.Fatalf("seed %d: after one patch, %v are left", seed, left)
			}
			for i, c := range w.containers() {
				theirs := original.containers()[i].Env
				want := len(theirs)
				for _, entry := range slices.Concat(wanted.variables, wanted.secrets) {
					if entry.secret() == "" && len(c.envFromEntries(names)) > 0 {
						continue
					}
					if (len(spec.Containers) == 0 || slices.Contains(spec.Containers, c.Name)) && !slices.ContainsFunc(theirs, func(e envEntry) bool { return e.Name == entry.Name }) {
						want++
					}
				}
				if len(c.Env) != want || !cmp.Equal(c.Env[want-len(theirs):], theirs, cmpopts.EquateEmpty()) {
					t.Fatalf("seed %d: %+v beside %+v gave %+v", seed, wanted, theirs, c.Env)
				}
			}
		}
		if diff := cmp.Diff(original.Spec, apply(t, w, entries{}.operations(w, names)).Spec); diff != "" {
			t.Fatalf("seed %d: after unbinding (-original +now):\n%s", seed, diff)
		}
	}
}

func TestEveryOrderIsRepairedInOnePatchAndOnlyIfAnExpansionNeedsIt(t *testing.T) {
	names := namingOf(binding())
	wanted := entriesOf(v1alpha1.EnvBindingSpec{}, &published{metav1.ObjectMeta{Name: one}, digestsOf(map[string]string{"A": "", "B": ""})},
		[]v1alpha1.SecretKey{{Variable: "S", Secret: "s", Key: "k"}})
	theirs := []envEntry{{Name: "USES_A", Value: "$(A)"}, {Name: "USES_S", Value: "$(OTHER)$(S)"}, {Name: "PLAIN"}}
	inOrder := func(env []envEntry) bool {
		at := func(name string) int { return slices.IndexFunc(env, func(e envEntry) bool { return e.Name == name }) }
		return at("A") < at("USES_A") && at("S") < at("USES_S")
	}
	for seed := range uint64(200) {
		w := &workload{}
		w.Spec.Template.Spec.Containers = []container{{Name: "app", Env: theirs}}
		w = apply(t, w, wanted.operations(w, names))
		env := w.Spec.Template.Spec.Containers[0].Env
		rand.New(rand.NewPCG(seed, 0)).Shuffle(len(env), func(i, j int) { env[i], env[j] = env[j], env[i] })

		operations := wanted.operations(w, names)
		if inOrder(env) != (len(operations) == 0) {
			t.Fatalf("%+v takes %v", env, operations)
		}
		w = apply(t, w, operations)
		if got := w.containers()[0].Env; len(got) != len(env) || !inOrder(got) || len(wanted.operations(w, names)) > 0 {
			t.Fatalf("%+v has become %+v", env, got)
		}
	}
}

func TestOnlyTheExpansionsOfALiteralValueAreKept(t *testing.T) {
	for value, want := range map[string]expansions{
		`"secret"`: "", `"a$(A)b$(B c)"`: "$(A)$(B c)", `"$$(A)"`: "", `"$$$(A)"`: "$(A)", `"$(A"`: "", `5432`: "",
	} {
		var entry envEntry
		check(t, json.Unmarshal([]byte(`{"value":`+value+`}`), &entry))
		if entry.Value != want {
			t.Errorf("of %s, %q is kept, want %q", value, entry.Value, want)
		}
	}
}

func TestAPausedWorkloadWithNoPodsIsWaitedFor(t *testing.T) {
	for paused, old := range map[string]bool{`true`: true, `false`: false, `"no"`: false} {
		var w workload
		check(t, json.Unmarshal([]byte(`{"apiVersion": "apps/v1", "spec": {"paused": `+paused+`}}`), &w))
		if w.mayHaveOldPods() != old {
			t.Errorf("paused: %s is wrong", paused)
		}
	}
}

func TestOnlyAStatusThatShowsOldPodsIsWaitedFor(t *testing.T) {
	for _, c := range []struct {
		apiVersion, status string
		old                bool
	}{
		{"apps/v1", `{}`, false},
		{"apps/v1", `{"observedGeneration": 2, "replicas": 3, "updatedReplicas": 3}`, false},
		{"apps/v1", `{"observedGeneration": 2, "replicas": 3, "updatedReplicas": 1}`, true},
		{"apps/v1", `{"observedGeneration": 2, "replicas": 3}`, true},
		{"apps/v1", `{"observedGeneration": 1, "replicas": 3, "updatedReplicas": 3}`, true},
		{"apps/v1", `{"observedGeneration": 1}`, false},
		{"apps/v1", `{"currentNumberScheduled": 3, "updatedNumberScheduled": 2}`, true},
		{"apps/v1", `{"currentNumberScheduled": 3, "updatedNumberScheduled": 3}`, false},
		{"example.com/v1", `{"replicas": 3}`, false},
		{"example.com/v1", `{"observedGeneration": "5d8f7c", "replicas": 3, "updatedReplicas": 3}`, false},
		{"example.com/v1", `{"observedGeneration": "2", "replicas": 3, "updatedReplicas": 2}`, true},
		{"example.com/v1", `{"replicas": {"ready": 1}}`, false},
	} {
		var w workload
		check(t, json.Unmarshal(fmt.Appendf(nil, `{"apiVersion": %q, "metadata": {"generation": 2}, "status": %s}`, c.apiVersion, c.status), &w))
		if w.mayHaveOldPods() != c.old {
			t.Errorf("%+v is wrong", c)
		}
	}
}
