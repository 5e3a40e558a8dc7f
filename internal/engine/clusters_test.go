package engine_test

import (
	"context"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/duckwatch/duckwatch/pkg/duck"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

func (s *server) configWith(token string) *rest.Config {
	config := s.config("edge")
	config.BearerToken = token
	return config
}

// throughCluster makes observers that read their own widget with the configuration that they
// are given in each pass.
func (r *rig) throughCluster(config func(types.NamespacedName) *rest.Config) *tenants {
	return &tenants{r, func(ctx context.Context, key types.NamespacedName) error {
		return getSpec(duck.WithCluster(ctx, "edge", config(key)), widgets, key)
	}, map[types.NamespacedName]string{}}
}

func (s *server) tokensInUse() counts {
	found := counts{}
	for _, request := range s.open() {
		found[request.token]++
	}
	return found
}

func TestCredentialsThatAreReplacedOrRolledBackAreNoLongerUsed(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		r.server.fill(1, 1, 0)
		var token string
		ts := r.throughCluster(func(types.NamespacedName) *rest.Config { return r.server.configWith(token) })
		for _, token = range []string{"first", "second", "first", "third"} {
			expect(t, "the reads with "+token, ts.add(0, 1), counts{"n0": 1})
			expect(t, "the watches", r.server.tokensInUse(), counts{token: 1})
		}
	}, duck.WithIdleGrace(time.Hour), duck.WithTenantLimits(duck.TenantLimits{Connections: 2}))
}

func TestReplacedCredentialsLeaveTheirPlaceToTheNewOnes(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		r.server.fill(1, 1, 0)
		for _, token := range []string{"first", "second"} {
			ts := r.throughCluster(func(types.NamespacedName) *rest.Config { return r.server.configWith(token) })
			expect(t, "the reads with "+token, ts.add(0, 1), counts{"n0": 1})
		}
	}, duck.WithIdleGrace(time.Hour), duck.WithTenantLimits(duck.TenantLimits{Connections: 1}))
}

func TestObserversThatDisagreeAboutAClusterAreEachServed(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		r.server.fill(1, 3, 0)
		r.server.intercept = func(request request, answer answerFunc) (*response, error) {
			pause(request.ctx, time.Second)
			return answer()
		}
		r.tracker = tracker.New(r.ctx, r.wake, tracker.WithWait(time.Minute))
		config := func(key types.NamespacedName) *rest.Config { return r.server.configWith(key.Name) }
		// The replacement comes while the first is waiting for its answer.
		first := r.throughCluster(config)
		done := make(chan struct{})
		go func() {
			defer close(done)
			first.pass(keyOf(0, 0))
		}()
		elapse(time.Millisecond)
		r.throughCluster(config).pass(keyOf(0, 1))
		<-done
		r.server.with(func() { r.server.intercept = nil })
		first.reasons[keyOf(0, 1)] = ""
		expect(t, "the reads", first.settle(), counts{"n0": 2})
		expect(t, "the watches", r.server.tokensInUse(), counts{"w0": 1, "w1": 1})
	})
}

func TestCredentialsThatAreNewInEveryPassCauseNoTightLoop(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		passes := 0
		ts := r.throughCluster(func(types.NamespacedName) *rest.Config {
			passes++
			return r.server.configWith(strconv.Itoa(passes))
		})
		ts.pass(keyOf(0, 0))
		for range 6000 {
			if elapse(10 * time.Millisecond); r.takeWakes(keyOf(0, 0)) > 0 {
				ts.pass(keyOf(0, 0))
			}
		}
		atMost(t, "passes in a minute", passes, 30)
	})
}

func TestConfigurationsThatDifferInAFunctionDoNotLeadTenantsToEachOther(t *testing.T) {
	for name, differ := range map[string]func(config *rest.Config, tenant string){
		"credentials in the transport": func(*rest.Config, string) {},
		"a proxy": func(config *rest.Config, tenant string) {
			config.BearerToken, config.Proxy = "same", http.ProxyURL(&url.URL{Host: tenant})
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, r *rig) {
				servers := map[string]*server{"n0": newServer(0), "n1": newServer(0)}
				servers["n0"].fill(2, 1, 0)
				ts := r.throughCluster(func(key types.NamespacedName) *rest.Config {
					config := servers[key.Namespace].config("edge")
					differ(config, key.Namespace)
					return config
				})
				ts.add(0, 1)
				expect(t, "the reads", ts.add(1, 1), counts{"n0": 1, "n1 NotFound": 1})
			})
		})
	}
}

func TestAnOwnWriteDoesNotReachAnotherClusterAtTheSameAddress(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		other := newServer(0)
		ts := r.throughCluster(func(types.NamespacedName) *rest.Config { return other.config("cluster") })
		expect(t, "the read", ts.add(0, 1), counts{"n0 NotFound": 1})
		hear := r.own(keyOf(0, 0), answers[0], func() { r.server.set(keyOf(0, 0), 1) })
		hear()
		expect(t, "the read after the write", ts.add(0, 1), counts{"n0 NotFound": 1})
	})
}

func TestAnotherClusterCannotRedirectItsReader(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		r.server.intercept = func(request request, answer answerFunc) (*response, error) {
			if request.query.Has("redirected") {
				t.Error("the redirect was followed")
				return answer()
			}
			redirect := must(respond(http.StatusFound, strings.NewReader("")))
			redirect.Header.Set("Location", "/api?redirected")
			return redirect, nil
		}
		ts := r.throughCluster(func(types.NamespacedName) *rest.Config { return r.server.config("edge") })
		expect(t, "the read", ts.add(0, 1), counts{"n0 Unavailable": 1})
	})
}

func TestAnObserverOfAnUnreachableClusterHearsOfItsNewAddress(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		r.server.fill(1, 2, 0)
		down := newServer(0)
		down.down = errRefused
		config := down.configWith("old")
		ts := r.throughCluster(func(types.NamespacedName) *rest.Config { return config })
		expect(t, "the reads", ts.add(0, 2), counts{"n0 Unavailable": 2})
		config = r.server.configWith("new")
		expect(t, "the reads after one more pass", ts.add(0, 1), counts{"n0": 2})
	})
}
