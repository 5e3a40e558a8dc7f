package testenv

import (
	"io"
	"net"
	"net/url"
	"sync/atomic"
	"time"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
)

// StartControllerManager runs Kubernetes' own controllers for garbage, namespaces,
// ClusterRoles and Deployments, until t ends. The garbage collector takes up to 30 seconds to
// notice a kind that is installed later. There is no kubelet, so no pod ever runs.
func (e *Env) StartControllerManager(t TB) {
	t.Helper()
	program, err := asset(controllerManager)
	must(t, "starting the controller manager", err)
	e.Exec(t, Command{Path: program, Args: []string{
		"--kubeconfig", e.Kubeconfig(t, e.config), "--leader-elect=false", "--secure-port=0", "--kube-api-qps=500", "--kube-api-burst=500",
		"--controllers=garbagecollector,namespace,clusterrole-aggregation,deployment,replicaset",
	}})
}

// A Peer is one more API server on the same etcd.
type Peer struct {
	env    *Env
	name   string
	server *envtest.APIServer
	lag    atomic.Int64
}

// StartPeer starts one that stops when t ends.
func (e *Env) StartPeer(t TB) *Peer {
	t.Helper()
	p := &Peer{env: e, name: e.Name(apiServer)}
	program, err := asset(apiServer)
	must(t, "starting a second API server", err)
	launcher, err := e.sandbox.launcher(p.name, program)
	must(t, "starting a second API server", err)
	link, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	must(t, "listening for a second API server", err)
	go func() {
		for conn, err := link.Accept(); err == nil; conn, err = link.Accept() {
			go p.relay(conn)
		}
	}()
	t.Cleanup(func() { _ = link.Close() })

	p.server = e.newAPIServer(launcher)
	p.server.EtcdURL = &url.URL{Scheme: "http", Host: link.Addr().String()}
	p.Start(t)
	t.Cleanup(func() { p.Stop(t) })
	return p
}

// relay passes one connection on to etcd, and delays each piece of what comes back.
func (p *Peer) relay(server net.Conn) {
	defer server.Close()
	ctx, cancel := requestContext()
	defer cancel()
	store, err := new(net.Dialer).DialContext(ctx, "tcp", p.env.plane.Etcd.URL.Host)
	if err != nil {
		return // the server tries again
	}
	go func() {
		_, _ = io.Copy(store, server)
		_ = store.Close()
	}()
	for piece := make([]byte, 1<<20); err == nil; {
		var n int
		if n, err = store.Read(piece); n > 0 {
			time.Sleep(time.Duration(p.lag.Load()))
			_, err = server.Write(piece[:n])
		}
	}
}

// SetLag makes all that the peer hears from etcd late by at least d, so its caches fall behind.
func (p *Peer) SetLag(d time.Duration) { p.lag.Store(int64(d)) }

// Config returns the administrator's client configuration for the peer.
func (p *Peer) Config() *rest.Config {
	config := p.env.DirectConfig()
	config.Host = "https://" + p.server.HostPort()
	return config
}

// Stop kills the peer, as a crash would.
func (p *Peer) Stop(t TB) {
	t.Helper()
	p.env.kill(t, p.name, p.server)
}

// Start undoes Stop, and ends any lag.
func (p *Peer) Start(t TB) {
	t.Helper()
	p.SetLag(0)
	p.env.launch(t, p.server)
	client := kubernetes.NewForConfigOrDie(p.Config()).Discovery().RESTClient()
	Eventually(t, func() error { return client.Get().AbsPath("/readyz").Do(t.Context()).Error() })
}
