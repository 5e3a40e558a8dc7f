package envbinding_test

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/duckwatch/duckwatch/internal/testenv"
	"github.com/duckwatch/duckwatch/internal/testenv/proxy"
	"github.com/duckwatch/duckwatch/pkg/apis/duckwatch/v1alpha1"
)

func TestReplicasShareTheWorkAndTakeOverFromEachOther(t *testing.T) {
	const bindings = 18
	configure(t, "config-leader-election", vars{"buckets": "6", "lease-duration": "6s", "renew-deadline": "4s", "retry-period": "500ms"})
	s := newShop(t)

	// The first replica up would win every bucket, so each is shown only two.
	replicas, blinkers := make([]replica, 3), make([]*proxy.Injection, 3)
	for i := range replicas {
		via := env.Proxy(t)
		blinkers[i] = via.Inject(func(r proxy.Request) bool {
			own := strings.HasSuffix(r.Name, fmt.Sprintf("%02d-of-06", i)) || strings.HasSuffix(r.Name, fmt.Sprintf("%02d-of-06", i+3))
			return r.Resource == "leases" && r.Verb == "get" && !own
		}, proxy.Status(http.StatusServiceUnavailable, "another replica's bucket"))
		replicas[i] = start(t, via)
	}
	killed, demoted, survivor := replicas[0], replicas[1], replicas[2]

	generation := 0
	write := func() {
		generation++
		for i := range bindings {
			s.put(databases, slot(i), fmt.Sprintf("status: {endpoint: v%d}", generation))
		}
	}
	converge := func() {
		t.Helper()
		var current []string
		for i := range bindings {
			current = append(current, s.waitBound(slot(i), fmt.Sprint("v", generation)))
			s.waitEnv(slot(i), vars{"DB_URL": fmt.Sprint("v", generation)})
		}
		s.waitConfigMaps(current...)
	}
	write()
	for i := range bindings {
		s.deploy(slot(i), "")
		binding := newBinding(slot(i), named(slot(i)), field("DB_URL", databases, slot(i), ".status.endpoint"))
		binding.Spec.RetainFor = &metav1.Duration{}
		_, err := s.bindings.Create(s.ctx, binding, metav1.CreateOptions{})
		check(t, err)
	}
	s.bind("forbidden", named(slot(0)), v1alpha1.EnvVar{Name: "X", From: v1alpha1.Source{APIVersion: "v1", Kind: "Pod", Name: "x"}})
	s.waitReady("forbidden", "Forbidden")
	converge()
	write()
	converge()

	leaders := waitPartition(s, bindings+1, replicas...)
	for i, r := range replicas {
		_, err := fetch(t, r.url(t, "health")+"/readiness")
		check(t, err)
		if !slices.Contains(slices.Collect(maps.Values(leaders)), i) {
			t.Errorf("replica %d tracks nothing", i)
		}
		for _, request := range r.writes(s.namespace, func(r proxy.Request) bool { return r.Name != "" && r.Resource != "events" }) {
			binding := request.Name
			if request.Resource == "configmaps" {
				binding = binding[:strings.LastIndex(binding, "-")]
			}
			if leaders[binding] != i {
				t.Errorf("replica %d made %v, which is for replica %d to do", i, request, leaders[binding])
			}
		}
	}

	for _, blinker := range blinkers {
		blinker.Remove()
	}
	write()
	killed.Kill()
	write()
	converge()
	waitPartition(s, bindings+1, demoted, survivor)

	demoted.proxy.Inject(proxy.Resource("leases"), proxy.Status(http.StatusServiceUnavailable, "cut off"))
	testenv.Eventually(t, func() error {
		// Those that sharedmain starts are left.
		open := demoted.proxy.Requests(proxy.Watch, proxy.Open, func(r proxy.Request) bool {
			return r.Resource != "envbindings" && r.Namespace != "duckwatch-system"
		})
		if o := demoted.overview(t, ""); len(open) > 0 || o.Totals.Watches > 0 || len(o.Observers.Items) > 0 {
			return fmt.Errorf("the demoted replica holds %+v and %v", o, open)
		}
		return nil
	})
	write()
	converge()
	waitPartition(s, bindings+1, survivor)

	deleted := map[string]bool{}
	for _, r := range replicas {
		for _, request := range r.writes(s.namespace, func(r proxy.Request) bool { return r.Verb == "delete" && r.Status == http.StatusOK }) {
			if deleted[request.Name] {
				t.Errorf("%s was deleted twice", request.Name)
			}
			deleted[request.Name] = true
		}
	}
	if len(deleted) < 2*bindings {
		t.Errorf("only %d deletions were seen", len(deleted))
	}
	for _, r := range []replica{demoted, survivor} {
		if code := r.Stop(t); code != 0 {
			t.Errorf("SIGTERM ended a replica with %d", code)
		}
	}
}

// waitPartition waits until each of the shop's bindings is tracked by exactly one
// of the replicas, and returns by which.
func waitPartition(s *shop, bindings int, replicas ...replica) map[string]int {
	s.t.Helper()
	leaders := map[string]int{}
	testenv.Eventually(s.t, func() error {
		clear(leaders)
		for i, r := range replicas {
			for _, item := range r.overview(s.t, s.namespace+"/").Observers.Items {
				name := strings.TrimPrefix(item.Observer, s.namespace+"/")
				if other, twice := leaders[name]; twice {
					return fmt.Errorf("replicas %d and %d both track %s", other, i, name)
				}
				leaders[name] = i
			}
		}
		if len(leaders) != bindings {
			return fmt.Errorf("%d of %d bindings are tracked", len(leaders), bindings)
		}
		return nil
	})
	return leaders
}
