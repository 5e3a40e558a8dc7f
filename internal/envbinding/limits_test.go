package envbinding

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	clienttesting "k8s.io/client-go/testing"
	"knative.dev/pkg/controller"

	"github.com/duckwatch/duckwatch/pkg/apis/duckwatch/v1alpha1"
)

// reading replaces the variables with V0, V1 and so on, from fields of the Database.
func reading(paths ...string) option {
	return func(b *v1alpha1.EnvBinding) {
		from := b.Spec.Env[0].From
		b.Spec.Env = nil
		for i, path := range paths {
			b.Spec.Env = append(b.Spec.Env, v1alpha1.EnvVar{Name: fmt.Sprint("V", i), From: from, FieldPath: path})
		}
	}
}

func TestValuesPastWhatLinuxRunsOrAConfigMapHoldsAreAMisfit(t *testing.T) {
	const longest = 128<<10 - len("V0=") - 1
	endpoints := func(n int, more ...string) []string {
		return append(slices.Repeat([]string{".status.endpoint"}, n), more...)
	}
	for name, c := range map[string]struct {
		size   int
		paths  []string
		blamed string
	}{
		"the longest variable": {longest, endpoints(1), ""},
		"one byte more":        {longest + 1, endpoints(1), "V0: " + checkRunnable("V0", strings.Repeat("x", longest+1)).Error()},
		"exactly 1 MiB":        {64 << 10, endpoints(16), ""},
		"a little more":        {64 << 10, endpoints(16, ".kind"), "V16: " + errTooLarge.Error()},
		"many variables":       {64 << 10, endpoints(256), "V16: " + errTooLarge.Error()},
	} {
		t.Run(name, func(t *testing.T) {
			s := newServer(t, objects{binding(converged(one), reading(c.paths...)), database(strings.Repeat("x", c.size)), deployment("web", one), configMap("one")})
			check(t, s.pass())
			ready := s.ready()
			if c.blamed == "" {
				if !ready.IsTrue() {
					t.Errorf("Ready is %+v", ready)
				}
				return
			}
			if ready.Reason != "Misfit" || ready.Message != c.blamed {
				t.Errorf("Ready is %+v, want a Misfit that blames only %s", ready, c.blamed)
			}
			if last := []string{one}; !slices.Equal(s.used(), last) || !slices.Equal(s.configMaps(), last) {
				t.Errorf("the subject uses %q of %q, want only the last good values", s.used(), s.configMaps())
			}

			s.setStatus(`{"endpoint":"small"}`)
			if !slices.Contains(s.cluster.Woken(), key) {
				t.Error("a smaller value does not wake the binding")
			}
		})
	}
}

func TestBindingThatFeedsItselfRestsAtTheLimitUntilConfigMapsExpire(t *testing.T) {
	feeding := func(b *v1alpha1.EnvBinding) {
		b.Spec.Env = append(b.Spec.Env, v1alpha1.EnvVar{
			Name: "POD", FieldPath: ".spec.template", From: v1alpha1.Source{APIVersion: "apps/v1", Kind: "Deployment", Name: "web"},
		})
	}
	// These outlast the test, and leave room for three more.
	cluster := objects{binding(feeding), database("one"), deployment("web")}
	for i := range maxRetained - 3 {
		old := configMap(fmt.Sprint("old-", i))
		old.Annotations = map[string]string{childKey: `{"v":1,"uid":"","requestedAt":"2000-01-02T00:00:00Z","deleteAt":"2000-01-02T00:10:00Z"}`}
		cluster = append(cluster, old)
	}
	synctest.Test(t, func(t *testing.T) {
		s := newServer(t, cluster)
		for range 5 {
			check(t, s.pass())
		}
		resting := s.binding()
		if ready := s.ready(); ready.Reason != "BindFailed" || !strings.Contains(ready.Message, "retainFor") {
			t.Fatalf("Ready is %+v", ready)
		}

		s.cluster.Woken()
		check(t, s.pass())
		if woken := s.cluster.Woken(); len(woken) > 0 || s.binding().ResourceVersion != resting.ResourceVersion {
			t.Errorf("a pass at the limit wakes %v, and leaves the status %+v", woken, s.binding().Status)
		}
		if got := len(s.configMaps()); got != maxRetained+1 || !slices.Equal(s.used(), []string{resting.Status.ConfigMapName}) {
			t.Errorf("the subject uses %q of %d ConfigMaps, want the last good one of %d", s.used(), got, maxRetained+1)
		}

		time.Sleep(defaultRetainFor)
		synctest.Wait()
		check(t, s.pass()) // its clean-ups come last
		check(t, s.pass())
		if ready := s.ready(); !ready.IsTrue() || slices.Contains(s.used(), resting.Status.ConfigMapName) {
			t.Errorf("after retainFor, Ready is %+v and the subject uses %q", ready, s.used())
		}
	})
}

func TestOnlyUnusedConfigMapsCountAsRetained(t *testing.T) {
	for _, c := range []struct {
		superseded, size, used int
		tooMuch                bool
	}{
		{superseded: 99},
		{superseded: 100, tooMuch: true},
		{superseded: 100, used: 1},
		{superseded: 7, size: 1 << 20},
		{superseded: 8, size: 1 << 20, tooMuch: true},
		{superseded: 8, size: 1 << 20, used: 1},
	} {
		p := new(binder).begin(binding(converged(one)))
		p.owned = append(p.owned, publishedOf(configMap("one")))
		var subjects []*workload
		for i := range c.superseded {
			old := configMap(fmt.Sprint("old-", i))
			old.Data["DB_URL"] = strings.Repeat("x", c.size)
			p.owned = append(p.owned, publishedOf(old))
			if i < c.used {
				subject := &workload{}
				subject.Spec.Template.Spec.Containers = []container{{EnvFrom: envFrom(old.Name)}}
				subjects = append(subjects, subject)
			}
		}
		if got := p.retainsTooMuch(subjects); got != c.tooMuch {
			t.Errorf("%+v is too much: %v", c, got)
		}
	}
}

func TestRejectionThatVariesRewritesTheStatusOnlyOnceAMinute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		requests := 0
		s := newServer(t, objects{binding(converged(one)), database("one"), deployment("web"), configMap("one")},
			func(action clienttesting.Action) (bool, runtime.Object, error) {
				if !action.Matches("patch", "deployments") {
					return false, nil, nil
				}
				requests++
				return true, nil, fmt.Errorf("denied request %d", requests)
			})
		expect := func(message string, writes int) {
			t.Helper()
			if retried, _ := controller.IsRequeueKey(s.pass()); !retried {
				t.Error("the rejection is not retried")
			}
			if got := s.binding().ResourceVersion; !strings.HasSuffix(s.ready().Message, message) || got != fmt.Sprint(writes) {
				t.Errorf("Ready is %+v after %s writes, want %q after %d", s.ready(), got, message, writes)
			}
		}
		expect("request 1", 1)
		expect("request 1", 1)
		time.Sleep(time.Minute - time.Second)
		expect("request 1", 1)
		time.Sleep(time.Second)
		expect("request 4", 2)

		// Another reason is said at once.
		s.cluster.Revoke(deploymentKind, key.Namespace)
		if err := s.pass(); s.ready().Reason != "Forbidden" || strings.Contains(s.ready().Message, "denied request") {
			t.Errorf("Ready is %+v (%v)", s.ready(), err)
		}
	})
}

func TestAFightOrALoopIsBrakedToARollEveryTwoMinutes(t *testing.T) {
	feeding := func(b *v1alpha1.EnvBinding) {
		b.Spec.Env[0].From, b.Spec.Env[0].FieldPath = v1alpha1.Source{APIVersion: "apps/v1", Kind: "Deployment", Name: "web"}, ".spec.template"
		b.Spec.RetainFor = &metav1.Duration{}
	}
	for reason, b := range map[string]*v1alpha1.EnvBinding{"Reverted": binding(), "FeedsItself": binding(feeding)} {
		synctest.Test(t, func(t *testing.T) {
			s := newServer(t, objects{b, database("one"), deployment("web")})
			rollsIn := func(passes int, apart time.Duration) (rolls int) {
				for range passes {
					before := s.used()
					if _ = s.pass(); !slices.Equal(before, s.used()) {
						rolls++
					}
					if reason == "Reverted" {
						_, err := s.api(deployments).Patch(s.ctx, "web", types.MergePatchType, []byte(`{"spec":{"template":{"spec":{"containers":[{"name":"app"}]}}}}`), metav1.PatchOptions{})
						check(t, err)
					}
					time.Sleep(apart)
				}
				return rolls
			}
			if rolls := rollsIn(100, 100*time.Millisecond); rolls != freeRolls+1 || s.ready().Reason != reason {
				t.Errorf("%d rolls in 10 s, and Ready is %+v, want %s", rolls, s.ready(), reason)
			}
			if rolls := rollsIn(21, 30*time.Second); rolls != 5 {
				t.Errorf("%s: %d rolls in the next 10 minutes", reason, rolls)
			}
		})
	}
}
