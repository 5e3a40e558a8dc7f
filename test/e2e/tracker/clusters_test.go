package tracker_test

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	applycorev1 "k8s.io/client-go/applyconfigurations/core/v1"
	"k8s.io/client-go/rest"

	"github.com/duckwatch/duckwatch/internal/testenv"
	"github.com/duckwatch/duckwatch/internal/testenv/proxy"
	"github.com/duckwatch/duckwatch/pkg/debug"
	"github.com/duckwatch/duckwatch/pkg/duck"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

func in(cluster string, config *rest.Config, inner read) read {
	return func(ctx context.Context) (string, error) {
		return inner(duck.WithCluster(ctx, cluster, rest.CopyConfig(config)))
	}
}

// inClusterOfSecret builds the configuration in every pass, as a reconciler does.
func inClusterOfSecret(inner read) read {
	return func(ctx context.Context) (string, error) {
		secret, err := tracker.Get[corev1.Secret](ctx, tracker.Reference{APIVersion: "v1", Kind: "Secret", Name: "edge"})
		if err != nil {
			return "", err
		}
		config, err := duck.ConfigFromKubeconfig(secret.Data["value"])
		if err != nil {
			return "", err
		}
		return in("edge", config, inner)(ctx)
	}
}

func putKubeconfig(t *testing.T, namespace string, config *rest.Config) {
	t.Helper()
	text, err := os.ReadFile(env.Kubeconfig(t, config))
	check(t, err)
	secret := applycorev1.Secret("edge", namespace).WithData(map[string][]byte{"value": text})
	_, err = env.Kube.CoreV1().Secrets(namespace).Apply(t.Context(), secret, metav1.ApplyOptions{FieldManager: "test"})
	check(t, err)
}

// on returns the same kind and namespace, made in another cluster.
func (w widgets) on(other *testenv.Env) widgets {
	w.env = other
	other.CreateNamespace(w.t, w.namespace)
	return w.install()
}

func noneOpen(t *testing.T, p *proxy.Proxy, matches ...proxy.Match) {
	t.Helper()
	testenv.Eventually(t, func() error { return equal("open requests", len(p.Requests(append(matches, proxy.Open)...)), 0) })
}

func TestASecondCluster(t *testing.T) {
	t.Parallel()
	edge := testenv.New(t)
	for name, test := range map[string]func(t *testing.T, here, there widgets){
		"has its own objects and kinds":         hasItsOwnObjectsAndKinds,
		"is reconnected with new credentials":   isReconnectedWithNewCredentials,
		"may move to another server":            mayMoveToAnotherServer,
		"is read as a user":                     isReadAsAUser,
		"fails only its own references":         failsOnlyItsOwnReferences,
		"is not confused with another tenant's": isNotConfusedWithAnotherTenants,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			here := newWidgets(t)
			there := here.on(edge)
			here.set("a", "here")
			there.set("a", "there")
			test(t, here, there)
		})
	}
}

func hasItsOwnObjectsAndKinds(t *testing.T, here, there widgets) {
	r, p, late := newRig(t, env.Config()), there.env.Proxy(t), plannedWidgets(t)
	putKubeconfig(t, here.namespace, p.Config(there.env.Config()))
	var observers []*observer
	for range 10 {
		observers = append(observers, r.observe(here.namespace, each(get(here.ref("a")), inClusterOfSecret(each(get(here.ref("a")), getLive(here.ref("a")))))))
	}
	allSee(observers, "here there there")
	there.set("a", "2")
	allSee(observers, "here 2 2")
	r.connections(1)
	check(t, equal("watches of equal configurations", len(p.Requests(proxy.Watch)), 1))

	late.install().set("a", "here")
	o := r.observe(here.namespace, inClusterOfSecret(get(late.ref("a")))).fails("UnknownKind", `cluster "edge"`)
	late.on(there.env).set("a", "there")
	o.sees("there")
}

func isReconnectedWithNewCredentials(t *testing.T, here, there widgets) {
	r, p := newRig(t, env.Config(), duck.WithAccessRecheck(time.Second), duck.WithIdleGrace(time.Hour)), there.env.Proxy(t)
	var current atomic.Pointer[rest.Config]
	rotate := func() *rest.Config {
		id, _ := reader(there, there.namespace)
		return current.Swap(p.Config(id.Config()))
	}
	rotate()
	follow := func(ctx context.Context) (string, error) { return in("edge", current.Load(), get(there.ref("a")))(ctx) }
	// Nothing but the replacement tells the second observer of the new credentials.
	first, second := r.observe(here.namespace, follow).sees("there"), r.observe(here.namespace, follow).sees("there")
	for i := range 3 {
		old := rotate()
		first.retarget(follow)
		there.set("a", nth(i))
		allSee([]*observer{first, second}, nth(i))
		noneOpen(t, p, proxy.With(old))
		p.ClearLog()
		testenv.Eventually(t, func() error { return atLeast("re-checks of access", len(p.Requests(proxy.Watch)), 2) })
		check(t, equal("requests with the old credentials", len(p.Requests(proxy.With(old))), 0))
	}
}

func mayMoveToAnotherServer(t *testing.T, here, there widgets) {
	r, p := newRig(t, env.Config(), duck.WithIdleGrace(time.Hour)), env.Proxy(t)
	putKubeconfig(t, here.namespace, p.Config(env.Config()))
	o := r.observe(here.namespace, inClusterOfSecret(get(here.ref("a")))).sees("here").mark()
	putKubeconfig(t, here.namespace, there.env.Config())
	o.sees("there")
	noneOpen(t, p)
	there.set("a", "2")
	o.sees("2").failedOnlyFor("Pending")
}

func isReadAsAUser(t *testing.T, here, there widgets) {
	r, config := newRig(t, env.Config()), there.env.Config()
	alice, _ := reader(there, there.namespace)
	a := get(there.ref("a"))
	r.observe(here.namespace, each(in("edge", config, as(alice.User, a)), as(alice.User, in("edge", config, a)), in("edge", config, as("bob", a)))).
		sees("there there Forbidden")
	r.connections(2)
}

func failsOnlyItsOwnReferences(t *testing.T, here, there widgets) {
	r := newRig(t, env.Config(), duck.WithStalenessBound(3*time.Second))
	down, hung := there.env.Proxy(t), there.env.Proxy(t)
	down.SetDown(true)
	hung.Inject(proxy.Any, proxy.Hang())
	a := get(here.ref("a"))
	broken := []*observer{
		r.observe(here.namespace, in("down", down.Config(there.env.Config()), a)), r.observe(here.namespace, in("hung", hung.Config(there.env.Config()), a)),
	}
	healthy := r.observe(here.namespace, each(a, in("edge", there.env.Config(), a))).sees("here there")
	broken[0].fails("Unavailable", `cluster "down"`)
	broken[1].fails("Unavailable", `cluster "hung"`)
	there.set("a", "2")
	healthy.sees("here 2")
	down.Heal()
	hung.Heal()
	allSee(broken, "2")
}

func isNotConfusedWithAnotherTenants(t *testing.T, here, there widgets) {
	r, a := newRig(t, env.Config()), get(here.ref("a"))
	first := r.observe("first", in("edge", there.env.Config(), a)).sees("there").mark()
	r.observe("second", in("edge", env.Config(), a)).sees("here")
	r.observe("third", in("edge", there.env.Identity(t).Config(), a)).fails("Forbidden")
	there.set("a", "2")
	first.sees("2").failedOnlyFor()
	first.wokenSinceMark(1)
}

func TestNoCredentialIsShown(t *testing.T) {
	t.Parallel()
	const token = "sesame-sesame"
	w, r := newWidgets(t), newRig(t, env.Config(), duck.WithStalenessBound(time.Second))
	reasons := map[*observer]string{}
	for name, match := range map[string]proxy.Match{"discovery": proxy.Any, "watch": proxy.Resource(w.GVR().Resource)} {
		for _, code := range []int{http.StatusUnauthorized, http.StatusForbidden, http.StatusBadGateway} {
			// A gateway lets discovery through, and repeats the token in its errors.
			p, config := env.Proxy(t), env.Config()
			p.Inject(match, proxy.Status(code, "bad token "+token))
			config = p.Config(config)
			config.BearerToken = token
			config.Wrap(func(next http.RoundTripper) http.RoundTripper {
				return testenv.RoundTripFunc(func(request *http.Request) (*http.Response, error) {
					request.Header.Set("Authorization", "Bearer "+env.Config().BearerToken)
					return next.RoundTrip(request)
				})
			})
			for _, inner := range []read{get(w.ref("a")), getLive(w.ref("a"))} {
				o := r.observe(w.namespace, in(fmt.Sprint(name, code), config, inner))
				reasons[o] = map[bool]string{true: "Unavailable", false: "Forbidden"}[code == http.StatusBadGateway]
			}
		}
	}
	var shown []error
	for o, reason := range reasons {
		_, err := o.fails(reason, "bad token [redacted]").answer()
		shown = append(shown, err)
	}
	page := httptest.NewRecorder()
	debug.NewHandler(r.factory, nil).ServeHTTP(page, httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/", nil))
	check(t, equal("the page shows a connection", strings.Contains(page.Body.String(), "<code>watch502</code>"), true))
	if everything := fmt.Sprint(shown, r.logged(""), page.Body); strings.Contains(everything, token) {
		t.Errorf("the token is in an error, the log or the debug page: %v", everything)
	}
}

func TestATenantsKubeconfigShowsItNothingOfAServerThatIsNoAPIServer(t *testing.T) {
	t.Parallel()
	r := newRig(t, env.Config(), duck.WithStalenessBound(time.Second))
	for _, discovers := range []bool{false, true} {
		w, p, match := newWidgets(t), env.Proxy(t), proxy.Match(proxy.Any)
		if discovers {
			match = proxy.Resource(w.GVR().Resource)
		}
		w.set("a", "1")
		page := p.Inject(match, proxy.Respond(func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "sesame", http.StatusBadGateway) }))
		config := p.Config(env.Config())
		putKubeconfig(t, w.namespace, config)
		for _, inner := range []read{get(w.ref("a")), getLive(w.ref("a"))} {
			if _, err := r.observe(w.namespace, inClusterOfSecret(inner)).fails("Unavailable", "502 Bad Gateway").answer(); strings.Contains(err.Error(), "sesame") {
				t.Errorf("the page is quoted: %v", err)
			}
		}
		page.Remove()
		o := r.observe(w.namespace, inClusterOfSecret(get(w.ref("a")))).sees("1")

		config.Host = strings.Replace(config.Host, "https", "http", 1)
		putKubeconfig(t, w.namespace, config)
		o.fails("Refused", "an http:// server")
	}
}

type countedConn struct {
	net.Conn
	closed func()
}

func (c countedConn) Close() error {
	c.closed()
	return c.Conn.Close()
}

func TestAClusterThatNobodyReadsLeavesNoGoroutineOrSocket(t *testing.T) {
	w, r := newWidgets(t), newRig(t, env.Config(), duck.WithIdleGrace(time.Millisecond))
	w.set("a", "1")
	hung := env.Proxy(t)
	hung.Inject(proxy.Any, proxy.Hang())
	r.observe(w.namespace, get(w.ref("a"))).sees("1")
	before := goleak.IgnoreCurrent()

	var sockets atomic.Int64
	counted := func(config *rest.Config) *rest.Config {
		config.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(ctx, network, address)
			if err != nil {
				return nil, err
			}
			sockets.Add(1)
			return countedConn{conn, sync.OnceFunc(func() { sockets.Add(-1) })}, nil
		}
		return config
	}
	observers := []*observer{
		r.observe(w.namespace, in("direct", counted(env.Config()), get(w.ref("a")))).sees("1"),
		r.observe(w.namespace, in("direct", counted(env.Config()), as("bob", get(w.ref("a"))))).fails("Forbidden"),
		r.observe(w.namespace, in("live", counted(env.Config()), getLive(w.ref("a")))).sees("1"),
		r.observe(w.namespace, in("hung", counted(hung.Config(env.Config())), get(w.ref("a")))).fails("Pending"),
	}
	testenv.Eventually(t, func() error { return atLeast("hung requests", len(hung.Requests()), 1) })
	for _, o := range observers {
		o.forget()
	}
	r.connections(0)
	testenv.Eventually(t, func() error { return equal("sockets", sockets.Load(), 0) })
	testenv.Eventually(t, func() error { return goleak.Find(before) })
}
