package testenv

import (
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"

	apiextensions "k8s.io/apiextensions-apiserver/pkg/client/clientset/clientset"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/duckwatch/duckwatch/internal/testenv/proxy"
)

const (
	apiServer         = "kube-apiserver"
	etcd              = "etcd"
	controllerManager = "kube-controller-manager"
)

// An Env is a running control plane. Its helpers may be called from parallel
// tests, except those that stop the API server.
type Env struct {
	// The clients act as a cluster administrator, with no rate limit.
	Kube       kubernetes.Interface
	Dynamic    dynamic.Interface
	Extensions apiextensions.Interface

	config *rest.Config
	// gateway, if set, stands between the server and every Config.
	gateway *proxy.Proxy
	plane   envtest.ControlPlane
	sandbox *sandbox
	log     *os.File
	serial  atomic.Int64
	builds  sync.Map // package path to func() (string, error)
}

// An Option changes how the control plane starts.
type Option func(*envtest.ControlPlane)

// WithAPIServerFlag sets a flag of kube-apiserver, named without dashes.
func WithAPIServerFlag(name, value string) Option {
	return func(p *envtest.ControlPlane) { p.APIServer.Configure().Set(name, value) }
}

// WithEtcdFlag sets a flag of etcd, named without dashes.
func WithEtcdFlag(name, value string) Option {
	return func(p *envtest.ControlPlane) { p.Etcd.Configure().Set(name, value) }
}

// Main runs a package's tests with a control plane in *env, and returns the
// exit code for TestMain.
func Main(m interface{ Run() int }, env **Env, options ...Option) int {
	flag.Parse() // so that a mistyped flag costs no start
	e, err := Start(options...)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	*env = e
	code := m.Run()
	if err := e.Stop(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return code
}

// New starts a control plane that stops when t ends.
func New(t TB, options ...Option) *Env {
	t.Helper()
	e, err := Start(options...)
	if err != nil {
		t.Fatalf("%v", err)
	}
	t.Cleanup(func() { must(t, "stopping the control plane", e.Stop()) })
	return e
}

// Start starts a control plane, and waits until it serves.
func Start(options ...Option) (*Env, error) {
	var err error
	for range 3 { // another process can take a port between its choice and its use
		e := &Env{}
		if e.sandbox, err = newSandbox(); err != nil {
			return nil, err
		}
		if err = e.configure(options); err != nil {
			return nil, errors.Join(err, e.Stop())
		}
		if err = e.start(); err == nil {
			return e, nil
		}
		err = errors.Join(fmt.Errorf("starting the control plane: %w\n%s", err, tail(e.log.Name(), 20)), e.Stop())
	}
	return nil, err
}

// configure uses envtest's ControlPlane and not its Environment, which an
// environment variable can turn on the developer's own cluster.
func (e *Env) configure(options []Option) error {
	launchers := map[string]string{}
	for _, name := range []string{apiServer, etcd} {
		program, err := asset(name)
		if err != nil {
			return err
		}
		if launchers[name], err = e.sandbox.launcher(name, program); err != nil {
			return err
		}
	}
	// A token, unlike a client certificate, survives a trip through the proxy.
	e.config = &rest.Config{BearerToken: rand.Text(), QPS: -1}
	if err := os.WriteFile(e.sandbox.path(tokenFile), []byte(e.config.BearerToken+",admin,admin,system:masters\n"), 0o600); err != nil {
		return err
	}
	var err error
	if e.log, err = os.Create(e.sandbox.path("controlplane.log")); err != nil {
		return err
	}
	e.plane.Etcd = &envtest.Etcd{
		Path: launchers[etcd], DataDir: e.sandbox.path("data"),
		Out: e.log, Err: e.log, StartTimeout: Timeout, StopTimeout: Timeout,
	}
	e.plane.Etcd.Configure().Set("unsafe-no-fsync", "true").Set("log-level", "error")
	e.plane.APIServer = e.newAPIServer(launchers[apiServer])
	for _, option := range options {
		option(&e.plane)
	}
	return nil
}

const tokenFile = "tokens.csv"

// newAPIServer returns one that has the certificates and the keys of any other.
func (e *Env) newAPIServer(launcher string) *envtest.APIServer {
	server := &envtest.APIServer{Path: launcher, CertDir: e.sandbox.dir, Out: e.log, Err: e.log, StartTimeout: Timeout, StopTimeout: Timeout}
	server.Configure().
		Set("authorization-mode", "RBAC").
		Set("disable-admission-plugins", "ServiceAccount").
		Set("token-auth-file", e.sandbox.path(tokenFile)).
		// The default issuer has the server's port, and a peer would reject its tokens.
		Set("service-account-issuer", "https://kubernetes.default.svc").
		Set("service-cluster-ip-range", "10.0.0.0/16").
		// With these two the server needs no interface but loopback.
		Set("advertise-address", "127.0.0.1").
		Set("endpoint-reconciler-type", "none")
	return server
}

func (e *Env) start() error {
	err := e.plane.Start()
	if err != nil {
		return err
	}
	e.config.Host = "https://" + e.plane.APIServer.HostPort()
	e.config.CAData = e.plane.APIServer.CA
	if e.Kube, err = kubernetes.NewForConfig(e.config); err != nil {
		return err
	}
	if e.Dynamic, err = dynamic.NewForConfig(e.config); err != nil {
		return err
	}
	if e.Extensions, err = apiextensions.NewForConfig(e.config); err != nil {
		return err
	}
	if gateway := usualGateway(); gateway != (proxy.Gateway{}) {
		gateway.Unlogged = true
		if e.gateway, err = proxy.New(e.config, gateway); err != nil {
			return err
		}
	}
	return poll(Timeout, e.ready)
}

func (e *Env) ready() error {
	ctx, cancel := requestContext()
	defer cancel()
	if err := e.Kube.Discovery().RESTClient().Get().AbsPath("/readyz").Do(ctx).Error(); err != nil {
		return err
	}
	_, err := e.Kube.CoreV1().Namespaces().Get(ctx, metav1.NamespaceDefault, metav1.GetOptions{})
	return err
}

// Stop kills every process of the Env and removes its files.
func (e *Env) Stop() error {
	if e.gateway != nil {
		e.gateway.Close()
	}
	err := e.sandbox.close()
	// This only waits for the exits, and complains if they came first.
	if e.plane.APIServer != nil {
		_ = e.plane.APIServer.Stop()
		_ = e.plane.Etcd.Stop()
	}
	if e.log != nil {
		err = errors.Join(err, e.log.Close())
	}
	return err
}

// Config returns a new copy of the administrator's client configuration. It
// has no rate limit.
func (e *Env) Config() *rest.Config {
	if e.gateway != nil {
		return e.gateway.Config(e.config)
	}
	return e.DirectConfig()
}

// DirectConfig is Config, but never leads through a gateway.
func (e *Env) DirectConfig() *rest.Config { return rest.CopyConfig(e.config) }

// APIServerPID returns the process ID of the running kube-apiserver.
func (e *Env) APIServerPID(t TB) int {
	t.Helper()
	pid, err := e.sandbox.pid(apiServer)
	must(t, "reading the API server's pid", err)
	return pid
}

// StopAPIServer kills the API server, as a crash would. etcd keeps the data.
func (e *Env) StopAPIServer(t TB) {
	t.Helper()
	e.kill(t, apiServer, e.plane.APIServer)
}

func (e *Env) kill(t TB, name string, server *envtest.APIServer) {
	t.Helper()
	pid, err := e.sandbox.pid(name)
	must(t, "reading the API server's pid", err)
	must(t, "killing the API server", syscall.Kill(pid, syscall.SIGKILL))
	_ = server.Stop() // as in Stop
	e.sandbox.forget(pid)
}

// StartAPIServer undoes StopAPIServer. The port, the certificates and every
// credential stay valid.
func (e *Env) StartAPIServer(t TB) {
	t.Helper()
	e.launch(t, e.plane.APIServer)
	Eventually(t, e.ready)
}

func (e *Env) launch(t TB, server *envtest.APIServer) {
	t.Helper()
	// The port may be in passing use as the local end of some connection.
	if err := poll(Timeout, server.Start); err != nil {
		t.Fatalf("starting the API server: %v\n%s", err, tail(e.log.Name(), 20))
	}
}

// RestartAPIServer stops the API server and starts it again.
func (e *Env) RestartAPIServer(t TB) {
	t.Helper()
	e.StopAPIServer(t)
	e.StartAPIServer(t)
}

func tail(path string, count int) string {
	text, err := os.ReadFile(path)
	if err != nil {
		return err.Error()
	}
	lines := strings.Split(strings.TrimSpace(string(text)), "\n")
	return strings.Join(lines[max(0, len(lines)-count):], "\n")
}
