package envbinding

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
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

func TestValuesPastWhatAConfigMapHoldsAreAMisfit(t *testing.T) {
	const endpoint = ".status.endpoint"
	half := strings.Repeat("x", 512<<10)
	for name, c := range map[string]struct {
		paths  []string
		blamed string
	}{
		"exactly 1 MiB":  {[]string{endpoint, endpoint}, ""},
		"a little more":  {[]string{endpoint, endpoint, ".kind"}, "V2"},
		"many variables": {slices.Repeat([]string{endpoint}, 256), "V2"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newServer(t, objects{binding(converged(one), reading(c.paths...)), database(half), deployment("web", one), configMap("one")})
			check(t, s.pass())
			ready := s.ready()
			if c.blamed == "" {
				if !ready.IsTrue() {
					t.Errorf("Ready is %+v", ready)
				}
				return
			}
			if ready.Reason != "Misfit" || ready.Message != c.blamed+": "+errTooLarge.Error() {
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
		p.owned = append(p.owned, configMap("one"))
		var subjects []*workload
		for i := range c.superseded {
			old := configMap(fmt.Sprint("old-", i))
			old.Data["DB_URL"] = strings.Repeat("x", c.size)
			p.owned = append(p.owned, old)
			if i < c.used {
				subject := &workload{}
				subject.Spec.Template.Spec.Containers = []container{{envFrom(old.Name)}}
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
